//! What a curl command's options say. Errors name options and never their values.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::words::{CURLY, CURLY_QUOTES};
use crate::names::is_among;

/// Options that say nothing about the request itself.
const IGNORED: &str = "-s -S -v -i -L -f -g -N -O -J -4 -6 -# -q --silent --show-error --verbose \
    --include --location --location-trusted --fail --fail-with-body --globoff --no-buffer \
    --compressed --http1.0 --http1.1 --http2 --http3 --remote-name --remote-header-name --ipv4 \
    --ipv6 --progress-bar --no-progress-meter --path-as-is --basic --tlsv1.2 --tlsv1.3 --no-keepalive";
const IGNORED_WITH_VALUE: &str = "-o -w -m -c -D --output --write-out --max-time --connect-timeout \
    --cookie-jar --dump-header --retry --retry-delay --max-redirs --limit-rate";
/// Options whose effect a tool does not have, which the user is told.
const LOST: &str = "-k -n --insecure --netrc --digest --ntlm --negotiate --anyauth";
const LOST_WITH_VALUE: &str =
    "-x -U -E --proxy --proxy-user --cert --key --cacert --capath --resolve --aws-sigv4";

const NO_COLON: &str = "A header has no colon. Write it as -H 'Name: value'.";
const MIXED_BODIES: &str = "The command mixes kinds of body. Keep one of -d, -d @FILE and -F.";

/// The request that a curl command sends.
pub(super) struct Command {
    pub method: String,
    pub url: Url,
    pub headers: Vec<(String, String)>,
    /// `user:password`
    pub login: Option<String>,
    pub content: Content,
    pub notes: Vec<String>,
}

pub(super) enum Content {
    Nothing,
    Data(String),
    /// A whole body from a file, which is never read.
    File,
    Parts(Vec<FormPart>),
}

pub(super) enum FormPart {
    Text(String, String),
    File(String, FilePart),
}

pub(super) struct FilePart {
    pub filename: String,
    pub content_type: Option<String>,
}

#[derive(Default)]
struct ParsedOptions {
    method: Option<String>,
    urls: Vec<String>,
    headers: Vec<(String, String)>,
    login: Option<String>,
    data: Vec<String>,
    query: Vec<String>,
    parts: Vec<FormPart>,
    has_file: bool,
    is_upload: bool,
    is_get: bool,
    is_json: bool,
    notes: Vec<String>,
}

pub(super) fn read(words: &[String]) -> Result<Command, String> {
    let is_curl = |word: &&String| {
        ["curl", "curl.exe"].contains(&word.rsplit('/').next().unwrap_or_default())
    };
    let mut words = words.iter().peekable();
    if words.next_if(is_curl).is_none() {
        let message =
            "That is not a curl command. Pass one that starts with `curl`, in quotes or on stdin.";
        return Err(message.to_owned());
    }
    let mut options = ParsedOptions::default();
    while let Some(word) = words.next() {
        if word.starts_with("--") {
            let (name, attached) = word
                .split_once('=')
                .map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
            options.apply(name, || {
                attached.or_else(|| words.next().map(String::as_str))
            })?;
        } else if let Some(mut letters) = word.strip_prefix('-').map(str::chars) {
            while let Some(letter) = letters.next() {
                options.apply(&format!("-{letter}"), || {
                    match std::mem::replace(&mut letters, "".chars()).as_str() {
                        "" => words.next().map(String::as_str),
                        attached => Some(attached),
                    }
                })?;
            }
        } else if word.starts_with(CURLY_QUOTES) || word.ends_with(CURLY_QUOTES) {
            return Err(CURLY.to_owned());
        } else {
            options.urls.push(word.clone());
        }
    }
    options.finish()
}

