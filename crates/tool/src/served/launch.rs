//! An entry of `mcp_servers`, with its placeholders filled in.

use serde_json::json;
use toolmill_payload::hash_of;
use toolmill_script::Template;
use toolmill_transport::mcp::{Endpoint, Program, ServerConfig};
use toolmill_workspace::{McpAccess, McpServer};

use crate::address::Address;
use crate::auth::authorize_server;
use crate::{Context, Scope};

pub(super) fn of(server: &McpServer, context: Context<'_>) -> Result<ServerConfig, String> {
    let limits = context.workspace.settings().limits;
    let access = access(server, context)
        .map_err(|reason| format!("The MCP server `{}` cannot be used. {reason}", server.name))?;
    // A browser holds its user's logins.
    let is_per_user =
        server.name == "browser" || server.references.iter().any(|read| read.root == "user");
    // A user without an id is known by their secrets.
    let mut reads = server.references.iter();
    let has_secret = reads.any(|read| read.user_secret().is_some_and(|_| !read.optional));
    if is_per_user && context.is_anonymous && !has_secret {
        return Err(format!(
            "The MCP server `{}` runs once for each user, and the request names none. Send the end user's id.",
            server.name
        ));
    }
    let by_secrets = || hash_of(&json!(context.user_secrets).to_string());
    let user = context
        .user
        .map(str::to_owned)
        .or_else(|| has_secret.then(by_secrets));
    Ok(ServerConfig {
        name: server.name.clone(),
        user: user.filter(|_| is_per_user),
        access,
        timeout: server.timeout.unwrap_or(limits.request_timeout),
        start_timeout: server.start_timeout,
        idle_timeout: server.idle_timeout,
        max_processes: server.max_processes,
        max_bytes: limits.response_size,
    })
}

fn access(server: &McpServer, context: Context<'_>) -> Result<Endpoint, String> {
    let redactor = context.redactor();
    let mut scope = Scope::of_user(context);
    scope.look_up(&server.references)?;
    match &server.access {
        McpAccess::Command {
            command,
            args,
            env,
            cwd,
        } => {
            let mut reads = args.iter().chain(cwd).flat_map(Template::references);
            if reads.any(|read| read.root == "user") {
                context.user.map_or(Ok(()), stays_in_place)?;
            }
            // The one place that says where servers run.
            let mut folder = context.workspace.home().to_owned();
            folder.extend(cwd.as_ref().map(|cwd| scope.render(cwd)).transpose()?);
            Ok(Endpoint::Program(Program {
                command: scope.render(command)?,
                args: args
                    .iter()
                    .map(|arg| scope.render(arg))
                    .collect::<Result<_, _>>()?,
                env: scope.texts(env)?,
                folder,
            }))
        }
        McpAccess::Url { url, headers } => {
            let address = Address::of(url, &scope)?;
            let url = address.fixed_url("url", None, &scope)?;
            // A server's own errors may name its host.
            redactor.add_hosts_in(url.as_str());
            let mut headers = scope.secret_headers(headers)?;
            let authorizer = authorize_server(server, &url, &mut headers, &scope, context)?;
            Ok(Endpoint::Remote {
                url,
                headers,
                authorizer,
            })
        }
    }
}

/// Refuses an id that would name another folder, or read as an option.
fn stays_in_place(id: &str) -> Result<(), String> {
    let id = id.trim();
    let separates = |c: char| "/\\".contains(c) || c.is_control();
    if ["", ".", ".."].contains(&id) || id.starts_with('-') || id.contains(separates) {
        return Err("Its `cwd` or `args` hold the user's id, which therefore cannot be empty, `.` or `..`, start with `-`, or hold a slash or a control character. Use another id.".to_owned());
    }
    Ok(())
}
