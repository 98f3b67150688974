//! A tool's command: its words from the arguments, and its output as a result.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_script::{Part, Template};
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::{ShownRequest, ShownResponse};
use toolmill_transport::command::{Command, Exit, Stopped};
use toolmill_transport::{check_density, decode_body};
use toolmill_workspace::{CommandLine, Templated};

use super::{ActionCall, ActionRequest};
use crate::exchange::{Reply, success};
use crate::marks::Pair;
use crate::{Scope, StageError};

type Word = Pair<String>;

/// The arguments that `template` gives: one, or one for each item of a list. `None` if a value is absent.
fn expand(template: &Template, scope: &Scope<'_>) -> Result<Option<Vec<Word>>, String> {
    let mut values = Vec::new();
    for expression in template.expressions() {
        match scope
            .evaluate(expression)?
            .filter(|value| !value.real.is_null())
        {
            Some(value) => values.push(value),
            None => return Ok(None),
        }
    }
    match (template.sole_expression(), values.pop()) {
        (
            Some(_),
            Some(Pair {
                real: Value::Array(real),
                marked: Value::Array(marked),
            }),
        ) => {
            let items = real
                .into_iter()
                .zip(marked)
                .map(|(real, marked)| Pair { real, marked }.into_text());
            Ok(Some(items.collect()))
        }
        _ => Ok(Some(vec![scope.text(template)?])),
    }
}

/// Fails if a caller has made `word` an option, or a file of options. One that `template` spells out is its author's.
fn refuse_option(template: &Template, word: &str) -> Result<(), String> {
    let starts_with_value = matches!(template.parts().first(), Some(Part::Expression(_)))
        && CommandLine::is_given(template);
    let is_spelt_out = |quote| template.source().contains(&format!("{quote}{word}{quote}"));
    match word.chars().next() {
        Some(first @ ('-' | '@'))
            if starts_with_value && !['\'', '"'].into_iter().any(is_spelt_out) =>
        {
            Err(format!(
                "The value of `{}` starts with `{first}`, so the program could take it for an option. Pass another value. To allow it, put `--` right before it in `run`, or join it to its option with `=`.",
                template.source()
            ))
        }
        _ => Ok(()),
    }
}

fn words(command: &CommandLine, scope: &Scope<'_>) -> Result<Vec<Word>, String> {
    let (mut words, mut takes_options) = (Vec::<Word>::new(), true);
    'parts: for (index, part) in command.parts.iter().enumerate() {
        let (mut own, mut still_takes_options) = (Vec::new(), takes_options);
        for template in &part.words {
            let expanded = expand(template, scope)?.filter(|items| !items.is_empty());
            let follows_option =
                takes_options && words.last().is_some_and(|last| last.real.starts_with('-'));
            let is_free_end = index + 1 == command.parts.len() && index > 0 && !follows_option;
            let Some(expanded) = expanded else {
                if part.is_optional || is_free_end {
                    continue 'parts;
                }
                return Err(format!(
                    "`{}` has no value, and the words around it would change their meaning. Pass the argument. To make it optional, put it in a list of its own in `run`, with its option.",
                    template.source()
                ));
            };
            for word in expanded.iter().filter(|_| still_takes_options) {
                refuse_option(template, &word.real)?;
            }
            // A word of the file's own after `--` may be a further program, as in `uv run -- report.py`.
            if !CommandLine::is_given(template) {
                still_takes_options = template.source() != "--";
            }
            own.extend(expanded);
        }
        words.extend(own);
        takes_options = still_takes_options;
    }
    Ok(words)
}

/// `words` as a shell would need them.
fn shell_line(words: &[String]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter
        .join(words.iter().map(String::as_str))
        .unwrap_or_default()
}

/// What a program printed, as JSON if it is that.
fn output(stdout: &[u8]) -> Payload {
    // A commit such as 12345e67 would be taken for a number.
    let is_hash =
        |text: &str| text.contains(['e', 'E']) && text.chars().all(|c| c.is_ascii_hexdigit());
    let parsed = str::from_utf8(stdout)
        .ok()
        .filter(|text| !is_hash(text.trim()))
        .and_then(|text| Payload::parse(text).ok());
    match parsed {
        Some(json) => json,
        None if stdout.is_empty() => json!("").into(),
        None if stdout.contains(&0) || stdout.starts_with(b"%PDF-") => {
            decode_body(&HeaderMap::new(), stdout).value
        }
        // A program such as grep passes on the lines of a file that is not in UTF-8.
        None => {
            let text = [(CONTENT_TYPE, HeaderValue::from_static("text/plain"))];
            decode_body(&HeaderMap::from_iter(text), stdout).value
        }
    }
}

