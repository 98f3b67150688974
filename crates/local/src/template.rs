//! The prompt of a Granite model, from its own chat template.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value, context};
use regex::Regex;
use toolmill_trace::{CallRequest, Message, Role};

use crate::Result;
use crate::engine::failure;
use crate::prompt::{Conversation, Piece, definition, spaced};
use crate::source::TEMPLATE_FILE;

const NAME: &str = "chat";
/// Bounds the work of a template, which comes from a download.
const FUEL: u64 = 5_000_000;
/// Put inside a control token that a conversation spells, so that it is not taken for the
/// template's. Unicode reserves this character for a program's own use.
const ESCAPE: char = '\u{fdd0}';

pub struct ChatTemplate {
    environment: Environment<'static>,
    control: Regex,
}

impl ChatTemplate {
    /// `control` has the spelling of each control token.
    pub fn parse<'a>(
        source: &str,
        control: impl Iterator<Item = &'a String>,
    ) -> Result<Self, String> {
        let invalid = |error| format!("its {TEMPLATE_FILE} is not valid ({error})");
        let mut environment = Environment::new();
        // Templates are written for the settings of the `transformers` library.
        let mut syntax = SyntaxConfig::builder();
        let syntax = syntax.trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(invalid)?);
        environment.set_fuel(Some(FUEL));
        // Tools and arguments are passed as JSON text, which keeps every digit of their numbers.
        environment.add_filter("tojson", |json: String| json);
        let added = environment.add_template_owned(NAME, source.to_owned());
        added.map_err(invalid)?;
        let spellings = Vec::from_iter(control.map(|spelling| regex::escape(spelling)));
        let control = Regex::new(&spellings.join("|"));
        Ok(Self {
            environment,
            control: control
                .map_err(|error| format!("it has too many control tokens ({error})"))?,
        })
    }

    pub fn render(&self, conversation: &Conversation) -> Result<Vec<Piece>> {
        let system = conversation.instructions();
        let system = (!system.is_empty())
            .then(|| context! {role => "system", content => self.escaped(&system)});
        let turns = conversation.messages.iter();
        let turns = turns.map(|message| self.message(conversation, message));
        let tools = conversation.tools.iter();
        let tools = tools.map(|tool| self.escaped(&spaced(&definition(tool))));
        let variables = context! {
            messages => Value::from_iter(system.into_iter().chain(turns)),
            tools => Value::from_iter(tools),
            add_generation_prompt => true,
        };
        let template = self.environment.get_template(NAME);
        let text = template.and_then(|template| template.render(variables));
        let text = text.map_err(|error| failure(format!("its {TEMPLATE_FILE} gives {error}")))?;

        let mut markers = self.control.find_iter(&text);
        let mut pieces = Vec::new();
        for between in self.control.split(&text) {
            pieces.push(Piece::Text(between.replace(ESCAPE, "")));
            pieces.extend(
                markers
                    .next()
                    .map(|it| Piece::Control(it.as_str().to_owned())),
            );
        }
        Ok(pieces)
    }

    fn message(&self, conversation: &Conversation, message: &Message) -> Value {
        let call = |call: &CallRequest| {
            let arguments = spaced(&call.parsed_arguments().unwrap_or_default().into());
            let function = context! {
                name => self.escaped(&call.name),
                arguments => self.escaped(&arguments),
            };
            context! {function}
        };
        let (role, content) = match message.role {
            Role::User => ("user", message.content.clone()),
            Role::Assistant => ("assistant", message.content.clone()),
            Role::Tool if message.is_error => {
                ("tool", format!("Error: {}", conversation.shown(message)))
            }
            Role::Tool => ("tool", conversation.shown(message)),
        };
        context! {
            role,
            content => self.escaped(&content),
            tool_calls => Value::from_iter(message.tool_calls.iter().map(call)),
        }
    }

    fn escaped(&self, text: &str) -> String {
        let escape = |found: &regex::Captures| {
            let letters = found[0].chars();
            String::from_iter(letters.flat_map(|letter| [letter, ESCAPE]))
        };
        self.control.replace_all(text, escape).into_owned()
    }
}
