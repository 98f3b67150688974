//! Functions of jq 1.7 that jaq lacks or does differently, and that jq itself cannot express well.

use jaq_core::native::{Filter, Fun, bome, run, unary, v};
use jaq_core::{RunPtr, ValT as _};
use jaq_json::{Error, Map, Num, Rc, Val, ValR};

use super::{Data, output};
use crate::limits::MAX_VALUE_DEPTH;

pub(super) fn all() -> impl Iterator<Item = Fun<Data>> {
    let functions: [Filter<RunPtr<Data>>; 9] = [
        ("@text", v(0), |call| bome(text(&call.1).map(Val::from))),
        ("tostring", v(0), |call| bome(text(&call.1).map(Val::from))),
        ("tojson", v(0), |call| {
            bome(output::to_json(&call.1).map(Val::from).map_err(Error::str))
        }),
        ("tonumber", v(0), |call| bome(to_number(call.1))),
        ("join", v(1), |call| unary(call, join)),
        ("@csv", v(0), |call| bome(row(call.1, ",", quote_csv))),
        ("@tsv", v(0), |call| bome(row(call.1, "\t", escape_tsv))),
        ("delpaths", v(1), |call| unary(call, delete_paths)),
        ("_create_path", v(1), |call| unary(call, create_path)),
    ];
    functions.into_iter().map(run::<Data>)
}

fn text(value: &Val) -> Result<String, Error> {
    match value {
        Val::TStr(bytes) | Val::BStr(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned()),
        other => output::to_json(other).map_err(Error::str),
    }
}

/// jq's `tonumber`. jaq's parses the string as any JSON, which could nest without bound.
fn to_number(value: Val) -> ValR {
    let is_number =
        |text: &str| text.parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit());
    match &value {
        Val::Num(_) => Ok(value),
        Val::TStr(bytes)
            if let Ok(text) = str::from_utf8(bytes).map(str::trim)
                && is_number(text) =>
        {
            let decimal = || Num::Dec(Rc::new(text.to_owned()));
            Ok(Val::Num(
                Num::from_str_radix(text, 10).unwrap_or_else(decimal),
            ))
        }
        _ => Err(Error::typ(value, "number")),
    }
}

fn join(items: Val, separator: Val) -> ValR {
    let separator = match separator {
        Val::Null => String::new(),
        other => text(&other)?,
    };
    row(items, &separator, |cell| cell)
}

fn row(items: Val, separator: &str, quote: fn(String) -> String) -> ValR {
    let cells = items.values().map(|item| match item? {
        Val::Null => Ok(String::new()),
        string @ (Val::TStr(_) | Val::BStr(_)) => text(&string).map(quote),
        nested @ (Val::Arr(_) | Val::Obj(_)) => {
            Err(Error::typ(nested, "string, number, boolean or null"))
        }
        scalar => text(&scalar),
    });
    Ok(cells.collect::<Result<Vec<_>, _>>()?.join(separator).into())
}

fn quote_csv(cell: String) -> String {
    format!("\"{}\"", cell.replace('"', "\"\""))
}

fn escape_tsv(cell: String) -> String {
    cell.replace('\\', "\\\\")
        .replace('\t', "\\t")
        .replace('\n', "\\n")
        .replace('\r', "\\r")
}

fn steps(path: &Val) -> Result<&[Val], Error> {
    match path {
        Val::Arr(steps) if steps.len() <= MAX_VALUE_DEPTH => Ok(steps),
        other => Err(Error::typ(other.clone(), "path")),
    }
}

/// Where an index falls in a list, counting from the end when it is negative.
fn position(index: &Num, length: usize) -> Option<usize> {
    let index = index.as_isize()?;
    let start = if index < 0 { length } else { 0 };
    start.checked_add_signed(index)
}

/// Adds the objects and lists that a path needs. What stands in its way is left to fail later.
fn create_path(mut whole: Val, path: Val) -> ValR {
    let mut place = &mut whole;
    for step in steps(&path)? {
        match (&*place, step) {
            (Val::Null, Val::TStr(_)) => *place = Val::obj(Map::default()),
            (Val::Null, Val::Num(_)) => *place = Val::Arr(Rc::default()),
            _ => {}
        }
        place = match (place, step) {
            (Val::Obj(fields), Val::TStr(_)) => {
                Rc::make_mut(fields).entry(step.clone()).or_default()
            }
            (Val::Arr(items), Val::Num(index)) => {
                let Some(at) = position(index, items.len()) else {
                    break;
                };
                let items = Rc::make_mut(items);
                items.resize(items.len().max(at + 1), Val::Null);
                &mut items[at]
            }
            _ => break,
        };
    }
    Ok(whole)
}

/// jq's `delpaths`. Unlike jaq's, it keeps the order of keys, and reads every index before any item
/// moves.
fn delete_paths(mut whole: Val, paths: Val) -> ValR {
    let paths = paths.values().collect::<Result<Vec<_>, _>>()?;
    let paths = paths.iter().map(steps).collect::<Result<_, _>>()?;
    delete(&mut whole, paths)?;
    Ok(whole)
}

fn delete(value: &mut Val, paths: Vec<&[Val]>) -> Result<(), Error> {
    if paths.iter().any(|path| path.is_empty()) {
        *value = Val::Null;
    }
    let mut below: Map<Val, Vec<&[Val]>> = Map::default();
    for (step, rest) in paths.into_iter().filter_map(<[Val]>::split_first) {
        for key in keys_at(value, step)? {
            below.entry(key).or_default().push(rest);
        }
    }
    let mut outcome = Ok(());
    let mut survives = |key: &Val, item: &mut Val| match below.swap_remove(key) {
        Some(rests) if rests.iter().any(|rest| rest.is_empty()) => false,
        Some(rests) => {
            if outcome.is_ok() {
                outcome = delete(item, rests);
            }
            true
        }
        None => true,
    };
    match value {
        Val::Obj(fields) => Rc::make_mut(fields).retain(|key, item| survives(key, item)),
        Val::Arr(items) => {
            let mut index = 0usize;
            Rc::make_mut(items).retain_mut(|item| {
                index += 1;
                survives(&Val::from(index - 1), item)
            });
        }
        _ => {}
    }
    outcome
}

/// The keys or positions that one step of a path selects; a slice selects several.
fn keys_at(value: &Val, step: &Val) -> Result<Vec<Val>, Error> {
    Ok(match (value, step) {
        (Val::Null, _) => Vec::new(),
        (Val::Obj(_), _) => vec![step.clone()],
        (Val::Arr(items), Val::Num(index)) => {
            Vec::from_iter(position(index, items.len()).map(Val::from))
        }
        (Val::Arr(items), Val::Obj(_)) => {
            let positions: Val = (0..items.len()).map(Val::from).collect();
            positions.index(step)?.values().collect::<Result<_, _>>()?
        }
        _ => return Err(Error::index(value.clone(), step.clone())),
    })
}
