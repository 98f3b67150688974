//! Compiles a filter with just the part of the standard library that it reaches.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use jaq_core::compile::Undefined;
use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Filter};

use super::{Data, Tree, natives, syntax};
use crate::SyntaxError;

/// The functions that no filter gets, since they would read the process's environment or its input,
/// end it, or print.
const WITHHELD: &[&str] = &[
    "env",
    "halt",
    "halt_error",
    "input",
    "inputs",
    "debug_empty",
    "stderr_empty",
];
/// The name of the definition that holds the filter. jaq loads only text, so the adjusted tree goes
/// in as a definition that this text calls.
const ENTRY: &str = "__filter";

/// A definition, with the names that it calls.
type Definition = (Def<&'static str>, Vec<&'static str>);

static LIBRARY: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let replaced: Vec<_> = natives::all()
        .map(|(name, parameters, _)| (name, parameters.len()))
        .collect();
    let standard = jaq_core::defs()
        .chain(jaq_std::defs())
        .chain(jaq_json::defs())
        .filter(|definition| {
            !WITHHELD.contains(&definition.name)
                && !["debug", "stderr"].contains(&definition.name)
                && !replaced.contains(&(definition.name, definition.args.len()))
        });
    let compatible =
        load::parse(include_str!("compat.jq"), |parser| parser.defs()).unwrap_or_default();
    standard
        .chain(compatible)
        .map(|mut definition| {
            let calls = syntax::called_names(&mut definition.body);
            (definition, calls)
        })
        .collect()
});

pub(super) fn compile<'s>(
    filter: &'s str,
    mut tree: Tree<'s>,
) -> Result<Filter<Data>, SyntaxError> {
    syntax::follow_jq(&mut tree);
    let mut definitions = reachable(syntax::called_names(&mut tree));
    definitions.push(Def {
        name: ENTRY,
        args: Vec::new(),
        body: tree,
    });

    let unexplained = || SyntaxError::new("the filter cannot be compiled");
    let arena = Arena::default();
    let entry = File {
        code: ENTRY,
        path: (),
    };
    let modules = Loader::new(definitions).load(&arena, entry);
    let modules = modules.map_err(|_| unexplained())?;
    let standard = jaq_core::funs().chain(jaq_std::funs());
    let standard = standard.chain(jaq_json::funs());
    let compiler = Compiler::default()
        .with_funs(natives::all().chain(standard.filter(|(name, ..)| !WITHHELD.contains(name))))
        .with_global_vars(["$status", "$args"]);
    compiler.compile(modules).map_err(|errors| {
        let mut errors = errors.iter().flat_map(|(_, errors)| errors);
        let located =
            |(name, kind): &(&str, _)| syntax::error_at(explain(name, kind), filter, name);
        errors.next().map_or_else(unexplained, located)
    })
}

/// The definitions that `called` reach. One can call only earlier ones, so one pass from the end
/// finds them all.
fn reachable(called: Vec<&str>) -> Vec<Def<&str>> {
    let mut wanted = BTreeSet::from_iter(called);
    let mut definitions = Vec::new();
    for (definition, calls) in LIBRARY.iter().rev() {
        if wanted.contains(definition.name) {
            wanted.extend(calls);
            definitions.push(definition.clone());
        }
    }
    definitions.reverse();
    definitions
}

fn explain(name: &str, kind: &Undefined) -> String {
    match (name, kind) {
        ("halt" | "halt_error", _) => {
            format!("`{name}` is not available: use `error(\"...\")` to fail")
        }
        ("env" | "$ENV" | "input" | "inputs", _) => {
            format!(
                "`{name}` is not available: a filter sees only its input, `$status` and `$args`"
            )
        }
        (_, Undefined::Var) => {
            format!("unknown variable `{name}`: a filter starts with `$status` and `$args`")
        }
        (_, Undefined::Filter(arity)) => format!("unknown function `{name}/{arity}`"),
        (_, other) => format!("unknown {} `{name}`", other.as_str()),
    }
}
