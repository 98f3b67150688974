//! YAML, and JSON as a part of it, read from parser events so that positions and digits survive.

mod mistakes;
mod unprintable;

use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Number, Value};

use crate::Problem;
use crate::document::{Document, Location, is_in_json_body};
use crate::files::Source;
use crate::json::{child, entries};
use mistakes::{QUOTE_PLACEHOLDER, is_cut_by_comment, is_hash, stray_text, syntax_help};

const DEEPEST: usize = 128;
/// What aliases may add to a file, in bytes. A few lines of aliases can otherwise fill all memory.
const ALIAS_BUDGET: usize = 16 << 20;
/// How many bytes of JSON pointers a byte of the file may cause. Each location is stored under its
/// whole path, so long keys multiply with the values below them.
const PATH_BYTES_FOR_A_BYTE: usize = 32;

/// Parses the bytes `range` of `source`. An empty text is null.
pub(crate) fn parse(source: &Source, range: Range<usize>) -> Result<Document, Problem> {
    build(source, range, Some(HashMap::new()))
}

/// Parses a file without noting positions, which would take most of a large document's time and
/// memory.
pub(crate) fn parse_value(source: &Source) -> Result<Value, Problem> {
    Ok(build(source, 0..source.text.len(), None)?.value)
}

fn build(
    source: &Source,
    range: Range<usize>,
    locations: Option<HashMap<String, Location>>,
) -> Result<Document, Problem> {
    let (text, escapes) = unprintable::escape(&source.text[range.clone()]);
    let mut builder = DocumentBuilder {
        source,
        offset: range.start,
        escapes,
        parser: Parser::new_from_str(&text),
        locations,
        anchors: HashMap::new(),
        aliased: 0,
        path_bytes: 0,
    };
    let mut root = None;
    while let Some((event, span)) = builder.next()? {
        if !event.is_node() {
            continue;
        }
        let value = builder.node(event, span.clone(), None, String::new(), 0)?;
        if value.is_null() {
            continue;
        }
        if root.replace(value).is_some() {
            let help = "Keep one definition in each file, with no `---` between parts.";
            return Err(builder.problem(span, "the file holds a second document", help));
        }
    }
    Ok(Document {
        value: root.unwrap_or_default(),
        locations: builder.locations.unwrap_or_default(),
    })
}

struct DocumentBuilder<'a> {
    source: &'a Source,
    offset: usize,
    escapes: unprintable::Escapes,
    parser: Parser<'a, StrInput<'a>>,
    locations: Option<HashMap<String, Location>>,
    anchors: HashMap<usize, Value>,
    aliased: usize,
    path_bytes: usize,
}

type SpannedEvent<'a> = (Event<'a>, Range<usize>);

impl<'a> DocumentBuilder<'a> {
    fn problem(&self, span: Range<usize>, message: &str, help: &str) -> Problem {
        Problem::at(self.source, span, message, help)
    }

    fn in_file(&self, at: usize) -> usize {
        self.offset + self.escapes.before(at)
    }

