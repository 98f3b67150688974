//! Which variables an expression reads, and whether it copes with their absence.

use minijinja::machinery::ast::{BinOpKind, CallArg, Expr, UnaryOpKind};

use super::lower::NULL;

/// A variable that a placeholder reads, such as `args.id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub root: String,
    /// The `X` of `secrets.X` or `secrets["X"]`; `None` for a bare root or a computed key. That of
    /// `user.secrets.X` is `secrets.X`.
    pub name: Option<String>,
    /// Whether every use is guarded, by `default`, a test, a condition or `or`.
    pub optional: bool,
}

impl Reference {
    /// The `X` of `user.secrets.X`.
    pub fn user_secret(&self) -> Option<&str> {
        let name = self.name.as_deref().filter(|_| self.root == "user")?;
        name.strip_prefix("secrets.")
    }

    /// The field of its root that it reads.
    pub(super) fn field(&self) -> Option<&str> {
        let secrets = self.user_secret().map(|_| "secrets");
        secrets.or(self.name.as_deref())
    }

    fn names_same(&self, other: &Self) -> bool {
        self.root == other.root && self.name == other.name
    }
}

pub(super) fn find(tree: &Expr<'_>) -> Vec<Reference> {
    let mut merged: Vec<Reference> = Vec::new();
    for found in collect(tree, false) {
        match merged.iter_mut().find(|known| known.names_same(&found)) {
            Some(known) => known.optional &= found.optional,
            None => merged.push(found),
        }
    }
    merged
}

/// The references in `tree`. `guarded` says whether the surrounding expression accepts an undefined
/// value here.
fn collect(tree: &Expr<'_>, guarded: bool) -> Vec<Reference> {
    let reference = |root: &str, name: Option<&str>| match root {
        NULL => Vec::new(),
        _ => vec![Reference {
            root: root.to_owned(),
            name: name.map(str::to_owned),
            optional: guarded,
        }],
    };
    if let Some((inner, name)) = field_of(tree)
        && let Some((Expr::Var(root), "secrets")) = field_of(inner)
        && root.id == "user"
    {
        return reference(root.id, Some(&format!("secrets.{name}")));
    }
    match tree {
        Expr::Const(_) => Vec::new(),
        Expr::Var(root) => reference(root.id, None),
        Expr::GetAttr(access) => match &access.expr {
            Expr::Var(root) => reference(root.id, Some(access.name)),
            inner => collect(inner, guarded),
        },
        Expr::GetItem(access) => match (&access.expr, &access.subscript_expr) {
            (Expr::Var(root), Expr::Const(key)) => reference(root.id, key.value.as_str()),
            (inner, key) => [collect(inner, guarded), collect(key, false)].concat(),
        },
        Expr::Slice(slice) => {
            let bounds = slice.start.iter().chain(&slice.stop).chain(&slice.step);
            all([&slice.expr].into_iter().chain(bounds), false)
        }
        Expr::UnaryOp(unary) => collect(&unary.expr, matches!(unary.op, UnaryOpKind::Not)),
        Expr::BinOp(binary) => match binary.op {
            BinOpKind::ScOr | BinOpKind::ScAnd => {
                let condition = collect(&binary.left, true);
                let rest = behind(&condition, collect(&binary.right, guarded));
                [condition, rest].concat()
            }
            _ => all([&binary.left, &binary.right], false),
        },
        Expr::Compare(chain) => {
            let rest = chain.ops.iter().map(|link| &link.expr);
            all([&chain.expr].into_iter().chain(rest), false)
        }
        Expr::IfExpr(choice) => {
            let condition = collect(&choice.test_expr, true);
            let chosen = behind(&condition, collect(&choice.true_expr, guarded));
            let otherwise = behind(&condition, all(&choice.false_expr, guarded));
            [chosen, condition, otherwise].concat()
        }
        Expr::Filter(filter) => {
            let is_default = matches!(filter.name, "default" | "d");
            let arguments = all(values(&filter.args), is_default && guarded);
            [all(&filter.expr, is_default), arguments].concat()
        }
        Expr::Test(test) => [collect(&test.expr, true), all(values(&test.args), false)].concat(),
        Expr::Call(call) => all(values(&call.args), false),
        Expr::List(list) => all(&list.items, false),
        Expr::Tuple(tuple) => all(&tuple.items, false),
        Expr::Map(map) => all(map.keys.iter().chain(&map.values), false),
    }
}

/// The two sides of `value.name` or `value["name"]`.
fn field_of<'t, 's>(tree: &'t Expr<'s>) -> Option<(&'t Expr<'s>, &'t str)> {
    match tree {
        Expr::GetAttr(access) => Some((&access.expr, access.name)),
        Expr::GetItem(access) => match &access.subscript_expr {
            Expr::Const(key) => Some((&access.expr, key.value.as_str()?)),
            _ => None,
        },
        _ => None,
    }
}

fn all<'t, 's: 't>(trees: impl IntoIterator<Item = &'t Expr<'s>>, guarded: bool) -> Vec<Reference> {
    let of_tree = |tree| collect(tree, guarded);
    trees.into_iter().flat_map(of_tree).collect()
}

/// Marks the `uses` that `condition` tests as optional, as in `env.X if env.X is defined`.
fn behind(condition: &[Reference], mut uses: Vec<Reference>) -> Vec<Reference> {
    for used in &mut uses {
        let guards = |tested: &Reference| tested.optional && tested.names_same(used);
        used.optional |= condition.iter().any(guards);
    }
    uses
}

fn values<'t, 's>(arguments: &'t [CallArg<'s>]) -> impl Iterator<Item = &'t Expr<'s>> {
    arguments.iter().map(|argument| match argument {
        CallArg::Pos(value)
        | CallArg::Kwarg(_, value)
        | CallArg::PosSplat(value)
        | CallArg::KwargSplat(value) => value,
    })
}
