//! `tm check`: the files' own problems, and those that depend on roles and providers.

use toolmill_provider::tool_warnings;
use toolmill_store::{Spender, Store};
use toolmill_workspace::{
    Agent, BudgetScope, CheckReport, Finding, Problem, did_you_mean, matches_tool,
};

use crate::agents::{color_objection, lacking};
use crate::budgets::covers;
use crate::models::{Model, account_objection, effort_objection, format_of};
use crate::profile::definition_of_file;
use crate::{Operation, Result, Session, catalogue, roles};

fn finding(key: &'static str, is_error: bool, message: String, help: String) -> Finding {
    Finding {
        key,
        message,
        help,
        is_error,
    }
}

impl Session {
    pub fn check(&self) -> Result<CheckReport> {
        self.caller.allow(Operation::Check)?;
        let registered = self.bench.native_tools.keys().cloned();
        let other_tools: Vec<_> = catalogue::prefixed_names().chain(registered).collect();
        let mut checked = self
            .workspace
            .check(&other_tools, |agent| self.examine(agent));
        checked.problems.extend(self.read_cases()?.1);
        checked.problems.extend(self.examine_store()?);
        if let Err(error) = self.imported_prices() {
            let problem =
                Problem::in_file("prices.json", "the prices are unusable", error.to_string());
            checked.problems.push(problem);
        }
        Ok(checked)
    }

    /// Only warnings, since the store is not shared with the files.
    fn examine_store(&self) -> Result<Vec<Problem>> {
        let place = match self.bench.is_store_shared() {
            true => "PostgreSQL",
            false => ".tm/store.db",
        };
        self.read(|store| {
            let mut problems = Vec::new();
            for agent in store.agents()? {
                let message = format!("the stored agent `{}` needs a look", agent.key);
                let warnings = self.warnings(store, &agent).into_iter();
                problems.extend(warnings.map(|help| Problem::in_file(place, &message, help)));
            }
            let budgets = self.workspace.settings().budgets().iter();
            for key in budgets
                .filter(|it| it.scope == BudgetScope::Agent)
                .filter_map(|it| it.id.as_ref())
            {
                if !self.has_code_agent(key) && store.agent(key)?.is_none() {
                    let help = did_you_mean(key, self.code_agent_keys())
                        .unwrap_or_else(|| "Correct its `id`.".to_owned());
                    problems.push(Problem::in_file(
                        "tm.yaml",
                        format!("a budget is for the agent `{key}`, and there is none"),
                        help,
                    ));
                }
            }
            Ok(problems.into_iter().map(Problem::warning).collect())
        })
    }

    fn examine(&self, agent: &Agent) -> Vec<Finding> {
        let mut findings = Vec::new();
        let definition = definition_of_file(agent);
        if roles::persona(&definition.role).is_err() {
            let message = format!("there is no role `{}`", definition.role);
            findings.push(finding(
                "role",
                true,
                message,
                roles::advice(&definition.role),
            ));
        }
        if let Some(help) = agent.color.as_deref().and_then(color_objection) {
            findings.push(finding(
                "color",
                true,
                "this is not a colour".to_owned(),
                help,
            ));
        }
        // Files are checked on their own, as in a fresh checkout.
        let mut next = Store::read_empty(|store| self.model_of(store, &definition)).ok();
        // A fallback's faults would otherwise first show during an outage.
        let mut seen = Vec::new();
        while let Some(model) = next {
            self.examine_model(agent, &model, &mut findings);
            seen.extend(model.preset_key);
            let fallback = model.preset.fallback.filter(|key| !seen.contains(key));
            next = fallback
                .and_then(|key| Store::read_empty(|store| self.model_of_preset(store, &key)).ok());
        }
        findings
    }

    /// The unset key of a built-in provider. Variables that tm.yaml names are reported there.
    fn missing_key<'m>(&self, model: &'m Model) -> Option<&'m str> {
        let read = (model.key_template().ok()??.sole_expression()?.references()).first()?;
        let name = read.name.as_deref().filter(|_| read.root == "secrets")?;
        let is_named = (self.workspace.settings().secret_names()).any(|known| known == name);
        (!is_named && self.workspace.variables().get(name).is_none()).then_some(name)
    }

    fn has_dollar_budget(&self, agent: &Agent) -> bool {
        let mut budgets = self.workspace.settings().budgets().iter();
        budgets.any(|it| {
            it.usd.is_some()
                && (it.scope != BudgetScope::Agent || covers(it, Spender::Agent(&agent.key)))
        })
    }

    fn examine_model(&self, agent: &Agent, model: &Model, findings: &mut Vec<Finding>) {
        let provider = &model.provider;
        // Providers add levels, and what a file says is sent as it is.
        if let Some(effort) = &model.preset.reasoning_effort
            && let Some(help) = effort_objection(provider, effort)
        {
            let message = format!(
                "the provider `{}` may not take the reasoning effort `{effort}`",
                provider.name
            );
            findings.push(finding("reasoning_effort", false, message, help));
        }
        if let Some(account) = &model.account
            && let Some(help) = account_objection(provider, account)
        {
            findings.push(finding(
                "account",
                true,
                format!("there is no account `{account}`"),
                help,
            ));
        }
        if let Some(name) = self.missing_key(model) {
            let message = format!(
                "the provider `{}` needs the variable {name}, which is not set",
                provider.name
            );
            let help = self.workspace.variables().advice(name);
            findings.push(finding("provider", false, message, help));
        }
        for (field, reason) in lacking(provider, &definition_of_file(agent))
            .into_iter()
            .filter(|_| agent.handler.is_none())
        {
            let message = format!("the agent's {field} does not reach its CLI");
            findings.push(finding("provider", false, message, reason));
        }
        if self.has_dollar_budget(agent)
            && agent.handler.is_none()
            && matches!(
                self.price(Some(&model.provider.name), &model.name),
                Ok(None)
            )
        {
            let message = format!(
                "the model `{}` has no price, and a budget is in dollars",
                model.name
            );
            let help =
                "Runs that the budget covers are refused. Add the model under `prices` in tm.yaml.";
            findings.push(finding("model", false, message, help.to_owned()));
        }
        let Some(format) = format_of(provider) else {
            return;
        };
        let is_given = |name: &&str| agent.tools.iter().any(|it| matches_tool(it, name));
        let granted = catalogue::prefixed_names().filter(|name| {
            agent.tools.iter().any(|pattern| {
                pattern.starts_with(catalogue::PREFIX) && matches_tool(pattern, name)
            })
        });
        let built_in = usize::from(agent.memory) + usize::from(!agent.skills.is_empty());
        let count = self.tool_names().filter(is_given).count() + granted.count() + built_in;
        if let Some(most) = format
            .most_tools()
            .filter(|most| count > *most && agent.handler.is_none())
        {
            let message = format!(
                "the agent has {count} tools, and OpenAI takes at most {most} in the Chat Completions format of the provider `{}`",
                provider.name
            );
            let help = "List fewer, or use a provider of `kind: openai`, which has no such limit.";
            findings.push(finding("tools", false, message, help.to_owned()));
        }
        for name in self.tool_names().filter(is_given) {
            let Ok(tool) = self.tool(name) else { continue };
            for help in tool_warnings(format, &tool.spec(name)) {
                let message = format!(
                    "the provider `{}` cannot take the tool `{name}` as it is",
                    provider.name
                );
                findings.push(finding("tools", false, message, help));
            }
        }
    }
}
