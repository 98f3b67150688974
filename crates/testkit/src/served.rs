//! `tm serve` on a scratch workspace, with an admin's token.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Client, Output, Project, Running};

pub struct Served {
    pub process: Running,
    pub address: SocketAddr,
    /// `http://127.0.0.1:PORT`
    pub url: String,
    /// That of an admin named `root`.
    pub token: String,
    pub admin: Client,
    /// After the process, so that the folder outlives it.
    pub project: Project,
}

fn listen(project: &Project, at: &str, adjust: impl FnOnce(&mut Command)) -> (Running, String) {
    let mut command = project.command(&["serve", "--json", "--listen", at]);
    adjust(&mut command);
    let mut process = Running::start(&mut command);
    let first = process.line();
    let started: Value = serde_json::from_str(&first).unwrap_or_default();
    let Some(url) = started["url"].as_str() else {
        panic!("the server did not start: {first}{:#?}", process.output());
    };
    (process, url.to_owned())
}

impl Served {
    pub fn start(project: Project) -> Self {
        Self::start_with(project, |_| {})
    }

    /// `adjust` adds flags or variables.
    pub fn start_with(project: Project, adjust: impl FnOnce(&mut Command)) -> Self {
        let made = project.json(0, &["token", "create", "root", "--role", "admin"]);
        let token = made["token"].as_str().unwrap().to_owned();
        let (process, url) = listen(&project, "127.0.0.1:0", adjust);
        let address = url.trim_start_matches("http://").parse().unwrap();
        Self {
            admin: Client::new(address).with_token(&token),
            process,
            address,
            url,
            token,
            project,
        }
    }

    /// On the same port, with no flags, once the process has ended.
    pub fn start_again(&mut self) {
        self.process = listen(&self.project, &self.address.to_string(), |_| {}).0;
    }

    /// Another server on the same store, and a client of it with no token.
    pub fn replica(&self) -> (Running, Client) {
        let (process, url) = listen(&self.project, "127.0.0.1:0", |_| {});
        let address = url.trim_start_matches("http://").parse().unwrap();
        (process, Client::new(address))
    }

    pub fn stranger(&self) -> Client {
        Client::new(self.address)
    }

    /// `fields` are the arguments of `POST /api/v1/tokens`.
    pub fn new_token(&self, fields: Value) -> String {
        let made = self.admin.ok("POST /api/v1/tokens", &fields);
        made["token"].as_str().unwrap().to_owned()
    }

    /// With a new token that is named after its role.
    pub fn client(&self, role: &str) -> Client {
        (self.stranger()).with_token(&self.new_token(json!({"name": role, "role": role})))
    }

    /// `tm` in `folder`, with TM_SERVER and the admin's TM_TOKEN.
    pub fn command(&self, folder: &Project, args: &[&str]) -> Command {
        let mut command = folder.command(args);
        command.env("TM_SERVER", &self.url);
        command.env("TM_TOKEN", &self.token);
        command
    }

    pub fn tm(&self, folder: &Project, args: &[&str]) -> Output {
        Output::of(&mut self.command(folder, args), "")
    }
}
