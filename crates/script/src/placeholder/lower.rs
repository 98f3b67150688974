//! Rewrites an expression so that each operand reaches its operator in the right form.
//!
//! MiniJinja has no hook on its operators. Left alone it would round `10.50`, print `True` and
//! treat an absent value as empty, so `a ~ b` becomes, in effect,
//! `(a | _defined | string) ~ (b | _defined | string)`. The filters are in `evaluate`.

use minijinja::Value;
use minijinja::machinery::ast::{
    self, BinOpKind, CallArg, CompareOpKind, Expr, Spanned, UnaryOpKind,
};

use super::convert;
use super::expression::Path;

/// Another name for Jinja's `none`, since whoever writes JSON will write this.
pub(super) const NULL: &str = "null";
/// The variable through which a program reads its constants.
pub(super) const CONSTANTS: &str = "__constants";
pub(super) const TOO_COMPLEX: &str =
    "this placeholder is too long or too deeply nested: move the logic into a `preprocess` hook";

const MAX_DEPTH: usize = 48;

const FUNCTIONS: &[&str] = &["range", "dict"];
const TESTS: &[&str] = &[
    "boolean",
    "defined",
    "divisibleby",
    "endingwith",
    "eq",
    "equalto",
    "escaped",
    "even",
    "false",
    "filter",
    "float",
    "ge",
    "greaterthan",
    "gt",
    "in",
    "int",
    "integer",
    "iterable",
    "le",
    "lessthan",
    "lower",
    "lt",
    "mapping",
    "ne",
    "none",
    "number",
    "odd",
    "safe",
    "sameas",
    "sequence",
    "startingwith",
    "string",
    "test",
    "true",
    "undefined",
    "upper",
];

/// The form in which an operator or a filter takes a value.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    /// As it is, even undefined.
    Anything,
    Defined,
    Text,
    /// A list or map whose booleans and nulls will be printed.
    Words,
    /// Decimals as doubles, to compute with or compare.
    Numbers,
    /// Like `Numbers`, and integers beyond 128 bits as doubles too, to put in order.
    Magnitudes,
    /// Both `Numbers` and `Words`.
    Printable,
}

/// How a filter takes its input and its arguments; `None` if there is no such filter.
fn signature(filter: &ast::Filter<'_>) -> Option<(Takes, Takes)> {
    let keeps_digits = |argument: &CallArg<'_>| match argument {
        CallArg::Pos(Expr::Const(name)) => matches!(name.value.as_str(), Some("string" | "tojson")),
        other => matches!(other, CallArg::Kwarg(..)),
    };
    Some(match filter.name {
        "default" | "d" => (Takes::Anything, Takes::Anything),
        "map" if filter.args.iter().all(keeps_digits) => (Takes::Defined, Takes::Defined),
        "select" | "reject" if filter.args.is_empty() => (Takes::Defined, Takes::Defined),
        "selectattr" | "rejectattr" if filter.args.len() == 1 => (Takes::Defined, Takes::Defined),
        "attr" | "batch" | "bool" | "chain" | "count" | "first" | "items" | "last" | "length"
        | "list" | "reverse" | "slice" | "string" | "tojson" | "zip" => {
            (Takes::Defined, Takes::Defined)
        }
        "b64encode" | "capitalize" | "e" | "escape" | "indent" | "lines" | "lower" | "replace"
        | "safe" | "split" | "title" | "trim" | "upper" => (Takes::Text, Takes::Defined),
        "join" | "urlencode" => (Takes::Words, Takes::Defined),
        "format" => (Takes::Text, Takes::Printable),
        "abs" | "dictsort" | "float" | "groupby" | "int" | "map" | "max" | "min" | "pprint"
        | "reject" | "rejectattr" | "round" | "select" | "selectattr" | "sort" | "sum"
        | "unique" => (Takes::Numbers, Takes::Numbers),
        _ => return None,
    })
}

#[derive(Clone, Debug)]
pub(super) struct Program {
    pub code: String,
    pub constants: Vec<Value>,
}

pub(super) fn lower(source: &str, tree: &Expr<'_>) -> Result<Program, String> {
    let mut lowering = Lowering {
        source,
        constants: Vec::new(),
        depth: 0,
    };
    let code = format!("{}|_collected", lowering.operand(tree, Takes::Anything)?);
    Ok(Program {
        code,
        constants: lowering.constants,
    })
}

struct Lowering<'s> {
    source: &'s str,
    constants: Vec<Value>,
    depth: usize,
}

