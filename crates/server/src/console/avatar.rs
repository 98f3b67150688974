//! An agent's colour, with its role's icon or else its initials.

use askama::Template;
use serde_json::Value;

use super::fields::Fields;

const PALETTE: [u32; 8] = [
    0x4f5bd5, 0x0f766e, 0xb45309, 0xbe185d, 0x7c3aed, 0x0369a1, 0x4d7c0f, 0xc2410c,
];

const ICONS: &str = include_str!("templates/icons.html");

#[derive(Template)]
#[template(path = "avatar.html")]
pub(super) struct Avatar<'a> {
    color: String,
    ink: &'static str,
    role: Option<&'a str>,
    initials: String,
}

impl<'a> Avatar<'a> {
    /// Of an agent, or of a template.
    pub fn of(agent: &'a Value) -> Self {
        let first = |names: &[&str]| {
            names
                .iter()
                .map(|it| agent.text(it))
                .find(|it| !it.is_empty())
        };
        let key = first(&["key", "id"]).unwrap_or_default();
        let sum = (key.bytes()).fold(0, |sum: usize, it| (sum * 31 + usize::from(it)) % 8191);
        let chosen = u32::from_str_radix(agent.text("customColor").trim_start_matches('#'), 16);
        let color = chosen.unwrap_or(PALETTE[sum % PALETTE.len()]);
        let [_, red, green, blue] = color
            .to_be_bytes()
            .map(|it| (f64::from(it) / 255.0).powf(2.2));
        let is_light = 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.2;
        let words = agent.text("name").split(|c: char| !c.is_alphanumeric());
        let initials = words.filter_map(|word| word.chars().next()).take(2);
        Self {
            color: format!("#{color:06x}"),
            ink: if is_light { "#000" } else { "#fff" },
            role: first(&["avatarRole", "role", "id"])
                .filter(|role| *role != "custom" && ICONS.contains(&format!("\"i-{role}\""))),
            initials: initials.flat_map(char::to_uppercase).collect(),
        }
    }
}
