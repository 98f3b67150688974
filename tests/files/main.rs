//! Images and PDFs in conversations, through the real binary against mock models.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cases;
mod formats;
mod refusals;
mod saving;
mod storage;
mod support;
mod tools;
