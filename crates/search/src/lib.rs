//! Internal to Toolmill: finds passages of documents, and tools, by their words.

mod html;
mod index;
mod passages;
mod pdf;
mod terms;
mod tools;

pub use index::{Found, Hit, Index};
pub use pdf::{PDF_ARGUMENT, pdf_main};
pub use tools::{ToolSearch, ToolText};
