//! The files that an import meets and writes.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;

use toolmill_api::{Error, Result};
use toolmill_import::{Plan, Settings, ToolFile, stamp};
use toolmill_workspace::{DATA_EXTENSIONS, LoadError, Workspace, decode_text, write_whole};

/// What an import does to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Added,
    Changed,
    Unchanged,
    /// A person wrote or edited the file, so it stays.
    Kept,
    /// It stays too, though the document has changed since.
    Outdated,
}

/// A tool of the plan, with the file that it goes to and that file's present text.
pub(super) struct PlannedFile<'a> {
    pub tool: &'a ToolFile,
    /// Its path from the workspace's root.
    pub file: String,
    pub before: String,
    pub change: Change,
}

impl PlannedFile<'_> {
    /// Whether the file exists with another text.
    pub(super) fn differs(&self) -> bool {
        !matches!(self.change, Change::Added | Change::Unchanged)
    }
}

pub(super) fn text_of(workspace: &Workspace, file: &str) -> String {
    let bytes = std::fs::read(workspace.root().join(file)).unwrap_or_default();
    decode_text(&bytes)
        .unwrap_or_default()
        .replace("\r\n", "\n")
}

/// Gives each tool whose file was renamed the name that it has now, in `plan` and in `operations`,
/// which has the operation of each of the document's tools.
pub(super) fn follow_renames(
    workspace: &Workspace,
    plan: &mut Plan,
    operations: &mut HashMap<String, String>,
) {
    let absent = operations
        .iter()
        .filter(|(name, _)| workspace.tool_file(name).is_none());
    let mut absent: HashMap<_, _> = absent
        .map(|(name, operation)| (operation.clone(), name.clone()))
        .collect();
    let services = plan.services.keys().chain([&plan.service]);
    let lines: Vec<_> = services
        .map(|name| format!("\n  service: {name}\n"))
        .collect();
    let folder = format!("tools/{}/", plan.service);
    for name in workspace.tool_names() {
        let is_stray = !absent.is_empty() && !operations.contains_key(name);
        let Some(file) = workspace.tool_file(name).filter(|_| is_stray) else {
            continue;
        };
        let text = text_of(workspace, file);
        // Another API may have the same method and path.
        let is_ours = file.starts_with(&folder) || lines.iter().any(|line| text.contains(line));
        if let Some(stamp) = stamp::read(&text).filter(|_| is_ours)
            && let Some(original) = absent.remove(stamp.operation)
        {
            operations.insert(name.to_owned(), stamp.operation.to_owned());
            for tool in plan.tools.iter_mut().filter(|tool| tool.name == original) {
                tool.name = name.to_owned();
            }
        }
    }
}

/// Finds each tool's file, also if it was moved to another folder.
pub(super) fn locate<'a>(workspace: &Workspace, plan: &'a Plan) -> Vec<PlannedFile<'a>> {
    // Where capitals do not tell files apart, a name that differs only in them is the same file.
    let known: HashMap<_, _> = workspace
        .tool_names()
        .map(|name| (name.to_lowercase(), name))
        .collect();
    let locate = |tool: &'a ToolFile| {
        let own = format!("tools/{}/{}.yaml", plan.service, tool.name);
        let twin = || {
            let name = known.get(&tool.name.to_lowercase())?;
            workspace
                .tool_file(name)
                .filter(|_| workspace.root().join(&own).exists())
        };
        let Some(file) = workspace.tool_file(&tool.name).or_else(twin) else {
            return PlannedFile {
                tool,
                file: own,
                before: String::new(),
                change: Change::Added,
            };
        };
        let before = text_of(workspace, file);
        let change = match (stamp::read(&before), stamp::read(&tool.text)) {
            _ if before.trim_end() == tool.text.trim_end() => Change::Unchanged,
            (Some(old), Some(_)) if !old.is_edited => Change::Changed,
            (Some(old), Some(new)) if old.fingerprint != new.fingerprint => Change::Outdated,
            _ => Change::Kept,
        };
        PlannedFile {
            tool,
            file: file.to_owned(),
            before,
            change,
        }
    };
    plan.tools.iter().map(locate).collect()
}

/// The tools in the service's folder that an import wrote, and that `select` accepts.
pub(super) fn imported_earlier(
    workspace: &Workspace,
    service: &str,
    select: impl Fn(&str) -> bool,
) -> Vec<String> {
    let folder = format!("tools/{service}/");
    let is_imported = |name: &&str| {
        let file = workspace
            .tool_file(name)
            .filter(|file| file.starts_with(&folder));
        file.is_some_and(|file| stamp::read(&text_of(workspace, file)).is_some())
    };
    let selected = workspace.tool_names().filter(|name| select(name));
    selected.filter(is_imported).map(str::to_owned).collect()
}

/// The file of a service's fake, however its name is spelt.
pub(super) fn existing_fake(workspace: &Workspace, service: &str) -> Option<String> {
    let is_same = |name: &&str| name.eq_ignore_ascii_case(service);
    let known = workspace.fake_names().find(is_same);
    let spellings = DATA_EXTENSIONS.map(|it| format!("fakes/{}.{it}", known.unwrap_or(service)));
    let exists = |file: &String| workspace.root().join(file).symlink_metadata().is_ok();
    let found = spellings.into_iter().find(exists);
    found.or(known.map(|name| format!("fakes/{name}")))
}

pub(super) fn write(root: &Path, file: &str, bytes: &[u8]) -> Result<()> {
    write_whole(&root.join(file), bytes).map_err(|error| Error::Failed(format!("{file} {error}")))
}

/// tm.yaml, and how it was saved.
pub(super) struct SettingsFile {
    pub settings: Settings,
    file: String,
    bytes: Vec<u8>,
}

impl SettingsFile {
    pub(super) fn read(workspace: &Workspace) -> Result<Self> {
        workspace.settings().usable()?;
        let file = workspace.settings_file();
        let unreadable = |reason: &dyn std::fmt::Display| {
            Error::Refused(format!("{file} cannot be read: {reason}. Run `tm check`."))
        };
        let bytes = match std::fs::read(workspace.root().join(&file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| unreadable(&error))?,
        };
        let text = decode_text(&bytes).map_err(|_| unreadable(&"it is not text"))?;
        let settings = Settings::read(&file, text).map_err(LoadError::from)?;
        Ok(Self {
            settings,
            file,
            bytes,
        })
    }

    /// Writes it in the encoding that it had.
    pub(super) fn save(&self, root: &Path) -> Result<()> {
        let text = self.settings.text();
        let utf16 = |mark: &[u8], spell: fn(u16) -> [u8; 2]| -> Vec<u8> {
            mark.iter()
                .copied()
                .chain(text.encode_utf16().flat_map(spell))
                .collect()
        };
        let bytes = match self.bytes.as_slice() {
            [0xef, 0xbb, 0xbf, ..] => format!("\u{feff}{text}").into_bytes(),
            [0xff, 0xfe, ..] | [_, 0, ..] => utf16(&[0xff, 0xfe], u16::to_le_bytes),
            [0xfe, 0xff, ..] | [0, ..] => utf16(&[0xfe, 0xff], u16::to_be_bytes),
            _ => text.as_bytes().to_vec(),
        };
        write(root, &self.file, &bytes)
    }
}
