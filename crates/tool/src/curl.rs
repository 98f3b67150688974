//! A POSIX shell command that repeats a request, with variables in the place of its secrets.

use http::Method;

use crate::address::{append_query, encode};
use crate::body::{
    BYTES_TYPE, Content, Field, JSON_TYPE, Part, Payload, TEXT_TYPE, query_string, standard_base64,
    styled,
};
use crate::builder::RequestBuilder;
use crate::marks::{Marks, Piece};

pub(crate) fn command(builder: &RequestBuilder, marks: &Marks) -> String {
    let mut line = Line {
        marks,
        before: String::new(),
        text: "curl".to_owned(),
        files: 0,
    };
    match (&builder.method, &builder.body) {
        (&Method::GET, None) => {}
        (&Method::HEAD, _) => line.text.push_str(" --head"),
        (method, _) => line.option("-X", method.as_str()),
    }
    line.url(builder);
    let payload = builder.body.as_ref().map(|body| &body.marked);
    for (name, value) in &builder.all_headers() {
        match &builder.basic {
            Some(both) if name == "Authorization" => line.option("-u", both),
            _ if name.eq_ignore_ascii_case("content-type")
                && matches!(payload, Some(Payload::Multipart(_))) => {}
            _ if value.marked.is_empty() => line.option("-H", &format!("{name};")),
            _ => line.option("-H", &format!("{name}: {}", value.marked)),
        }
    }
    let mut data = |content_type: &str, flag: &str, text: &str| {
        if !builder.has_header("content-type") {
            line.option("-H", &format!("Content-Type: {content_type}"));
        }
        line.option(flag, text);
    };
    match payload {
        None if [Method::POST, Method::PUT, Method::PATCH].contains(&builder.method) => {
            line.option("-H", "Content-Length: 0");
        }
        None => {}
        Some(Payload::Json(value)) => data(JSON_TYPE, "--data-raw", &value.to_string()),
        Some(Payload::Text(text)) => data(TEXT_TYPE, "--data-raw", text),
        Some(Payload::Base64(encoded)) => {
            data(BYTES_TYPE, "--data-binary", "@");
            line.file(encoded);
        }
        Some(Payload::Form(fields, styles)) => line.form(&styled(fields, styles)),
        Some(Payload::Multipart(parts)) => parts.iter().for_each(|part| line.part(part)),
    }
    line.before + &line.text
}

/// A command line while it is being written.
struct Line<'a> {
    marks: &'a Marks,
    /// Commands that decode the bytes of a body.
    before: String,
    text: String,
    files: usize,
}

