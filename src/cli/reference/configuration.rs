//! docs/reference/configuration.md, from the JSON Schemas.

use std::collections::BTreeSet;

use serde_json::Value;
use toolmill_workspace::FileKind;

use super::{assert_current, checkout, code_list, table};
use crate::cli::style::or_else;

const OPENING: &str = "# Configuration

Every key of the workspace's files, from the schemas that `tm schema` prints. `*` stands for a name of your choice, and
`[]` for each item of a list. Times are written as `500ms`, `30s` or `2m`, and sizes as `64KiB` or `32MiB`.
";

const FILES: [(FileKind, &str, &str); 6] = [
    (
        FileKind::Settings,
        "tm.yaml",
        "See [workspaces](workspace.md), [providers](providers.md), [coding CLIs](coding-clis.md), [usage](usage.md) and\n[other MCP servers](mcp-servers.md).",
    ),
    (
        FileKind::Tool,
        "Tool files",
        "See [tools](tools.md), [hooks](hooks.md) and [paging](paging.md).",
    ),
    (
        FileKind::Agent,
        "Agent files",
        "The keys of the front matter. See [agents](agents.md).",
    ),
    (FileKind::Test, "Test files", "See [testing](testing.md)."),
    (FileKind::Fake, "Fake files", "See [fakes](fakes.md)."),
    (FileKind::Task, "Task files", "See [tasks](tasks.md)."),
];

/// Keys whose value has the same keys as another's, which are listed only there.
const REPEATS: [(&str, &str); 4] = [
    ("environments", "Each has the other keys of tm.yaml."),
    (
        "mcp_servers.*.auth",
        "It has the same keys as `services.*.auth`.",
    ),
    (
        "program.request",
        "It has the same keys as a tool file's `request`, except `service`, `auth`, `sign`, `retries` and `error_when`.",
    ),
    (
        "cases[].input[].expect",
        "It has the same keys as `cases[].expect`, except `error` and `snapshot`.",
    ),
];

const VARIABLES: &str = "
## Environment variables

