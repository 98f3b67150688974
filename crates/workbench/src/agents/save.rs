//! `agents_save`, `update_agent` and `delete_agent`.

use serde_json::{Value, json};
use toolmill_store::{AgentKind, Definition, StoredAgent, Transaction};

use crate::arguments::Arguments;
use crate::reply::merged;
use crate::{Error, Result, Session};

impl Session {
    pub(crate) fn save_agent(&self, args: &Arguments) -> Result<Value> {
        match args.word("agentId") {
            Some(key) => self.change(|store| self.patch_saved(store, key, args)),
            None if args.get("expectedVersion").is_some() => Err(Error::Refused(
                "`expectedVersion` belongs to a patch. Pass the `agentId` to patch too.".to_owned(),
            )),
            None => self.change(|store| {
                let key = self.free_key(store, args.required("name"))?;
                self.create_saved(store, &key, args)
            }),
        }
    }

    pub(super) fn create_saved(
        &self,
        store: &Transaction<'_>,
        key: &str,
        args: &Arguments,
    ) -> Result<Value> {
        if args.get("name").is_none() {
            return Err(Error::Refused(
                "Pass `name` to create an agent, or `agentId` to patch one.".to_owned(),
            ));
        }
        let blank = Definition::default();
        let patched = self.patch(store, &blank, args)?;
        let definition = patched.definition.clone();
        let agent = self.create(
            store,
            key,
            AgentKind::Saved,
            definition,
            args.word("reason"),
        )?;
        let report = self.report_change(store, &blank, &patched, agent);
        Ok(merged([json!({"created": true}), report]))
    }

    fn patch_saved(&self, store: &Transaction<'_>, key: &str, args: &Arguments) -> Result<Value> {
        let agent = self.changeable(store, key)?;
        if agent.kind.is_disposable() {
            return Err(Error::Refused(format!(
                "'{key}' is a disposable sandbox agent. Change it with update_agent or update_agent_system_prompt; to keep it, call agents_save with its fields and no agentId."
            )));
        }
        if let Some(expected) = args
            .count("expectedVersion")
            .filter(|it| *it != agent.version)
        {
            return Err(Error::Refused(format!(
                "The patch is stale: '{key}' is at version {}, not {expected}. Read it again with get_agent, then patch that version.",
                agent.version
            )));
        }
        let report = self.apply_patch(store, &agent, args)?;
        Ok(merged([json!({"created": false}), report]))
    }

    fn apply_patch(
        &self,
        store: &Transaction<'_>,
        agent: &StoredAgent,
        args: &Arguments,
    ) -> Result<Value> {
        let patched = self.patch(store, &agent.definition, args)?;
        let after = self.rewrite(
            store,
            agent,
            patched.definition.clone(),
            args.word("reason"),
        )?;
        Ok(self.report_change(store, &agent.definition, &patched, after))
    }

    /// A key made from `name` that hides no code agent and is not the caller's identity.
    pub(super) fn free_key(&self, store: &Transaction<'_>, name: &str) -> Result<String> {
        let stem = toolmill_suite::slug(name, "_");
        let stem = if stem.is_empty() { "agent" } else { &stem };
        let mut suffix = String::new();
        for number in 2_u64.. {
            let start = toolmill_text::head(stem, 64 - suffix.len()).trim_end_matches('_');
            let key = format!("{start}{suffix}");
            if !self.is_taken(store, &key)? {
                return Ok(key);
            }
            suffix = format!("_{number}");
        }
        Err(Error::Refused(
            "Every key for this name is taken. Choose another name.".to_owned(),
        ))
    }

    pub(super) fn is_taken(&self, store: &Transaction<'_>, key: &str) -> Result<bool> {
        Ok(self.has_code_agent(key)
            || self.caller.is_governed_by(key)
            || store.agent(key)?.is_some()
            || self.may_reuse(store, key).is_err())
    }

    pub(crate) fn update_agent(&self, mut args: Arguments) -> Result<Value> {
        args.rename("allowedToolNames", "toolNames");
        let key = args.required("agentKey");
        let mut report =
            self.change(|store| self.apply_patch(store, &self.changeable(store, key)?, &args))?;
        use_callers_names(&mut report);
        Ok(merged([json!({"agentKey": key}), report]))
    }

    pub(crate) fn delete_agent(&self, args: &Arguments) -> Result<Value> {
        let key = args.required("agentKey");
        self.change(|store| {
            self.remove(store, &self.changeable(store, key)?, args.word("reason"))
        })?;
        Ok(json!({"agentKey": key}))
    }
}

/// Some tools call the field `toolNames` by another name, and their replies do the same.
pub(super) fn use_callers_names(report: &mut Value) {
    let rename = |field: &mut Value| {
        if field == "toolNames" {
            *field = "allowedToolNames".into();
        }
    };
    (report["changed"].as_array_mut().into_iter().flatten()).for_each(rename);
    let dropped = report["droppedOverrides"]
        .as_array_mut()
        .into_iter()
        .flatten();
    dropped.for_each(|item| rename(&mut item["field"]));
}
