//! `tm token`.

use clap::Subcommand;
use serde_json::json;
use toolmill_workbench::Result;

use super::on_store;
use crate::cli::Desk;
use crate::cli::agents::warn_of_losses;
use crate::cli::arguments::Role;
use crate::cli::lists::time;
use crate::cli::output::{Shown, tell};
use crate::cli::style::{DIM, cell, paint, table};

#[derive(Subcommand)]
pub enum Token {
    /// Make a token, and show it once
    Create {
        /// Whom or what it is for; the log shows it as the author of changes
        name: String,
        /// What its holder may do
        #[arg(long)]
        role: Role,
        /// Its holder acts as this agent, and is bound by its tool list
        #[arg(long, value_name = "KEY")]
        agent: Option<String>,
        /// Such as 90d or 12h. Default: never
        #[arg(long, alias = "expires-in", value_name = "AFTER")]
        expires: Option<String>,
    },
    /// List those that work
    List {
        /// Include those that were revoked or have expired
        #[arg(long)]
        all: bool,
    },
    /// End one, at once and on every replica
    Revoke { name: String },
}

pub async fn run(desk: &Desk, command: Option<Token>) -> Result<Shown> {
    match command.unwrap_or(Token::List { all: false }) {
        Token::Create {
            name,
            role,
            agent,
            expires,
        } => {
            let role = toolmill_workbench::Role::from(role);
            let args = json!({"name": name, "role": role, "agent": agent, "expiresIn": expires});
            let reply = on_store(desk, "create_token", args).await?;
            if !desk.json {
                warn_of_losses(&reply.body);
                tell(&paint(
                    DIM,
                    "Keep this token: it is not shown again. Use it as TM_TOKEN, or as a bearer token.",
                ));
            }
            let token = cell(&reply.body["token"]) + "\n";
            Ok(Shown::data(reply, token))
        }
        Token::List { all } => {
            let reply = on_store(desk, "list_tokens", json!({"all": all})).await?;
            let headings = [
                "NAME",
                "ROLE",
                "AGENT",
                "STATE",
                "MADE (UTC)",
                "BY",
                "EXPIRES (UTC)",
            ];
            let text = table(headings, &reply.body["tokens"], "No tokens.", |it| {
                [
                    cell(&it["name"]),
                    cell(&it["role"]),
                    cell(&it["agent"]),
                    cell(&it["state"]),
                    time(&it["createdAt"]),
                    cell(&it["createdBy"]),
                    time(&it["expiresAt"]),
                ]
            });
            Ok(Shown::text(reply, text))
        }
        Token::Revoke { name } => {
            let reply = on_store(desk, "revoke_token", json!({"name": name})).await?;
            Ok(Shown::text(reply, format!("Revoked {name}.\n")))
        }
    }
}
