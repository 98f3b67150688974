//! Looks up what placeholders read, and fills them in.

use std::borrow::Cow;

use serde_json::{Map, Value, json};
use toolmill_replay::{Behavior, Resumption, Seam};
use toolmill_script::{Expression, Part, Reference, Template};
use toolmill_secrets::{FieldRules, REDACTED, Redactor, STAND_IN, is_credential_variable};
use toolmill_text::plain_text;
use toolmill_trace::{Step, StepKind, Tracer};
use toolmill_workspace::{RequestTemplate, Service, Templated, Variables, Workspace, did_you_mean};
use url::Url;

use crate::address::Address;
use crate::marks::{Marks, Pair, Secret};
use crate::recording::{shaping_reads, without_login};
use crate::{Context, UserSecrets};

/// What the name of an end user's secret starts with, among the variables.
const OF_USER: &str = "secrets.";

fn unset_variable(variables: &Variables, name: &str) -> String {
    if let Some(name) = name.strip_prefix(OF_USER) {
        return format!(
            "The user's secret {name} did not come with the request. Send it in `userSecrets` (`user_secrets` at /v1 and in a test), or with `--user-secret {name}`."
        );
    }
    format!("The variable {name} is not set. {}", variables.advice(name))
}

fn fail_if_any(objections: &[String]) -> Result<(), String> {
    match objections {
        [] => Ok(()),
        _ => Err(objections.join(" ")),
    }
}

pub(crate) fn is_variable(read: &Reference) -> bool {
    matches!(read.root.as_str(), "env" | "secrets") || read.user_secret().is_some()
}

/// The variable that stands for the secret `name` in a curl command.
fn shell_name(name: &str) -> &str {
    name.trim_start_matches(OF_USER)
}

pub(crate) fn variable_name(read: &Reference) -> Option<&str> {
    read.name.as_deref().filter(|_| is_variable(read))
}

/// A provider's `base_url`, with its placeholders filled in.
pub struct ProviderUrl {
    pub url: Url,
    /// Without the slash that parsing adds to a bare origin, since a CLI appends its own path.
    pub text: String,
}

/// The values that placeholders may read.
pub struct Scope<'a> {
    workspace: &'a Workspace,
    pub(crate) redactor: &'a Redactor,
    fields: &'a FieldRules,
    values: Map<String, Value>,
    user_secrets: Option<&'a UserSecrets>,
    pub(crate) marks: Marks,
    /// The secrets that hooks were given, and may have put into the arguments.
    pub(crate) with_hooks: Vec<Secret>,
    /// Present in a replay, whose variables are the recorded ones.
    replay: Option<Seam<'a>>,
    /// Present in a refresh, which does without a variable as long as its recording has the answers.
    refresh: Option<Seam<'a>>,
    /// Present in a run that is being continued.
    resumption: Option<&'a Resumption>,
    /// Which variable a refresh does without. The request must then not be sent.
    pub(crate) missing: Option<String>,
    /// Whether a replay, a mock or a fake answers the request, which then needs no credentials.
    pub(crate) is_answered: bool,
    is_mocked: bool,
}

impl<'a> Scope<'a> {
    pub fn new(workspace: &'a Workspace, user: Option<&str>, redactor: &'a Redactor) -> Self {
        let values = Map::from_iter([
            ("vars".to_owned(), workspace.settings().vars.clone().into()),
            ("user".to_owned(), json!({"id": user})),
            ("env".to_owned(), json!({})),
            ("secrets".to_owned(), json!({})),
        ]);
        Self {
            workspace,
            redactor,
            fields: &workspace.settings().fields,
            values,
            user_secrets: None,
            marks: Marks::new(),
            with_hooks: Vec::new(),
            replay: None,
            refresh: None,
            resumption: None,
            missing: None,
            is_answered: false,
            is_mocked: false,
        }
    }

    /// The scope of a run's user, whose secrets it may read.
    pub(crate) fn of_user(context: Context<'a>) -> Self {
        Self {
            user_secrets: Some(context.user_secrets),
            resumption: context.seam.resumption,
            ..Self::new(context.workspace, context.user, context.redactor())
        }
    }