impl Lowering<'_> {
    /// Lowers an operand to code that binds at least as tightly as a filter.
    fn operand(&mut self, tree: &Expr<'_>, takes: Takes) -> Result<String, String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(TOO_COMPLEX.to_owned());
        }
        let code = self.node(tree)?;
        self.depth -= 1;

        let conversion = match takes {
            Takes::Anything => return Ok(code),
            Takes::Defined => "",
            Takes::Text => "|string",
            Takes::Words => "|_words",
            Takes::Numbers => "|_numbers",
            Takes::Magnitudes => "|_magnitudes",
            Takes::Printable => "|_numbers|_words",
        };
        let name = Path::of(tree).map_or_else(|| "a value".to_owned(), |path| format!("`{path}`"));
        let name = self.constant(name.into());
        Ok(format!("{code}|_defined({name}){conversion}"))
    }

    fn node(&mut self, tree: &Expr<'_>) -> Result<String, String> {
        Ok(match tree {
            Expr::Var(variable) if variable.id == NULL => "none".to_owned(),
            Expr::Var(variable) => variable.id.to_owned(),
            Expr::Const(literal) => self.literal(literal),
            Expr::GetAttr(access) => {
                let object = self.operand(&access.expr, Takes::Anything)?;
                format!("({object}).{}", access.name)
            }
            Expr::GetItem(access) => {
                let object = self.operand(&access.expr, Takes::Anything)?;
                let key = self.operand(&access.subscript_expr, Takes::Defined)?;
                format!("({object})[{key}]")
            }
            Expr::Slice(slice) => self.slice(slice)?,
            Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => {
                    format!("(not {})", self.operand(&unary.expr, Takes::Anything)?)
                }
                UnaryOpKind::Neg => format!("(-({}))", self.operand(&unary.expr, Takes::Numbers)?),
            },
            Expr::BinOp(binary) => {
                let (symbol, takes) = binary_operator(binary.op);
                let left = self.operand(&binary.left, takes)?;
                format!("({left} {symbol} {})", self.operand(&binary.right, takes)?)
            }
            Expr::Compare(chain) => self.comparisons(chain)?,
            Expr::IfExpr(choice) => self.choice(choice)?,
            Expr::Filter(filter) => self.filter(filter)?,
            Expr::Test(test) => self.test(test)?,
            Expr::Call(call) => self.call(call)?,
            Expr::List(list) => format!("[{}]", self.items(&list.items)?),
            Expr::Tuple(tuple) => format!("[{}]", self.items(&tuple.items)?),
            Expr::Map(map) => self.map(map)?,
        })
    }

    fn constant(&mut self, value: Value) -> String {
        self.constants.push(value);
        format!("{CONSTANTS}[{}]", self.constants.len() - 1)
    }

    /// Lowers a literal. A number is read again from the source, because the parser has already
    /// rounded it.
    fn literal(&mut self, literal: &Spanned<ast::Const>) -> String {
        let span = literal.span();
        let range = span.start_offset as usize..span.end_offset as usize;
        let written = self.source.get(range);
        self.constant(match written.and_then(|text| text.parse().ok()) {
            Some(number) if literal.value.is_number() => convert::from_number(&number),
            _ => literal.value.clone(),
        })
    }

    fn slice(&mut self, slice: &ast::Slice<'_>) -> Result<String, String> {
        let sliced = self.operand(&slice.expr, Takes::Defined)?;
        let mut bounds = Vec::new();
        for bound in [&slice.start, &slice.stop, &slice.step] {
            bounds.push(match bound {
                Some(bound) => self.operand(bound, Takes::Numbers)?,
                None => String::new(),
            });
        }
        Ok(format!("({sliced})[{}]", bounds.join(":")))
    }

    fn comparisons(&mut self, chain: &ast::Compare<'_>) -> Result<String, String> {
        let mut code = self.operand(&chain.expr, Takes::Magnitudes)?;
        for link in &chain.ops {
            let symbol = match link.op {
                CompareOpKind::Eq => "==",
                CompareOpKind::Ne => "!=",
                CompareOpKind::Lt => "<",
                CompareOpKind::Lte => "<=",
                CompareOpKind::Gt => ">",
                CompareOpKind::Gte => ">=",
                CompareOpKind::In => "in",
                CompareOpKind::NotIn => "not in",
            };
            code += &format!(" {symbol} {}", self.operand(&link.expr, Takes::Magnitudes)?);
        }
        Ok(format!("({code})"))
    }

    fn choice(&mut self, choice: &ast::IfExpr<'_>) -> Result<String, String> {
        let chosen = self.operand(&choice.true_expr, Takes::Anything)?;
        let condition = self.operand(&choice.test_expr, Takes::Anything)?;
        let Some(otherwise) = &choice.false_expr else {
            return Ok(format!("({chosen} if {condition})"));
        };
        let otherwise = self.operand(otherwise, Takes::Anything)?;
        Ok(format!("({chosen} if {condition} else {otherwise})"))
    }

    fn filter(&mut self, filter: &ast::Filter<'_>) -> Result<String, String> {
        let name = filter.name;
        let (Some(input), Some((input_takes, arguments_take))) = (&filter.expr, signature(filter))
        else {
            return Err(format!(
                "unknown filter `{name}`: placeholders have MiniJinja's built-in filters and `b64encode`"
            ));
        };
        let input = self.operand(input, input_takes)?;
        let arguments = self.arguments(&filter.args, arguments_take)?;
        Ok(format!("{input}|{name}({arguments})"))
    }

    fn test(&mut self, test: &ast::Test<'_>) -> Result<String, String> {
        let name = test.name;
        if !TESTS.contains(&name) {
            let known = TESTS.join(", ");
            return Err(format!("unknown test `{name}`: the tests are {known}"));
        }
        let tested = self.operand(&test.expr, Takes::Anything)?;
        let arguments = self.arguments(&test.args, Takes::Numbers)?;
        Ok(format!("({tested}|_numbers is {name}({arguments}))"))
    }

    fn call(&mut self, call: &ast::Call<'_>) -> Result<String, String> {
        let Expr::Var(function) = &call.expr else {
            return Err(
                "values have no methods: use a filter, as in `args.name | upper`".to_owned(),
            );
        };
        let name = function.id;
        if !FUNCTIONS.contains(&name) {
            let known = FUNCTIONS.join(" and ");
            return Err(format!(
                "unknown function `{name}`: the functions are {known}"
            ));
        }
        let arguments = self.arguments(&call.args, Takes::Defined)?;
        Ok(format!("{name}({arguments})"))
    }

    fn arguments(&mut self, arguments: &[CallArg<'_>], takes: Takes) -> Result<String, String> {
        let lowered = arguments.iter().map(|argument| {
            Ok(match argument {
                CallArg::Pos(value) => self.operand(value, takes)?,
                CallArg::Kwarg(name, value) => format!("{name}={}", self.operand(value, takes)?),
                CallArg::PosSplat(values) => format!("*{}", self.operand(values, takes)?),
                CallArg::KwargSplat(values) => format!("**{}", self.operand(values, takes)?),
            })
        });
        Ok(lowered.collect::<Result<Vec<_>, String>>()?.join(", "))
    }

    fn items(&mut self, items: &[Expr<'_>]) -> Result<String, String> {
        let lowered = items.iter().map(|item| self.operand(item, Takes::Defined));
        Ok(lowered.collect::<Result<Vec<_>, _>>()?.join(", "))
    }

    /// Lowers a map. An undefined value is allowed, and leaves its key out, as it does in a
    /// request's body.
    fn map(&mut self, map: &ast::Map<'_>) -> Result<String, String> {
        let mut entries = Vec::new();
        for (key, value) in map.keys.iter().zip(&map.values) {
            let key = self.operand(key, Takes::Defined)?;
            entries.push(format!("{key}: {}", self.operand(value, Takes::Anything)?));
        }
        Ok(format!("{{ {} }}", entries.join(", ")))
    }
}

fn binary_operator(operator: BinOpKind) -> (&'static str, Takes) {
    match operator {
        BinOpKind::ScAnd => ("and", Takes::Anything),
        BinOpKind::ScOr => ("or", Takes::Anything),
        BinOpKind::Concat => ("~", Takes::Text),
        BinOpKind::Eq => ("==", Takes::Numbers),
        BinOpKind::Ne => ("!=", Takes::Numbers),
        BinOpKind::In => ("in", Takes::Numbers),
        BinOpKind::Lt => ("<", Takes::Magnitudes),
        BinOpKind::Lte => ("<=", Takes::Magnitudes),
        BinOpKind::Gt => (">", Takes::Magnitudes),
        BinOpKind::Gte => (">=", Takes::Magnitudes),
        BinOpKind::Add => ("+", Takes::Numbers),
        BinOpKind::Sub => ("-", Takes::Numbers),
        BinOpKind::Mul => ("*", Takes::Numbers),
        BinOpKind::Div => ("/", Takes::Numbers),
        BinOpKind::FloorDiv => ("//", Takes::Numbers),
        BinOpKind::Rem => ("%", Takes::Numbers),
        BinOpKind::Pow => ("**", Takes::Numbers),
    }
}
