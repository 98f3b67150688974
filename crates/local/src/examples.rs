//! Made-up exchanges that show a model how each tool is called.
//!
//! A small model matches a message's form more than its meaning, and leans towards the last
//! example. So lookups are shown answering questions, and come last: a wrong guess then reads
//! rather than writes.

use std::borrow::Cow;

use toolmill_provider::ToolSpec;
use toolmill_text::plain_text;
use toolmill_trace::CallRequest;

pub struct Example {
    pub request: String,
    pub calls: Vec<CallRequest>,
    kind: Kind,
}

/// What an example shows, in the order that they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Action,
    SmallTalk,
    Search,
    Lookup,
}

pub fn examples(tools: &[ToolSpec]) -> Vec<Example> {
    let mut examples: Vec<_> = tools.iter().filter_map(examples_of).flatten().collect();
    // On its own, this one would teach the model never to call.
    if !examples.is_empty() {
        examples.push(Example {
            request: "Good morning!".to_owned(),
            calls: Vec::new(),
            kind: Kind::SmallTalk,
        });
    }
    examples.sort_by_key(|example| example.kind);
    examples
}

fn examples_of(tool: &ToolSpec) -> Option<Vec<Example>> {
    let arguments = tool.example.as_ref()?;
    let values: Vec<Cow<str>> = arguments.as_object()?.values().map(plain_text).collect();
    let values = values.join(", ");
    let words = words_of(&tool.name);
    let (kind, subject) = reading(&words).unwrap_or((Kind::Action, words.join(" ")));
    let requests = match kind {
        _ if values.is_empty() => vec![words.join(" ")],
        Kind::Lookup => vec![
            format!("What do you have on {subject} {values}?"),
            format!("Is {subject} {values} up to date?"),
        ],
        Kind::Search => vec![format!("Which {subject} does {values} have?")],
        Kind::Action | Kind::SmallTalk => vec![format!("{subject}: {values}")],
    };
    let example = |request| Example {
        request,
        calls: vec![CallRequest {
            id: String::new(),
            name: tool.name.clone(),
            arguments: arguments.to_string(),
        }],
        kind,
    };
    Some(requests.into_iter().map(example).collect())
}

/// How a tool reads and what, if its name has a verb of reading and a subject.
fn reading(words: &[String]) -> Option<(Kind, String)> {
    let mut verbs = words.iter().enumerate();
    let (index, kind) = verbs.find_map(|(index, word)| Some((index, kind_of(word)?)))?;
    let before = &words[..index];
    let after = &words[index + 1..];
    let subject = [after, before].into_iter().find(|side| !side.is_empty())?;
    Some((kind, subject.join(" ")))
}

fn kind_of(verb: &str) -> Option<Kind> {
    match verb {
        "get" | "fetch" | "read" | "retrieve" | "show" | "lookup" => Some(Kind::Lookup),
        "list" | "search" | "find" => Some(Kind::Search),
        _ => None,
    }
}

/// The lower-case words of a name such as `billing_getInvoice`.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower_case = false;
    for letter in name.chars() {
        if after_lower_case && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter);
        after_lower_case = letter.is_lowercase();
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric());
    words
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}
