//! What a gateway adds to a model call. One program calls the mock directly, under `tm exec`, and
//! through LiteLLM's proxy.

pub mod agent;
pub mod model;

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};

use serde_json::Value;

use crate::client::{free_address, start_server};
use crate::growth::FLAT;
use crate::program::{Contender, Program, Running, Timings, race};
use crate::report::{at_least, at_most, line, time};
use crate::stage::Stage;
use crate::{Result, require};

/// A model API, as a program is told of it.
struct Api {
    base_url: String,
    key: String,
}

#[derive(Clone, Copy)]
enum Route<'a> {
    To(&'a Api),
    UnderTm,
}

fn start_litellm(stage: &Stage, model: &Api) -> Result<(Api, Running)> {
    // It refuses to start with a weak key.
    let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
    let (key, address) = (format!("sk-{high:016x}{low:016x}"), free_address()?);
    let port = address.port();
    let args = format!("--config litellm.yaml --host 127.0.0.1 --port {port} --num_workers 1");
    let peers = stage.peers("gateway-peers")?;
    let mut command = stage.program("litellm", &peers, &args).command();
    command.envs([
        ("MODEL_URL", model.base_url.as_str()),
        ("LITELLM_MASTER_KEY", &key),
        ("LITELLM_MODE", "PRODUCTION"),
        ("LITELLM_LOG", "ERROR"),
        ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ]);
    let base_url = format!("http://{address}/v1");
    Ok((Api { base_url, key }, start_server(command, address)?))
}

/// The agent on one route, with the latencies that it printed in each run.
struct Side<'a> {
    name: &'static str,
    route: Route<'a>,
    calls: usize,
    printed: RefCell<Vec<[f64; 2]>>,
}

impl Side<'_> {
    fn program(&self, stage: &Stage, is_streamed: bool) -> Result<Program> {
        let stream = if is_streamed { "--stream" } else { "" };
        let args = format!("{} --calls {} {stream}", agent::COMMAND, self.calls);
        let folder = stage.copy("gateway", &format!("gateway-{}{stream}", self.calls))?;
        let agent = stage.program(std::env::current_exe()?, &folder, &args);
        Ok(match self.route {
            Route::To(Api { base_url, key }) => {
                let variables = [
                    format!("OPENAI_BASE_URL={base_url}"),
                    format!("OPENAI_API_KEY={key}"),
                ];
                agent.under("env", variables)
            }
            Route::UnderTm => {
                let mut tm = stage.tm(&folder, "exec --provider mock --json --");
                tm.args.push(agent.path.display().to_string());
                tm.args.extend(agent.args);
                tm
            }
        })
    }

    fn check(&self, stage: &Stage, stdout: &str) -> Result {
        let calls = agent::WARM_UP + self.calls;
        stage.mock.require_requests("It", 0, calls)?;
        let mut printed: Value = serde_json::from_str(stdout)?;
        if let Route::UnderTm = self.route {
            let (booked, used) = (&printed["usage"], model::usage(calls));
            let mut counts = used.as_object().into_iter().flatten();
            require(counts.all(|(name, count)| booked[name] == *count), || {
                format!("it booked {booked}, not {used}")
            })?;
            printed = serde_json::from_str(printed["answer"].as_str().ok_or("no answer")?)?;
        }
        let latency = |name: &str| printed[name].as_f64().ok_or("no latencies");
        (self.printed.borrow_mut()).push([latency("median")?, latency("p99")?]);
        Ok(())
    }

    /// The median and the p99 of a call, each as the median over the timed runs.
    fn latencies(&self) -> [f64; 2] {
        let printed = self.printed.borrow();
        // A race's first run warms up, and its last is weighed.
        let timed = &printed[1..printed.len() - 1];
        [0, 1].map(|figure| {
            let mut timings = Timings::of(self.name);
            timings.samples.extend(timed.iter().map(|run| run[figure]));
            timings.median()
        })
    }

    /// At least a microsecond, since noise could otherwise turn a ratio's sign.
    fn added_to(&self, direct: &Self) -> f64 {
        (self.latencies()[0] - direct.latencies()[0]).max(0.001)
    }
}

fn compare(stage: &Stage, model: &Api, is_streamed: bool) -> Result {
    let (proxy, server) = start_litellm(stage, model)?;
    let (few, many) = (stage.scaled(200), stage.scaled(2000));
    let sides = [
        ("Direct", Route::To(model), few),
        ("tm", Route::UnderTm, few),
        ("LiteLLM", Route::To(&proxy), few),
        ("Direct", Route::To(model), many),
        ("tm", Route::UnderTm, many),
    ]
    .map(|(name, route, calls)| Side {
        name,
        route,
        calls,
        printed: RefCell::default(),
    });
    let [a, b, c, d, e] = sides.each_ref().map(|side| -> Result<_> {
        Ok(Contender {
            name: format!("{}, {} calls", side.name, side.calls),
            program: side.program(stage, is_streamed)?,
            rounds: stage.scaled(7),
            check: Box::new(|stdout| side.check(stage, stdout)),
        })
    });
    let mut runs = race([a?, b?, c?, d?, e?])?;
    let [_, _, through_litellm, ..] = &mut runs;
    through_litellm.memory = server.peak_memory()?;

    let form = if is_streamed { "" } else { "not " };
    line(&format!(
        "\n| A model call, {form}streamed | Median | p99 | Added | Whole run | Peak memory |\n|---|---|---|---|---|---|"
    ))?;
    let [direct, tm, litellm, long_direct, long_tm] = &sides;
    let [tm, litellm] = [tm, litellm].map(|side| side.added_to(direct));
    let long_tm = long_tm.added_to(long_direct);
    let added = [None, Some(tm), Some(litellm), None, Some(long_tm)];
    for ((side, run), added) in sides.iter().zip(&runs).zip(added) {
        let [median, p99] = side.latencies();
        let added = added.map_or(String::new(), |it| format!("{it:.3} ms"));
        let (name, whole, memory) = (&run.name, time(run.median()), run.memory);
        line(&format!(
            "| {name} | {median:.3} ms | {p99:.3} ms | {added} | {whole} | {memory:.1} MiB |"
        ))?;
    }
    line("")?;
    at_most("Milliseconds that tm adds", tm, 1.0)?;
    at_least("LiteLLM adds, times what tm adds", litellm / tm, 10.0)?;
    let growth = long_tm / tm;
    at_most("Ten times the calls, times what tm adds", growth, FLAT)
}

pub fn measure(stage: &Stage) -> Result {
    let model = Api {
        base_url: stage.mock.url() + model::BASE_PATH,
        key: "mock".to_owned(),
    };
    compare(stage, &model, false)?;
    compare(stage, &model, true)
}
