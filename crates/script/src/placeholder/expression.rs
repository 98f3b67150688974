//! One placeholder: a path that is looked up directly, or a program for MiniJinja.

use std::fmt;

use minijinja::machinery::{ast::Expr, parse_expr};
use serde_json::{Map, Value};

use super::evaluate;
use super::lower::{self, Program};
use super::references::{self, Reference};
use crate::EvalError;

/// The parsed inside of one `{{ placeholder }}`.
#[derive(Clone, Debug)]
pub struct Expression {
    source: String,
    references: Vec<Reference>,
    form: Form,
}

#[derive(Clone, Debug)]
enum Form {
    Path(Path),
    Program(Program),
}

impl Expression {
    pub(super) fn parse(source: &str) -> Result<Self, String> {
        if source.is_empty() {
            return Err(
                "this placeholder is empty: write an expression, as in `{{ args.id }}`".to_owned(),
            );
        }
        let tree = parse_expr(source)
            .map_err(|error| format!("invalid placeholder: {}", evaluate::describe(&error)))?;
        let form = match Path::of(&tree) {
            Some(path) => Form::Path(path),
            None => Form::Program(lower::lower(source, &tree)?),
        };
        Ok(Self {
            source: source.to_owned(),
            references: references::find(&tree),
            form,
        })
    }

    /// The expression as it was written, trimmed and without its braces.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Each name that it reads, once, in the order written.
    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    /// Whether it reads anything under `root`, such as `args`.
    pub fn reads(&self, root: &str) -> bool {
        self.references.iter().any(|read| read.root == root)
    }

    /// Whether it is only a name followed by fixed keys, such as `a.b["c-d"][0]`.
    pub fn is_plain_path(&self) -> bool {
        matches!(self.form, Form::Path(_))
    }

    /// Evaluates the expression. `scope` maps root names to values, and `None` means that the
    /// result is undefined.
    pub fn evaluate(&self, scope: &Map<String, Value>) -> Result<Option<Value>, EvalError> {
        match &self.form {
            Form::Path(path) => Ok(path.look_up(scope)),
            Form::Program(program) => {
                evaluate::run(program, &self.references, scope).map_err(|error| EvalError {
                    message: evaluate::describe(&error),
                })
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Path {
    root: String,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Key(String),
    Index(usize),
}

impl Path {
    pub(super) fn of(tree: &Expr<'_>) -> Option<Self> {
        let (outer, step) = match tree {
            Expr::Var(root) if root.id != lower::NULL => {
                return Some(Self {
                    root: root.id.to_owned(),
                    steps: Vec::new(),
                });
            }
            Expr::GetAttr(access) => (&access.expr, Step::Key(access.name.to_owned())),
            Expr::GetItem(access) if let Expr::Const(key) = &access.subscript_expr => {
                match key.value.as_str() {
                    Some(name) => (&access.expr, Step::Key(name.to_owned())),
                    None => (&access.expr, Step::Index(key.value.as_usize()?)),
                }
            }
            _ => return None,
        };
        let mut path = Self::of(outer)?;
        path.steps.push(step);
        Some(path)
    }

    fn look_up(&self, scope: &Map<String, Value>) -> Option<Value> {
        let mut value = scope.get(&self.root)?;
        for (position, step) in self.steps.iter().enumerate() {
            value = match (step, value) {
                (Step::Index(index), Value::String(text)) if position + 1 == self.steps.len() => {
                    return Some(text.chars().nth(*index)?.to_string().into());
                }
                (Step::Index(index), _) => value.get(index)?,
                (Step::Key(key), _) => value.get(key)?,
            };
        }
        Some(value.clone())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.root)?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Key(key) => write!(out, ".{key}"),
            Step::Index(index) => write!(out, "[{index}]"),
        })
    }
}
