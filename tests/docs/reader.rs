//! Does what one page says, in order, in one folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use toolmill_testkit::{Output, Project, Response, Running, Server};

use crate::commands::{STAND_INS, Treatment, program, treatment};
use crate::markdown::{Page, checkout};
use crate::mocks;

const QUESTION: &str = "\"Is INV-2026-001 paid?\"";

pub struct Reader<'a> {
    /// The block's file and line.
    pub place: String,
    page: &'a Page,
    /// The `export` lines of this block so far.
    exports: String,
    /// What the last `tm token create` printed.
    token: String,
    /// A `tm serve` and its address.
    served: Option<(Running, String)>,
    mock: Server,
    /// Gets whatever would have left the machine.
    proxy: Server,
    folder: PathBuf,
    project: Project,
}

impl<'a> Reader<'a> {
    pub fn new(page: &'a Page) -> Self {
        let mock = mocks::start();
        let project = if page.runs_programs() {
            mocks::workspace_with_programs(&mock)
        } else if page.starts_from_nothing() {
            Project::empty()
        } else {
            mocks::workspace(&mock)
        };
        mocks::link_programs(&project, page.programs());
        Self {
            place: String::new(),
            page,
            exports: String::new(),
            token: String::new(),
            served: None,
            mock,
            proxy: Server::replying([Response::new(502, "")]),
            folder: project.root().to_owned(),
            project,
        }
    }

    pub fn file(&mut self, path: &str, text: &str) {
        let is_settings = matches!(path, "tm.yaml" | ".env");
        if is_settings && !self.page.starts_from_nothing() {
            // These name real hosts, so nothing runs with them.
            let alone = Project::new("").with(path, text);
            self.expect(0, "tm check", alone.tm(&["check"]));
            return;
        }
        let write = |path, text: &str| {
            let path = self.folder.join(path);
            self.project.write(path.to_str().unwrap(), text);
        };
        write(path, text);
        if is_settings {
            write(
                path,
                &(text.to_owned() + &mocks::models_and_servers(&self.mock)),
            );
            for (path, text) in mocks::inputs(&self.mock) {
                write(path, &text);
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

    pub fn commands(&mut self, lines: &[String]) {
        for line in lines {
            let line = &self.filled_in(line);
            if line.starts_with("export ") {
                self.exports += &format!("{line}\n");
            } else if let Some(folder) = line.strip_prefix("cd ") {
                self.folder.push(folder);
            } else if line.starts_with("tm serve") {
                self.serve(line);
            } else {
                self.command(line);
            }
        }
        self.exports.clear();
    }

    pub fn assert_stayed_on_loopback(&self) {
        let targets = self.proxy.requests().into_iter().map(|it| it.target);
        assert_eq!(Vec::from_iter(targets), [""; 0], "{}", self.page.name);
    }

    fn command(&mut self, line: &str) {
        let place = &self.place;
        match treatment(line) {
            Some(Treatment::Run) => {
                let printed = self.run(line).stdout;
                if line.starts_with("tm token create") {
                    self.token = printed.trim().to_owned();
                }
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

    /// With what a reader would have copied from earlier output.
    fn filled_in(&self, line: &str) -> String {
        let mut line = line.replace("tm_...", &self.token);
        for (said, used) in STAND_INS {
            line = line.replace(said, &used.replace("{mock}", &self.mock.url));
        }
        if line.contains("http://127.0.0.1:7420") {
            let (_, url) = self.served.as_ref().unwrap();
            line = line.replace("http://127.0.0.1:7420", url);
        }
        let first = |command, pointer| {
            let list = self.run(command).json();
            let id = list.pointer(pointer).and_then(Value::as_str);
            let id = id.unwrap_or_else(|| panic!("{}: there is no id for `{line}`", self.place));
            id.to_owned()
        };
        let (command, comment) = line.split_at(line.find(" #").unwrap_or(line.len()));
        let words = command.split(' ').map(|word| match word {
            "ID" => first("tm approvals list --json", "/approvals/0/id"),
            _ if word == "DEBUG_ID" || (word.len() == 26 && word.starts_with("01")) => {
                first("tm runs --json", "/runs/0/debugId")
            }
            _ => word.to_owned(),
        });
        Vec::from_iter(words).join(" ") + comment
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
