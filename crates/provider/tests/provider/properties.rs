//! Any turn, in any format, cut into any chunks.

use serde_json::Value;
use toolmill_provider::Format;
use toolmill_testkit::awkward::{self, Cuts};
use toolmill_testkit::for_all;
use toolmill_testkit::proptest::collection::vec;
use toolmill_testkit::proptest::prelude::*;
use toolmill_testkit::proptest::sample::{Index, select};
use toolmill_trace::CallRequest;

use crate::client::{Client, FORMATS, Outcome, call};
use crate::mock::Answer;
use crate::wire::{USAGE, WireTurn};

#[derive(Debug)]
struct Sent {
    format: Format,
    is_streamed: bool,
    line_end: &'static str,
    text: String,
    arguments: Vec<Value>,
    thinks: bool,
}

fn sent() -> impl Strategy<Value = Sent> {
    let arguments = vec(awkward::object_of(awkward::json()).prop_map_into(), 0..3);
    let framing = (
        select(&FORMATS[..]),
        prop::bool::weighted(0.8),
        select(&["\n", "\r\n", "\r"][..]),
    );
    (framing, awkward::text(), arguments, any::<bool>()).prop_map(
        |((format, is_streamed, line_end), text, arguments, thinks)| Sent {
            format,
            is_streamed,
            line_end,
            text,
            arguments,
            thinks,
        },
    )
}

impl Sent {
    fn body(&self) -> Vec<u8> {
        let calls = self.arguments.iter().enumerate();
        let turn = WireTurn {
            text: &self.text,
            calls: calls
                .map(|(index, it)| call(&format!("c{index}"), "weather", &it.to_string()))
                .collect(),
            thinks: self.thinks,
            reason: None,
        };
        let body = turn.body(self.format, self.is_streamed);
        body.replace('\n', self.line_end).into_bytes()
    }
}

fn receive(format: Format, chunks: &[&[u8]]) -> Outcome {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    runtime.block_on(Client::new(format).ask([Answer::in_chunks(chunks)]))
}

#[test]
fn a_turn_arrives_as_it_was_sent_however_it_is_cut() {
    for_all(200, (sent(), awkward::cuts()), |(sent, cuts)| {
        let outcome = receive(sent.format, &cuts.pieces(&sent.body()));
        let reply = outcome.reply();
        assert_eq!(reply.message.content, sent.text);
        assert_eq!(outcome.heard.pieces.concat(), sent.text);
        let parsed = |call: &CallRequest| serde_json::from_str(&call.arguments).unwrap();
        let arguments: Vec<Value> = reply.message.tool_calls.iter().map(parsed).collect();
        assert_eq!((arguments, reply.usage), (sent.arguments, USAGE));
    });
}

#[test]
fn a_damaged_reply_ends_the_same_however_it_is_cut() {
    let damage = (any::<Index>(), 0..20_usize, vec(any::<u8>(), 0..3));
    let values = (sent(), damage, awkward::cuts());
    for_all(
        100,
        values,
        |(sent, (at, lost, added), cuts): (_, _, Cuts)| {
            let mut body = sent.body();
            let start = at.index(body.len());
            body.splice(start..body.len().min(start + lost), added);
            let [whole, cut] = [vec![&body[..]], cuts.pieces(&body)].map(|chunks| {
                let Outcome { result, heard, .. } = receive(sent.format, &chunks);
                let result = result.map(|it| (it.message, it.stop, it.usage));
                let result = result.map_err(|it| (it.message, it.transient, it.usage));
                (result, heard.pieces)
            });
            assert_eq!(cut, whole);
        },
    );
}
