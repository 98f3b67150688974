//! JavaScript hooks, run by QuickJS.

mod crypto;
mod run;
mod thrown;

use rquickjs::context::EvalOptions;
use rquickjs::{Context, Ctx, FromJs, Runtime};

pub(crate) use run::run;

use crate::SyntaxError;
use crate::limits::MIB;
use crate::stack::with_stack;
use thrown::Thrown;

/// What a thread needs to run QuickJS, which checks its own use only between frames.
pub(crate) const THREAD_STACK: usize = 2 * ENGINE_STACK;
const ENGINE_STACK: usize = 8 * MIB;
/// The name by which stack traces refer to the hook's body.
const HOOK_FILE: &str = "<hook>";

/// Compiles a hook's body, and runs none of it.
pub fn check_js(body: &str, parameters: &[&str]) -> Result<(), SyntaxError> {
    with_stack(THREAD_STACK, || {
        let (_runtime, context) =
            new_context().map_err(|error| SyntaxError::new(error.to_string()))?;
        context.with(|ctx| {
            // The leading `throw` ends each script before anything else in it runs. A body with
            // a stray `}` can fit one wrapper, but nothing may follow both kinds of function.
            let parameters = parameters.join(", ");
            let as_method =
                format!("throw 0; ({parameters}) => ({{ async hook() {{\n{body}\n}} }})");
            let as_declaration = format!("throw 0; async function hook() {{\n{body}\n}}");
            for script in [as_declaration, as_method] {
                let stopped = evaluate::<()>(&ctx, script, HOOK_FILE).is_err();
                let thrown = ctx.catch();
                if !(stopped && thrown.is_int()) {
                    return Err(Thrown::read(&thrown).into_syntax_error(body));
                }
            }
            Ok(())
        })
    })
    .map_err(SyntaxError::new)?
}

/// Wraps a body in a function. The parameters live in an outer one, so that a body may declare its
/// own `response`. As in every wrapper, the body starts on the second line.
fn wrap(body: &str, parameters: &[String]) -> String {
    let parameters = parameters.join(", ");
    format!("({parameters}) => async function () {{\n{body}\n}}")
}

fn new_context() -> rquickjs::Result<(Runtime, Context)> {
    let runtime = Runtime::new()?;
    runtime.set_max_stack_size(ENGINE_STACK);
    let context = Context::full(&runtime)?;
    Ok((runtime, context))
}

fn evaluate<'js, T: FromJs<'js>>(
    ctx: &Ctx<'js>,
    script: impl Into<Vec<u8>>,
    file: &str,
) -> rquickjs::Result<T> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(file.to_owned());
    ctx.eval_with_options(script, options)
}
