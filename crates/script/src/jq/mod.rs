//! jq filters, run by jaq.

mod cost;
mod input;
mod library;
mod natives;
mod output;
mod syntax;

use jaq_core::load::parse::Term;
use jaq_core::{Ctx, Vars};
use jaq_json::Val;
use serde_json::Value;

pub(crate) use input::Inputs;

use crate::limits::MIB;
use crate::stack::with_stack;
use crate::{ScriptError, SyntaxError, json};

type Data = jaq_core::data::JustLut<Val>;
type Tree<'s> = Term<&'s str>;

const MAX_TOKENS: usize = 10_000;
/// The stack that each token may need. jaq can go one level deeper with each, and its unoptimised
/// frames are large.
const STACK_PER_TOKEN: usize = 32 * 1024;
const BASE_STACK: usize = 4 * MIB;

/// Parses and compiles a filter, in which `$status` and `$args` exist.
pub fn check_jq(filter: &str) -> Result<(), SyntaxError> {
    with_stack(stack_size(filter)?, || {
        library::compile(filter, syntax::parse(filter)?).map(drop)
    })
    .map_err(SyntaxError::new)?
}

/// The size of a stack on which the filter can be parsed and compiled, however it nests.
pub(crate) fn stack_size(filter: &str) -> Result<usize, SyntaxError> {
    let symbols = filter.bytes().filter(u8::is_ascii_punctuation).count();
    let words = filter
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    match symbols + words.count() {
        tokens @ ..=MAX_TOKENS => Ok(BASE_STACK + tokens * STACK_PER_TOKEN),
        _ => Err(SyntaxError::new(format!(
            "the filter has more than {MAX_TOKENS} words and symbols: move the logic into a `postprocess` hook"
        ))),
    }
}

/// Runs the filter here if it is sure to be cheap. `None` means that it needs a worker.
pub(crate) fn run_if_plain(
    filter: &str,
    input: &Value,
    status: Option<u16>,
    args: &Value,
) -> Result<Option<Value>, ScriptError> {
    let result = with_stack(stack_size(filter)?, || {
        let tree = syntax::parse(filter)?;
        let is_plain = cost::is_plain(&tree, input, args);
        is_plain
            .then(|| {
                let inputs = Inputs::decode(Inputs::encode(&input.to_string(), status, args))?;
                run_tree(filter, tree, inputs)
            })
            .transpose()
    });
    let text = result.map_err(ScriptError::failed)??;
    text.as_deref().map(json::parse).transpose()
}

/// Runs any filter, with no limit on its time, memory or stack. Gives JSON text.
pub(crate) fn run_unbounded(filter: &str, inputs: Inputs) -> Result<String, ScriptError> {
    run_tree(filter, syntax::parse(filter)?, inputs)
}

fn run_tree<'s>(filter: &'s str, tree: Tree<'s>, inputs: Inputs) -> Result<String, ScriptError> {
    let program = library::compile(filter, tree)?;
    let context = Ctx::<Data>::new(&program.lut, Vars::new([inputs.status, inputs.args]));
    let outputs = program.id.run((context, inputs.input)).map(|output| {
        output.map_err(|exception| match exception.get_err() {
            Ok(error) => output::describe(error),
            Err(_) => "the filter stopped unexpectedly".to_owned(),
        })
    });
    output::collect(outputs).map_err(ScriptError::failed)
}
