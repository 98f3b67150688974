//! Writes tool files from what describes an API.

mod files;
mod in_use;
mod report;
mod source;
mod tables;

use std::collections::HashSet;

use serde_json::Value;
use toolmill_api::{Error, Result, Rule};
use toolmill_import::{Plan, Settings, ToolFile, curl, openapi, reads_variable, sql, stamp};
use toolmill_runtime::RequestContext;

use files::{Change, PlannedFile, SettingsFile};
use report::{FakeUsed, FileDifference, ServiceUsed, VariableRead};
use source::{read_document, without_credentials};

pub use report::{BulkImport, CurlImport, ImportReport};

/// Imports the document in the file or at the URL `source`. `with_texts` asks for `differences`.
pub async fn import_openapi(
    cx: &RequestContext,
    source: &str,
    options: &openapi::Options,
    dry_run: bool,
    with_texts: bool,
) -> Result<BulkImport> {
    cx.caller.require(Rule::Person)?;
    let settings = SettingsFile::read(&cx.workspace)?;
    let (document, origin) = read_document(cx, source).await?;
    let in_use = in_use::of(&cx.workspace, &settings.settings);
    let planned = openapi::plan(
        &document,
        origin.as_ref(),
        options,
        &settings.settings,
        &in_use,
    );
    let (mut plan, mut operations) = planned.map_err(Error::Refused)?;
    files::follow_renames(&cx.workspace, &mut plan, &mut operations);
    let files = files::locate(&cx.workspace, &plan);
    let mut report = carry_out(cx, &plan, &files, settings, dry_run)?;
    if let Some(service) = report.services.first().filter(|service| !service.added)
        && options.base_url.is_some()
        && service.base_url.as_deref() != plan.services[0]["base_url"].as_str()
    {
        report.notes.push(format!(
            "The service `{}` exists, so --base-url did not change it. Edit its `base_url`.",
            plan.service
        ));
    }
    let fakes = write_fakes(cx, &plan, &mut report)?;
    report.next = next_command(&plan, &fakes);
    let differences = files
        .iter()
        .filter(|planned| planned.differs())
        .map(|planned| FileDifference {
            file: planned.file.clone(),
            before: stamp::without(&planned.before).into(),
            after: stamp::without(&planned.tool.text).into(),
        });
    let is_gone = |name: &str| !operations.contains_key(name);
    let error = "No operation could be imported. See the reasons for those that were skipped.";
    Ok(BulkImport {
        report,
        gone: files::imported_earlier(&cx.workspace, &plan.service, is_gone),
        fakes: options.fake.then_some(fakes),
        differences: with_texts.then(|| differences.collect()),
        error: plan.tools.is_empty().then_some(error),
    })
}

/// Imports the tables of the entry `database` of tm.yaml.
pub async fn import_sql(
    cx: &RequestContext,
    database: &str,
    options: &sql::Options,
    dry_run: bool,
) -> Result<BulkImport> {
    cx.caller.require(Rule::Person)?;
    let columns = tables::read_columns(cx, database).await?;
    let (plan, possible) = sql::plan(database, &columns, options).map_err(Error::Refused)?;
    let files = files::locate(&cx.workspace, &plan);
    let error =
        "No table was found. Check --only, and that the database's role may read the tables.";
    Ok(BulkImport {
        report: carry_out(
            cx,
            &plan,
            &files,
            SettingsFile::read(&cx.workspace)?,
            dry_run,
        )?,
        gone: files::imported_earlier(&cx.workspace, &plan.service, |name| {
            !possible.contains(name)
        }),
        fakes: None,
        differences: None,
        error: plan.tools.is_empty().then_some(error),
    })
}

/// Imports the curl command that is made of `words`.
pub fn import_curl(
    cx: &RequestContext,
    words: &[String],
    options: &curl::Options,
    dry_run: bool,
) -> Result<CurlImport> {
    cx.caller.require(Rule::Person)?;
    let settings = SettingsFile::read(&cx.workspace)?;
    let in_use = in_use::of(&cx.workspace, &settings.settings);
    let plan = curl::plan(words, options, &settings.settings, &in_use).map_err(Error::Refused)?;
    let files = files::locate(&cx.workspace, &plan);
    let planned = files.first();
    let planned = planned.ok_or_else(|| Error::refused("The command describes no request."))?;
    if planned.differs() {
        return Err(Error::Refused(format!(
            "{} exists, and was left alone. Give this tool another name with --name.",
            planned.file
        )));
    }
    Ok(CurlImport {
        report: carry_out(cx, &plan, &files, settings, dry_run)?,
        tool: planned.tool.name.clone(),
        file: planned.file.clone(),
        text: planned.tool.text.clone(),
    })
}

