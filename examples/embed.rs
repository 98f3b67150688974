//! Adds a Rust tool and a Rust agent to a workspace, then runs the agent or serves it over MCP.
//!
//!     cargo run --example embed -- WORKSPACE [mcp | mcp-tools]

use std::io::Write;

use serde_json::{Value, json};
use toolmill::{Agent, BoxError, Context, Options, Tool, Workbench};

async fn count_words(args: Value, _: Context) -> Result<Value, BoxError> {
    let text = args["text"].as_str().unwrap_or_default();
    Ok(json!({"words": text.split_whitespace().count()}))
}

/// Asks the model only when there is something to shorten.
async fn edit(input: String, ctx: Context) -> Result<String, BoxError> {
    let counted = ctx.call("countWords", json!({"text": input})).await?;
    if counted["words"].as_u64() <= Some(8) {
        return Ok(input);
    }
    Ok(ctx.ask(&input).await?)
}

fn main() -> Result<(), BoxError> {
    toolmill::init();
    let mut args = std::env::args().skip(1);
    let mut bench = Workbench::open(args.next().unwrap_or_else(|| ".".to_owned()))?;

    let schema = json!({"properties": {"text": {"type": "string"}}, "required": ["text"]});
    let tool = Tool::new(
        "countWords",
        "Count the words of a text",
        schema,
        count_words,
    );
    bench.register_tool(tool.read_only())?;
    let editor = Agent::new("editor").prompt("Shorten the text to eight words.");
    bench.register_agent(editor.tools(["countWords"]).handler(edit))?;

    tokio::runtime::Runtime::new()?.block_on(async {
        match args.next().as_deref() {
            Some("mcp") => return Ok(bench.serve_mcp().await?),
            Some("mcp-tools") => return Ok(bench.serve_mcp_tools().await?),
            Some(other) => return Err(format!("'{other}' is no mode: use mcp or mcp-tools").into()),
            None => {}
        }
        let reply = bench.run_agent("editor", "Short enough already", Options::default());
        let reply = reply.await?;
        writeln!(std::io::stdout(), "{:#}", reply.json())?;
        if !reply.is_success() {
            return Err("the run failed: see `error` above".into());
        }
        Ok(())
    })
}
