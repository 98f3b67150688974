//! What people type or paste that YAML reads otherwise than they meant.

pub(super) const QUOTE_PLACEHOLDER: &str =
    "Put a value that starts with a placeholder in quotes: \"{{ args.id }}\".";

/// The keys whose values are names or code, so that what follows one can only be a comment.
const KEYS_WITHOUT_PROSE: &str = "method service path url base_url provider model preset fallback \
    kind type format agent tool tools role style effect timeout scope period mapping reasoning_effort";

/// The keys below which values are data, which may be any text.
const KEYS_OF_DATA: &str = "args args_fixture query json form vars body";

/// Whether `rest`, which follows a value without quotes on its line, is more likely a part of that
/// value than a comment, as in `order #1042`.
pub(super) fn is_cut_by_comment(pointer: &str, is_text: bool, rest: &str) -> bool {
    let comment = rest.trim_start_matches([' ', '\t', ':', '-']);
    let Some(first) = comment
        .strip_prefix('#')
        .and_then(|text| text.chars().next())
    else {
        return false;
    };
    let key = pointer.rsplit('/').next().unwrap_or_default();
    let holds_value = |holder| pointer.contains(&format!("/{holder}/"));
    let is_data = KEYS_OF_DATA.split(' ').any(holds_value);
    let may_be_prose = is_data || !KEYS_WITHOUT_PROSE.split(' ').any(|known| known == key);
    if is_text {
        may_be_prose && !first.is_whitespace() && first != '#'
    } else {
        is_data && first.is_ascii_digit()
    }
}

/// Whether `text` is a short hash that happens to have only digits around an `e`.
pub(super) fn is_hash(text: &str) -> bool {
    text.len() >= 7
        && text.contains(['e', 'E'])
        && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// What copying from a web page, a chat or an editor's JSON leaves at the start of `line`.
pub(super) fn stray_text(line: &str) -> Option<(&'static str, &'static str)> {
    const NO_BREAK: char = '\u{a0}';
    let text = line.trim_start_matches([' ', '-']);
    let (key, value) = text.split_once(':').unwrap_or((text, ""));
    if text.starts_with('#') {
        None
    } else if key.starts_with(NO_BREAK) || key.ends_with(NO_BREAK) || value.starts_with(NO_BREAK) {
        Some((
            "this line has a no-break space (U+00A0) where a space should be",
            "Replace it with an ordinary space.",
        ))
    } else if line.starts_with("```") {
        Some((
            "this line is a Markdown code fence",
            "Remove it, and its pair.",
        ))
    } else if line.starts_with("//") || line.starts_with("/*") {
        Some((
            "this kind of comment is not allowed here",
            "Remove it, or start it with `#` in YAML.",
        ))
    } else {
        None
    }
}

pub(super) fn syntax_help(line: &str) -> &'static str {
    let indent = &line[..line.len() - line.trim_start().len()];
    if indent.contains('\t') {
        "Indent with spaces, not tabs."
    } else if line.contains(": {{") || line.contains("- {{") {
        QUOTE_PLACEHOLDER
    } else if line.matches(": ").count() > 1 {
        "Put a value that contains `: ` in quotes, or write it below a `|`."
    } else {
        "Check the indentation, quotes and brackets on this line and the one before."
    }
}
