//! `tm token`.

use clap::Subcommand;
use toolmill_api::admin::{
    CreateToken, ListTokens, RevokeToken, RevokedToken, TokenList, TokenSummary,
};
use toolmill_api::{Result, Role};

use crate::cli::CommandContext;
use crate::cli::arguments::roles;
use crate::cli::output::{Output, hint, warn_all};
use crate::cli::style::{cell, table, time};

#[derive(Subcommand)]
pub enum Token {
    /// Create a token. It is shown only once
    Create {
        /// Who or what the token is for. The log shows this name as the author of changes
        name: String,
        /// What the token's holder may do
        #[arg(long, value_parser = roles(true))]
        role: Role,
        /// For the role app: an agent that the token may run, by key or glob; repeatable
        #[arg(long, value_name = "KEY", value_delimiter = ',')]
        runs: Vec<String>,
        /// Make the token's holder act as this agent, limited to the agent's tools
        #[arg(long, value_name = "KEY")]
        agent: Option<String>,
        /// How long the token lasts, such as 90d or 12h. Default: it never expires
        #[arg(long, alias = "expires-in", value_name = "AFTER")]
        expires: Option<String>,
    },
    /// List the tokens that are valid
    List {
        /// Include tokens that were revoked or have expired
        #[arg(long)]
        all: bool,
    },
    /// Revoke a token, at once and on every replica
    Revoke { name: String },
}

pub async fn run(cmd: &CommandContext, command: Option<Token>) -> Result<Output> {
    match command.unwrap_or(Token::List { all: false }) {
        Token::Create {
            name,
            role,
            runs,
            agent,
            expires,
        } => {
            let operation = CreateToken {
                name,
                role,
                runs,
                agent,
                expires_in: expires,
            };
            let (reply, created) = cmd.perform(operation).await?;
            if !cmd.json {
                warn_all(&created.warnings);
                hint(
                    "Keep this token: it is not shown again. Use it as TM_TOKEN, or as a bearer token.",
                );
            }
            Ok(Output::data(reply, created.token + "\n"))
        }
        Token::List { all } => cmd.show(ListTokens { all }, list).await,
        Token::Revoke { name } => {
            let render = |RevokedToken { name }| format!("Revoked {name}.\n");
            cmd.show(RevokeToken { name }, render).await
        }
    }
}

fn list(list: TokenList) -> String {
    table(&list.tokens, "No tokens.", |entry| {
        let TokenSummary { token, state } = entry;
        [
            ("NAME", cell(&token.name)),
            ("ROLE", cell(&token.role)),
            ("AGENT", cell(&token.agent)),
            ("RUNS", cell(&token.runs)),
            ("STATE", cell(state)),
            ("MADE (UTC)", time(token.created_at)),
            ("BY", cell(&token.created_by)),
            ("EXPIRES (UTC)", cell(token.expires_at.map(time))),
        ]
    })
}
