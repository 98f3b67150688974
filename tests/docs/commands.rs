//! The command lines that cannot be run as they are written.

pub enum Treatment {
    Run,
    /// Only the argument parser sees it.
    Parse,
    /// It names a script of the checkout, which must exist.
    Script,
    /// It is `sqlite3 FILE "SQL"`, which the bundled SQLite carries out.
    Sqlite,
    Exempt,
}

/// The programs besides tm that a guide may start. They must be on the machine.
pub const GUIDE_PROGRAMS: [&str; 8] = [
    "cp", "curl", "cut", "git", "grep", "mkdir", "openssl", "tee",
];

/// By their start, each with its reason.
const PARSED: [(&str, &str); 12] = [
    (
        "tm exec --dry-run -- python my_agent.py",
        "that is the reader's own; checks/programs runs the guide's",
    ),
    (
        "tm test --baseline",
        "it needs git; tests/suite/baseline.rs runs it",
    ),
    (
        "tm compare git:",
        "it needs git; tests/suite/baseline.rs runs it",
    ),
    ("tm login", "it needs a browser; checks/login runs it"),
    ("tm monitor", "it runs until Ctrl-C"),
    ("tm watch", "it runs until Ctrl-C"),
    ("tm logs -f", "it runs until Ctrl-C"),
    ("tm spawn", "it needs a terminal"),
    ("tm attach", "it needs a terminal"),
    (
        "tm test-chat reviewer \"Is",
        "checks/coding-clis runs Codex",
    ),
    ("tm prices import  ", "it fetches from the internet"),
    (
        "tm agents forget code_reviewer 1",
        "no model made that note",
    ),
];

/// Other people's programs.
const EXEMPT: [&str; 10] = [
    "cargo",
    "codex",
    "createdb",
    "createuser",
    "curl",
    "mkdir",
    "npm",
    "sha256sum",
    "source",
    "tar",
];

/// What a page says, and what runs in its place. `{mock}` is the mocks' address.
pub const STAND_INS: [(&str, &str); 5] = [
    ("tm demo", "tm demo --base-url {mock}/v1 --model small-1"),
    ("providerName=local", "providerName=mock"),
    ("http://localhost:4318", "{mock}"),
    (
        "TM_DATABASE_URL=postgres://toolmill@db.example.com/toolmill ",
        "",
    ),
    ("tm store import ", "tm -C empty store import $PWD/"),
];

/// The first word that sets no variable.
pub fn program(line: &str) -> &str {
    let mut words = line.split_whitespace();
    words.find(|it| !it.contains('=')).unwrap_or_default()
}

/// Whether the line only changes the variables of the reader's shell.
pub fn sets_variables(line: &str) -> bool {
    matches!(program(line), "export" | "unset" | ".")
}

/// Every command of a guide runs, so the lists of exceptions do not apply.
pub fn treatment_in_guide(line: &str) -> Treatment {
    match program(line) {
        "sqlite3" => Treatment::Sqlite,
        _ => Treatment::Run,
    }
}

pub fn treatment(line: &str) -> Option<Treatment> {
    match program(line) {
        _ if PARSED.iter().any(|it| line.starts_with(it.0)) => Some(Treatment::Parse),
        "tm" => Some(Treatment::Run),
        "sqlite3" => Some(Treatment::Sqlite),
        program if EXEMPT.contains(&program) => Some(Treatment::Exempt),
        program if program.contains('/') && !program.starts_with('/') => Some(Treatment::Script),
        _ => None,
    }
}