    /// Refuses an unprintable character outside double quotes. Only those read an escape, so
    /// elsewhere it would change the text.
    fn refuse_unprintable(&self, event: &Event<'a>, span: &Range<usize>) -> Result<(), Problem> {
        if let Event::Scalar { style, .. } = event
            && !matches!(style, ScalarStyle::DoubleQuoted { .. })
            && let Some((at, c)) = self.escapes.first_in(&self.source.text, span)
        {
            let code = u32::from(c);
            let message = format!("this text has the invisible character U+{code:04X}");
            let help = "Remove it, or put the text in double quotes.";
            return Err(self.problem(at..at, &message, help));
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<SpannedEvent<'a>>, Problem> {
        loop {
            match self.parser.next_event() {
                None => return Ok(None),
                Some(Ok((Event::Comment { .. } | Event::Anchor { .. }, _))) => {}
                Some(Ok((event, span))) => {
                    let bytes = span.byte_range().unwrap_or(0..0);
                    let span = self.in_file(bytes.start)..self.in_file(bytes.end);
                    self.refuse_unprintable(&event, &span)?;
                    return Ok(Some((event, span)));
                }
                Some(Err(error)) => {
                    let at = self.in_file(error.marker().byte_offset().unwrap_or(0));
                    return Err(self.syntax_problem(at, &error.info()));
                }
            }
        }
    }

    fn syntax_problem(&self, at: usize, reason: &str) -> Problem {
        // The parser looks ahead, and so may meet its own limit first.
        if reason == "recursion limit exceeded" {
            return self.too_deep(at..at);
        }
        // The parser notices these only later, often lines later.
        let text = &self.source.text;
        let mut start = self.offset;
        for line in text[start..].split_inclusive('\n') {
            if let Some((message, help)) = stray_text(line) {
                return self.problem(start..start + line.trim_end().len(), message, help);
            }
            start += line.len();
            if start > at {
                break;
            }
        }
        let format = if self.is_json() { "JSON" } else { "YAML" };
        let mut problem =
            self.problem(at..at, &format!("this is not valid {format}: {reason}"), "");
        problem.help = syntax_help(problem.source.as_deref().unwrap_or("")).to_owned();
        problem
    }

    /// The next item of a list or a map, or `None` at its end.
    fn next_item(&mut self) -> Result<Option<SpannedEvent<'a>>, Problem> {
        Ok(self.next()?.filter(|(event, _)| event.is_node()))
    }

