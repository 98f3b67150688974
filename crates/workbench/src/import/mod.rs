//! Writes tool files from what describes an API.

mod files;
mod in_use;
mod source;

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};
use toolmill_import::{Plan, Settings, curl, openapi, reads_variable, stamp};

use crate::{Error, Operation, Outcome, Reply, Result, Session};
use files::{Change, Placed, SettingsFile};

impl Session {
    pub fn may_import_tools(&self) -> Result<()> {
        self.caller.allow(Operation::ImportTools)
    }

    /// `source` is a file or a URL. With `with_texts`, `differences` has both sides of each.
    pub async fn import_openapi(
        &self,
        source: &str,
        options: &openapi::Options,
        dry_run: bool,
        with_texts: bool,
    ) -> Result<Reply> {
        self.may_import_tools()?;
        let settings = SettingsFile::read(&self.workspace)?;
        let (document, origin) = self.read_document(source).await?;
        let in_use = in_use::of(&self.workspace, &settings.settings);
        let planned = openapi::plan(
            &document,
            origin.as_ref(),
            options,
            &settings.settings,
            &in_use,
        );
        let (mut plan, mut operations) = planned.map_err(Error::Refused)?;
        files::follow_renames(&self.workspace, &mut plan, &mut operations);
        let placed = files::place(&self.workspace, &plan);
        let mut reply = self.carry_out(&plan, &placed, settings, dry_run)?;
        let unused = |name: &str| !operations.contains_key(name);
        reply["gone"] = files::imported_earlier(&self.workspace, &plan.service, unused).into();
        if with_texts {
            let differing = placed.iter().filter(|it| it.has_news());
            let difference = |it: &Placed<'_>| json!({"file": it.file, "before": stamp::without(&it.before), "after": stamp::without(&it.tool.text)});
            reply["differences"] = differing.map(difference).collect();
        }
        if options.base_url.is_some() && reply["services"][0]["added"] == false {
            let note = format!(
                "The service `{}` exists, so --base-url did not change it. Edit its `base_url`.",
                plan.service
            );
            let is_news = reply["services"][0]["baseUrl"] != plan.services[0]["base_url"];
            if let Some(notes) = reply["notes"].as_array_mut().filter(|_| is_news) {
                notes.push(note.into());
            }
        }
        if plan.tools.is_empty() {
            reply["error"] =
                "No operation could be imported. See the reasons for those that were skipped."
                    .into();
            return Ok(Reply::new(Outcome::Failed, reply));
        }
        Ok(Reply::success(reply))
    }

    /// `words` are those of a curl command. The reply has the new file's `text`.
    pub fn import_curl(
        &self,
        words: &[String],
        options: &curl::Options,
        dry_run: bool,
    ) -> Result<Reply> {
        self.may_import_tools()?;
        let settings = SettingsFile::read(&self.workspace)?;
        let in_use = in_use::of(&self.workspace, &settings.settings);
        let plan =
            curl::plan(words, options, &settings.settings, &in_use).map_err(Error::Refused)?;
        let placed = files::place(&self.workspace, &plan);
        if let Some(taken) = placed
            .iter()
            .find(|it| !matches!(it.change, Change::Added | Change::Unchanged))
        {
            return Err(Error::Refused(format!(
                "{} exists, and was left alone. Give this tool another name with --name.",
                taken.file
            )));
        }
        let mut reply = self.carry_out(&plan, &placed, settings, dry_run)?;
        for it in &placed {
            reply["tool"] = it.tool.name.as_str().into();
            reply["file"] = it.file.as_str().into();
            reply["text"] = it.tool.text.as_str().into();
        }
        Ok(Reply::success(reply))
    }

