//! An authorization server, with the MCP server and the API that it protects, all at one address.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use toolmill_testkit::{Client, Output, Project, Request, Response, Running, Server};
use url::Url;

pub type Fields = HashMap<String, String>;

#[derive(Default)]
pub struct State {
    /// The number of the only access token and refresh token that work.
    pub generation: u32,
    /// The life of the next access token, if it is not an hour.
    pub next_life: Option<u32>,
    pub refuses_access_token: bool,
    /// Laid over the authorization server's metadata.
    pub metadata: Value,
    /// The last request for consent.
    pub consent: Fields,
}

pub struct Issuer {
    pub server: Server,
    state: Arc<Mutex<State>>,
    /// The user's data folder, which is outside the workspace.
    pub data: Project,
}

pub fn form(request: &Request) -> Fields {
    url::form_urlencoded::parse(&request.body)
        .into_owned()
        .collect()
}

fn tokens(request: &Request, state: &mut State) -> Response {
    let fields = form(request);
    let is_sound = match fields["grant_type"].as_str() {
        "authorization_code" => {
            let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(&fields["code_verifier"]));
            fields["code"] == "the-code" && challenge == state.consent["code_challenge"]
        }
        "refresh_token" => fields["refresh_token"] == format!("zq7x-refresh-{}", state.generation),
        _ => true,
    };
    if !is_sound {
        return Response::json(400, json!({"error": "invalid_grant"}));
    }
    state.generation += 1;
    state.refuses_access_token = false;
    let reply = json!({
        "token_type": "Bearer",
        "access_token": format!("zq7x-access-{}", state.generation),
        "refresh_token": format!("zq7x-refresh-{}", state.generation),
        "expires_in": state.next_life.take().unwrap_or(3600),
    });
    Response::json(200, reply)
}

fn protected(request: &Request, state: &State, origin: &str) -> Response {
    let token = format!("zq7x-access-{}", state.generation);
    if state.refuses_access_token
        || request.header("authorization") != Some(&format!("Bearer {token}"))
    {
        let challenge = format!(r#"Bearer resource_metadata="{origin}/about", scope="read""#);
        return Response::new(401, "").header("www-authenticate", &challenge);
    }
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let has_scope = state
        .consent
        .get("scope")
        .is_some_and(|it| it.contains("write"));
    let result = match message["method"].as_str() {
        None => return Response::json(200, json!({"echo": token})),
        Some("server/discover") => json!({"supportedVersions": ["2026-07-28"]}),
        Some("tools/list") => json!({"tools": [{"name": "echo"}, {"name": "write"}]}),
        _ if message["params"]["name"] == "write" && !has_scope => {
            let challenge = r#"Bearer error="insufficient_scope", scope="write $(date)""#;
            return Response::new(403, "").header("www-authenticate", challenge);
        }
        _ => json!({"content": [{"type": "text", "text": format!("you are {token}")}]}),
    };
    Response::json(
        200,
        json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
    )
}

fn answer(request: &Request, state: &mut State) -> Response {
    let origin = format!("http://{}", request.header("host").unwrap());
    let body = match request.target.as_str() {
        "/about" => json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}),
        "/.well-known/oauth-authorization-server" => {
            let mut metadata =
                json!({"issuer": origin, "code_challenge_methods_supported": ["S256"]});
            for name in ["authorization", "token", "registration", "revocation"] {
                metadata[format!("{name}_endpoint")] = format!("{origin}/{name}").into();
            }
            for (key, value) in state.metadata.as_object().into_iter().flatten() {
                metadata[key] = value.clone();
            }
            metadata
        }
        "/registration" => {
            json!({"client_id": "new-client", "redirect_uris": request.json()["redirect_uris"]})
        }
        "/revocation" => json!({}),
        "/token" => return tokens(request, state),
        "/mcp" | "/other/mcp" | "/api/me" => return protected(request, state, &origin),
        _ => return Response::new(404, ""),
    };
    Response::json(200, body)
}

impl Issuer {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        Self {
            server: Server::start(move |request| answer(request, &mut shared.lock().unwrap())),
            state,
            data: Project::empty(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A workspace with `settings`, in which `URL` stands for this server.
    pub fn project(&self, settings: &str) -> Project {
        Project::new(&settings.replace("URL", &self.server.url))
    }

    pub fn requests_to(&self, target: &str) -> Vec<Request> {
        let requests = self.server.requests().into_iter();
        requests.filter(|it| it.target == target).collect()
    }

    pub fn command(&self, project: &Project, args: &[&str]) -> Command {
        let mut command = project.command(args);
        command
            .env("XDG_DATA_HOME", self.data.root())
            .env("BROWSER", "/bin/true");
        command
    }

    pub fn tm(&self, project: &Project, args: &[&str]) -> Output {
        Output::of(&mut self.command(project, args), "")
    }

    /// Notes the request for consent at `url`. Gives the address that the browser goes back to, without a code.
    pub fn consent(&self, url: &str) -> Url {
        let asked: Fields = Url::parse(url)
            .unwrap()
            .query_pairs()
            .into_owned()
            .collect();
        let back = Url::parse_with_params(&asked["redirect_uri"], [("state", &asked["state"])]);
        self.state().consent = asked;
        back.unwrap()
    }

    /// Runs `tm login ARGS`, and comes back from the browser with the fields `answer`.
    pub fn log_in_with(&self, project: &Project, args: &[&str], answer: &str) -> Output {
        let mut login = Running::start(&mut self.command(project, &[&["login"], args].concat()));
        let back = self.consent(&login.tells("/authorization?"));
        let browser = Client::new(back.socket_addrs(|| None).unwrap()[0]);
        browser
            .get(&format!("{}?state=other&code=other", back.path()))
            .is(400);
        browser
            .get(&format!(
                "{}?{}&{answer}",
                back.path(),
                back.query().unwrap()
            ))
            .is(200);
        login.output()
    }

    #[track_caller]
    pub fn log_in(&self, project: &Project, args: &[&str]) -> Output {
        self.log_in_with(project, args, "code=the-code").exits(0)
    }
}
