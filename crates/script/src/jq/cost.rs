//! Decides whether a filter may run in this process, where nothing could stop it.
//!
//! Only listed constructs qualify. For those, an upper bound on the data passing through each
//! term is worked out from the size of the input, and their sum must fit a budget. Sizes are in
//! bytes, with a fixed weight for each value, and are doubles so that they cannot overflow.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::Part;
use serde_json::Value;

use super::Tree;
use super::syntax::is_literal;
use crate::limits::MAX_VALUE_DEPTH;

const VALUE_WEIGHT: f64 = 16.0;
const MAX_INPUT: f64 = 256.0 * 1024.0;
const BUDGET: f64 = 32.0 * 1024.0 * 1024.0;
const MAX_TERMS: usize = 400;
/// How much escaping can grow a text: a byte can become `\u0000`.
const ESCAPING: f64 = 6.0;
/// How much splitting can grow a text: a byte can become a string of its own.
const SPLITTING: f64 = VALUE_WEIGHT + 1.0;
/// How much `to_entries` can grow an object: a value can become `{key, value}`.
const ENTRY: f64 = 6.0;

/// Upper bounds on all the values that pass one point of a filter during a run.
#[derive(Clone, Copy)]
struct Flow {
    count: f64,
    size: f64,
    /// One input of the term may give several outputs.
    fans_out: bool,
}

impl Flow {
    fn grown(self, factor: f64) -> Self {
        Self {
            size: self.size * factor,
            ..self
        }
    }

    /// One value of this size for each of these.
    fn each(self, size: f64) -> Self {
        Self {
            size: self.count * size,
            ..self
        }
    }

    fn items(self) -> Self {
        Self {
            count: self.size / VALUE_WEIGHT,
            fans_out: true,
            ..self
        }
    }

    /// Every output of one term with every output of another, as operators pair them.
    fn paired(self, other: Self) -> Self {
        let repeats = |flow: Self| f64::max(if flow.fans_out { flow.count } else { 1.0 }, 1.0);
        Self {
            count: (self.count * repeats(other)).max(other.count * repeats(self)),
            size: self.size * repeats(other) + other.size * repeats(self),
            fans_out: self.fans_out || other.fans_out,
        }
    }

    fn followed_by(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            size: self.size + other.size,
            fans_out: true,
        }
    }

    /// For each input, the outputs of one term or of the other.
    fn or(self, other: Self) -> Self {
        let mut either = self.followed_by(other);
        if !self.fans_out && !other.fans_out {
            either.count = self.count.max(other.count);
            either.fans_out = false;
        }
        either
    }
}

/// Whether the filter is sure to be cheap on this input.
pub(super) fn is_plain(tree: &Tree<'_>, input: &Value, args: &Value) -> bool {
    let (Some(size), Some(args)) = (weight(input, 0), weight(args, 0)) else {
        return false;
    };
    let mut estimate = Estimate {
        variables: vec![("$status", VALUE_WEIGHT), ("$args", args)],
        work: 0.0,
        terms: 0,
    };
    let flow = Flow {
        count: 1.0,
        size,
        fans_out: false,
    };
    estimate.term(tree, flow).is_some()
}

/// The size of `value`, or `None` as soon as it proves too large.
fn weight(value: &Value, depth: usize) -> Option<f64> {
    let add = |sum: f64, (key, item): (f64, &Value)| {
        Some(sum + key + weight(item, depth + 1)?).filter(|sum| *sum <= MAX_INPUT)
    };
    let content = match value {
        _ if depth > MAX_VALUE_DEPTH => return None,
        Value::Null | Value::Bool(_) => 0.0,
        // Converting an integer takes time that is quadratic in its digits.
        Value::Number(number) => {
            let digits = number.as_str().len() as f64;
            digits.max(digits * digits / 16.0)
        }
        Value::String(text) => text.len() as f64,
        Value::Array(items) => items.iter().map(|item| (0.0, item)).try_fold(0.0, add)?,
        Value::Object(fields) => fields
            .iter()
            .map(|(key, item)| (key.len() as f64, item))
            .try_fold(0.0, add)?,
    };
    Some(VALUE_WEIGHT + content).filter(|total| *total <= MAX_INPUT)
}

