//! The pages, and their fenced blocks.

use std::path::Path;

use walkdir::WalkDir;

use crate::commands::GUIDE_PROGRAMS;

pub struct Page {
    /// From the checkout.
    pub name: String,
    pub text: String,
}

pub struct Block<'a> {
    pub line: usize,
    pub language: &'a str,
    /// What follows the language, which readers do not see.
    pub label: &'a str,
    pub text: String,
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn pages() -> Vec<Page> {
    let files = WalkDir::new(checkout().join("docs")).sort_by_file_name();
    let names = files.into_iter().map(|entry| {
        let path = entry.unwrap().into_path();
        path.strip_prefix(checkout()).unwrap().display().to_string()
    });
    let names = names.filter(|it| it.ends_with(".md"));
    let read = |name: String| Page {
        text: std::fs::read_to_string(checkout().join(&name)).unwrap(),
        name,
    };
    names.chain(["README.md".to_owned()]).map(read).collect()
}

fn fence(line: &str) -> Option<&str> {
    let line = line.trim_start();
    line.strip_prefix("```").or(line.strip_prefix("~~~"))
}

impl Page {
    pub fn is_guide(&self) -> bool {
        self.name.starts_with("docs/guides/")
    }

    /// The README and the guides start in an empty folder, and the other pages in a copy of the example.
    pub fn starts_from_nothing(&self) -> bool {
        self.name == "README.md" || self.is_guide()
    }

    /// Whether its examples need Python, and the right to make a network namespace.
    pub fn runs_programs(&self) -> bool {
        [
            "docs/guides/existing-agent.md",
            "docs/reference/programs.md",
        ]
        .contains(&self.name.as_str())
    }

    /// The programs besides tm that its examples start.
    pub fn programs(&self) -> Vec<&'static str> {
        let mut programs = Vec::new();
        if self.is_guide() {
            programs.extend(GUIDE_PROGRAMS);
        }
        if self.runs_programs() {
            programs.push("python3");
        }
        programs
    }

    pub fn blocks(&self) -> Vec<Block<'_>> {
        let (mut blocks, mut lines) = (Vec::new(), self.text.lines().zip(1..));
        while let Some((text, line)) = lines.next() {
            let Some(info) = fence(text) else { continue };
            let (language, label) = info.split_once(' ').unwrap_or((info, ""));
            let inside = lines.by_ref().take_while(|it| fence(it.0).is_none());
            blocks.push(Block {
                line,
                language,
                label,
                text: inside.map(|it| format!("{}\n", it.0)).collect(),
            });
        }
        blocks
    }

    /// The lines outside the blocks.
    pub fn prose(&self) -> impl Iterator<Item = &str> {
        let mut is_inside = false;
        self.text.lines().filter(move |line| {
            is_inside ^= fence(line).is_some();
            !is_inside && fence(line).is_none()
        })
    }
}

impl Block<'_> {
    /// The file that it shows.
    pub fn path(&self) -> Option<&str> {
        let first = self.text.strip_prefix("# ").unwrap_or_default();
        let first = first.split([';', ',', '\n']).next().unwrap();
        match self.language {
            "markdown" => Some(self.label).filter(|it| it.ends_with(".md")),
            "python" => Some(first).filter(|it| it.ends_with(".py")),
            "yaml" => Some(first).filter(|it| it.ends_with(".yaml")),
            "sh" => Some(first).filter(|it| *it == ".env"),
            _ => None,
        }
    }

    pub fn commands(&self) -> Vec<String> {
        let text = self.text.replace("\\\n", "");
        let lines = text.lines().filter_map(|line| match self.language {
            "console" => line.strip_prefix("$ "),
            _ => Some(line.trim()).filter(|it| !it.is_empty() && !it.starts_with('#')),
        });
        let commands = Vec::from_iter(lines.flat_map(|it| it.split(" && ")).map(str::to_owned));
        assert!(!commands.is_empty(), "line {} has no command", self.line);
        commands
    }
}