    /// The scope for a request of a tool or of a hook.
    pub(crate) fn of_request(context: Context<'a>, is_mocked: bool) -> Self {
        let replay = Some(context.seam).filter(|seam| seam.is_replay());
        Self {
            replay,
            refresh: Some(context.seam).filter(|seam| seam.is_refresh()),
            fields: context.fields,
            is_answered: is_mocked || replay.is_some(),
            is_mocked,
            ..Self::of_user(context)
        }
    }

    /// Records the variables that a replay needs to build the request, a secret only as being set.
    pub(crate) fn record_variables(
        &self,
        tracer: &Tracer,
        service: Option<&Service>,
        request: Option<&RequestTemplate>,
    ) {
        self.record_reads(tracer, shaping_reads(service, request));
    }

    /// Records those of `reads` that are variables, and were looked up.
    pub(crate) fn record_reads<'r>(
        &self,
        tracer: &Tracer,
        reads: impl IntoIterator<Item = &'r Reference>,
    ) {
        let step = |read: &Reference| {
            let name = variable_name(read)?;
            let value = if self.values["secrets"].get(name).is_some() {
                REDACTED.into()
            } else {
                let value = self.values[&read.root].get(name)?;
                let public = value.as_str().and_then(without_login);
                public.map_or_else(|| value.clone(), Value::from)
            };
            Some(Step::new(StepKind::Variable, json!(name), value))
        };
        let steps = reads.into_iter().filter_map(step);
        steps.for_each(|step| tracer.record_step(step));
    }

    /// Reads the variables that `references` name. The error names each one that is missing.
    pub fn look_up<'r>(
        &mut self,
        references: impl IntoIterator<Item = &'r Reference>,
    ) -> Result<(), String> {
        let mut missing = Vec::new();
        for read in references {
            let Some(name) = &read.name else { continue };
            let objection = match read.root.as_str() {
                "env" | "secrets" => self.read_variable(&read.root, name, read.optional).err(),
                "user" if is_variable(read) => {
                    self.read_variable("secrets", name, read.optional).err()
                }
                "vars" => self.find_var(name).err(),
                _ => None,
            };
            missing.extend(objection.filter(|text| !read.optional && !missing.contains(text)));
        }
        fail_if_any(&missing)
    }

    fn read_variable(&mut self, root: &str, name: &str, optional: bool) -> Result<String, String> {
        let variables = self.workspace.variables();
        let unset = || unset_variable(variables, name);
        let given = match name.strip_prefix(OF_USER) {
            Some(own) => self.user_secrets.and_then(|all| all.get(own)).cloned(),
            None => variables.get(name),
        };
        match (
            self.resumption.filter(|_| given.is_none()),
            name.strip_prefix(OF_USER),
        ) {
            (Some(journal), Some(own)) => journal.note_missing_secret(own),
            (Some(journal), None) if !optional => journal.note_obstacle(&unset()),
            _ => {}
        }
        // The recorded user lacked it too, unless the case lists it.
        if self.replay.is_some() && !self.is_mocked && name.starts_with(OF_USER) && given.is_none()
        {
            return Err(unset());
        }
        let refresh = self.refresh.filter(|_| !optional && given.is_none());
        if refresh.is_some() && !self.is_answered {
            (self.missing, self.is_answered) = (Some(unset()), true);
        }
        let recording = self.replay.or(refresh);
        let found = match recording {
            Some(seam) => seam
                .recall(StepKind::Variable, &name.into())
                .map(|value| plain_text(&value).into_owned()),
            None => given,
        };
        let was_secret = recording.is_some() && found.as_deref() == Some(REDACTED);
        // A replay keeps to its recording, in which a secret is marked as one.
        let is_credential = self.replay.is_none()
            && found
                .as_ref()
                .is_some_and(|value| is_credential_variable(name, value, self.fields));
        let value = match found {
            Some(value) if !was_secret => value,
            _ if was_secret || (self.is_answered && !optional) => STAND_IN.to_owned(),
            _ => return Err(unset()),
        };
        if root == "secrets" || was_secret || is_credential {
            self.redactor.add(&value);
            self.values["secrets"][name] = value.as_str().into();
        }
        self.values[root][name] = value.as_str().into();
        Ok(value)
    }

    /// Makes a configured secret of each variable that a request has sent as a credential.
    pub(crate) fn protect_sent_variables(&self) {
        let values = self.values["env"]
            .as_object()
            .into_iter()
            .flat_map(Map::values);
        for value in values.filter_map(Value::as_str) {
            if self.replay.is_none() && self.redactor.has_learned(value) {
                self.redactor.add(value);
            }
        }
    }

    fn find_var(&self, name: &str) -> Result<(), String> {
        let vars = &self.workspace.settings().vars;
        if vars.contains_key(name) {
            return Ok(());
        }
        let help = did_you_mean(name, vars.keys().map(String::as_str));
        let help = help.unwrap_or_else(|| "Add it under `vars` in tm.yaml.".to_owned());
        Err(format!("`vars.{name}` is not defined. {help}"))
    }

    /// Reads the secrets that a tool lists for its hooks.
    pub(crate) fn look_up_for_hooks(&mut self, names: &[String]) -> Result<(), String> {
        let mut missing = Vec::new();
        // A hook could send a stand-in anywhere.
        let may_stand_in = self.is_answered && self.missing.is_none();
        for name in names {
            let variables = self.workspace.variables();
            if !may_stand_in && variables.get(name).is_none() {
                let unset = unset_variable(variables, name);
                self.resumption
                    .inspect(|journal| journal.note_obstacle(&unset));
                missing.push(unset);
                continue;
            }
            match self.read_variable("secrets", name, false) {
                Ok(value) => self.with_hooks.push(Secret {
                    variable: name.clone(),
                    value,
                }),
                Err(objection) => missing.push(objection),
            }
        }
        fail_if_any(&missing)
    }

    /// The call's arguments. Null for the request of a hook.
    pub(crate) fn args(&self) -> &Value {
        self.values.get("args").unwrap_or(&Value::Null)
    }

    /// Whether the run has `behavior`. See [`Seam::has`].
    pub(crate) fn has(&self, behavior: Behavior) -> bool {
        self.replay.is_none_or(|seam| seam.has(behavior))
    }

    /// Sets what the placeholders that start with `root` read.
    pub fn set(&mut self, root: &str, value: Value) {
        self.values.insert(root.to_owned(), value);
    }

    /// `template` as text, secrets included.
    pub fn render(&self, template: &Template) -> Result<String, String> {
        Ok(self.text(template)?.real)
    }

    /// A provider's `base_url`, whose host no caller may choose.
    pub fn provider_url(&self, template: &Template) -> Result<ProviderUrl, String> {
        let address = Address::as_written(template, self)?;
        let url = address.fixed_url("base_url", None, self)?;
        Ok(ProviderUrl {
            text: address.text.real,
            url,
        })
    }

    /// `value` with its placeholders filled in, secrets included. `None` if it is absent.
    pub fn render_value(&self, value: &Templated) -> Result<Option<Value>, String> {
        Ok(self.fill(value)?.map(|filled| filled.real))
    }

    pub(crate) fn text(&self, template: &Template) -> Result<Pair<String>, String> {
        let mut text = Pair::<String>::default();
        for part in template.parts() {
            match part {
                Part::Text(written) => text.push_plain(written),
                Part::Expression(expression) => text.push(&self.required(expression)?.into_text()),
            }
        }
        Ok(text)
    }

    /// `value` with its placeholders filled in. `None` if it is one placeholder, which has no value.
    pub(crate) fn fill(&self, value: &Templated) -> Result<Option<Pair<Value>>, String> {
        Ok(Some(match value {
            Templated::Literal(literal) => Pair::plain(literal.clone()),
            Templated::Text(template) => match template.sole_expression() {
                Some(expression) => return self.evaluate(expression),
                None => self.text(template)?.map(Value::from),
            },
            Templated::List(items) => {
                let mut list = Pair::<Vec<Value>>::default();
                for item in items {
                    if let Some(Pair { real, marked }) = self.fill(item)? {
                        list.real.push(real);
                        list.marked.push(marked);
                    }
                }
                list.map(Value::Array)
            }
            Templated::Map(entries) => self.fill_map(entries)?.map(Value::Object),
        }))
    }

    /// As [`Self::fill`], but a replay or a mock does without a header that its stand-ins break.
    pub(crate) fn fill_header(&self, value: &Templated) -> Result<Option<Pair<Value>>, String> {
        match self.fill(value) {
            Err(_) if self.is_answered => Ok(None),
            filled => filled,
        }
    }

    pub(crate) fn fill_map<'t>(
        &self,
        entries: impl IntoIterator<Item = (&'t String, &'t Templated)>,
    ) -> Result<Pair<Map<String, Value>>, String> {
        let mut map = Pair::<Map<String, Value>>::default();
        for (key, item) in entries {
            if let Some(Pair { real, marked }) = self.fill(item)? {
                map.real.insert(key.clone(), real);
                map.marked.insert(key.clone(), marked);
            }
        }
        Ok(map)
    }

    /// The value of a placeholder that is part of a longer string, where nothing cannot stand.
    pub(crate) fn required(&self, expression: &Expression) -> Result<Pair<Value>, String> {
        if let Some(value) = self
            .evaluate(expression)?
            .filter(|value| !value.real.is_null())
        {
            return Ok(value);
        }
        let advice = match self.absent_argument(expression) {
            Some(name) => &format!("Pass the argument `{name}`, or give it a default."),
            None if expression.reads("user") => {
                "Name the user (--user, or userId), or use `default(\"guest\", true)`."
            }
            None => "Supply it, or give it a `default`.",
        };
        let source = expression.source();
        Err(format!(
            "`{{{{ {source} }}}}` has no value, and the text around it needs one. {advice}"
        ))
    }

    fn absent_argument<'e>(&self, expression: &'e Expression) -> Option<&'e str> {
        let args = self.values.get("args")?;
        let needed = expression
            .references()
            .iter()
            .filter(|read| read.root == "args" && !read.optional);
        needed
            .filter_map(|read| read.name.as_deref())
            .find(|name| args[name].is_null())
    }

    pub(crate) fn evaluate(&self, expression: &Expression) -> Result<Option<Pair<Value>>, String> {
        // `{{ args.tags | join(",") }}` is as absent as its argument.
        if !expression.is_plain_path()
            && let Some(name) = self.absent_argument(expression)
            && self.values["args"].get(name).is_none()
        {
            return Ok(None);
        }
        let failed = |error| format!("`{{{{ {} }}}}` failed: {error}.", expression.source());
        let values = self.values_for(expression);
        let Some(real) = expression.evaluate(&values).map_err(failed)? else {
            return Ok(None);
        };
        let mut variables = expression.references().iter().filter_map(variable_name);
        let secret = variables.find(|name| self.values["secrets"].get(name).is_some());
        let marked = match secret {
            None => self.marks.mark_found(&real, &self.with_hooks),
            Some(name) if self.values["secrets"][name] == real => {
                self.marks.mark_all(&real, shell_name(name))
            }
            Some(name) => {
                self.redactor.add(&plain_text(&real));
                let name = format!("DERIVED_FROM_{}", shell_name(name));
                self.marks.mark_all(&real, &name)
            }
        };
        Ok(Some(Pair { real, marked }))
    }

    /// The values that `expression` is given. It has only the user's secrets that it names, or
    /// `{{ user }}` would give them away unmarked.
    fn values_for(&self, expression: &Expression) -> Cow<'_, Map<String, Value>> {
        let mut values = Cow::Borrowed(&self.values);
        for read in expression.references() {
            if let Some(name) = read.user_secret() {
                let secrets = &mut values.to_mut()["user"]["secrets"];
                if secrets.is_null() {
                    *secrets = json!({});
                }
                if let Some(value) = self.values["secrets"].get(format!("{OF_USER}{name}")) {
                    secrets[name] = value.clone();
                }
            }
        }
        values
    }

    /// `template` as a credential: all of it is secret, wherever it came from.
    pub(crate) fn credential(
        &self,
        template: &Template,
        otherwise_named: &str,
    ) -> Result<Pair<String>, String> {
        let value = self.render(template)?.trim().to_owned();
        self.redactor.add(&value);
        let variable = template
            .sole_expression()
            .filter(|expression| expression.is_plain_path())
            .and_then(|expression| expression.references().first())
            .and_then(variable_name);
        let name = variable.map_or(otherwise_named, shell_name);
        Ok(self.marks.pair(value, name))
    }

    /// The start of marked text, for an error message.
    pub(crate) fn shown_excerpt(&self, marked: &str) -> String {
        toolmill_text::excerpt(&self.redactor.redacted(&self.marks.shown(marked)), 300)
    }
}
