//! A shop's API and a model that follows a plan, either of which can hang on a request.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use toolmill_testkit::{Project, Request, Response, Running, Server, model, wait_until};

pub const TOKEN: &str = "9f8e7d6c5b4a39281706f5e4";

const FILES: [(&str, &str); 10] = [
    ("tools/read.yaml", "request: {service: shop, path: '/read/{{ args.n }}'}"),
    ("tools/write.yaml", "request: {service: shop, method: POST, path: '/write/{{ args.n }}'}"),
    (
        "tools/put.yaml",
        "idempotent: true\nrequest: {service: shop, method: PUT, path: '/put/{{ args.n }}'}",
    ),
    ("tools/key.yaml", "request: {service: shop, path: '/key/{{ args.n }}'}"),
    ("tools/mint.yaml", "request: {service: shop, method: POST, path: '/key/{{ args.n }}'}"),
    (
        "tools/stamped.yaml",
        "handler: |
  const stamp = `${Math.random()}-${Date.now()}`;
  const first = await ctx.fetch(`/write/${args.n}a`, {service: 'shop', json: {stamp}});
  await ctx.call('read', args);
  const second = await ctx.fetch(`/write/${args.n}b`, {service: 'shop', json: {stamp}});
  return {same: first.body.got.stamp === second.body.got.stamp};",
    ),
    (
        "tools/signed.yaml",
        "handler: |
  const {api_key} = await ctx.call('key', args);
  await ctx.fetch(`/write/${args.n}a`, {service: 'shop', json: {with: api_key}});
  await ctx.call('read', args);
  return (await ctx.fetch(`/write/${args.n}b`, {service: 'shop', json: {half: api_key.slice(0, 5)}})).body;",
    ),
    (
        "tools/delegate.yaml",
        "handler: return ctx.agent('clerk', JSON.stringify([[['write', args.n]], [['read', args.n]]]))",
    ),
    (
        "tools/spend.yaml",
        "request: {service: shop, method: POST, path: '/write/{{ args.n }}', json: {with: '{{ args.with }}'}}",
    ),
    (
        "agents/clerk.md",
        "---\ntools: [read, write, put, key, mint, stamped, signed, delegate, spend]\n---\nFollow the plan.",
    ),
];

type Hang = Box<dyn FnMut(&Request) -> bool + Send>;

pub struct Shop {
    pub project: Project,
    pub server: Server,
    hang: Arc<Mutex<Option<Hang>>>,
    hangs: Arc<AtomicBool>,
    is_released: Arc<AtomicBool>,
}

/// The user's last message is a plan: for each turn, the tools to call with their `n`. A call gets the
/// last key that the model was shown. The answer is all the results.
fn follow_plan(request: &Request) -> Response {
    let last = model::last_exchange(request);
    let plan: Vec<Vec<(String, Value)>> = serde_json::from_str(&last.message).unwrap();
    let Some(turn) = plan.get(last.turns) else {
        return model::says(&last.results.join(" "));
    };
    let parsed = last
        .results
        .iter()
        .flat_map(|it| serde_json::from_str::<Value>(it));
    let key = parsed
        .filter_map(|it| it.get("api_key").cloned())
        .next_back();
    let call = |(tool, n): &(String, Value)| match tool.as_str() {
        "spend" => json!({"n": n, "with": key}),
        _ => json!({"n": n}),
    };
    model::calls(&Vec::from_iter(
        turn.iter().map(|it| (it.0.as_str(), call(it))),
    ))
}

fn answer(request: &Request) -> Response {
    match request.target.split('/').nth(1).unwrap() {
        "v1" => follow_plan(request),
        "key" => Response::json(200, json!({"api_key": TOKEN})),
        _ => {
            let mut got: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            if let Some(key) = got.get_mut("with") {
                *key = (*key == TOKEN).into();
            }
            Response::json(200, json!({"at": request.target, "got": got}))
        }
    }
}

impl Shop {
    pub fn new() -> Self {
        let (hang, hangs) = (
            Arc::<Mutex<Option<Hang>>>::default(),
            Arc::<AtomicBool>::default(),
        );
        let shared = (hang.clone(), hangs.clone());
        let is_released = Arc::<AtomicBool>::default();
        let gate = is_released.clone();
        let server = Server::start(move |request| {
            // A path under /after is answered once the test, or a request that ends in /done, lets it.
            gate.fetch_or(request.target.ends_with("/done"), SeqCst);
            if request.target.starts_with("/after") {
                wait_until("it is released", || gate.load(SeqCst));
            }
            let picked = shared.0.lock().unwrap().take_if(|pick| pick(request));
            if picked.is_none() {
                return answer(request);
            }
            shared.1.store(true, SeqCst);
            Response::new(200, "").then_stall()
        });
        let services = format!("services: {{shop: {{base_url: '{}'}}}}\n", server.url);
        let project = Project::empty().with("tm.yaml", services + &model::settings(&server));
        for (path, text) in FILES {
            let head =
                "description: Works\nparameters: {type: object, properties: {n: {}, with: {}}}\n";
            let head = if path.starts_with("tools") { head } else { "" };
            project.write(path, format!("{head}{text}"));
        }
        Self {
            project,
            server,
            hang,
            hangs,
            is_released,
        }
    }

    pub fn release(&self) {
        self.is_released.store(true, SeqCst);
    }

    /// Starts `tm ARGS`, and waits until it hangs on the first request that `pick` takes and is listed.
    pub fn hang_on(
        &self,
        args: &[&str],
        pick: impl FnMut(&Request) -> bool + Send + 'static,
    ) -> (Running, String) {
        *self.hang.lock().unwrap() = Some(Box::new(pick));
        let running = Running::start(&mut self.project.command(args));
        wait_until("it hangs", || self.hangs.swap(false, SeqCst));
        let mut id = None;
        wait_until("it is listed", || {
            let listed = self.project.json(0, &["runs", "--status", "running"]);
            let mut runs = listed["runs"].as_array().unwrap().iter();
            let root = runs.find(|run| run["parentId"].is_null());
            id = root.map(|run| run["debugId"].as_str().unwrap().to_owned());
            id.is_some()
        });
        (running, id.unwrap())
    }

    /// Kills `tm ARGS` while it waits for `target`, and gives the run's id.
    pub fn kill_at(&self, args: &[&str], target: &'static str) -> String {
        let (mut running, id) = self.hang_on(args, move |request| request.target == target);
        running.kill();
        id
    }

    /// The targets of the requests that had `method`, sorted.
    pub fn sent(&self, method: &str) -> Vec<String> {
        let all = self.server.requests().into_iter();
        let own = all.filter(|it| it.method == method && !it.target.starts_with("/v1"));
        let mut targets = Vec::from_iter(own.map(|it| it.target));
        targets.sort();
        targets
    }

    pub fn inspect(&self, id: &str) -> Value {
        self.project.json(0, &["inspect", id])
    }
}

pub fn chat(plan: &str) -> [&str; 3] {
    ["test-chat", "clerk", plan]
}