    /// The services go first, so that an import that stops half way leaves only tools that work.
    fn carry_out(
        &self,
        plan: &Plan,
        placed: &[Placed<'_>],
        mut settings: SettingsFile,
        dry_run: bool,
    ) -> Result<Value> {
        let root: &Path = self.workspace.root();
        let (mut services, mut added) = (Vec::new(), Vec::new());
        for (name, service) in &plan.services {
            let is_new = settings.settings.service(name).is_none();
            if is_new {
                added.push(name);
                settings
                    .settings
                    .add_service(name, service)
                    .map_err(Error::Refused)?;
            }
            let base_url = settings
                .settings
                .service(name)
                .and_then(|it| it["base_url"].as_str());
            services.push(json!({"name": name, "added": is_new, "baseUrl": base_url.map(source::without_credentials)}));
        }
        if !dry_run {
            if !added.is_empty() {
                settings.save(root)?;
            }
            for it in placed
                .iter()
                .filter(|it| matches!(it.change, Change::Added | Change::Changed))
            {
                files::write(root, &it.file, it.tool.text.as_bytes())?;
            }
        }
        let names = |select: &dyn Fn(&Placed<'_>) -> bool| -> Vec<&str> {
            placed
                .iter()
                .filter(|it| select(it))
                .map(|it| it.tool.name.as_str())
                .collect()
        };
        let skipped = plan
            .skipped
            .iter()
            .map(|it| json!({"operation": it.operation, "reason": it.reason}));
        Ok(json!({
            "imported": plan.tools.len(),
            "skipped": skipped.collect::<Vec<_>>(),
            "dryRun": dry_run,
            "service": plan.service,
            "services": services,
            "settingsFile": self.workspace.settings_file(),
            "added": names(&|it| it.change == Change::Added),
            "changed": names(&|it| it.change == Change::Changed),
            "unchanged": names(&|it| it.change == Change::Unchanged),
            "kept": names(&|it| matches!(it.change, Change::Kept { .. })),
            "outdated": names(&|it| it.change == Change::Kept { is_outdated: true }),
            "variables": self.variables_of(plan, &settings.settings, &added),
            "notes": plan.notes,
            "next": next_command(plan),
        }))
    }

    /// Those of the plan that its tools, or its services as tm.yaml has them, do read.
    fn variables_of(&self, plan: &Plan, settings: &Settings, added: &[&String]) -> Vec<Value> {
        let services = plan
            .services
            .keys()
            .filter_map(|name| settings.service(name));
        let services: Vec<_> = services.map(Value::to_string).collect();
        let requests = plan
            .tools
            .iter()
            .filter_map(|it| it.text.split_once("\nrequest:\n"));
        let lines =
            requests.flat_map(|(_, it)| it.lines().take_while(|line| line.starts_with(' ')));
        let lines = lines.filter(|line| line.contains("secrets."));
        let texts: HashSet<_> = services.iter().map(String::as_str).chain(lines).collect();
        let read = plan
            .variables
            .iter()
            .filter(|(name, _)| texts.iter().any(|it| reads_variable(it, name)));
        let is_newly_sent = |name: &str| {
            let mut entries = added.iter().map(|it| plan.services[*it].to_string());
            added.contains(&&plan.service) || entries.any(|it| reads_variable(&it, name))
        };
        read.map(|(name, holds)| json!({"name": name, "holds": holds, "isNewlySent": is_newly_sent(name), "isSet": self.workspace.variables().get(name).is_some()}))
            .collect()
    }
}

/// The easiest call to try, which changes nothing.
fn next_command(plan: &Plan) -> Option<String> {
    let effort = |it: &&toolmill_import::ToolFile| {
        let is_about_login = ["auth", "login", "logout", "admin"]
            .iter()
            .any(|word| it.operation.to_lowercase().contains(word));
        (
            !it.is_read,
            !it.operation.starts_with("GET "),
            it.needed_arguments.len(),
            is_about_login,
            it.text.contains("\nargs_fixture:"),
        )
    };
    let tool = plan.tools.iter().min_by_key(effort)?;
    let arguments: String = tool
        .needed_arguments
        .iter()
        .map(|name| format!(" {name}=..."))
        .collect();
    let flag = if tool.is_read { "" } else { " --dry-run" };
    Some(format!("tm test-tool {}{arguments}{flag}", tool.name))
}
