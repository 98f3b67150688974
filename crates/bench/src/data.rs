//! Large bodies for the mock. They vary as real data does, so that they compress no better.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::mock::amount;

/// The least size of an invoice with its lines, in bytes.
pub const INVOICE_SIZE: usize = 4000;
/// About how many records make a MiB.
pub const RECORDS_PER_MIB: usize = 14_900;

const WORDS: [&str; 16] = [
    "cable", "desk", "lamp", "paper", "licence", "support", "monitor", "chair", "toner", "router",
    "storage", "freight", "repair", "adapter", "shelf", "training",
];

/// A number that looks random, and is the same in every run.
pub fn noise(seed: impl Hash) -> usize {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() as usize
}

pub fn words(seed: usize, count: usize) -> String {
    Vec::from_iter((0..count).map(|place| WORDS[noise((seed, place)) % WORDS.len()])).join(" ")
}

pub fn itemised_invoice(number: usize) -> String {
    let mut text = format!(
        r#"{{"id":"INV-{number}","status":"paid","amount":{},"lines":["#,
        amount(number)
    );
    while text.len() < INVOICE_SIZE {
        let seed = noise((number, text.len()));
        let [id, sku, price, time] = [0, 1, 2, 3].map(|field| noise((seed, field)));
        let _ = write!(
            text,
            r#"{{"id":"li_{id:016x}","sku":"SKU-{:05}","description":"{}","quantity":{},"unit_price":{},"currency":"EUR","taxable":{},"shipped_at":"2025-{:02}-{:02}T{:02}:{:02}:00Z"}},"#,
            sku % 100_000,
            words(seed, 5),
            1 + seed % 9,
            price % 50_000,
            seed % 5 > 0,
            1 + time % 12,
            1 + (time >> 8) % 28,
            (time >> 16) % 24,
            (time >> 24) % 60,
        );
    }
    text.pop();
    text + "]}"
}

/// A list of small records, each with the amount of its number.
pub fn records(first: usize, count: usize) -> String {
    let mut text = String::new();
    for number in first..first + count {
        let seed = noise(number);
        let _ = write!(
            text,
            r#"{}{{"id":{number},"sku":"{:04x}","tag":"{}","ok":{},"amount":{}}}"#,
            if number == first { '[' } else { ',' },
            seed >> 48,
            WORDS[seed % WORDS.len()],
            seed % 7 > 0,
            amount(number),
        );
    }
    text + "]"
}

pub fn sum_of_amounts(first: usize, count: usize) -> usize {
    (first..first + count).map(amount).sum()
}

/// Whether the `result` of a reply has all these records. Parsing it would take gigabytes.
pub fn result_has_records(reply: &str, first: usize, count: usize) -> bool {
    let result = reply.split_once(r#""result":"#).unwrap_or_default().1;
    let amounts = result
        .split(r#""amount":"#)
        .skip(1)
        .map(crate::mock::first_number);
    amounts
        .take(count)
        .eq((first..first + count).map(|number| Some(amount(number))))
}
