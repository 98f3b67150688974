//! The standard `OTEL_*` variables. No message shows a value that may hold a key.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Protobuf,
    Json,
}

const PROTOCOLS: &[(&str, Protocol)] = &[
    ("http/protobuf", Protocol::Protobuf),
    ("http/json", Protocol::Json),
];

const CAPTURE_MODES: &[(&str, bool)] = &[
    ("true", true),
    ("false", false),
    ("span_only", true),
    ("span_and_event", true),
    ("event_only", false),
    ("no_content", false),
];

pub(crate) struct Settings {
    pub endpoint: Url,
    pub headers: HeaderMap,
    pub protocol: Protocol,
    pub timeout: Duration,
    /// How long a span may wait for others.
    pub delay: Duration,
    pub resource: BTreeMap<String, String>,
    pub sampled_share: f64,
    pub captures_content: bool,
}

struct Variable {
    name: String,
    value: String,
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// Reads a variable. An empty one counts as unset.
    fn get(&self, name: &str) -> Option<Variable> {
        let value = self.0(name)?.trim().to_owned();
        (!value.is_empty()).then(|| Variable {
            name: name.to_owned(),
            value,
        })
    }

    /// Reads an exporter's variable. The one for traces wins over the one for all signals.
    fn otlp(&self, suffix: &str) -> Option<Variable> {
        self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
    }
}

impl Variable {
    fn must_be(&self, what: &str) -> String {
        format!("{} must be {what}.", self.name)
    }

    fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, String> {
        for (word, choice) in choices {
            if word.eq_ignore_ascii_case(&self.value) {
                return Ok(*choice);
            }
        }
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", ");
        Err(self.must_be(&format!("one of {words}, and is '{}'", self.value)))
    }

    fn duration(self) -> Result<Duration, String> {
        let millis = self.value.parse::<u32>();
        let millis = millis.map_err(|_| self.must_be("a whole number of milliseconds"))?;
        Ok(Duration::from_millis(millis.into()))
    }

    fn pairs(&self) -> Result<Vec<(String, String)>, String> {
        let decode = |text: &str| {
            let decoded = percent_decode_str(text.trim()).decode_utf8().ok()?;
            Some(decoded.into_owned())
        };
        let pair = |item: &str| {
            let (key, value) = item.split_once('=')?;
            Some((decode(key).filter(|key| !key.is_empty())?, decode(value)?))
        };
        let items = self.value.split(',').filter(|item| !item.trim().is_empty());
        let pairs: Option<_> = items.map(pair).collect();
        pairs.ok_or_else(|| self.must_be("a list like key=value,key=value, with %2C for a comma"))
    }
}

impl Settings {
    pub fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let variables = Variables(variable);
        if !is_wanted(&variables)? {
            return Ok(None);
        }
        let protocol = variables.otlp("PROTOCOL");
        let timeout = variables.otlp("TIMEOUT").map(Variable::duration);
        let timeout = timeout.transpose()?;
        let delay = variables.get("OTEL_BSP_SCHEDULE_DELAY");
        let capture = variables.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        Ok(Some(Self {
            endpoint: endpoint(&variables)?,
            headers: headers(&variables)?,
            protocol: protocol.map_or(Ok(Protocol::Protobuf), |word| word.choice(PROTOCOLS))?,
            timeout: match timeout {
                None => Duration::from_secs(10),
                // The standard's "no limit". A command must still end.
                Some(Duration::ZERO) => Duration::from_secs(600),
                Some(timeout) => timeout,
            },
            delay: delay.map_or(Ok(Duration::from_secs(5)), Variable::duration)?,
            resource: resource(&variables)?,
            sampled_share: sampled_share(&variables)?,
            captures_content: capture.map_or(Ok(false), |word| word.choice(CAPTURE_MODES))?,
        }))
    }
}

fn is_wanted(variables: &Variables<'_>) -> Result<bool, String> {
    let disabled = variables.get("OTEL_SDK_DISABLED");
    if disabled.is_some_and(|flag| flag.value.eq_ignore_ascii_case("true")) {
        return Ok(false);
    }
    let is_otlp = |name: &str| name.trim().eq_ignore_ascii_case("otlp");
    match variables.get("OTEL_TRACES_EXPORTER") {
        None => Ok(variables.otlp("ENDPOINT").is_some()),
        Some(list) if list.value.split(',').any(is_otlp) => Ok(true),
        Some(other) => other.choice(&[("otlp", true), ("none", false)]),
    }
}

