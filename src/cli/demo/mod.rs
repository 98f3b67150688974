//! `tm demo`: the real commands on a scratch copy of examples/billing.

mod api;
mod example;

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};
use toolmill_text::elapsed_ms;
use toolmill_trace::{Run, Status};
use toolmill_workbench::{Error, Mode, Outcome, Reply, Result, RunOptions, TestOptions};

use super::arguments::Demo;
use super::output::{Shown, print};
use super::style::{BOLD, DIM, WARN, paint, safe};
use super::{Desk, chat, init, input, interruption, test, tool};

const QUESTION: &str = "Is invoice INV-2026-001 paid?";

const OTHER_MODELS: &str = "The tools above need no model. To finish the demo, run it again (a download resumes), or choose another model:
  tm demo --model smollm2-135m                              a smaller download
  tm demo --provider ollama --model MODEL                   also openai, anthropic, gemini, openrouter
  tm demo --base-url http://127.0.0.1:8080/v1 --model MODEL  any OpenAI-compatible server
";

pub async fn run(options: Demo, json: bool) -> Result<Shown> {
    let settings = model_settings(&options)?;
    let address = api::start().await.map_err(|error| {
        Error::Failed(format!(
            "The example's API cannot listen on 127.0.0.1: {error}. Check that loopback is up."
        ))
    })?;
    let root = copy_example(&address)?;
    let mut desk = Desk::new(&root, None, json);
    desk.bench = desk.bench.with_loopback_unproxied();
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
        return Ok(Shown::text(Reply::success(json!({})), String::new()));
    }

    let mut steps = Vec::new();
    for (title, name, dry_run) in [
        (
            "1. Run a tool directly, exactly as a chat would",
            "getInvoice",
            false,
        ),
        (
            "2. Dry-run a write: see the request, send nothing",
            "sendInvoice",
            true,
        ),
    ] {
        let flag = if dry_run { " --dry-run" } else { "" };
        say(&step(title, &format!("tm test-tool {name}{flag}")));
        let run = desk
            .session()?
            .test_tool(
                name,
                None,
                RunOptions {
                    dry_run,
                    ..RunOptions::default()
                },
            )
            .await?;
        say(&tool::render(&run.finished.run, false, None));
        if let Some(error) = run.finished.run.error {
            return Err(Error::Failed(error));
        }
        steps.push(run.reply(false).body);
    }
    say(&step(
        "3. Replay its recorded tests, offline",
        "tm test --replay",
    ));
    let (started, replay) = (
        Instant::now(),
        TestOptions {
            mode: Mode::Replay,
            ..TestOptions::default()
        },
    );
    let report = desk.session()?.run_tests(replay).await?;
    say(&test::render(&report, elapsed_ms(started)));
    steps.push(report.reply().body);
    if report.outcome() != Outcome::Success {
        return Err(Error::Failed("The example's tests failed. Look for variables such as TM_AGENT_ID that change what they may do.".to_owned()));
    }

    // Only now, since the recordings are those of the default model.
    choose_model(&root, &settings)?;
    let command = format!("tm test-chat support_client \"{QUESTION}\"");
    say(&step("4. Let a model answer with those tools", &command));
    let (reply, run) = chat::exchange(
        &desk,
        "support_client",
        QUESTION,
        Vec::new(),
        RunOptions::default(),
    )
    .await?;
    steps.push(reply.body);
    Ok(ending(&root, &run, reply.outcome, &steps))
}

fn step(title: &str, command: &str) -> String {
    format!(
        "\n{}\n{}\n\n",
        paint(BOLD, title),
        paint(DIM, &format!("$ {command}"))
    )
}

fn ending(root: &Path, run: &Run, outcome: Outcome, steps: &[Value]) -> Shown {
    let mut fields = json!({"workspace": root.to_string_lossy(), "steps": steps});
    if let Some(error) = &run.error {
        fields["error"] = format!("The model gave no answer. {error}\n\n{OTHER_MODELS}").into();
        return Shown::text(Reply::new(outcome, fields), String::new());
    }
    let mut text = String::new();
    if !run
        .tool_calls
        .iter()
        .any(|call| call.status == Status::Success)
    {
        text = paint(
            WARN,
            "\nThe model got no result from a tool, so its answer is a guess. Try a larger one.\n",
        );
    }
    text += &safe(&format!(
        "\nNext:\n  tm -C {} inspect {}\n      the whole trace of that answer\n  tm demo --serve\n      keep the example's API up, and try the commands yourself\n  tm init my-agents\n      start a workspace of your own\n",
        root.display(),
        run.debug_id
    ));
    Shown::text(Reply::success(fields), text)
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
    let folder = options
        .model
        .as_ref()
        .filter(|_| provider == "local")
        .and_then(|it| Path::new(it).canonicalize().ok());
    let model = folder
        .map(|it| it.to_string_lossy().into_owned())
        .or(options.model.clone());
    let mut text = format!(
        "\npresets:\n  default: {}\n",
        json!({"provider": provider, "model": model})
    );
    if let Some(url) = &options.base_url {
        let kind = (provider == "openai-chat").then_some(provider);
        text += &format!(
            "\nproviders: {}\n",
            json!({provider: {"kind": kind, "base_url": url}})
        );
    }
    Ok(text)
}

/// The copy stays, so that its traces can be inspected afterwards.
fn copy_example(address: &str) -> Result<PathBuf> {
    let folder = tempfile::Builder::new().prefix("tm-demo-").tempdir();
    let no_folder = |error| {
        Error::Failed(format!(
            "No scratch folder can be made: {error}. Check TMPDIR."
        ))
    };
    let root = folder.map_err(no_folder)?.keep();
    for (name, text) in example::FILES {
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
