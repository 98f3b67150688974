//! A secret is hidden however an API spells it, and nothing else is.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::json;
use toolmill_secrets::Redactor;
use toolmill_testkit::proptest::collection::vec;
use toolmill_testkit::proptest::prelude::*;
use toolmill_testkit::proptest::sample::select;
use toolmill_testkit::{Response, assert_has, awkward, for_all};

use crate::support::Rig;

/// In every secret, and in no other text.
const CORE: &str = "Xq7Kw9Vm";

#[derive(Clone, Copy, Debug)]
enum Encoder {
    None,
    Url,
    Form,
    Json,
    Html,
}

#[derive(Clone, Debug)]
struct Echo {
    secret: String,
    encoder: Encoder,
    /// Real encoders differ in what they escape and how, so this chooses for each character.
    choices: Vec<u8>,
}

fn secret() -> impl Strategy<Value = String> {
    let around = (awkward::text(), awkward::text());
    around.prop_map(|(start, end)| format!("{start}{CORE}{end}").trim().to_owned())
}

fn echo() -> impl Strategy<Value = Echo> {
    use Encoder::*;
    let encoders = select(vec![None, Url, Form, Json, Html]);
    (secret(), encoders, vec(0..3_u8, 1..8)).prop_map(|(secret, encoder, choices)| Echo {
        secret,
        encoder,
        choices,
    })
}

impl Echo {
    fn text(&self) -> String {
        let choices = self.secret.chars().zip(self.choices.iter().cycle());
        choices.map(|(c, &choice)| self.spell(c, choice)).collect()
    }

    fn spell(&self, c: char, choice: u8) -> String {
        let plain = c.to_string();
        let hex = |code: u32, width: usize| match choice {
            1 => format!("{code:0width$x}"),
            _ => format!("{code:0width$X}"),
        };
        match (self.encoder, c, choice) {
            (Encoder::None, ..) | (_, '0'..='9' | 'a'..='z' | 'A'..='Z' | '-' | '_', _) => plain,
            (Encoder::Form, ' ', _) => "+".to_owned(),
            (Encoder::Url | Encoder::Form, _, 0) if c != '%' => plain,
            (Encoder::Url | Encoder::Form, ..) => (plain.bytes())
                .map(|byte| format!("%{}", hex(byte.into(), 2)))
                .collect(),
            (Encoder::Json, '/', 0) => "\\/".to_owned(),
            (Encoder::Json, _, 0) => {
                let quoted = json!(plain).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            (Encoder::Json, ..) => (plain.encode_utf16())
                .map(|unit| format!("\\u{}", hex(unit.into(), 4)))
                .collect(),
            (Encoder::Html, '&', 0) => "&amp;".to_owned(),
            (Encoder::Html, '<', 0) => "&lt;".to_owned(),
            (Encoder::Html, '"', 0) => "&quot;".to_owned(),
            (Encoder::Html, _, 0) => plain,
            (Encoder::Html, _, 1) => format!("&#{};", u32::from(c)),
            (Encoder::Html, ..) => format!("&#x{};", hex(c.into(), 1)),
        }
    }
}

fn knowing(echoes: &[Echo]) -> Redactor {
    let redactor = Redactor::default();
    echoes.iter().for_each(|echo| redactor.add(&echo.secret));
    redactor
}

#[test]
fn an_echo_is_hidden_and_the_data_around_it_is_kept() {
    let values = (echo(), awkward::text(), awkward::json());
    for_all(400, values, |(echo, text, other)| {
        let holding = |it: &str| {
            let line = format!("{text}«{it}»{text}");
            json!([other, {line.clone(): [line]}])
        };
        let mut value = holding(&echo.text());
        knowing(&[echo]).json(&mut value);
        assert_eq!(value, holding("[redacted]"));
    });
}

#[test]
fn base64_shows_no_whole_byte_of_a_secret() {
    let bytes = || vec(any::<u8>(), 0..7);
    let values = (bytes(), secret(), bytes(), any::<bool>());
    for_all(300, values, |(before, secret, after, is_for_urls)| {
        let redactor = Redactor::default();
        redactor.add(&secret);
        let engine = if is_for_urls {
            URL_SAFE_NO_PAD
        } else {
            STANDARD
        };
        let encoded = engine.encode([&before, secret.as_bytes(), &after].concat());
        let shown = redactor.redacted(&encoded);
        let (start, end) = shown.split_once("[redacted]").unwrap();
        assert!(start.len() * 6 < (before.len() + 1) * 8, "{shown}");
        assert!(
            end.trim_end_matches('=').len() * 6 < (after.len() + 2) * 8,
            "{shown}"
        );
    });
}

#[test]
fn a_stream_shows_what_the_whole_text_would() {
    let values = (vec(echo(), 1..3), awkward::text(), awkward::cuts());
    for_all(150, values, |(echoes, between, cuts)| {
        let redactor = knowing(&echoes);
        let whole: String = echoes.iter().map(|it| it.text() + &between).collect();
        let (mut shown, mut held) = (String::new(), String::new());
        for piece in cuts.texts(&whole) {
            held += &piece;
            let settled: String = held.drain(..redactor.settled_length(&held)).collect();
            shown += &redactor.redacted(&settled);
        }
        shown += &redactor.redacted(&held);
        assert_eq!(shown, redactor.redacted(&whole));
    });
}

#[test]
fn no_output_and_no_store_has_a_secret_that_a_failing_api_echoes() {
    let tool = "request: {service: api, method: POST, path: '/{{ secrets.S }}', query: {key: '{{ secrets.S }}'}, json: ['{{ secrets.S }}']}";
    for_all(8, echo(), |mut echo| {
        // No variable can hold it.
        echo.secret = echo.secret.replace('\0', "0");
        let page = Response::new(403, format!("The key {} is wrong.", echo.text()));
        let rig = Rig::replying([page.header("content-type", "text/plain")], tool);
        let mut command = rig.project.command(&["test-tool", "t", "--verbose"]);
        let output = toolmill_testkit::Output::of(command.env("S", &echo.secret), "").exits(1);
        assert_has(&rig.api.requests()[0].target, &[CORE]);
        for seen in [output.stdout + &output.stderr, rig.project.stored_text()] {
            assert!(
                seen.contains("[redacted]") && !seen.contains(CORE),
                "{seen}"
            );
        }
    });
}
