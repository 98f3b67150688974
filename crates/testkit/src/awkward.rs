//! Generators of the values that quoting, escaping and rounding get wrong.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Map, Value};

/// Each means something to JSON, YAML, a URL, a shell, a template, an event stream or Toolmill.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "\"", "'", "\\", "\\n", "\\u0041", "\\ud83d", "`", "$HOME", "${x}", "\\(.)",
    "\n", "\r\n", "\r", "\n\n", "\t", " ", "\0", "\u{7f}", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}",
    "é", "e\u{301}", "東京", "🌦", "\u{10ffff}",
    "/", "?", "#", "&", "=", "+", "%", "%2F", "%2e", ";", ",", ":", ":=", "@", ".", "..", "://",
    "[", "]", "{", "}", "<", ">", "&amp;", "|", "*", "~", "-", "--", "---",
    "{{ secrets.KEY }}", "{{ 1 + 1 }}", "{{", "}}", "{% raw %}", "{#", "[redacted]",
    "data: ", "[DONE]", "__proto__", "toJSON",
    "null", "true", "NO", "0", "007", "1e3", ":9007199254740993",
];

/// The edges of doubles and of 32, 64 and 128 bits.
#[rustfmt::skip]
const INTEGERS: &[&str] = &[
    "0", "-1", "2147483648", "9007199254740991", "9007199254740992", "9007199254740993",
    "-9007199254740993", "9223372036854775807", "9223372036854775808", "-9223372036854775808",
    "-9223372036854775809", "18446744073709551615", "18446744073709551616", "1000000000000000000000",
    "170141183460469231731687303715884105728", "340282366920938463463374607431768211456",
];

/// It may be empty.
pub fn text() -> impl Strategy<Value = String> + Clone {
    let piece = prop_oneof![
        6 => select(PIECES).prop_map(str::to_owned),
        2 => select(&["a", "Zb", "invoice", "42"][..]).prop_map(str::to_owned),
        1 => any::<char>().prop_map(String::from),
    ];
    vec(piece, 0..6).prop_map(|pieces| pieces.concat())
}

fn spelt(number: &str) -> Value {
    Value::Number(number.parse().unwrap())
}

/// Of up to 400 digits, which is more than a double's range.
pub fn integer() -> impl Strategy<Value = Value> + Clone {
    prop_oneof![
        3 => (-1000..1000).prop_map(Value::from),
        3 => select(INTEGERS).prop_map(spelt),
        2 => any::<i64>().prop_map(Value::from),
        1 => (any::<i128>(), 0..360_usize).prop_map(|(start, zeros)| {
            spelt(&format!("{}{}", start | 1, "0".repeat(zeros)))
        }),
    ]
}

/// Within a double's range, but not always its precision.
pub fn decimal() -> impl Strategy<Value = Value> + Clone {
    use proptest::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL};
    #[rustfmt::skip]
    let edges = &["1.0", "-0.0", "0.1", "12.50", "1e3", "1E-7", "1e21", "0.12345678901234567890123"];
    prop_oneof![
        select(&edges[..]).prop_map(spelt),
        (POSITIVE | NEGATIVE | NORMAL | SUBNORMAL).prop_map(Value::from),
    ]
}

/// Anything but null, a list or an object.
pub fn scalar() -> impl Strategy<Value = Value> + Clone {
    prop_oneof![
        4 => text().prop_map(Value::from),
        2 => integer(),
        1 => decimal(),
        1 => any::<bool>().prop_map(Value::from),
    ]
}

pub fn object_of(
    values: impl Strategy<Value = Value>,
) -> impl Strategy<Value = Map<String, Value>> {
    vec((text(), values), 0..4).prop_map(Map::from_iter)
}

pub fn json() -> BoxedStrategy<Value> {
    let leaf = prop_oneof![8 => scalar(), 1 => Just(Value::Null)];
    let nested = leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            object_of(inner).prop_map(Value::from),
        ]
    });
    nested.boxed()
}

/// Places at which to cut something whose length is not known yet.
#[derive(Clone, Debug)]
pub struct Cuts(Vec<Index>);

pub fn cuts() -> impl Strategy<Value = Cuts> {
    vec(any::<Index>(), 0..40).prop_map(Cuts)
}

impl Cuts {
    /// None is empty.
    pub fn pieces<'a, T>(&self, whole: &'a [T]) -> Vec<&'a [T]> {
        let inner = self.0.iter().map(|cut| cut.index(whole.len() + 1));
        let mut edges: Vec<_> = inner.chain([0, whole.len()]).collect();
        edges.sort_unstable();
        edges.dedup();
        edges.windows(2).map(|it| &whole[it[0]..it[1]]).collect()
    }

    /// Cut between characters.
    pub fn texts(&self, whole: &str) -> Vec<String> {
        let characters: Vec<_> = whole.chars().collect();
        let pieces = self.pieces(&characters).into_iter();
        pieces.map(String::from_iter).collect()
    }
}
