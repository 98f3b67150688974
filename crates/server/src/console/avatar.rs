//! An agent's colour, with its role's icon or else its initials.

use askama::Template;

use super::markup::Markup;

const PALETTE: [u32; 8] = [
    0x4f5bd5, 0x0f766e, 0xb45309, 0xbe185d, 0x7c3aed, 0x0369a1, 0x4d7c0f, 0xc2410c,
];

const ICONS: &str = include_str!("templates/icons.html");

#[derive(Template)]
#[template(path = "avatar.html")]
struct Avatar<'a> {
    color: String,
    ink: &'static str,
    role: Option<&'a str>,
    initials: String,
}

/// Draws an avatar. Its icon is that of `avatar_role`, or else of `role`.
pub(super) fn draw(key: &str, name: &str, color: &str, avatar_role: &str, role: &str) -> Markup {
    let bytes = key.bytes().map(usize::from);
    let hash = bytes.fold(0, |hash, byte| (hash * 31 + byte) % 8191);
    let chosen = u32::from_str_radix(color.trim_start_matches('#'), 16);
    let color = chosen.unwrap_or(PALETTE[hash % PALETTE.len()]);
    let linear = |channel| (f64::from(channel) / 255.0).powf(2.2);
    let [_, red, green, blue] = color.to_be_bytes().map(linear);
    let is_light = 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.2;
    let words = name.split(|c: char| !c.is_alphanumeric());
    let initials = words.filter_map(|word| word.chars().next()).take(2);
    let role = [avatar_role, role]
        .into_iter()
        .find(|role| !role.is_empty());
    Markup::of(&Avatar {
        color: format!("#{color:06x}"),
        ink: if is_light { "#000" } else { "#fff" },
        role: role.filter(|role| *role != "custom" && ICONS.contains(&format!("\"i-{role}\""))),
        initials: initials.flat_map(char::to_uppercase).collect(),
    })
}
