//! The read-only personas in templates/.

use std::sync::LazyLock;

use toolmill_api::lists::RoleSummary;
use toolmill_api::{Error, Result};
use toolmill_store::Definition;
use toolmill_text::plain_text;
use toolmill_workspace::{did_you_mean, split_front_matter};

macro_rules! templates {
    ($($kind:literal: $($id:literal),+;)+) => {
        [$($(($kind, $id, include_str!(concat!("../templates/", $kind, "s/", $id, ".md"))),)+)+]
    };
}

/// The roles and experts that ship with tm.
pub fn all() -> &'static [RoleSummary] {
    static ALL: LazyLock<Vec<RoleSummary>> = LazyLock::new(|| {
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

fn read((kind, id, text): (&'static str, &'static str, &str)) -> Option<RoleSummary> {
    let (front, persona) = split_front_matter(id, text).ok()?;
    Some(RoleSummary {
        id: id.to_owned(),
        name: plain_text(&front["name"]).into_owned(),
        description: plain_text(&front["description"]).into_owned(),
        kind: kind.to_owned(),
        persona: Some(persona),
    })
}

pub fn find(id: &str) -> Option<&'static RoleSummary> {
    all().iter().find(|template| template.id == id)
}

/// The text that the role `id` adds to a system prompt.
pub fn persona(id: &str) -> Result<Option<&'static str>> {
    if id == Definition::NO_ROLE {
        return Ok(None);
    }
    let unknown = || Error::Refused(format!("There is no role '{id}'. {}", advice(id)));
    Ok(find(id).ok_or_else(unknown)?.persona.as_deref())
}

/// What to do about the unknown role `id`.
pub fn advice(id: &str) -> String {
    did_you_mean(id, all().iter().map(|role| role.id.as_str()))
        .unwrap_or_else(|| "`tm roles` or list_roles names them.".to_owned())
}
