//! What an import did. `tm import --json` prints these types.

use serde::Serialize;
use toolmill_import::Skipped;

/// What every import reports. The lists from `added` to `outdated` hold names of tools.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportReport {
    pub imported: usize,
    pub skipped: Vec<Skipped>,
    pub dry_run: bool,
    /// The service that names the tools and their folder.
    pub service: String,
    pub services: Vec<ServiceUsed>,
    pub settings_file: String,
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub unchanged: Vec<String>,
    /// The tools that a person wrote or edited.
    pub kept: Vec<String>,
    /// Those of `kept` that have changed in the document too.
    pub outdated: Vec<String>,
    pub variables: Vec<VariableRead>,
    pub notes: Vec<String>,
    /// A command to try.
    pub next: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceUsed {
    pub name: String,
    pub added: bool,
    pub base_url: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VariableRead {
    pub name: String,
    /// What its value should be, in words.
    pub holds: String,
    /// Whether it goes to a service that this import adds.
    pub is_newly_sent: bool,
    pub is_set: bool,
}

#[derive(Serialize)]
pub struct BulkImport {
    #[serde(flatten)]
    pub report: ImportReport,
    /// The tools of an earlier import that the document no longer has.
    pub gone: Vec<String>,
    /// With `--fake`, the fake of each service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fakes: Option<Vec<FakeUsed>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub differences: Option<Vec<FileDifference>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'static str>,
}

#[derive(Serialize)]
pub struct FakeUsed {
    pub service: String,
    pub file: String,
    /// False if the service had a fake, which was left alone.
    pub added: bool,
    /// How many the document gives, whether or not they were written.
    pub collections: usize,
    pub routes: usize,
}

/// A tool's file as it is, and as the document would have it.
#[derive(Serialize)]
pub struct FileDifference {
    pub file: String,
    pub before: String,
    pub after: String,
}

#[derive(Serialize)]
pub struct CurlImport {
    #[serde(flatten)]
    pub report: ImportReport,
    pub tool: String,
    pub file: String,
    pub text: String,
}
