//! `tm demo`: the real commands on a scratch copy of examples/billing.

mod api;

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};
use toolmill_api::testing::Mode;
use toolmill_api::{Error, Outcome, Reply, Result};
use toolmill_runtime::{RunSpec, test_tool};
use toolmill_suite::{TestOptions, run_tests};
use toolmill_trace::{Run, Status};

use super::arguments::Demo;
use super::output::{Output, print};
use super::style::{BOLD, DIM, WARN, paint, safe, when};
use super::{CommandContext, chat, init, input, interruption, test_view, tool};

const EXAMPLE: &[(&str, &str)] = embedded_files!["../../../examples/billing/":
    "agents/support_client.md",
    "fakes/billing.yaml",
    "recordings/jobs/looks-an-invoice-up-and-then-sends-it-once.json",
    "recordings/support/looks-the-invoice-up.json",
    "recordings/support/says-so-when-billing-is-down.json",
    "recordings/support/sends-an-invoice-with-no-mail-leaving.json",
    "recordings/tools/an-unknown-invoice-is-an-error.json",
    "recordings/tools/classifies-billing.json",
    "recordings/tools/classifies-other.json",
    "recordings/tools/classifies-refund.json",
    "recordings/tools/ids-are-sent-in-upper-case.json",
    "recordings/tools/invoice-shape.json",
    "recordings/tools/orders-of-one-customer.json",
    "snapshots/tools/invoice-shape.json",
    "tests/emails.csv",
    "tests/jobs.yaml",
    "tests/support.yaml",
    "tests/tools.yaml",
    "tm.yaml",
    "tools/classifyEmail.yaml",
    "tools/getInvoice.yaml",
    "tools/listOrders.yaml",
    "tools/sendInvoice.yaml",
];

const QUESTION: &str = "Is invoice INV-2026-001 paid?";

const OTHER_MODELS: &str = "The tools above need no model. To finish the demo, run it again (a download resumes), or choose another model:
  tm demo --model smollm2-135m                              a smaller download
  tm demo --provider ollama --model MODEL                   also openai, anthropic, gemini, openrouter
  tm demo --base-url http://127.0.0.1:8080/v1 --model MODEL  any OpenAI-compatible server
";

pub async fn run(options: Demo, json: bool) -> Result<Output> {
    let settings = model_settings(&options)?;
    let address = api::start().await.map_err(|error| {
        Error::Failed(format!(
            "The example's API cannot listen on 127.0.0.1: {error}. Check that loopback is up."
        ))
    })?;
    let root = copy_example(&address)?;
    let mut cmd = CommandContext::new(&root, None, json);
    cmd.runtime = cmd.runtime.with_loopback_unproxied();
    let say = |text: &str| {
        if !json {
            print(text);
        }
    };
    say(&safe(&format!(
        "The example is in {}, and its API is at {address}.\n",
        root.display()
    )));
    if options.serve {
        choose_model(&root, &settings)?;
        say(&try_yourself(&root));
        interruption().cancelled().await;
        return Ok(Output::streamed());
    }

    let mut steps = Vec::new();
    let read = "1. Run a tool directly, exactly as a chat would";
    let write = "2. Dry-run a write: see the request, send nothing";
    for (title, name, dry_run) in [(read, "getInvoice", false), (write, "sendInvoice", true)] {
        let flag = when(dry_run, " --dry-run");
        say(&step(title, &format!("tm test-tool {name}{flag}")));
        let spec = RunSpec {
            dry_run,
            ..RunSpec::default()
        };
        let run = test_tool(&cmd.request()?, name, None, spec).await?;
        say(&tool::render(&run.finished.run, false, None));
        if let Some(error) = run.finished.run.error {
            return Err(Error::Failed(error));
        }
        let mut reply = run.reply(false);
        reply.debug_id.clear();
        steps.push(Reply::success(reply).body);
    }
    let title =
        "3. Replay its tests offline; tests/jobs.yaml runs a whole job against fakes/billing.yaml";
    say(&step(title, "tm test --replay"));
    let started = Instant::now();
    let replay = TestOptions {
        mode: Mode::Replay,
        ..TestOptions::default()
    };
    let report = run_tests(&cmd.request()?, replay).await?;
    say(&test_view::render(&report, started));
    steps.push(Reply::success(&report).body);
    if report.outcome() != Outcome::Success {
        return Err(Error::Failed("The example's tests failed. Look for variables such as TM_AGENT_ID that change what they may do.".to_owned()));
    }

    // The model is chosen only now, since the recordings are those of the default model.
    choose_model(&root, &settings)?;
    let command = format!("tm test-chat support_client \"{QUESTION}\"");
    say(&step("4. Let a model answer with those tools", &command));
    let spec = RunSpec::default();
    let (reply, run) = chat::exchange(&cmd, "support_client", QUESTION, spec).await?;
    steps.push(reply.body);
    Ok(ending(&root, &run, reply.outcome, &steps))
}