struct Estimate<'s> {
    /// The greatest size of each variable in scope.
    variables: Vec<(&'s str, f64)>,
    work: f64,
    terms: usize,
}

impl<'s> Estimate<'s> {
    fn term(&mut self, term: &Tree<'s>, mut input: Flow) -> Option<Flow> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return None;
        }
        input.fans_out = false;
        let output = self.outputs(term, input)?;
        self.work += input.count * VALUE_WEIGHT + output.size;
        (self.work <= BUDGET).then_some(output)
    }

    fn outputs(&mut self, term: &Tree<'s>, input: Flow) -> Option<Flow> {
        let scalar = input.each(VALUE_WEIGHT);
        match term {
            Term::Id => Some(input),
            Term::Num(digits) => Some(input.each(VALUE_WEIGHT + digits.len() as f64)),
            Term::Var(name) => {
                let (_, size) = self.variables.iter().rfind(|(known, _)| known == name)?;
                Some(input.each(*size))
            }
            Term::Str(None, parts) => self.string(parts, input),
            Term::Arr(None) => Some(scalar),
            Term::Arr(Some(items)) => Some(Flow {
                size: self.term(items, input)?.size + scalar.size,
                ..input
            }),
            Term::Obj(entries) => entries.iter().try_fold(scalar, |object, (key, value)| {
                let value = match value {
                    Some(value) => self.term(value, input)?,
                    None => input,
                };
                Some(object.paired(self.term(key, input)?).paired(value))
            }),
            Term::Neg(inner) | Term::TryCatch(inner, None) => self.term(inner, input),
            Term::BinOp(left, operator, right) => self.operator(left, operator, right, input),
            Term::IfThenElse(branches, otherwise) => {
                let mut output = match otherwise {
                    Some(otherwise) => self.term(otherwise, input)?,
                    None => input,
                };
                for (condition, then) in branches {
                    self.single(condition, input)?;
                    output = output.or(self.term(then, input)?);
                }
                Some(output)
            }
            Term::Path(start, path) => {
                let mut output = self.term(start, input)?;
                for (part, _) in &path.0 {
                    output = self.step(part, input, output)?;
                }
                Some(output)
            }
            Term::Call(name, arguments) => self.call(name, arguments, input),
            _ => None,
        }
    }

    /// A term that must give at most one output for each input.
    fn single(&mut self, term: &Tree<'s>, input: Flow) -> Option<Flow> {
        self.term(term, input).filter(|output| !output.fans_out)
    }

    fn string(&mut self, parts: &[StrPart<&'s str, Tree<'s>>], input: Flow) -> Option<Flow> {
        let mut text = input.each(VALUE_WEIGHT);
        for part in parts {
            text = text.paired(match part {
                StrPart::Str(literal) => input.each(literal.len() as f64),
                StrPart::Char(letter) => input.each(letter.len_utf8() as f64),
                StrPart::Term(inner) => self.term(inner, input)?.grown(ESCAPING),
            });
        }
        Some(text)
    }

    fn step(&mut self, part: &Part<Tree<'s>>, input: Flow, indexed: Flow) -> Option<Flow> {
        match part {
            Part::Range(None, None) => Some(indexed.items()),
            // Indexing by a list is a search, so a computed index could be slow.
            Part::Index(index @ (Term::Str(..) | Term::Num(_) | Term::Neg(_))) => {
                let key = self.single(index, input)?;
                if indexed.fans_out {
                    self.work += indexed.count * key.size / input.count.max(1.0);
                }
                Some(indexed)
            }
            Part::Index(_) => None,
            Part::Range(from, to) => {
                for bound in [from, to].into_iter().flatten() {
                    self.single(bound, input)?;
                }
                Some(indexed)
            }
        }
    }

    fn operator(
        &mut self,
        left: &Tree<'s>,
        operator: &BinaryOp<&'s str>,
        right: &Tree<'s>,
        input: Flow,
    ) -> Option<Flow> {
        let first = self.term(left, input)?;
        match operator {
            BinaryOp::Pipe(None) => {
                let mut second = self.term(right, first)?;
                second.fans_out |= first.fans_out;
                Some(second)
            }
            BinaryOp::Pipe(Some(Pattern::Var(name))) if !first.fans_out => {
                self.variables.push((name, first.size));
                let output = self.term(right, input);
                self.variables.pop();
                output
            }
            BinaryOp::Comma => Some(first.followed_by(self.term(right, input)?)),
            BinaryOp::Alt => Some(first.or(self.term(right, input)?)),
            // The right side would run again for each output of the left.
            _ if first.fans_out => None,
            BinaryOp::And | BinaryOp::Or | BinaryOp::Cmp(_) => {
                self.single(right, input)?;
                Some(input.each(VALUE_WEIGHT))
            }
            BinaryOp::Math(Math::Add | Math::Sub) => Some(first.paired(self.single(right, input)?)),
            BinaryOp::Math(Math::Div | Math::Rem) if matches!(right, Term::Num(_)) => {
                Some(first.grown(2.0))
            }
            _ => None,
        }
    }

    fn call(&mut self, name: &str, arguments: &[Tree<'s>], input: Flow) -> Option<Flow> {
        let mapped = |items: Flow, list: Flow| Flow {
            size: items.size + list.count * VALUE_WEIGHT,
            ..list
        };
        // Functions read their whole input, however little they give back.
        self.work += input.size;
        match (name, arguments) {
            ("true" | "false" | "null" | "empty" | "not" | "any" | "all" | "type", []) => {
                Some(input.each(2.0 * VALUE_WEIGHT))
            }
            (
                "abs" | "add" | "arrays" | "ascii_downcase" | "ascii_upcase" | "booleans" | "first"
                | "last" | "length" | "max" | "min" | "nulls" | "numbers" | "objects" | "reverse"
                | "scalars" | "sort" | "strings" | "tonumber" | "trim" | "unique" | "values",
                [],
            ) => Some(input),
            ("keys" | "keys_unsorted" | "from_entries" | "ceil" | "floor" | "round", []) => {
                Some(input.grown(2.0))
            }
            ("to_entries", []) => Some(input.grown(ENTRY)),
            (
                "tostring" | "tojson" | "@text" | "@json" | "@base64" | "@csv" | "@tsv" | "@uri",
                [],
            ) => Some(input.grown(ESCAPING)),
            ("select" | "ltrimstr" | "rtrimstr", [argument]) => {
                self.single(argument, input).map(|_| input)
            }
            ("has" | "startswith" | "endswith", [argument]) => self
                .single(argument, input)
                .map(|_| input.each(VALUE_WEIGHT)),
            ("map", [each]) => Some(mapped(self.term(each, input.items())?, input)),
            ("with_entries", [each]) => {
                Some(mapped(self.term(each, input.grown(ENTRY).items())?, input))
            }
            ("any" | "all", [each]) => self
                .term(each, input.items())
                .map(|_| input.each(VALUE_WEIGHT)),
            ("sort_by" | "group_by" | "unique_by" | "min_by" | "max_by", [key]) => {
                self.term(key, input.items()).map(|_| input.grown(2.0))
            }
            ("del", [paths]) => self.term(paths, input).map(|_| input),
            ("split", [separator]) => self
                .single(separator, input)
                .map(|_| input.grown(SPLITTING)),
            ("join", [Term::Str(None, separator)]) if is_literal(separator) => {
                let one = Flow {
                    count: 1.0,
                    ..input
                };
                Some(input.grown(1.0 + self.string(separator, one)?.size / VALUE_WEIGHT))
            }
            _ => None,
        }
    }
}