fn endpoint(variables: &Variables<'_>) -> Result<Url, String> {
    let variable = variables.otlp("ENDPOINT").unwrap_or_else(|| Variable {
        name: "OTEL_EXPORTER_OTLP_ENDPOINT".to_owned(),
        value: "http://localhost:4318".to_owned(),
    });
    let mut url = Url::parse(&variable.value)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| variable.must_be("a URL that starts with http:// or https://"))?;
    if !variable.name.contains("TRACES") {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn headers(variables: &Variables<'_>) -> Result<HeaderMap, String> {
    let Some(variable) = variables.otlp("HEADERS") else {
        return Ok(HeaderMap::new());
    };
    let header = |(name, value): (String, String)| {
        let name = HeaderName::try_from(name).ok();
        name.zip(HeaderValue::try_from(value).ok())
    };
    let headers: Option<_> = variable.pairs()?.into_iter().map(header).collect();
    headers.ok_or_else(|| variable.must_be("made of names and values that HTTP allows in a header"))
}

fn resource(variables: &Variables<'_>) -> Result<BTreeMap<String, String>, String> {
    let own = [
        ("service.name", "toolmill"),
        ("service.version", env!("CARGO_PKG_VERSION")),
    ];
    let mut resource = BTreeMap::from(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
    if let Some(variable) = variables.get("OTEL_RESOURCE_ATTRIBUTES") {
        resource.extend(variable.pairs()?);
    }
    if let Some(name) = variables.get("OTEL_SERVICE_NAME") {
        resource.insert("service.name".to_owned(), name.value);
    }
    Ok(resource)
}

fn sampled_share(variables: &Variables<'_>) -> Result<f64, String> {
    let Some(sampler) = variables.get("OTEL_TRACES_SAMPLER") else {
        return Ok(1.0);
    };
    // Every trace starts in tm, so following the parent changes nothing.
    let fixed = sampler.choice(&[
        ("always_on", Some(1.0)),
        ("always_off", Some(0.0)),
        ("traceidratio", None),
        ("parentbased_always_on", Some(1.0)),
        ("parentbased_always_off", Some(0.0)),
        ("parentbased_traceidratio", None),
    ])?;
    match (fixed, variables.get("OTEL_TRACES_SAMPLER_ARG")) {
        (None, Some(share)) => match share.value.parse() {
            Ok(share @ 0.0..=1.0) => Ok(share),
            _ => Err(share.must_be("a number from 0 to 1")),
        },
        _ => Ok(fixed.unwrap_or(1.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Option<Settings>, String> {
        let set: BTreeMap<_, _> = line
            .split(' ')
            .filter_map(|pair| pair.split_once('='))
            .collect();
        Settings::read(&|name| {
            set.get(name.strip_prefix("OTEL_")?)
                .map(|value| value.to_string())
        })
    }

    #[test]
    fn the_variables_decide_whether_and_where() {
        let base = "EXPORTER_OTLP_ENDPOINT=http://c/base/";
        for (line, expected) in [
            (
                "SERVICE_NAME=x EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_ENDPOINT=".into(),
                None,
            ),
            (
                format!("{base} SDK_DISABLED=TRUE EXPORTER_OTLP_PROTOCOL=grpc"),
                None,
            ),
            (format!("{base} TRACES_EXPORTER=none"), None),
            (
                format!("{base} SDK_DISABLED=false"),
                Some("http://c/base/v1/traces"),
            ),
            (
                format!("{base} EXPORTER_OTLP_TRACES_ENDPOINT=https://d"),
                Some("https://d/"),
            ),
            (
                "TRACES_EXPORTER=console,otlp".into(),
                Some("http://localhost:4318/v1/traces"),
            ),
        ] {
            let settings = read(&line).unwrap();
            assert_eq!(
                settings.as_ref().map(|settings| settings.endpoint.as_str()),
                expected,
                "{line}"
            );
        }
    }

    #[test]
    fn a_bad_value_names_its_variable_and_shows_no_key() {
        for bad in [
            "EXPORTER_OTLP_PROTOCOL=grpc",
            "EXPORTER_OTLP_TRACES_ENDPOINT=collector:4318/hunter2",
            "EXPORTER_OTLP_HEADERS=hunter2",
            "EXPORTER_OTLP_HEADERS=key=hunter2%0D%0AHost:x",
            "EXPORTER_OTLP_TRACES_TIMEOUT=10s",
            "BSP_SCHEDULE_DELAY=-1",
            "RESOURCE_ATTRIBUTES==x",
            "TRACES_EXPORTER=zipkin",
            "TRACES_SAMPLER=xray",
            "TRACES_SAMPLER_ARG=2 TRACES_SAMPLER=traceidratio",
            "INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=yes",
        ] {
            let error = read(&format!("EXPORTER_OTLP_ENDPOINT=http://c {bad}"))
                .err()
                .expect(bad);
            let name = bad.split('=').next().unwrap();
            assert!(
                error.starts_with(&format!("OTEL_{name} must be")),
                "{error}"
            );
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
