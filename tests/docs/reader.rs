//! Does what one page says, in order, in one folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use toolmill_testkit::{Output, Project, Response, Running, Server};

use crate::commands::{
    STAND_INS, Treatment, program, sets_variables, treatment, treatment_in_guide,
};
use crate::markdown::{Page, checkout};
use crate::mocks;

const QUESTION: &str = "\"Is INV-2026-001 paid?\"";
/// How the pages write what differs from one reader to the next.
const DEMO_FOLDER: &str = "/tmp/tm-demo-XXXXXX";
const SERVER_URL: &str = "http://127.0.0.1:7420";

pub struct Reader<'a> {
    /// The block's file and line.
    pub place: String,
    page: &'a Page,
    /// The lines that have set variables, in a guide so far, and elsewhere in this block.
    exports: String,
    /// What the last block of commands printed.
    printed: String,
    /// What the last `tm token create` printed.
    token: String,
    /// A `tm serve` and its address.
    served: Option<(Running, String)>,
    /// A `tm demo --serve` and its folder.
    demo: Option<(Running, String)>,
    mock: Server,
    /// Gets whatever would have left the machine.
    proxy: Server,
    folder: PathBuf,
    project: Project,
}

impl<'a> Reader<'a> {
    pub fn new(page: &'a Page) -> Self {
        let mock = mocks::start();
        let project = if page.is_guide() {
            mocks::home()
        } else if page.runs_programs() {
            mocks::workspace_with_programs(&mock)
        } else if page.starts_from_nothing() {
            Project::empty()
        } else {
            mocks::workspace(&mock)
        };
        mocks::link_programs(&project, &page.programs());
        let folder = if page.is_guide() {
            project.path("guide")
        } else {
            project.root().to_owned()
        };
        Self {
            place: String::new(),
            page,
            exports: String::new(),
            printed: String::new(),
            token: String::new(),
            served: None,
            demo: None,
            mock,
            proxy: Server::replying([Response::new(502, "")]),
            folder,
            project,
        }
    }

    pub fn file(&mut self, path: &str, text: &str) {
        if self.page.is_guide() {
            self.guide_file(path, text);
        } else {
            self.example_file(path, text);
        }
    }

    /// A guide gets nothing but a model, and must try its files itself.
    fn guide_file(&self, path: &str, text: &str) {
        self.write(path, text);
        if path == "tm.yaml" {
            self.add_model(path);
        }
        if self.folder.join("tm.yaml").exists() {
            self.run("tm check");
        }
    }

    fn add_model(&self, settings: &str) {
        let text = std::fs::read_to_string(self.folder.join(settings)).unwrap();
        self.write(settings, &(text + &mocks::model_settings(&self.mock)));
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.folder.join(path);
        self.project.write(path.to_str().unwrap(), text);
    }

    fn example_file(&self, path: &str, text: &str) {
        let is_settings = matches!(path, "tm.yaml" | ".env");
        if is_settings && !self.page.starts_from_nothing() {
            // These name real hosts, so nothing runs with them.
            let alone = Project::new("").with(path, text);
            self.expect(0, "tm check", alone.tm(&["check"]));
            return;
        }
        self.write(path, text);
        if is_settings {
            self.write(
                path,
                &(text.to_owned() + &mocks::models_and_servers(&self.mock)),
            );
            for (path, text) in mocks::inputs(&self.mock) {
                self.write(path, &text);
            }
        }
        self.run("tm check");
        let name = Path::new(path).file_stem().unwrap().display();
        let test_tool = format!("tm test-tool {name}");
        let first = text.lines().next().unwrap();
        let trial = match (path.split('/').next().unwrap(), first.split_once("try: ")) {
            (_, Some((_, command))) => command.to_owned(),
            ("tools", _) if self.page.text.contains(&format!("\n{test_tool} ")) => return,
            ("tools", _) => test_tool,
            ("agents", _) => format!("tm test-chat {name} {QUESTION}"),
            ("tests", _) => format!("tm test {path} --live --update"),
            _ => return,
        };
        self.run(&trial);
    }

    pub fn json(&mut self, text: &str, command: Option<&str>) {
        let values = serde_json::Deserializer::from_str(text).into_iter();
        let values: Result<Vec<Value>, _> = values.collect();
        let values = values.unwrap_or_else(|error| panic!("{}: {error}", self.place));
        let fields = |it: &Value| BTreeSet::from_iter(it.as_object().unwrap().keys().cloned());
        if let Some(command) = command {
            let real = self.run(command).json();
            assert_eq!(fields(&values[0]), fields(&real), "{}", self.place);
        }
    }

    /// Each line must be in what the last commands printed. `…` stands for any text.
    pub fn output(&self, text: &str) {
        let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        let (place, printed) = (&self.place, &self.printed);
        for shown in text.lines().map(squeezed) {
            let fits = |line: String| shown.split('…').all(|part| line.contains(part.trim()));
            let is_printed = printed.lines().map(squeezed).any(fits);
            assert!(is_printed, "{place}: `{shown}` is not in:\n{printed}");
        }
    }

    pub fn commands(&mut self, lines: &[String]) {
        self.printed.clear();
        for line in lines {
            let line = &self.filled_in(line);
            if sets_variables(line) {
                self.exports += &format!("{line}\n");
            } else if let Some(folder) = line.strip_prefix("cd ") {
                self.folder.push(folder);
            } else if line.starts_with("tm serve") {
                self.serve(line);
            } else if line.starts_with("tm demo") && line.contains("--serve") {
                self.serve_demo(line);
            } else {
                self.command(line);
            }
        }
        if !self.page.is_guide() {
            self.exports.clear();
        }
    }

