//! Media types, and the key of a request that sends each.

pub(super) fn essence(media_type: &str) -> String {
    let without_parameters = media_type.split(';').next().unwrap_or_default();
    without_parameters.trim().to_lowercase()
}

pub(super) fn is_json(media_type: &str) -> bool {
    let essence = essence(media_type);
    essence.ends_with("/json") || essence.ends_with("+json")
}

/// How a request's body is encoded, in the order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Encoding {
    Json,
    Form,
    Multipart,
    Text,
    Bytes,
}

impl Encoding {
    pub(super) fn of(media_type: &str) -> Self {
        const TEXTS: [&str; 8] = [
            "xml",
            "yaml",
            "ndjson",
            "jsonl",
            "graphql",
            "sql",
            "jwt",
            "javascript",
        ];
        match essence(media_type).as_str() {
            _ if is_json(media_type) => Self::Json,
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            kind if kind.starts_with("text/")
                || TEXTS.iter().any(|ending| kind.ends_with(ending)) =>
            {
                Self::Text
            }
            _ => Self::Bytes,
        }
    }

    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Form => "form",
            Self::Multipart => "multipart",
            Self::Text => "text",
            Self::Bytes => "base64",
        }
    }
}
