//! Fills in the placeholders of a program's command, its variables and its request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use toolmill_text::{excerpt, plain_text};
use toolmill_transport::{Effect, Purpose, Retries, Rules, Timeout, Transport, decode_body};
use toolmill_workspace::{CommandLine, Program, Templated, WebService};

use crate::builder::RequestBuilder;
use crate::{Context, Scope};

/// The values for one message to a program.
pub struct ProgramScope<'a> {
    program: &'a Program,
    context: Context<'a>,
    scope: Scope<'a>,
}

fn looks_like_flag(text: &str) -> bool {
    let mut letters = text.chars();
    letters.next() == Some('-')
        && letters
            .next()
            .is_some_and(|c| c == '-' || c.is_alphabetic())
}

impl<'a> ProgramScope<'a> {
    /// `messages` is the conversation, with `input` as its last message.
    pub fn new(
        context: Context<'a>,
        program: &'a Program,
        input: &str,
        messages: Value,
    ) -> Result<Self, String> {
        let mut scope = Scope::of_request(context, false);
        scope.look_up(&program.references)?;
        if let Some(missing) = scope.missing.take() {
            return Err(missing);
        }
        scope.record_reads(context.tracer, &program.references);
        scope.set("input", input.into());
        scope.set("messages", messages);
        Ok(Self {
            program,
            context,
            scope,
        })
    }

    pub fn set_port(&mut self, port: u16) {
        self.scope.set("port", port.into());
    }

    pub fn command(&self) -> Result<Vec<String>, String> {
        let mut command = Vec::new();
        let mut takes_options = true;
        for word in &self.program.command {
            let value = self.scope.render_value(word)?.filter(|it| !it.is_null());
            let text = value
                .map(|value| plain_text(&value).into_owned())
                .unwrap_or_default();
            match word {
                Templated::Text(template) if CommandLine::is_given(template) => {
                    if takes_options
                        && template.source().starts_with("{{")
                        && looks_like_flag(&text)
                    {
                        return Err(format!(
                            "The program would take '{}' for an option. Start the message in another way, or put \"--\" right before it in `command`.",
                            excerpt(&text, 40)
                        ));
                    }
                }
                // A word of the file's own after `--` may be a further program, as in `uv run -- agent.py`.
                _ => takes_options = text != "--",
            }
            command.push(text);
        }
        Ok(command)
    }

    pub fn variables(&self) -> Result<BTreeMap<String, String>, String> {
        Ok(BTreeMap::from_iter(self.scope.texts(&self.program.env)?))
    }

    /// Asks the web service for its answer. That is a part of the run itself, so `transport` must hold
    /// nothing back.
    pub async fn ask(&self, web: &WebService, transport: &Transport) -> Result<String, String> {
        let limits = self.context.workspace.settings().limits;
        let builder = RequestBuilder::of_template(&web.request, &[], None, &self.scope)?;
        let (mut request, _) = builder.finish(&self.scope)?;
        // A redirect could lead a write past the gateway.
        request.follows_redirects = false;
        let rules = Rules {
            purpose: Purpose::Tool(Effect::Write),
            // The run's own limit ends it otherwise, with better advice.
            timeout: Timeout::Total(web.request.timeout.unwrap_or(Duration::MAX)),
            max_bytes: limits.response_size,
            retries: Retries::default(),
        };
        let asked = format!("{} {}", request.method, excerpt(request.url.path(), 200));
        let sent = transport
            .send(&request, &rules, self.scope.redactor, &mut Vec::new())
            .await;
        let response =
            sent.map_err(|error| format!("The program did not answer {asked}. {error}"))?;
        let status = response.status.as_u16();
        let body = decode_body(&response.headers, &response.body).value;
        let quoted = || excerpt(&self.scope.redactor.redacted(&body.plain_text()), 1000);
        if !response.status.is_success() && !web.request.ok_status.contains(&status) {
            return Err(format!(
                "The program answered {asked} with {status}: {}",
                quoted()
            ));
        }
        let Some(filter) = &web.answer else {
            return Ok(String::from_utf8_lossy(&response.body).into_owned());
        };
        let engine = self.context.engine;
        match engine
            .jq(filter, &body, Some(status), &Value::Null, limits.script)
            .await
        {
            Ok(answer) if !answer.is_null() => Ok(answer.plain_text().into_owned()),
            Ok(_) => Err(format!(
                "`answer` gave null. Compare the filter with the response: {}",
                quoted()
            )),
            Err(error) => Err(format!(
                "`answer` failed: {error}. Compare the filter with the response: {}",
                quoted()
            )),
        }
    }
}