`tm` reads these from its environment, never from `.env`. The variables that your files name, and the
[providers' keys](providers.md#built-in-providers), may be [in either place](secrets.md).

| Variable | Meaning |
|---|---|
| `TM_ENV` | The default of `--env`. |
| `TM_ENCRYPTION_KEY` | The key that encrypts [the credentials of a waiting run](approvals.md#credentials-in-a-waiting-run). Default: a key file that is made on first use. |
| `TM_SERVER`, `TM_TOKEN` | The [server that commands act on](team.md#commands-on-a-server), and the token for it. |
| `TM_DATABASE_URL` | The URL of a PostgreSQL database that holds [the store](store.md#postgresql). |
| `TM_ALLOW_HOSTS` | The default of `tm serve --allow-host`, separated by commas. |
| `TM_LOG` | The [level of the log](team.md#logging) of `tm serve` and `tm mcp`. Default: `info`. |
| `TM_AGENT_ID`, `AGENTSROOM_AGENT_ID` | The key of the [agent that the caller acts as](permissions.md#agent-callers). |
| `TM_AGENT_SOCKET`, `TM_MCP_DEPTH` | Set by `tm` for the programs that it starts. |
| `TM_CACHE_DIR` | Keeps [embedded models](local-model.md#download-and-cache) under `models/` in this folder. |
| `XDG_DATA_HOME` | Keeps [logins](logins.md#where-tokens-are-kept) under `toolmill/logins` in this folder. Default: `~/.local/share`. |
| `BROWSER` | The command with which `tm login` opens a page. |
| `HF_ENDPOINT` | The hub or mirror that embedded models are downloaded from. Default: `https://huggingface.co`. |
| `HF_TOKEN` | A token for private or gated models. It is sent only to the hub's own origin. |
| `HF_HUB_OFFLINE` | `1`, `true`, `yes` or `on` forbids downloads. A cached model never needs the network. |
| `RAYON_NUM_THREADS` | The number of threads of the embedded model. Default: one for each core. |
| `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY`, `NO_PROXY` | The proxy for requests. |
| `SSL_CERT_FILE` | On Linux, a PEM file to trust in place of the system's certificate authorities. |
| `OTEL_*` | See [telemetry](telemetry.md#variables). |
| `NO_COLOR` | Turns colours off. |
";

#[test]
fn the_page_is_current() {
    let mut text = OPENING.to_owned();
    for (kind, title, opening) in FILES {
        let mut rows = Vec::new();
        add_keys(kind.schema(), "", &mut rows);
        text += &format!("\n## {title}\n\n{opening}\n");
        text += &table(&["Key", "Type", "Meaning"], &rows);
    }
    assert_current("configuration.md", &(text + VARIABLES));
}

#[test]
fn the_variables_are_those_that_the_code_names() {
    fn names(text: &str, quote: char) -> impl Iterator<Item = String> {
        let is_name = |word: &&str| word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        let is_ours = |word: &&str| word.len() > 3 && matches!(word.get(..3), Some("TM_" | "HF_"));
        let words = text.split(quote).filter(is_name).filter(is_ours);
        words.map(str::to_owned)
    }
    let crates = checkout().join("crates").read_dir().unwrap();
    let packages = crates
        .map(|entry| entry.unwrap().path())
        .chain([checkout()]);
    let shipped = packages.filter(|path| !path.ends_with("testkit"));
    let mut named = BTreeSet::new();
    for file in shipped.flat_map(|path| walkdir::WalkDir::new(path.join("src"))) {
        let path = file.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            named.extend(names(&std::fs::read_to_string(path).unwrap(), '"'));
        }
    }
    assert_eq!(BTreeSet::from_iter(names(VARIABLES, '`')), named);
}

/// The schema, and each of its alternatives.
fn shapes(schema: &Value) -> Vec<&Value> {
    let choices = ["anyOf", "oneOf"].map(|key| schema[key].as_array());
    let choices = choices.into_iter().flatten().flatten().flat_map(shapes);
    [schema].into_iter().chain(choices).collect()
}

/// A row for each key. One with nothing to say of it is only named in its parent's row.
fn add_keys(schema: &Value, path: &str, rows: &mut Vec<Vec<String>>) -> Vec<String> {
    let mut bare = Vec::new();
    for shape in shapes(schema) {
        let properties = shape["properties"].as_object().into_iter().flatten();
        for (name, property) in properties.filter(|(name, _)| *name != "$schema") {
            let key = format!("{path}.{name}");
            let key = key.trim_start_matches('.');
            let required = shape["required"].as_array();
            let is_required = required.is_some_and(|names| names.contains(&name.as_str().into()));
            let kind = kind(property) + if is_required { ", required" } else { "" };
            let mut below = Vec::new();
            let repeat = REPEATS.iter().find(|(repeating, _)| *repeating == key);
            let named = match repeat {
                Some(_) => Vec::new(),
                None => add_keys(property, key, &mut below),
            };
            let described = property["description"].as_str();
            let mut meaning = Vec::from_iter(described.map(|text| text.replace('<', "\\<")));
            meaning.extend(repeat.map(|(_, sentence)| (*sentence).to_owned()));
            if !named.is_empty() {
                let is_many = !property["properties"].is_object();
                let has = match (is_many, below.is_empty()) {
                    (true, true) => "Each has",
                    (true, false) => "Each also has",
                    (false, true) => "Has",
                    (false, false) => "Also has",
                };
                meaning.push(format!("{has} {}.", named.join(", ")));
            }
            if meaning.is_empty() && below.is_empty() && !path.is_empty() {
                bare.push(format!("`{name}` ({kind})"));
            } else {
                rows.push(vec![format!("`{key}`"), kind, meaning.join(" ")]);
                rows.extend(below);
            }
        }
        // A list of what may also stand alone has the same keys.
        let may_stand_alone = shapes(schema)
            .iter()
            .any(|one| one["properties"].is_object());
        for (inner, mark) in [("additionalProperties", ".*"), ("items", "[]")] {
            if shape[inner].is_object() && !may_stand_alone {
                bare.extend(add_keys(&shape[inner], &format!("{path}{mark}"), rows));
            }
        }
    }
    bare
}

fn kind(schema: &Value) -> String {
    let mut kinds: Vec<String> = Vec::new();
    for shape in shapes(schema) {
        let one_or_many = |key| match &shape[key] {
            Value::Array(many) => many.iter().filter_map(Value::as_str).collect(),
            one => Vec::from_iter(one.as_str()),
        };
        let values = [one_or_many("enum"), one_or_many("const")].concat();
        if !values.is_empty() {
            kinds.push(code_list(values));
            continue;
        }
        for name in one_or_many("type") {
            let name = match name {
                "object" => "map",
                "array" => "list",
                other => other,
            };
            if name != "null" && !kinds.iter().any(|kind| kind == name) {
                kinds.push(name.to_owned());
            }
        }
    }
    or_else(kinds.join(", "), "any")
}