fn step(title: &str, command: &str) -> String {
    let command = paint(DIM, &format!("$ {command}"));
    format!("\n{}\n{command}\n\n", paint(BOLD, title))
}

fn ending(root: &Path, run: &Run, outcome: Outcome, steps: &[Value]) -> Output {
    let mut reply = Reply::success(json!({"workspace": root.to_string_lossy(), "steps": steps}));
    if let Some(error) = &run.error {
        let error = format!("The model gave no answer. {error}\n\n{OTHER_MODELS}");
        reply.fail(outcome, error);
        return Output::text(reply, String::new());
    }
    let mut statuses = run.tool_calls.iter().map(|call| call.status);
    let mut text = String::new();
    if !statuses.any(|status| status == Status::Success) {
        let caveat =
            "The model got no result from a tool, so its answer is a guess. Try a larger one.";
        text = paint(WARN, &format!("\n{caveat}\n"));
    }
    text += &safe(&format!(
        "\nNext:\n  tm -C {} inspect {}\n      the whole trace of that answer\n  tm demo --serve\n      keep the example's API up, and try the commands yourself\n  tm init my-agents\n      start a workspace of your own\n",
        root.display(),
        run.debug_id
    ));
    Output::text(reply, text)
}

fn try_yourself(root: &Path) -> String {
    safe(&format!(
        "It runs until Ctrl-C. In another terminal:\n  cd {}\n  tm test-tool getInvoice id=INV-2026-003\n  tm test-tool sendInvoice --dry-run\n  tm test-chat support_client\n  tm test --drift\n",
        root.display()
    ))
}

/// The lines of tm.yaml that choose the model.
fn model_settings(options: &Demo) -> Result<String> {
    let provider = match (options.provider.as_deref(), &options.base_url) {
        (Some(provider), _) => provider,
        (None, Some(_)) => "openai-chat",
        (None, None) => "local",
    };
    if provider != "local" && options.model.is_none() {
        return Err(Error::Refused(format!(
            "The provider '{provider}' needs a model. Add --model NAME."
        )));
    }
    // The scratch copy is elsewhere, so a model's folder must be absolute.
    let mut model = options.model.clone();
    if provider == "local"
        && let Some(Ok(folder)) = model.as_ref().map(std::fs::canonicalize)
    {
        model = Some(folder.to_string_lossy().into_owned());
    }
    let preset = json!({"provider": provider, "model": model});
    let mut text = format!("\npresets:\n  default: {preset}\n");
    if let Some(url) = &options.base_url {
        let kind = (provider == "openai-chat").then_some(provider);
        let providers = json!({provider: {"kind": kind, "base_url": url}});
        text += &format!("\nproviders: {providers}\n");
    }
    Ok(text)
}

/// Copies the example to a scratch folder, which stays so that its traces can be inspected.
fn copy_example(address: &str) -> Result<PathBuf> {
    let folder = tempfile::Builder::new().prefix("tm-demo-").tempdir();
    let no_folder = |error| {
        Error::Failed(format!(
            "No scratch folder can be made: {error}. Check TMPDIR."
        ))
    };
    let root = folder.map_err(no_folder)?.keep();
    for (name, text) in EXAMPLE {
        init::write(&root.join(name), text)?;
    }
    let variables = format!(
        "DEMO_BILLING_URL={address}\nDEMO_BILLING_TOKEN={}\n",
        api::TOKEN
    );
    init::write(&root.join(".env"), variables)?;
    Ok(root)
}

fn choose_model(root: &Path, settings: &str) -> Result<()> {
    let path = root.join("tm.yaml");
    init::write(&path, input::read_text(&path)? + settings)
}
