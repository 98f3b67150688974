//! Folders in the Agent Skills format.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use crate::files::{Source, relative, walk};
use crate::front_matter::parse_foreign_markdown;
use crate::listing::NameOf;
use crate::reader::Reader;
use crate::workspace::Definition;
use crate::{Problem, Workspace};

#[derive(Debug)]
pub struct Skill {
    pub id: String,
    pub description: String,
    pub body: String,
    folder: PathBuf,
    max_bytes: u64,
}

#[derive(Default, Deserialize)]
struct SkillFile {
    name: Option<String>,
    description: Option<String>,
}

fn skill_folder_name(path: &Path) -> Option<&OsStr> {
    let folder = path.parent()?.file_name();
    folder.filter(|_| path.ends_with("SKILL.md"))
}

impl Definition for Skill {
    const KIND: &str = "Skill";
    const FOLDER: &str = "skills";
    const NAME_OF: NameOf = skill_folder_name;
    const ADVICE: &str = "Each folder under skills/ with a SKILL.md is one.";

    fn load(workspace: &Workspace, id: &str, path: &str) -> Result<(Self, Reader), Problem> {
        let mut source = workspace.source(path)?;
        let (document, body) = parse_foreign_markdown(&mut source)?;
        let folder = workspace.root().join(path).with_file_name("");
        // Other programs read the same files and add keys of their own, so none is unknown.
        let schema = json!({
            "type": "object",
            "properties": {"name": {"type": "string"}, "description": {"type": "string"}},
        });
        let (mut reader, file): (_, SkillFile) = Reader::read(source, document, &schema);
        if file.name.as_deref() != Some(id) {
            reader.warn(
                "/name",
                "a skill's `name` should be its folder's name",
                format!("Write name: {id}."),
            );
        }
        let help = "Say in the front matter what the skill is for; a model chooses it by that.";
        let description = reader
            .require("", "description", file.description, help)
            .unwrap_or_default();
        if description.chars().count() > 1024 {
            reader.warn(
                "/description",
                "the description is longer than 1,024 characters",
                "It is sent with every call, and some programs refuse it. Move detail into the body.",
            );
        }
        let skill = Self {
            id: id.to_owned(),
            description: description.trim().to_owned(),
            body,
            folder,
            max_bytes: workspace.settings().limits.file_size,
        };
        Ok((skill, reader))
    }
}

impl Skill {
    /// The other files in its folder. Links that lead out of it are not among them.
    pub fn files(&self) -> Vec<String> {
        let Ok(folder) = self.folder.canonicalize() else {
            return Vec::new();
        };
        let is_inside = |real: PathBuf| real.starts_with(&folder);
        let inside = |path: &Path| path.canonicalize().is_ok_and(is_inside);
        let mut files: Vec<_> = (walk(&folder).flatten().take(1000))
            .filter(|entry| entry.file_type().is_file() && inside(entry.path()))
            .map(|entry| relative(&folder, entry.path()))
            .filter(|path| path != "SKILL.md")
            .collect();
        files.sort();
        files
    }

    /// Its folder, and the documents there that a search covers, SKILL.md among them.
    pub fn documents(&self) -> (&Path, Vec<String>) {
        let mut documents = self.files();
        documents.retain(|path| crate::action::is_document(Path::new(path)));
        documents.push("SKILL.md".to_owned());
        (&self.folder, documents)
    }

    /// The text of one of [`Self::files`].
    pub fn read_file(&self, path: &str) -> Result<String, String> {
        let files = self.files();
        if !files.iter().any(|known| known == path) {
            let files = files.join(", ");
            return Err(format!("The skill has no file '{path}'. It has: {files}."));
        }
        let source = Source::read(&self.folder, path, self.max_bytes);
        Ok(source.map_err(|problem| problem.to_string())?.text)
    }
}
