//! A document together with the files that it refers to, and the following of `$ref`.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use toolmill_text::{excerpt, plain_text};
use toolmill_workspace::json::child;
pub(super) use toolmill_workspace::json::{entries, list, text};

/// The key that says, beside a `$ref`, why it leads nowhere. Only an operation that needs it fails.
const BROKEN: &str = "$broken";
const MOST_HOPS: usize = 32;
/// The most steps of work for a whole import. The largest real documents take about a hundredth of
/// it.
const STEPS: usize = 10_000_000;

/// Reads a file, given its path from the document's folder with no `..` in it.
pub type ReadFile<'a> = dyn FnMut(&str) -> Result<Value, String> + 'a;

/// An OpenAPI document, with the files that it refers to.
pub struct Document {
    /// The document, then the other files. Each `$ref` is rewritten as a pointer into this list.
    files: Value,
    steps: Cell<usize>,
}

impl Document {
    /// Links `root` with the files that it refers to. `name` is its own file's name, by which they
    /// may refer back to it.
    pub fn new(root: Value, name: &str, read: &mut ReadFile<'_>) -> Result<Self, String> {
        let version = plain_text(root.get("openapi").unwrap_or(&root["swagger"])).into_owned();
        if root["info"].get("_postman_id").is_some() {
            return Err("it is a Postman collection. Export it as OpenAPI first".to_owned());
        }
        match version.split('.').next() {
            Some("2" | "3") => {}
            Some("null") => return Err("it has no `openapi` or `swagger` key at the top. Give the document itself, not a page that shows it".to_owned()),
            _ => return Err(format!("its version is {}. Give Swagger 2.0 or OpenAPI 3", excerpt(&version, 20))),
        }
        let mut linker = Linker {
            read,
            found: HashMap::from([(name.to_owned(), Ok(0))]),
            files: vec![(name.to_owned(), root)],
        };
        let mut next = 0;
        while let Some((path, file)) = linker.files.get_mut(next) {
            let path = path.clone();
            let mut file = file.take();
            let mut ids = HashMap::new();
            collect_ids(&file, &mut format!("/{next}"), &mut ids);
            let origin = RefOrigin {
                index: next,
                path,
                ids,
            };
            linker.link(&mut file, &origin);
            linker.files[next].1 = file;
            next += 1;
        }
        Ok(Self {
            files: linker.files.into_iter().map(|(_, file)| file).collect(),
            steps: Cell::new(0),
        })
    }

    pub(super) fn root(&self) -> &Value {
        &self.files[0]
    }

    pub(super) fn is_swagger(&self) -> bool {
        self.root().get("openapi").is_none()
    }

    /// What `value` refers to, if it is a reference.
    pub(super) fn target(&self, value: &Value) -> Result<Option<&Value>, String> {
        if let Some(reason) = value[BROKEN].as_str() {
            return Err(reason.to_owned());
        }
        let Some(pointer) = value["$ref"].as_str() else {
            return Ok(None);
        };
        let found = self.files.pointer(pointer).map(Some);
        found.ok_or_else(|| {
            let written = pointer.trim_start_matches('/');
            let written = written.trim_start_matches(|c: char| c.is_ascii_digit());
            format!("the $ref to #{} leads nowhere", excerpt(written, 200))
        })
    }

    /// `value`, or what its references end at.
    pub(super) fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..MOST_HOPS {
            match self.target(value)? {
                Some(next) => value = next,
                None => return Ok(value),
            }
        }
        Err("a $ref leads back to itself".to_owned())
    }

    pub(super) fn spend(&self, steps: usize) {
        self.steps.set(self.steps.get().saturating_add(steps));
    }

    pub(super) fn is_spent(&self) -> bool {
        self.steps.get() > STEPS
    }
}