impl ParsedOptions {
    fn apply<'a>(
        &mut self,
        name: &str,
        value: impl FnOnce() -> Option<&'a str>,
    ) -> Result<(), String> {
        let is_in = |list: &str| is_among(list, name);
        let value = || {
            value()
                .ok_or_else(|| format!("The option {name} has no value. Copy the whole command."))
        };
        let reads_a_file = || {
            Err(format!(
                "The option {name} names a file, and import reads none. Put the file's text in its place."
            ))
        };
        match name {
            "-X" | "--request" => self.method = Some(value()?.to_uppercase()),
            "-I" | "--head" => self.method = Some("HEAD".to_owned()),
            "-G" | "--get" => self.is_get = true,
            "--url" => self.urls.push(value()?.to_owned()),
            "-u" | "--user" => self.login = Some(value()?.to_owned()),
            "--oauth2-bearer" => self.header("Authorization", &format!("Bearer {}", value()?)),
            "-A" | "--user-agent" => self.header("User-Agent", value()?),
            "-e" | "--referer" => self.header("Referer", value()?),
            "-r" | "--range" => self.header("Range", &format!("bytes={}", value()?)),
            "-b" | "--cookie" => match value()? {
                cookies if cookies.contains('=') => self.header("Cookie", cookies),
                _ => return reads_a_file(),
            },
            "-H" | "--header" => match value()? {
                file if file.starts_with('@') => return reads_a_file(),
                line => match (line.split_once(':'), line.strip_suffix(';')) {
                    (Some((_, removed)), _) if removed.trim().is_empty() => {}
                    (Some((name, text)), _) => self.header(name, text),
                    (None, Some(empty)) => self.header(empty, ""),
                    (None, None) => return Err(NO_COLON.to_owned()),
                },
            },
            "-d" | "--data" | "--data-ascii" | "--data-binary" | "--data-raw" | "--json" => {
                self.is_json |= name == "--json";
                match value()? {
                    file if file.starts_with('@') && name != "--data-raw" => self.has_file = true,
                    data => self.data.push(data.to_owned()),
                }
            }
            "--data-urlencode" | "--url-query" => {
                let field = value()?;
                let (key, text) = field.split_once('=').unwrap_or(("", field));
                if key.contains('@') || (!field.contains('=') && field.contains('@')) {
                    return reads_a_file();
                }
                let encoded = format!("{key}={}", utf8_percent_encode(text, NON_ALPHANUMERIC));
                let encoded = encoded.trim_start_matches('=').to_owned();
                match name {
                    "--url-query" => self.query.push(encoded),
                    _ => self.data.push(encoded),
                }
            }
            "-F" | "--form" | "--form-string" => {
                self.parts.push(part(value()?, name == "--form-string")?)
            }
            "-T" | "--upload-file" => {
                (self.has_file, self.is_upload) = value().map(|_| (true, true))?
            }
            _ if is_in(IGNORED) => {}
            _ if is_in(IGNORED_WITH_VALUE) => drop(value()?),
            _ if is_in(LOST) || is_in(LOST_WITH_VALUE) => {
                is_in(LOST_WITH_VALUE).then(value).transpose()?;
                self.notes.push(format!("The tool does without {name}."));
            }
            _ => {
                let is_foreign = |c: char| !c.is_ascii_alphanumeric() && c != '-';
                let name = name.split(is_foreign).next();
                let name = toolmill_text::head(name.unwrap_or_default(), 24);
                return Err(format!(
                    "Import does not know the curl option {name}. Remove it."
                ));
            }
        }
        Ok(())
    }

    fn header(&mut self, name: &str, value: &str) {
        self.headers
            .push((name.trim().to_owned(), value.trim().to_owned()));
    }

    fn finish(mut self) -> Result<Command, String> {
        let mut url = match self.urls.as_slice() {
            [url] if url.contains("://") => Url::parse(url),
            [url] => Url::parse(&format!("http://{url}")),
            [] => return Err("The command has no URL. Copy all of it.".to_owned()),
            _ => return Err("The command has several URLs, or a value that lacks its quotes. Import one request at a time.".to_owned()),
        }
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
        .filter(|url| !url.host_str().unwrap_or_default().contains(['{', '$']))
        .ok_or("The command's URL is not an http or https URL. Write it out, with no variable in its host.")?;
        if self.is_get {
            self.query.append(&mut self.data);
        }
        self.query.splice(0..0, url.query().map(str::to_owned));
        url.set_query(Some(&self.query.join("&")));
        let has_type = has_header(&self.headers, "content-type");
        if !has_type && self.is_json {
            self.header("Content-Type", "application/json");
        } else if !has_type && (!self.data.is_empty() || (self.has_file && !self.is_upload)) {
            const FORM: &str = "application/x-www-form-urlencoded";
            self.header("Content-Type", FORM);
            let is_markup = |data: &String| data.starts_with(['{', '[', '<']);
            if self.data.first().is_some_and(is_markup) {
                self.notes.push(format!(
                    "The command names no Content-Type, so the tool sends {FORM}, as curl does."
                ));
            }
        }
        let content = match (self.data.is_empty(), self.has_file, self.parts.is_empty()) {
            (true, false, true) => Content::Nothing,
            (false, false, true) => {
                Content::Data(self.data.join(if self.is_json { "" } else { "&" }))
            }
            (true, true, true) => Content::File,
            (true, false, false) => Content::Parts(self.parts),
            _ => return Err(MIXED_BODIES.to_owned()),
        };
        let implied = match content {
            Content::Nothing => "GET",
            _ if self.is_upload => "PUT",
            _ => "POST",
        };
        let method = self.method.unwrap_or_else(|| implied.to_owned());
        if !toolmill_workspace::METHODS.contains(&method.as_str()) {
            let message =
                "The value of -X is not an HTTP method. Use GET, POST, PUT, PATCH or DELETE.";
            return Err(message.to_owned());
        }
        Ok(Command {
            method,
            url,
            headers: self.headers,
            login: self.login,
            content,
            notes: self.notes,
        })
    }
}

pub(super) fn has_header(headers: &[(String, String)], wanted: &str) -> bool {
    let mut names = headers.iter().map(|(name, _)| name);
    names.any(|name| name.eq_ignore_ascii_case(wanted))
}

fn part(written: &str, is_literal: bool) -> Result<FormPart, String> {
    const NO_NAME: &str = "A form part has no name. Write it as -F name=value.";
    let (name, value) = written.split_once('=').ok_or(NO_NAME)?;
    let unquoted = |text: &str| {
        let inside = text
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        inside.map_or_else(|| text.to_owned(), |inside| inside.replace("\\\"", "\""))
    };
    if is_literal {
        return Ok(FormPart::Text(name.to_owned(), value.to_owned()));
    }
    let Some(file) = value.strip_prefix(['@', '<']) else {
        let text = unquoted(value.split(";type=").next().unwrap_or(value));
        return Ok(FormPart::Text(name.to_owned(), text));
    };
    let detail = |key: &str| {
        file.split(';')
            .find_map(|part| part.trim().strip_prefix(key))
    };
    let path = unquoted(file.split(';').next().unwrap_or(file));
    let own_name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let file = FilePart {
        filename: detail("filename=").map_or_else(|| own_name.to_owned(), unquoted),
        content_type: detail("type=").map(unquoted),
    };
    Ok(FormPart::File(name.to_owned(), file))
}