impl ActionCall<'_> {
    pub(super) async fn run_command(
        &self,
        command: &CommandLine,
        method: &str,
    ) -> Result<ShownResponse, StageError> {
        let (context, scope) = (self.call.context, self.scope);
        let fill = |value: &Templated| scope.fill(value).map_err(StageError::Input);
        let words = words(command, scope).map_err(StageError::Input)?;
        let stdin = command
            .stdin
            .as_ref()
            .map(fill)
            .transpose()?
            .flatten()
            .unwrap_or_default();
        let mut variables = scope.fill_map(&command.env).map_err(StageError::Input)?;
        variables.real.retain(|_, value| !value.is_null());

        let shown_words = Vec::from_iter(words.iter().map(|word| scope.marks.shown(&word.marked)));
        let shown_variables = variables
            .marked
            .iter()
            .map(|(name, value)| (name.clone(), scope.marks.shown_value(value)));
        let shown = ShownRequest {
            method: method.to_owned(),
            url: shell_line(&shown_words),
            headers: Map::from_iter(shown_variables),
            body: scope.marks.shown_value(&stdin.marked),
        };
        let (program, args) = shown_words.split_first().unzip();
        let mut body =
            json!({"args": args, "stdin": shown.body, "env": shown.headers, "cwd": command.cwd});
        body.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, it| !it.is_null() && *it != json!({})));
        let asked = ActionRequest {
            key: json!({"method": method, "path": program, "body": body}),
            shown,
            is_write: self.tool.action_writes(),
        };

        let limits = &context.workspace.settings().limits;
        let program = Command {
            supervisor: context.executable,
            words: words.into_iter().map(|word| word.real).collect(),
            folder: context
                .workspace
                .home()
                .join(command.cwd.as_deref().unwrap_or_default()),
            variables: variables
                .real
                .iter()
                .map(|(name, value)| (name.clone(), plain_text(value).into_owned()))
                .collect(),
            stdin: if stdin.real.is_null() {
                String::new()
            } else {
                plain_text(&stdin.real).into_owned()
            },
            is_write: asked.is_write,
            timeout: command.timeout.unwrap_or(limits.request_timeout),
            max_bytes: limits.response_size,
        };
        let name = &shown_words.first().cloned().unwrap_or_default();
        let live = async {
            match context.transport.run_command(program).await {
                Ok(exit) => self.reply_of(&exit, name, command),
                Err(Stopped { reason, stderr }) => {
                    let said = self.end_of(&stderr);
                    let said = (!said.is_empty()).then(|| format!(" It had said: {said}"));
                    Reply::failure(format!(
                        "The command {name} {reason}{}",
                        said.unwrap_or_default()
                    ))
                }
            }
        };
        let is_held_back = self.is_held_back(&asked).await?;
        self.exchange(asked, is_held_back, live).await
    }

    /// The end of an output, which says what went wrong. It is redacted before it is cut, since half a secret would not be recognised.
    fn end_of(&self, text: &str) -> String {
        self.call.learn(&text.into());
        let text = self.call.context.redactor().redacted(text.trim());
        text[text.ceil_char_boundary(text.len().saturating_sub(2000))..].to_owned()
    }

    fn reply_of(&self, exit: &Exit, name: &str, command: &CommandLine) -> Reply {
        let (context, code) = (self.call.context, exit.code);
        let said = self.end_of(&exit.stderr);
        if code != 0 && !command.ok_codes.contains(&code) {
            let said = if said.is_empty() {
                self.end_of(&String::from_utf8_lossy(&exit.stdout))
            } else {
                said
            };
            let advice = match code {
                127 => {
                    "Check that it is on the PATH or has a path such as ./run.sh, that it may be executed, and that its `#!` line is right. Each argument is an item of its own in `run`."
                }
                129..160 => "A signal may have ended it, as when memory runs out.",
                _ => "Check the arguments.",
            };
            let said = if said.is_empty() {
                ". ".to_owned()
            } else {
                format!(": {said}\n")
            };
            return Reply::failure(format!(
                "The command {name} exited with code {code}{said}{advice}"
            ));
        }
        let checked = check_density(
            &exit.stdout,
            context.workspace.settings().limits.response_size,
        );
        let response = checked
            .map(|()| success(output(&exit.stdout)))
            .map_err(|error| error.to_string());
        let notes = (!said.is_empty()).then(|| format!("stderr: {}", excerpt(&said, 2000)));
        Reply {
            notes: Vec::from_iter(notes),
            ..Reply::of(response)
        }
    }
}