impl Line<'_> {
    /// Whether `marked` has a secret that curl must encode, since the shell inserts it as it is.
    fn needs_encoding(&self, marked: &str) -> bool {
        let secrets = self.marks.secrets_in(marked);
        secrets
            .iter()
            .any(|secret| encode(&secret.value) != secret.value)
    }

    fn form(&mut self, fields: &[Field]) {
        if !fields
            .iter()
            .any(|field| self.needs_encoding(&field.value()))
        {
            return self.option("--data-raw", &query_string(fields));
        }
        for field in fields {
            self.field("--data-urlencode", field);
        }
    }

    fn url(&mut self, builder: &RequestBuilder) {
        let (apart, inline): (Vec<_>, Vec<_>) = styled(&builder.query.marked, &builder.query_style)
            .into_iter()
            .partition(|field| self.needs_encoding(&field.value()));
        let mut url = builder.address.text.marked.replace(' ', "%20");
        append_query(&mut url, &query_string(&inline));
        if let Ok(parsed) = url::Url::parse(&url)
            && let Some(password) = parsed.password()
            && !self.marks.is_in(password)
        {
            let mark = self.marks.mark(password, "URL_PASSWORD");
            url = url.replacen(&format!(":{password}@"), &format!(":{mark}@"), 1);
        }
        if url.contains(['[', '{']) {
            self.text.push_str(" --globoff");
        }
        self.word(&url);
        for field in apart {
            self.field("--url-query", &field);
        }
    }

    fn part(&mut self, part: &Part) {
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let mut details = String::new();
        if let Some(filename) = &part.filename {
            details += &format!(";filename={}", quoted(filename));
        }
        if let Some(content_type) = part.effective_type() {
            details += &format!(";type={content_type}");
        }
        match &part.content {
            Content::Text(text) if details.is_empty() => {
                self.option("--form-string", &format!("{}={text}", part.name))
            }
            Content::Text(text) => {
                self.option("-F", &format!("{}={}{details}", part.name, quoted(text)))
            }
            Content::Base64(encoded) => {
                let sign = if part.filename.is_some() { '@' } else { '<' };
                self.option("-F", &format!("{}={sign}", part.name));
                self.file(encoded);
                self.text.push_str(&self.quoted(&details));
            }
        }
    }

    /// Names a file with the bytes of `encoded`. The first is stdin, which leaves nothing behind.
    fn file(&mut self, encoded: &str) {
        let standard = if self.marks.is_in(encoded) {
            encoded.to_owned()
        } else {
            standard_base64(encoded)
        };
        let decode = format!("printf %s {} | base64 -d", self.quoted(&standard));
        self.files += 1;
        if self.files == 1 {
            self.before = format!("{decode} | ");
            self.text.push('-');
        } else {
            let name = format!("part{}", self.files);
            let write = format!("{name}=$(mktemp) && {decode} >\"${name}\" && ");
            self.before.insert_str(0, &write);
            self.text.push_str(&format!("\"${name}\""));
        }
    }

    /// A field whose value curl encodes.
    fn field(&mut self, flag: &str, field: &Field) {
        self.option(flag, &format!("{}={}", encode(&field.key), field.value()));
    }

    fn option(&mut self, flag: &str, marked: &str) {
        self.text.push(' ');
        self.text.push_str(flag);
        self.word(marked);
    }

    fn word(&mut self, marked: &str) {
        let quoted = self.quoted(marked);
        self.text.push(' ');
        self.text.push_str(&quoted);
    }

    /// One word for the shell, in which nothing but the secrets' variables is expanded.
    fn quoted(&self, marked: &str) -> String {
        let is_inert = |c: char| is_printable(c) && !"\"$`\\!".contains(c);
        if !self.marks.is_in(marked) {
            return literal(marked);
        }
        let pieces = self.marks.pieces(marked);
        let fits_double_quotes = pieces
            .iter()
            .all(|piece| !matches!(piece, Piece::Plain(text) if !text.chars().all(is_inert)));
        let mut word = String::new();
        for (index, piece) in pieces.iter().enumerate() {
            let word_follows = matches!(pieces.get(index + 1), Some(Piece::Plain(next)) if next.starts_with(|c: char| c.is_alphanumeric() || "_:[".contains(c)));
            match piece {
                Piece::Plain(text) if fits_double_quotes || text.is_empty() => word.push_str(text),
                Piece::Plain(text) => word.push_str(&literal(text)),
                Piece::Secret(secret) if !fits_double_quotes => {
                    word.push_str(&format!("\"${}\"", secret.variable))
                }
                Piece::Secret(secret) if word_follows => {
                    word.push_str(&format!("${{{}}}", secret.variable))
                }
                Piece::Secret(secret) => word.push_str(&format!("${}", secret.variable)),
            }
        }
        if fits_double_quotes {
            format!("\"{word}\"")
        } else {
            word
        }
    }
}

fn literal(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_uppercase()) {
        return text.to_owned();
    }
    let mut word = "'".to_owned();
    for c in text.chars() {
        match c {
            '\'' => word.push_str("'\\''"),
            // A command substitution would drop a line break.
            _ if c == '\n' || is_printable(c) => word.push(c),
            _ => {
                let bytes = c.to_string().into_bytes();
                let octal: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
                word.push_str(&format!("'\"$(printf '{octal}')\"'"));
            }
        }
    }
    word + "'"
}

/// Whether a terminal shows it as it is, so that it survives being copied from there.
fn is_printable(c: char) -> bool {
    !c.is_control() && !toolmill_text::reorders_text(c)
}