/// JSON Schema's `$id` and `$anchor`, as a `$ref` spells them, with their pointers.
fn collect_ids(value: &Value, pointer: &mut String, ids: &mut HashMap<String, String>) {
    let length = pointer.len();
    let fields = entries(value).map(|(key, item)| (Cow::from(key), item));
    let objects = list(value)
        .iter()
        .enumerate()
        .filter(|(_, item)| item.is_object());
    let objects = objects.map(|(index, item)| (index.to_string().into(), item));
    for (key, item) in fields.chain(objects) {
        match (&*key, item) {
            ("$id", Value::String(id)) if length < 1024 => {
                ids.insert(id.clone(), pointer.clone());
            }
            ("$anchor", Value::String(name)) if length < 1024 => {
                ids.insert(format!("#{name}"), pointer.clone());
            }
            (_, Value::Object(_) | Value::Array(_)) => {
                pointer.push_str(&child("", &key));
                collect_ids(item, pointer, ids);
                pointer.truncate(length);
            }
            _ => {}
        }
    }
}

struct Linker<'a, 'r> {
    read: &'a mut ReadFile<'r>,
    found: HashMap<String, Result<usize, String>>,
    files: Vec<(String, Value)>,
}

/// The file that a `$ref` stands in.
struct RefOrigin {
    index: usize,
    path: String,
    ids: HashMap<String, String>,
}

impl Linker<'_, '_> {
    fn link(&mut self, value: &mut Value, origin: &RefOrigin) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.link(item, origin)),
            Value::Object(map) => {
                map.values_mut().for_each(|item| self.link(item, origin));
                if let Some(Value::String(written)) = map.get_mut("$ref") {
                    match self.pointer(written, origin) {
                        Ok(pointer) => *written = pointer,
                        Err(reason) => {
                            let reason = format!("the $ref to {} {reason}", excerpt(written, 200));
                            map.insert(BROKEN.to_owned(), reason.into());
                        }
                    }
                }
            }
            _ => {}
        }
    }

    fn pointer(&mut self, written: &str, origin: &RefOrigin) -> Result<String, String> {
        let (file, fragment) = written.split_once('#').unwrap_or((written, ""));
        let [path, fragment] =
            [file, fragment].map(|part| percent_decode_str(part).decode_utf8_lossy());
        if !fragment.is_empty() && !fragment.starts_with('/') {
            let anchor = origin.ids.get(&format!("#{fragment}"));
            return Ok(anchor.ok_or("names no anchor of its file")?.clone());
        }
        let start = match origin.ids.get(file) {
            _ if file.is_empty() => format!("/{}", origin.index),
            Some(pointer) => pointer.clone(),
            None => format!("/{}", self.file(beside(&origin.path, &path)?)?),
        };
        Ok(start + &fragment)
    }

    fn file(&mut self, path: String) -> Result<usize, String> {
        let entry = self.found.entry(path).or_insert_with_key(|path| {
            self.files.push((path.clone(), (self.read)(path)?));
            Ok(self.files.len() - 1)
        });
        entry.clone()
    }
}

/// The file `written` in the file `origin`, both from the document's folder.
fn beside(origin: &str, written: &str) -> Result<String, String> {
    const OUTSIDE: &str = "leaves the document's folder. Move the file into it";
    if written.contains("://") || written.starts_with("//") {
        return Err("is a URL, and import fetches none. Save it beside the document".to_owned());
    }
    if written.starts_with('/') || written.contains([':', '\\']) {
        return Err(OUTSIDE.to_owned());
    }
    let mut parts: Vec<_> = origin.split('/').collect();
    parts.pop();
    for part in written.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop().ok_or(OUTSIDE)?),
            hidden if hidden.starts_with('.') => return Err("names a hidden file".to_owned()),
            _ => parts.push(part),
        }
    }
    Ok(parts.join("/"))
}

/// Whether `value` is true, or the quoted `"true"` that some generators write.
pub(super) fn is_true(value: &Value) -> bool {
    value == true || value == "true"
}

/// About how many bytes `value` takes as JSON.
pub(super) fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Number(number) => number.as_str().len(),
        Value::Array(items) => 2 + items.iter().map(|item| size(item) + 1).sum::<usize>(),
        Value::Object(map) => map
            .iter()
            .fold(2, |sum, (key, item)| sum + key.len() + 4 + size(item)),
        _ => 5,
    }
}
