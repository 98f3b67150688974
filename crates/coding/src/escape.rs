//! Keeps a caller's text from being read as anything but text.

/// Checks the name of a model or an effort, which a CLI reads from its flags or its configuration.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:/@[]+".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= 256 && name.chars().all(is_plain) {
        return Ok(());
    }
    let shown: String = name.chars().take(80).collect();
    Err(format!(
        "{shown:?} cannot be given to a coding CLI as its {what}. Start with a letter or digit, and use only those and . _ - : / @ [ ] +"
    ))
}

/// `text`, behind a label if it starts as a flag, a command or an include does. A space would not
/// do, since CLIs trim.
pub(crate) fn labelled(label: &str, text: &str) -> String {
    let first = text
        .chars()
        .find(|c| !c.is_whitespace() && !c.is_control() && *c != '\u{feff}');
    match first {
        Some('-' | '+' | '/' | '!' | '@' | '#' | '&' | '$' | '?') => format!("{label}: {text}"),
        _ => text.to_owned(),
    }
}

/// Labels a prompt of one word, which could be a command such as `exit`, or a subcommand.
pub(crate) fn never_one_word(prompt: String) -> String {
    match prompt.split_whitespace().nth(1) {
        Some(_) => prompt,
        None => format!("Message: {prompt}"),
    }
}

/// `text` with a backslash before each `@` that could attach a file. `is_safe_after` tells from
/// the character before it that it cannot.
pub(crate) fn without_mentions(text: &str, is_safe_after: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c == '@' && !escaped.ends_with(|last| last == '\\' || is_safe_after(last)) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// Whether an `@` after `c` is inside a word, as in an email address, which some CLIs leave alone.
pub(crate) fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric()
}