/// Writes the services and then the tools, so that stopping half way leaves only tools that work.
fn carry_out(
    cx: &RequestContext,
    plan: &Plan,
    files: &[PlannedFile<'_>],
    mut settings_file: SettingsFile,
    dry_run: bool,
) -> Result<ImportReport> {
    let settings = &mut settings_file.settings;
    let mut services = Vec::new();
    for (name, service) in &plan.services {
        let added = settings.service(name).is_none();
        if added {
            settings
                .add_service(name, service)
                .map_err(Error::Refused)?;
        }
        let base_url = settings
            .service(name)
            .and_then(|entry| entry["base_url"].as_str());
        services.push(ServiceUsed {
            name: name.clone(),
            added,
            base_url: base_url.map(without_credentials),
        });
    }
    if !dry_run {
        let root = cx.workspace.root();
        if services.iter().any(|service| service.added) {
            settings_file.save(root)?;
        }
        for planned in files {
            if matches!(planned.change, Change::Added | Change::Changed) {
                files::write(root, &planned.file, planned.tool.text.as_bytes())?;
            }
        }
    }
    let names = |changes: &[Change]| {
        let chosen = files.iter().filter(|file| changes.contains(&file.change));
        chosen.map(|file| file.tool.name.clone()).collect()
    };
    Ok(ImportReport {
        imported: plan.tools.len(),
        skipped: plan.skipped.clone(),
        dry_run,
        service: plan.service.clone(),
        settings_file: cx.workspace.settings_file(),
        added: names(&[Change::Added]),
        changed: names(&[Change::Changed]),
        unchanged: names(&[Change::Unchanged]),
        kept: names(&[Change::Kept, Change::Outdated]),
        outdated: names(&[Change::Outdated]),
        variables: variables_read(cx, plan, &settings_file.settings, &services),
        services,
        notes: plan.notes.clone(),
        next: next_command(plan, &[]),
    })
}

/// Writes a fake for each service that has none.
fn write_fakes(
    cx: &RequestContext,
    plan: &Plan,
    report: &mut ImportReport,
) -> Result<Vec<FakeUsed>> {
    let workspace = &cx.workspace;
    let mut fakes = Vec::new();
    for fake in &plan.fakes {
        let existing = files::existing_fake(workspace, &fake.service);
        let added = existing.is_none();
        let file = existing.unwrap_or_else(|| format!("fakes/{}.yaml", fake.service));
        if added && fake.text.len() as u64 > workspace.settings().limits.file_size {
            report.notes.push(format!(
                "{file} would exceed `limits.file_size`, so it is left out. Import a part with --only or --tag."
            ));
            continue;
        }
        if added && !report.dry_run {
            files::write(workspace.root(), &file, fake.text.as_bytes())?;
        }
        fakes.push(FakeUsed {
            service: fake.service.clone(),
            file,
            added,
            collections: fake.collections,
            routes: fake.routes,
        });
    }
    Ok(fakes)
}

/// The plan's variables that its tools, or its services as tm.yaml has them, do read.
fn variables_read(
    cx: &RequestContext,
    plan: &Plan,
    settings: &Settings,
    services: &[ServiceUsed],
) -> Vec<VariableRead> {
    let entries = services
        .iter()
        .filter_map(|used| settings.service(&used.name));
    let entries: Vec<_> = entries.map(Value::to_string).collect();
    let mut texts: HashSet<_> = entries.iter().map(String::as_str).collect();
    for tool in &plan.tools {
        let (_, request) = tool.text.split_once("\nrequest:\n").unwrap_or_default();
        let lines = request.lines().take_while(|line| line.starts_with(' '));
        texts.extend(lines.filter(|line| line.contains("secrets.")));
    }
    let is_newly_sent = |name: &str| {
        services.iter().filter(|used| used.added).any(|new| {
            new.name == plan.service || reads_variable(&plan.services[&new.name].to_string(), name)
        })
    };
    let variables = plan.variables.iter();
    let read = variables.filter(|(name, _)| texts.iter().any(|text| reads_variable(text, name)));
    read.map(|(name, holds)| VariableRead {
        name: name.clone(),
        holds: holds.clone(),
        is_newly_sent: is_newly_sent(name),
        is_set: cx.workspace.variables().get(name).is_some(),
    })
    .collect()
}

/// The easiest call to try, which changes nothing.
fn next_command(plan: &Plan, fakes: &[FakeUsed]) -> Option<String> {
    let effort = |tool: &&ToolFile| {
        let operation = tool.operation.to_lowercase();
        let login_words = ["auth", "login", "logout", "admin"];
        (
            !tool.is_read,
            !tool.operation.starts_with("GET "),
            tool.needed_arguments.len(),
            login_words.iter().any(|word| operation.contains(word)),
            tool.text.contains("\nargs_fixture:"),
        )
    };
    let tool = plan.tools.iter().min_by_key(effort)?;
    let needed = tool.needed_arguments.iter();
    let arguments: String = needed.map(|name| format!(" {name}=...")).collect();
    let is_its_fake = |fake: &&FakeUsed| {
        tool.text
            .contains(&format!("\n  service: {}\n", fake.service))
    };
    let flag = match fakes.iter().find(is_its_fake) {
        Some(fake) => &format!(" --fake {}", fake.service),
        None if tool.is_read => "",
        None => " --dry-run",
    };
    Some(format!("tm test-tool {}{arguments}{flag}", tool.name))
}
