//! JavaScript and jq in definitions, checked when they are read: a mistake in `postprocess` must
//! show before the write is sent, not after.

use std::path::{Component, Path};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolmill_script::SyntaxError;

use crate::files::Source;
use crate::reader::Reader;
use crate::{Problem, Workspace};

/// The body of an async JavaScript function.
#[derive(Clone, Debug)]
pub struct Hook {
    pub body: String,
    /// The names of the function's parameters, which `ctx` follows.
    pub parameters: &'static [&'static str],
    /// The path of the file that holds the hook, from the root.
    pub(crate) file: String,
    first_line: usize,
}

impl Hook {
    /// Whether it may send requests. Any mention counts, since `const {fetch} = ctx` reaches out as well as `ctx.fetch`.
    pub fn may_reach_out(&self) -> bool {
        let mentions = |word: &str| self.body.contains(word);
        // Without `ctx`, "agent" is a field or a header.
        mentions("fetch") || mentions("call") || (mentions("agent") && mentions("ctx"))
    }

    /// `file:line` for a line of the body.
    pub fn place(&self, line: Option<usize>) -> String {
        let line = self.first_line + line.unwrap_or(1).saturating_sub(1);
        format!("{}:{line}", self.file)
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(description = "", extend(
    "type" = ["string", "object"],
    "properties" = {"file": {"type": "string", "description": "The JavaScript file, relative to the workspace."}},
    "additionalProperties" = false,
))]
pub(crate) struct HookFile(Value);

const JS_HELP: &str = "A hook is the body of an async function, such as `return {...args}`.";

/// Reports a `ctx.approve` whose promise may be taken for its answer. A promise is true, so the code would go on unapproved.
fn check_awaited(reader: &mut Reader, pointer: &str, code: &str) {
    let (message, help) = (
        "`ctx.approve` is not awaited, and its promise counts as true",
        "Write `await ctx.approve(...)`.",
    );
    for (at, _) in code.match_indices("ctx.approve(") {
        let before = code[..at].trim_end_matches(|c: char| c == '(' || c.is_whitespace());
        if ["if", "while", "!"]
            .iter()
            .any(|start| before.ends_with(start))
        {
            reader.error(pointer, message, help);
        } else if ["=", "&&", "||"]
            .iter()
            .any(|start| before.ends_with(start))
        {
            reader.warn(pointer, message, help);
        }
    }
}

impl Workspace {
    /// Reads the hook that was written at `pointer`, as code or as the path of a file.
    pub(crate) fn hook(
        &self,
        reader: &mut Reader,
        pointer: &str,
        hook: Option<HookFile>,
        parameters: &'static [&'static str],
    ) -> Option<Hook> {
        let with_ctx = [parameters, &["ctx"]].concat();
        let describe = |error: &SyntaxError| format!("this JavaScript does not parse: {error}");
        match hook?.0 {
            Value::String(body) => {
                if let Err(error) = toolmill_script::check_js(&body, &with_ctx) {
                    report_inline(reader, pointer, &body, &error, describe(&error), JS_HELP);
                }
                if body.trim().ends_with(".js") && !body.trim().contains(char::is_whitespace) {
                    let help = format!("Write {{file: {}}}.", body.trim());
                    let message = "this is a path, and a hook's text is its code";
                    reader.error(pointer, message, help);
                }
                warn_of_bare_function(reader, pointer, &body);
                check_awaited(reader, pointer, &body);
                let mut lines = body.lines().map(str::trim).enumerate();
                let (first_code, code) =
                    lines.find(|(_, line)| !line.is_empty()).unwrap_or_default();
                let span = reader.fragment_span(pointer, code);
                let line = reader.source.text[..span.start].matches('\n').count() + 1;
                Some(Hook {
                    parameters,
                    file: reader.source.path.clone(),
                    first_line: line.saturating_sub(first_code).max(1),
                    body,
                })
            }
            reference => {
                let source = self.hook_source(reader, pointer, reference["file"].as_str())?;
                if let Err(error) = toolmill_script::check_js(&source.text, &with_ctx) {
                    let span = line_span(&source.text, error.line.unwrap_or(1));
                    let problem = Problem::at(&source, span, describe(&error), JS_HELP);
                    reader.report(pointer, problem);
                }
                warn_of_bare_function(reader, pointer, &source.text);
                check_awaited(reader, pointer, &source.text);
                Some(Hook {
                    body: source.text,
                    parameters,
                    file: source.path,
                    first_line: 1,
                })
            }
        }
    }

    fn hook_source(
        &self,
        reader: &mut Reader,
        pointer: &str,
        path: Option<&str>,
    ) -> Option<Source> {
        let help = "Write {file: handlers/name.js}, or the code as text.";
        let path = reader.require(pointer, "file", path, help)?;
        let at = format!("{pointer}/file");
        let help = "Give a path from the workspace's root, such as handlers/audit.js.";
        let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(path).components().all(inside) {
            reader.error(&at, "a hook's file must lie inside the workspace", help);
            return None;
        }
        if !self.root().join(path).exists() {
            reader.error(&at, format!("there is no file {path}"), help);
            return None;
        }
        self.source(path)
            .map_err(|problem| reader.report(&at, problem))
            .ok()
    }
}

/// Warns of a hook that only defines a function. It would run, do nothing and succeed.
fn warn_of_bare_function(reader: &mut Reader, pointer: &str, body: &str) {
    let mut depth = 0;
    let outermost = body.chars().filter(|c| {
        depth += i32::from(matches!(c, '{' | '(')) - i32::from(matches!(c, '}' | ')'));
        depth == 0 && !matches!(c, '}' | ')')
    });
    let outermost: String = outermost.collect();
    let words = outermost.split_whitespace();
    let words: Vec<_> = words.skip_while(|word| *word == "async").collect();
    if matches!(
        words[..],
        ["function"] | ["function", _] | ["=>", ..] | [_, "=>", ..]
    ) && words[0] != "return"
    {
        let message = "this hook defines a function and never calls it";
        reader.warn(pointer, message, JS_HELP);
    }
}

pub(crate) fn check_jq(reader: &mut Reader, pointer: &str, filter: &str) {
    if let Err(error) = toolmill_script::check_jq(filter) {
        let message = format!("this jq filter does not parse: {}", error.message);
        let help = "Write a jq filter such as `{id, total: .amount}`.";
        report_inline(reader, pointer, filter, &error, message, help);
    }
}

fn report_inline(
    reader: &mut Reader,
    pointer: &str,
    code: &str,
    error: &SyntaxError,
    message: String,
    help: &str,
) {
    let line = &code[line_span(code, error.line.unwrap_or(1))];
    let span = reader.fragment_span(pointer, line);
    reader.report_at(pointer, span, message, help);
}

/// The text of line `number` without its indentation; of the last line, if there are fewer.
fn line_span(text: &str, number: usize) -> std::ops::Range<usize> {
    let mut span = 0..0;
    let mut start = 0;
    for line in text.trim_end().split_inclusive('\n').take(number.max(1)) {
        let indent = line.len() - line.trim_start().len();
        span = start + indent..start + indent + line.trim().len();
        start += line.len();
    }
    span
}