    fn node(
        &mut self,
        event: Event<'a>,
        span: Range<usize>,
        key: Option<Range<usize>>,
        pointer: String,
        depth: usize,
    ) -> Result<Value, Problem> {
        if depth > DEEPEST {
            return Err(self.too_deep(span));
        }
        if let Some(tag) = event.tag().filter(|tag| tag.is_custom()) {
            let message = format!("the tag `{}` has no meaning here", tag.original());
            return Err(self.problem(span, &message, "Quote a value that starts with `!`."));
        }
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar {
                value, style, tag, ..
            } => {
                let tagged_text = tag.is_some_and(|tag| tag.core_suffix() == Some("str"));
                match style {
                    ScalarStyle::Plain { .. } if self.is_false_number(&value) => {
                        let message = format!("JSON has no number `{value}`");
                        let help = "Write a number or null, or put text in quotes.";
                        return Err(self.problem(span, &message, help));
                    }
                    ScalarStyle::Plain { .. } if !tagged_text => {
                        self.plain(&value, &span, &pointer)?
                    }
                    _ => value.into_owned().into(),
                }
            }
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                while let Some((event, span)) = self.next_item()? {
                    let pointer = format!("{pointer}/{}", items.len());
                    items.push(self.node(event, span, None, pointer, depth + 1)?);
                }
                Value::Array(items)
            }
            Event::MappingStart { .. } => Value::Object(self.mapping(&pointer, depth)?),
            Event::Alias { anchor_id, .. } => {
                let Some(value) = self.anchors.get(&anchor_id).cloned() else {
                    let help = "An alias cannot stand inside the value that it names.";
                    return Err(self.problem(span, "this alias contains itself", help));
                };
                self.charge(&value, &span, depth)?;
                value
            }
            _ => Value::Null,
        };
        if let Some(anchor) = anchor {
            self.charge(&value, &span, depth)?;
            self.anchors.insert(anchor, value.clone());
        }
        self.path_bytes += self.locations.as_ref().map_or(0, |_| pointer.len());
        if self.path_bytes > ALIAS_BUDGET + self.source.text.len() * PATH_BYTES_FOR_A_BYTE {
            let message = "too many values stand below very long keys";
            return Err(self.problem(span, message, "Shorten the keys above this value."));
        }
        if let Some(locations) = &mut self.locations {
            locations.insert(pointer, Location { key, value: span });
        }
        Ok(value)
    }

    /// Reads a value without quotes. An imported document is read as any YAML parser would.
    fn plain(&self, text: &str, span: &Range<usize>, pointer: &str) -> Result<Value, Problem> {
        let value = plain_scalar(text);
        if self.locations.is_none() || self.is_json() {
            return Ok(value);
        }
        let rest = self.source.text.get(span.end..).unwrap_or_default();
        let is_text = value.is_string() || span.is_empty();
        if is_cut_by_comment(pointer, is_text, rest) {
            let message = "YAML reads the rest of this line, from the `#`, as a comment";
            let help = "Put the value in quotes. If it is a comment, put a space after the `#`.";
            let mark = span.end + rest.find('#').unwrap_or(0);
            return Err(self.problem(mark..mark + 1, message, help));
        }
        let stays_text = is_hash(text) && !is_in_json_body(pointer);
        Ok(if stays_text { text.into() } else { value })
    }

    /// Whether `text` is `NaN` or an infinity in a JSON file. Python writes these, and YAML would
    /// take them for text. An import passes over them.
    fn is_false_number(&self, text: &str) -> bool {
        matches!(text, "NaN" | "Infinity" | "-Infinity")
            && self.is_json()
            && self.locations.is_some()
    }

    fn is_json(&self) -> bool {
        self.source.path.ends_with(".json")
    }

    fn mapping(&mut self, pointer: &str, depth: usize) -> Result<Map<String, Value>, Problem> {
        let mut map = Map::new();
        let mut merged = Vec::new();
        while let Some((event, key_span)) = self.next_item()? {
            let Event::Scalar {
                value: key, style, ..
            } = event
            else {
                let message = "YAML reads this as a map or a list, where a key should be";
                return Err(self.problem(key_span, message, QUOTE_PLACEHOLDER));
            };
            if matches!(style, ScalarStyle::Plain { .. })
                && let Some((message, help)) = stray_text(&key)
            {
                return Err(self.problem(key_span, message, help));
            }
            let Some((event, span)) = self.next_item()? else {
                break;
            };
            if map.contains_key(&*key) {
                let message = format!("the key `{key}` appears twice");
                return Err(self.problem(key_span, &message, "Remove or rename one of them."));
            }
            let at = match self.locations {
                Some(_) => child(pointer, &key),
                None => String::new(),
            };
            if at.len() > 4096 {
                return Err(self.problem(key_span, "this key is too long", "Shorten it."));
            }
            match self.node(event, span, Some(key_span), at, depth + 1)? {
                value if key != "<<" || !matches!(style, ScalarStyle::Plain { .. }) => {
                    map.insert(key.into_owned(), value);
                }
                Value::Array(layers) => merged.extend(layers),
                layer => merged.push(layer),
            }
        }
        for (key, value) in merged.iter().flat_map(entries) {
            map.entry(key).or_insert_with(|| value.clone());
        }
        Ok(map)
    }

    fn charge(&mut self, value: &Value, span: &Range<usize>, depth: usize) -> Result<(), Problem> {
        let (bytes, height) = measure(value);
        self.aliased += bytes;
        if depth + height > DEEPEST {
            Err(self.too_deep(span.clone()))
        } else if self.aliased > ALIAS_BUDGET {
            let message = "aliases expand to more than 16 MiB";
            Err(self.problem(span.clone(), message, "Use fewer aliases of aliases."))
        } else {
            Ok(())
        }
    }

    fn too_deep(&self, span: Range<usize>) -> Problem {
        let message = format!("values are nested more than {DEEPEST} deep");
        self.problem(span, &message, "Flatten them.")
    }
}

/// About how many bytes `value` takes in memory, and how deep it is.
fn measure(value: &Value) -> (usize, usize) {
    let own = size_of::<Value>();
    let add = |(bytes, height): (usize, usize), (key_length, item): (usize, &Value)| {
        let (item_bytes, item_height) = measure(item);
        (bytes + key_length + item_bytes, height.max(item_height + 1))
    };
    match value {
        Value::String(text) => (own + text.len(), 0),
        Value::Number(number) => (own + number.as_str().len(), 0),
        Value::Array(items) => items.iter().map(|item| (0, item)).fold((own, 0), add),
        Value::Object(map) => map
            .iter()
            .map(|(key, item)| (key.len(), item))
            .fold((own, 0), add),
        _ => (own, 0),
    }
}

/// The value of an unquoted scalar. Only what JSON would call a number is one, so `007`, `+4420`
/// and `0x1F` stay text, as `NO` does.
fn plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => {
            let number = match text.strip_prefix('.') {
                Some(fraction) => format!("0.{fraction}").parse::<Number>(),
                None => text.parse::<Number>(),
            };
            number.map_or_else(|_| text.into(), Value::Number)
        }
    }
}
