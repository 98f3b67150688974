//! The text of a PDF. A child process reads it, since a damaged file can crash the parser or keep it busy for ever.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use pdf_extract::{Document, Object, PlainTextOutput, output_doc_page};
use rustix::process::{Resource, Rlimit, setrlimit};

/// The argument with which the executable reads a PDF on stdin, and writes the text of its pages.
pub const PDF_ARGUMENT: &str = "__pdf-text";

/// The text of each page, or `None` for one that cannot be read.
type Pages = Vec<Option<String>>;

/// Writes each range of glyph widths in the fonts as a list. The library misreads a range, and then puts spaces into words.
fn list_widths(document: &mut Document) {
    let listed = |font: &Object| {
        let widths = font.as_dict().ok()?.get_deref(b"W", document).ok()?;
        let (mut rest, mut listed) = (&widths.as_array().ok()?[..], Vec::new());
        loop {
            rest = match rest {
                [
                    Object::Integer(first),
                    Object::Integer(last),
                    width,
                    rest @ ..,
                ] => {
                    let count = last.saturating_sub(*first).clamp(0, 0xffff) as usize + 1;
                    listed.extend([Object::Integer(*first), vec![width.clone(); count].into()]);
                    rest
                }
                [first, list, rest @ ..] => {
                    listed.extend([first.clone(), list.clone()]);
                    rest
                }
                _ => return Some(listed),
            };
        }
    };
    let is_font = |object: &Object| object.as_dict().is_ok_and(|it| it.has_type(b"Font"));
    let fonts = document
        .objects
        .iter()
        .filter(|(_, object)| is_font(object));
    for (id, widths) in Vec::from_iter(fonts.filter_map(|(id, font)| Some((*id, listed(font)?)))) {
        if let Ok(font) = document.get_dictionary_mut(id) {
            font.set("W", widths);
        }
    }
}

/// Runs as the child, and returns its exit code.
pub fn pdf_main() -> i32 {
    for (resource, most) in [
        (Resource::Cpu, 120),
        (Resource::Data, 4 << 30),
        (Resource::Core, 0),
    ] {
        let _ = setrlimit(
            resource,
            Rlimit {
                current: Some(most),
                maximum: Some(most),
            },
        );
    }
    let extract = || -> Option<()> {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes).ok()?;
        let mut document = Document::load_mem(&bytes).ok()?;
        list_widths(&mut document);
        let page = |number| {
            let mut text = String::new();
            output_doc_page(&document, &mut PlainTextOutput::new(&mut text), number).ok()?;
            Some(text)
        };
        let guarded = |number| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| page(number))).ok()?
        };
        let pages: Pages = document.get_pages().into_keys().map(guarded).collect();
        std::io::stdout()
            .write_all(&serde_json::to_vec(&pages).ok()?)
            .ok()?;
        std::io::stdout().flush().ok()
    };
    i32::from(extract().is_none())
}

/// The pages of the PDF at `path`, or `None` if it is damaged. `reader` is the executable that reads it.
pub(crate) fn pages(reader: &Path, path: &Path) -> std::io::Result<Option<Pages>> {
    let mut command = Command::new(reader);
    command
        .arg(PDF_ARGUMENT)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let output = command
        .stdin(std::fs::File::open(path)?)
        .stderr(Stdio::null())
        .output()?;
    Ok(serde_json::from_slice(&output.stdout).ok())
}
