//! The read-only personas in templates/.

use std::sync::LazyLock;

use toolmill_store::Definition;
use toolmill_text::plain_text;
use toolmill_workspace::{did_you_mean, split_front_matter};

use crate::{Error, Result};

pub(crate) struct Template {
    pub id: &'static str,
    /// `role` or `expert`.
    pub kind: &'static str,
    pub name: String,
    pub description: String,
    persona: String,
}

macro_rules! templates {
    ($($kind:literal: $($id:literal),+;)+) => {
        [$($(($kind, $id, include_str!(concat!("../templates/", $kind, "s/", $id, ".md"))),)+)+]
    };
}

pub(crate) fn all() -> &'static [Template] {
    static ALL: LazyLock<Vec<Template>> = LazyLock::new(|| {
        let files = templates! {
            "role": "architect", "backend", "data", "designer", "devops", "frontend", "fullstack",
                "mobile", "pm", "qa", "security", "support", "writer";
            "expert": "api-design", "code-review", "debugging", "incident-response", "prompting",
                "sql";
        };
        files.into_iter().filter_map(read).collect()
    });
    &ALL
}

fn read((kind, id, text): (&'static str, &'static str, &str)) -> Option<Template> {
    let (front, persona) = split_front_matter(id, text).ok()?;
    Some(Template {
        id,
        kind,
        name: plain_text(&front["name"]).into_owned(),
        description: plain_text(&front["description"]).into_owned(),
        persona,
    })
}

pub(crate) fn find(id: &str) -> Option<&'static Template> {
    all().iter().find(|template| template.id == id)
}

pub(crate) fn persona(id: &str) -> Result<Option<&'static str>> {
    if id == Definition::NO_ROLE {
        return Ok(None);
    }
    let unknown = || Error::Refused(format!("There is no role '{id}'. {}", advice(id)));
    Ok(Some(&find(id).ok_or_else(unknown)?.persona))
}

/// What to do about the unknown role `id`.
pub(crate) fn advice(id: &str) -> String {
    did_you_mean(id, all().iter().map(|template| template.id))
        .unwrap_or_else(|| "`tm roles` or list_roles names them.".to_owned())
}
