//! `tm check`: the files' own problems, and those that depend on roles and providers.

use toolmill_api::{Result, TOOL_PREFIX};
use toolmill_provider::tool_warnings;
use toolmill_runtime::{
    RequestContext, ResolvedModel, account_objection, covers, definition_of_file, effort_objection,
    format_of, roles,
};
use toolmill_store::{Spender, Store};
use toolmill_suite::read_cases;
use toolmill_workspace::{
    Agent, BudgetScope, CheckReport, Finding, Problem, did_you_mean, matches_tool,
};

use crate::agents::{Agents, color_objection, lacking};

/// What is wrong with one agent file.
#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, key: &'static str, is_error: bool, message: String, help: impl ToString) {
        self.0.push(Finding {
            key,
            message,
            help: help.to_string(),
            is_error,
        });
    }
}

/// Checks the workspace's files, its test cases, the stored agents and the imported prices.
pub fn check(cx: &RequestContext) -> Result<CheckReport> {
    let other_tools = cx.runtime.native_tool_names();
    let mut checked = cx.workspace.check(&other_tools, |agent| examine(cx, agent));
    // A broken fake is also a problem of each case that uses it.
    let mut of_cases = read_cases(cx)?.1;
    of_cases.retain(|problem| !checked.problems.contains(problem));
    checked.problems.extend(of_cases);
    checked.problems.extend(examine_store(cx)?);
    if let Err(error) = cx.imported_prices() {
        let problem = Problem::in_file("prices.json", "the prices are unusable", error.to_string());
        checked.problems.push(problem);
    }
    Ok(checked)
}

/// Checks the stored agents and the budgets. It only warns, since the store is not shared with the files.
fn examine_store(cx: &RequestContext) -> Result<Vec<Problem>> {
    let is_shared = cx.runtime.storage.is_shared();
    let place = if is_shared {
        "PostgreSQL"
    } else {
        ".tm/store.db"
    };
    cx.read(|store| {
        let mut problems = Vec::new();
        for agent in store.agents()? {
            let message = format!("the stored agent `{}` needs a look", agent.key);
            let warnings = Agents::new(cx, store).warnings(&agent).into_iter();
            problems.extend(warnings.map(|help| Problem::in_file(place, &message, help)));
        }
        for budget in &cx.settings().budgets {
            if let (BudgetScope::Agent, Some(key)) = (budget.scope, &budget.id)
                && !cx.has_code_agent(key)
                && store.agent(key)?.is_none()
            {
                let message = format!("a budget is for the agent `{key}`, and there is none");
                let help = did_you_mean(key, cx.code_agent_keys());
                let help = help.unwrap_or_else(|| "Correct its `id`.".to_owned());
                problems.push(Problem::in_file("tm.yaml", message, help));
            }
        }
        Ok(problems.into_iter().map(Problem::warning).collect())
    })
}

/// Checks an agent file against the roles, and against each model that may answer for it.
fn examine(cx: &RequestContext, agent: &Agent) -> Vec<Finding> {
    let mut findings = Findings::default();
    let definition = definition_of_file(agent);
    if roles::persona(&definition.role).is_err() {
        let message = format!("there is no role `{}`", definition.role);
        findings.add("role", true, message, roles::advice(&definition.role));
    }
    if let Some(help) = agent.color.as_deref().and_then(color_objection) {
        findings.add("color", true, "this is not a colour".to_owned(), help);
    }
    if agent.program.is_some() {
        return findings.0;
    }
    // Files are checked on their own, as in a fresh checkout.
    let mut next = Store::read_empty(|store| cx.model_of(store, &definition)).ok();
    // A fallback's faults would otherwise first show during an outage.
    let mut seen = Vec::new();
    while let Some(model) = next {
        examine_model(cx, agent, &model, &mut findings);
        seen.extend(model.preset_key);
        let fallback = model.preset.fallback.filter(|key| !seen.contains(key));
        next = fallback
            .and_then(|key| Store::read_empty(|store| cx.model_of_preset(store, &key)).ok());
    }
    findings.0
}

/// The unset key of a built-in provider. Variables that tm.yaml names are reported there.
fn missing_key<'m>(cx: &RequestContext, model: &'m ResolvedModel) -> Option<&'m str> {
    let expression = model.key_template().ok()??.sole_expression()?;
    let read = expression.references().first()?;
    let name = read.name.as_deref().filter(|_| read.root == "secrets")?;
    let is_named = cx.settings().secret_names().any(|known| known == name);
    (!is_named && cx.workspace.variables().get(name).is_none()).then_some(name)
}

fn has_dollar_budget(cx: &RequestContext, agent: &Agent) -> bool {
    let mut budgets = cx.settings().budgets.iter();
    budgets.any(|budget| {
        budget.usd.is_some()
            && (budget.scope != BudgetScope::Agent || covers(budget, Spender::Agent(&agent.key)))
    })
}

fn examine_model(
    cx: &RequestContext,
    agent: &Agent,
    model: &ResolvedModel,
    findings: &mut Findings,
) {
    let provider = &model.provider;
    let the_provider = format!("the provider `{}`", provider.name);
    // Providers add levels, and what a file says is sent as it is.
    if let Some(effort) = &model.preset.reasoning_effort
        && let Some(help) = effort_objection(provider, effort)
    {
        let message = format!("{the_provider} may not take the reasoning effort `{effort}`");
        findings.add("reasoning_effort", false, message, help);
    }
    if let Some(account) = &model.account
        && let Some(help) = account_objection(provider, account)
    {
        let message = format!("there is no account `{account}`");
        findings.add("account", true, message, help);
    }
    if let Some(name) = missing_key(cx, model) {
        let message = format!("{the_provider} needs the variable {name}, which is not set");
        let help = cx.workspace.variables().advice(name);
        findings.add("provider", false, message, help);
    }
    if agent.handler.is_none() {
        for (field, reason) in lacking(provider, &definition_of_file(agent)) {
            let message = format!("the agent's {field} does not reach its CLI");
            findings.add("provider", false, message, reason);
        }
        let name = &model.name;
        if has_dollar_budget(cx, agent) && matches!(cx.price(Some(&provider.name), name), Ok(None))
        {
            let message = format!("the model `{name}` has no price, and a budget is in dollars");
            let help =
                "Runs that the budget covers are refused. Add the model under `prices` in tm.yaml.";
            findings.add("model", false, message, help);
        }
    }
    let Some(format) = format_of(provider) else {
        return;
    };
    let patterns = || agent.tools.iter();
    let is_given = |name: &&str| patterns().any(|pattern| matches_tool(pattern, name));
    let granted = cx.runtime.operations.names().filter(|name| {
        patterns().any(|pattern| pattern.starts_with(TOOL_PREFIX) && matches_tool(pattern, name))
    });
    let built_in = usize::from(agent.memory) + usize::from(!agent.skills.is_empty());
    let count = cx.tool_names().filter(is_given).count() + granted.count() + built_in;
    let most = format.most_tools().unwrap_or(usize::MAX);
    if count > most && agent.handler.is_none() {
        let message = format!(
            "the agent has {count} tools, and OpenAI takes at most {most} in the Chat Completions format of {the_provider}"
        );
        let help = "List fewer, or use a provider of `kind: openai`, which has no such limit.";
        findings.add("tools", false, message, help);
    }
    for name in cx.tool_names().filter(is_given) {
        let Ok(tool) = cx.tool(name) else { continue };
        for help in tool_warnings(format, &tool.spec(name)) {
            let message = format!("{the_provider} cannot take the tool `{name}` as it is");
            findings.add("tools", false, message, help);
        }
    }
}
