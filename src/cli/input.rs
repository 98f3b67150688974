//! Arguments, messages and files that a command is given.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};
use toolmill_api::{Error, Result};
use toolmill_runtime::UserSecrets;
use toolmill_text::human_bytes;
use toolmill_trace::Attachment;
use toolmill_workspace::Workspace;
use toolmill_workspace::{Given, Parameters, decode_text, read_input};

use super::CommandContext;
use super::arguments::ToolArguments;
use super::output::warn;

const LARGEST_INPUT: u64 = 64 << 20;

/// Reads a file, or stdin for `-`.
fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_input(path, LARGEST_INPUT).map_err(|error| unreadable(path, error))?;
    let too_large = || {
        let [path, most] = [path.display().to_string(), human_bytes(LARGEST_INPUT)];
        Error::Refused(format!(
            "{path} is larger than {most}. Pass a smaller input."
        ))
    };
    bytes.ok_or_else(too_large)
}

/// Reads an image or a PDF for a message.
pub fn attachment(path: &Path) -> Result<Attachment> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Attachment::from_bytes(&name, "", &read_bytes(path)?).map_err(Error::Refused)
}

pub fn unreadable(path: &Path, error: std::io::Error) -> Error {
    let path = path.display();
    Error::Refused(format!("{path} cannot be read: {error}. Check the path."))
}

pub fn read_text(path: &Path) -> Result<String> {
    decode_text(&read_bytes(path)?).map_err(|_| {
        Error::Refused(format!(
            "{} is not text. Save it as UTF-8; an argument that takes bytes needs `contentEncoding: base64` in its schema.",
            path.display()
        ))
    })
}

/// Reads the value of `--args`.
pub fn json_object(flag: &str, given: &str) -> Result<Map<String, Value>> {
    let text = match given.strip_prefix('@') {
        Some(path) => read_text(Path::new(path))?,
        None if given == "-" => read_text(Path::new("-"))?,
        None => given.to_owned(),
    };
    let fault = match serde_json::from_str(&text) {
        Ok(Value::Object(args)) => return Ok(args),
        Ok(_) => "is not a JSON object".to_owned(),
        Err(error) => format!("is not valid JSON ({error})"),
    };
    Err(Error::Refused(format!(
        "{flag} {fault}. Pass one like '{{\"id\": \"42\"}}', or @FILE, or - for stdin."
    )))
}

impl ToolArguments {
    /// The arguments as one object, or `None` if there are none. Single ones win over `--args`.
    pub fn parse(&self, parameters: &Parameters) -> Result<Option<Map<String, Value>>> {
        let mut single = Map::new();
        for item in &self.items {
            let (name, given) = Given::parse(item).map_err(Error::Refused)?;
            let value = value_of(name, given, parameters)?;
            let added = parameters.add_argument(&mut single, name, value);
            added.map_err(Error::Refused)?;
        }
        let whole = self
            .args
            .as_deref()
            .map(|given| json_object("--args", given))
            .transpose()?;
        let is_given = whole.is_some() || !single.is_empty();
        Ok(is_given.then(|| whole.into_iter().flatten().chain(single).collect()))
    }
}

fn value_of(name: &str, given: Given<'_>, parameters: &Parameters) -> Result<Value> {
    Ok(match given {
        Given::Json(value) => value,
        Given::File(path) if parameters.is_base64(name) => {
            STANDARD.encode(read_bytes(path)?).into()
        }
        Given::File(path) => parameters.typed(name, &read_text(path)?),
        Given::Text(text) => {
            if let Some(path) = text.strip_prefix('@')
                && Path::new(path).is_file()
            {
                warn(&format!(
                    "`{name}` is the text '{text}'. For that file's content, write {name}@{path}."
                ));
            }
            parameters.typed(name, text)
        }
    })
}

/// The secrets that `--user-secret` names, from the environment or from .env.
pub fn user_secrets(cmd: &CommandContext, names: &[String]) -> Result<UserSecrets> {
    let read = |name: &String| {
        let workspace = cmd
            .root()
            .ok()
            .and_then(|it| Workspace::open(it, None).ok());
        let in_workspace = workspace.and_then(|it| it.variables().get(name));
        let value = in_workspace.or_else(|| std::env::var(name).ok());
        // What follows `=` may be the secret itself.
        let shown = name.split('=').next().unwrap_or_default();
        let unset = format!(
            "--user-secret takes the name of a variable that is set. Set {shown} in the environment or in .env, and pass only its name."
        );
        Ok((name.clone(), value.ok_or(Error::Refused(unset))?))
    };
    names.iter().map(read).collect()
}
