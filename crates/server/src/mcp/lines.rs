//! Lines of input as messages. The SDK's own reader drops a request that it cannot parse, which
//! leaves the client waiting for ever.

use std::io::{self, BufRead};

use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::value_limit::check_values;

const MAX_LINE: usize = 16 << 20;
const MAX_OUTLINE: usize = 4096;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// One line of stdin.
#[derive(Default)]
pub(super) struct Line {
    /// The text, cut off just past [`MAX_LINE`].
    bytes: Vec<u8>,
    outline: Outline,
}

impl Line {
    /// Reads a line, or gives `None` at the end of the input. The last line needs no line break.
    pub fn read(input: &mut impl BufRead) -> Option<Self> {
        let mut line = Self::default();
        for byte in io::Read::bytes(input).map_while(Result::ok) {
            if byte == b'\n' {
                return Some(line);
            }
            line.outline.push(byte);
            if line.bytes.len() <= MAX_LINE {
                line.bytes.push(byte);
            }
        }
        (!line.bytes.is_empty()).then_some(line)
    }

    /// The message, or else why it is refused.
    pub fn message(&self) -> Result<ClientJsonRpcMessage, ErrorData> {
        if self.bytes.len() > MAX_LINE {
            let most = MAX_LINE >> 20;
            let text =
                format!("The message is over the limit of {most} MiB. Send less in one call.");
            return Err(ErrorData::invalid_request(text, None));
        }
        if let Err(reason) = check_values(&self.bytes, MAX_LINE as u64) {
            let text = format!("The message {reason}. Send less in one call.");
            return Err(ErrorData::invalid_request(text, None));
        }
        serde_json::from_slice(without_byte_order_mark(&self.bytes)).map_err(|error| {
            if error.is_data() {
                let text = "The message is not a JSON-RPC 2.0 request. Send one object, not a batch, with `jsonrpc`, `method`, an object as `params`, and a string or an integer as `id`.";
                return ErrorData::invalid_request(text, None);
            }
            let advice = "Send one JSON object on each line, in valid Unicode and nested less than 128 deep.";
            ErrorData::parse_error(format!("The message cannot be read: {error}. {advice}"), None)
        })
    }

    /// The answer to a refused line. A blank line, a notification and a response get none.
    pub fn refusal(&self, error: ErrorData) -> Option<ServerJsonRpcMessage> {
        let outline = without_byte_order_mark(&self.outline.kept);
        let fields: Map<String, Value> = serde_json::from_slice(outline).unwrap_or_default();
        let has = |name| fields.contains_key(name);
        let is_notification = has("method") && !has("id");
        let is_response = !has("method") && (has("result") || has("error"));
        if outline.trim_ascii().is_empty() || is_notification || is_response {
            return None;
        }
        let id = fields
            .get("id")
            .and_then(|id| RequestId::deserialize(id).ok());
        Some(ServerJsonRpcMessage::error(error, id))
    }
}

pub(crate) fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}

/// The top level of a JSON text, with what is nested left empty. It gives the id of a request of
/// any size or depth, also where that comes last, as it does from the TypeScript clients.
#[derive(Default)]
struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Outline {
    fn push(&mut self, byte: u8) {
        let depth_before = self.depth;
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => self.depth = self.depth.saturating_add(1),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        if depth_before.min(self.depth) <= 1 && self.kept.len() < MAX_OUTLINE {
            self.kept.push(byte);
        }
    }
}