    pub fn assert_stayed_on_loopback(&self) {
        let targets = self.proxy.requests().into_iter().map(|it| it.target);
        assert_eq!(Vec::from_iter(targets), [""; 0], "{}", self.page.name);
    }

    fn command(&mut self, line: &str) {
        let place = &self.place;
        let treatment = if self.page.is_guide() {
            Some(treatment_in_guide(line))
        } else {
            treatment(line)
        };
        match treatment {
            Some(Treatment::Run) => {
                let Output { stdout, stderr, .. } = self.run(line);
                if line.starts_with("tm token create") {
                    self.token = stdout.trim().to_owned();
                }
                if self.page.is_guide()
                    && let Some(folder) = line.strip_prefix("tm init ")
                {
                    self.add_model(&format!("{folder}/tm.yaml"));
                }
                self.printed += &format!("{stdout}\n{stderr}");
            }
            Some(Treatment::Parse) => {
                // The first thing after parsing is to look for this folder.
                let line = line.split(" | ").next().unwrap();
                let line = line.replacen("tm ", "tm -C nowhere ", 1);
                let output = Output::of(&mut self.shell(&line), "");
                let said = output.stdout + &output.stderr;
                assert!(said.contains("nowhere is not a folder"), "{place}: {said}");
            }
            Some(Treatment::Script) => {
                assert!(checkout().join(program(line)).is_file(), "{place}: {line}");
            }
            Some(Treatment::Sqlite) => {
                let (file, quoted) = line["sqlite3 ".len()..].split_once(' ').unwrap();
                let database = rusqlite::Connection::open(self.folder.join(file)).unwrap();
                let outcome = database.execute_batch(quoted.trim_matches('"'));
                outcome.unwrap_or_else(|error| panic!("{place}: {error}"));
            }
            Some(Treatment::Exempt) => {}
            None => panic!("{place}: `{line}` is not tm. See tests/docs/commands.rs."),
        }
    }

    /// On a free port, until the page ends.
    fn serve(&mut self, line: &str) {
        let line = line.split(" #").next().unwrap();
        let line = format!("exec {line} --json --listen 127.0.0.1:0");
        let mut server = Running::start(&mut self.shell(&line));
        let url = server.json_line()["url"].as_str().unwrap().to_owned();
        self.served = Some((server, url));
    }

    /// The real billing API, until the page ends.
    fn serve_demo(&mut self, line: &str) {
        let mut demo = Running::start(&mut self.shell(&format!("exec {line}")));
        let said = demo.line();
        let folder = said.split([' ', ',']).find(|it| it.contains("/tm-demo-"));
        self.demo = Some((demo, folder.unwrap().to_owned()));
    }

    /// With what a reader would have copied from earlier output.
    fn filled_in(&self, line: &str) -> String {
        let mut line = line.replace("tm_...", &self.token);
        for (said, used) in STAND_INS {
            line = line.replace(said, &used.replace("{mock}", &self.mock.url));
        }
        for (said, process) in [(SERVER_URL, &self.served), (DEMO_FOLDER, &self.demo)] {
            if line.contains(said) {
                let (_, real) = process.as_ref().unwrap();
                line = line.replace(said, real);
            }
        }
        let (command, comment) = line.split_at(line.find(" #").unwrap_or(line.len()));
        let newest_run = || self.listed_id("tm runs --json", "/runs/0/debugId");
        let words = command.split(' ').map(|word| match word {
            "ID" => self.listed_id("tm approvals list --json", "/approvals/0/id"),
            _ if word.len() == 26 && word.starts_with("01") => newest_run(),
            _ if word.split(['/', '=']).any(|part| part == "DEBUG_ID") => {
                word.replace("DEBUG_ID", &newest_run())
            }
            _ => word.to_owned(),
        });
        Vec::from_iter(words).join(" ") + comment
    }

    fn listed_id(&self, command: &str, pointer: &str) -> String {
        let list = self.run(command).json();
        let id = list.pointer(pointer).and_then(Value::as_str);
        let id = id.unwrap_or_else(|| panic!("{}: `{command}` lists no id", self.place));
        id.to_owned()
    }

    fn shell(&self, line: &str) -> Command {
        let tm = self.project.command(&[]);
        let programs = Path::new(tm.get_program()).parent().unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("{}{line}", self.exports));
        shell.current_dir(&self.folder).env_clear();
        shell.envs(
            tm.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        // Only tm and the page's programs are on it, so that no coding CLI of the developer's can start.
        let path = [programs, &self.project.path("bin")].map(Path::to_owned);
        shell.env("PATH", std::env::join_paths(path).unwrap());
        if self.page.runs_programs() {
            shell
                .env("BILLING_URL", &self.mock.url)
                .env("OPENAI_API_KEY", "made-up-key");
        }
        shell
            .env("ALL_PROXY", &self.proxy.url)
            .env("NO_PROXY", "127.0.0.1");
        shell
    }

    fn run(&self, line: &str) -> Output {
        let code = line.split_once("exit code ").map(|it| &it.1[..1]);
        let output = Output::of(&mut self.shell(line), "");
        self.expect(code.map_or(0, |it| it.parse().unwrap()), line, output)
    }

    fn expect(&self, code: i32, line: &str, output: Output) -> Output {
        let Output { stdout, stderr, .. } = &output;
        let place = &self.place;
        assert_eq!(output.code, Some(code), "{place}: {line}\n{stdout}{stderr}");
        output
    }
}
