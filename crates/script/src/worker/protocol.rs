//! Messages between a parent and its worker.
//!
//! Each is one line: a JSON header, a tab, and a payload of JSON text. The payload stays text
//! so that it reaches QuickJS or jaq without being parsed on the way.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Limits, ScriptError};

/// How a worker exits when a job ignores its time limit.
pub(super) const EXIT_OUT_OF_TIME: u8 = 124;
pub(super) const END_OF_LINE: &[u8] = b"\n";

/// A message from the parent to its worker.
#[derive(Serialize, Deserialize)]
pub(crate) enum ParentMessage {
    /// The payload is `[input, $status, $args]`.
    Jq {
        filter: String,
        limits: Limits,
    },
    /// The payload is the data for `ctx`, then each input, in one list.
    Hook {
        body: String,
        parameters: Vec<String>,
        /// Whether its last parameter before `ctx` is a state, which it reads from the parent.
        has_state: bool,
        limits: Limits,
    },
    /// The payload is a list holding the answer to a host call.
    Resolve {
        id: u32,
    },
    Reject {
        id: u32,
        message: String,
    },
}

/// A message from a worker to its parent.
#[derive(Serialize, Deserialize)]
pub(crate) enum WorkerMessage {
    /// The payload lists the two arguments of the `ctx` function named by `kind`.
    Call {
        id: u32,
        kind: String,
    },
    /// The payload is a question about the state, which is answered as a call is.
    Read,
    Log(String),
    /// The hook can do nothing more until it has read one more answer.
    Waiting,
    /// The payload is what the hook read from the clock or from a source of randomness.
    Draw(String),
    /// The payload is the result, or empty when there is none.
    Done,
    Failed(ScriptError),
}

/// The start of a line. The payload and [`END_OF_LINE`] are written after it, so that a large payload
/// is never copied.
pub(super) fn encode_header(header: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut start = serde_json::to_vec(header)?;
    start.push(b'\t');
    Ok(start)
}

/// Parses a line into its header and payload. It is `None` for one that is unfinished or is no
/// message.
pub(super) fn decode<Header: DeserializeOwned>(line: Vec<u8>) -> Option<(Header, String)> {
    let mut line = String::from_utf8(line).ok()?;
    line.pop().filter(|last| *last == '\n')?;
    let tab = line.find('\t')?;
    let header = serde_json::from_str(&line[..tab]).ok()?;
    line.drain(..=tab);
    Some((header, line))
}
