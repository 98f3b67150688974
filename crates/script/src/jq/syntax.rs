//! Parses a filter, and adjusts its tree where jaq departs from jq.

use std::mem;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::load::{Lexer, Parser};
use jaq_core::path::{Part, Path};

use super::Tree;
use crate::SyntaxError;

pub(super) fn parse(filter: &str) -> Result<Tree<'_>, SyntaxError> {
    let expected = |what: &str, found: Option<&str>| {
        let end = &filter[filter.trim_end().len()..];
        let place = found.filter(|text| !text.is_empty()).unwrap_or(end);
        let message = match place.split_whitespace().next() {
            Some(word) => format!("expected {what}, found `{word}`"),
            None => format!("expected {what}, but the filter ends"),
        };
        error_at(message, filter, place)
    };
    let unreadable = || SyntaxError::new("the filter cannot be parsed");
    let tokens = Lexer::new(filter).lex();
    let tokens = tokens.map_err(|errors| match errors.first() {
        Some((what, found)) => expected(what.as_str(), Some(found)),
        None => unreadable(),
    })?;
    let tree = Parser::new(&tokens).parse(|parser| parser.term());
    tree.map_err(|errors| {
        let Some((what, found)) = errors.first() else {
            return unreadable();
        };
        let what = match what.as_str() {
            "nothing" => "an operator or the end",
            "term" => "an expression",
            other => other,
        };
        expected(what, found.map(|token| token.0))
    })
}

/// An error at `place`, which is how jaq reports a position: as a slice of the source.
pub(super) fn error_at(message: String, filter: &str, place: &str) -> SyntaxError {
    match place.as_ptr().addr().checked_sub(filter.as_ptr().addr()) {
        Some(offset) if offset <= filter.len() => SyntaxError::at(message, filter, offset),
        _ => SyntaxError::new(message),
    }
}

/// Rewrites the terms that jaq would run otherwise than jq. The helpers that it calls are defined
/// in compat.jq.
pub(super) fn follow_jq(tree: &mut Tree<'_>) {
    visit(tree, &mut |term| {
        *term = match mem::take(term) {
            // jaq would interpolate `4 / 2` as `2.0`.
            Term::Str(None, parts) if !is_literal(&parts) => Term::Str(Some("@text"), parts),
            // jaq would refuse `.a.b = 1` where `.a` is missing.
            Term::BinOp(path, BinaryOp::Assign, value)
                if matches!(*path, Term::Path(..) | Term::BinOp(_, BinaryOp::Comma, _)) =>
            {
                Term::Call("_assign", vec![*path, *value])
            }
            Term::BinOp(
                path,
                update @ (BinaryOp::Update | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt),
                value,
            ) if is_fixed_path(&path) => {
                let create = Term::Call("_create", vec![(*path).clone()]);
                let update = Term::BinOp(path, update, value);
                Term::BinOp(create.into(), BinaryOp::Pipe(None), update.into())
            }
            // jaq would refuse `.text[:80]` where `.text` is null.
            Term::Path(start, mut path)
                if path.0.last().is_some_and(|(part, _)| is_fixed_slice(part)) =>
            {
                let slice = Term::Path(Term::Id.into(), Path(Vec::from_iter(path.0.pop())));
                let guarded = Term::Call("_unless_null", vec![slice]);
                let sliced = if path.0.is_empty() {
                    start
                } else {
                    Term::Path(start, path).into()
                };
                Term::BinOp(sliced, BinaryOp::Pipe(None), guarded.into())
            }
            other => other,
        };
    });
}

/// Whether a string has no interpolation.
pub(super) fn is_literal(parts: &[StrPart<&str, Tree<'_>>]) -> bool {
    !parts.iter().any(|part| matches!(part, StrPart::Term(_)))
}

/// Whether `part` is a slice whose bounds do not read the input, and so mean the same after a pipe.
fn is_fixed_slice(part: &Part<Tree<'_>>) -> bool {
    let is_fixed = |bound: &Tree<'_>| match bound {
        Term::Neg(inner) => matches!(**inner, Term::Num(_)),
        other => matches!(other, Term::Num(_) | Term::Var(_)),
    };
    match part {
        Part::Index(_) | Part::Range(None, None) => false,
        Part::Range(from, to) => from.iter().chain(to).all(is_fixed),
    }
}

/// Whether `term` is a path with no computed step. Only such a path is copied, since copies within
/// copies would grow exponentially.
fn is_fixed_path(term: &Tree<'_>) -> bool {
    let Term::Path(start, path) = term else {
        return false;
    };
    matches!(**start, Term::Id)
        && path.0.iter().all(|(part, _)| match part {
            Part::Index(Term::Str(None, text)) => is_literal(text),
            Part::Index(Term::Num(_) | Term::Var(_)) | Part::Range(None, None) => true,
            _ => false,
        })
}

pub(super) fn called_names<'s>(tree: &mut Tree<'s>) -> Vec<&'s str> {
    let mut names = Vec::new();
    visit(tree, &mut |term| match term {
        Term::Call(name, _) | Term::Str(Some(name), _) => names.push(*name),
        _ => {}
    });
    names
}

/// Applies `action` to every term, innermost first.
fn visit<'s>(term: &mut Tree<'s>, action: &mut dyn FnMut(&mut Tree<'s>)) {
    for child in children(term) {
        visit(child, action);
    }
    action(term);
}

fn children<'t, 's>(term: &'t mut Tree<'s>) -> Vec<&'t mut Tree<'s>> {
    let mut found: Vec<&mut Tree<'s>> = Vec::new();
    match term {
        Term::Id
        | Term::Recurse
        | Term::Num(_)
        | Term::Break(_)
        | Term::Var(_)
        | Term::Arr(None) => {}
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => found.push(inner),
        Term::Call(_, arguments) => found.extend(arguments),
        Term::Str(_, parts) => found.extend(parts.iter_mut().filter_map(|part| match part {
            StrPart::Term(inner) => Some(inner),
            _ => None,
        })),
        Term::Obj(entries) => {
            for (key, value) in entries {
                found.push(key);
                found.extend(value);
            }
        }
        Term::BinOp(left, operator, right) => {
            found.extend([&mut **left, &mut **right]);
            if let BinaryOp::Pipe(Some(pattern)) = operator {
                pattern_keys(pattern, &mut found);
            }
        }
        Term::Fold(_, source, pattern, arguments) => {
            found.push(source);
            pattern_keys(pattern, &mut found);
            found.extend(arguments);
        }
        Term::TryCatch(body, handler) => {
            found.push(body);
            found.extend(handler.as_deref_mut());
        }
        Term::IfThenElse(branches, otherwise) => {
            for (condition, then) in branches {
                found.extend([condition, then]);
            }
            found.extend(otherwise.as_deref_mut());
        }
        Term::Def(definitions, rest) => {
            for definition in definitions {
                found.push(&mut definition.body);
            }
            found.push(rest);
        }
        Term::Path(start, path) => {
            found.push(start);
            for (part, _) in &mut path.0 {
                match part {
                    Part::Index(index) => found.push(index),
                    Part::Range(from, to) => found.extend([from, to].into_iter().flatten()),
                }
            }
        }
    }
    found
}

fn pattern_keys<'t, 's>(pattern: &'t mut Pattern<&'s str>, found: &mut Vec<&'t mut Tree<'s>>) {
    match pattern {
        Pattern::Var(_) => {}
        Pattern::Arr(items) => items.iter_mut().for_each(|item| pattern_keys(item, found)),
        Pattern::Obj(entries) => {
            for (key, value) in entries {
                found.push(key);
                pattern_keys(value, found);
            }
        }
    }
}
