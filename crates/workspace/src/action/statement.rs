//! Finds the `:name` parameters of an SQL statement. Values are bound, so a misreading can only make the statement fail.

use std::sync::LazyLock;

use indexmap::IndexSet;
// Each call of a SQL tool from the command line compiles the pattern, which this crate does far sooner than `regex`.
use regex_lite::Regex;

/// What may hold a colon that starts no parameter, and then a parameter. An open comment takes the rest, since
/// looking for its end again at each further `/*` would take quadratic time.
const TOKEN: &str = r#"(?xs)
    (?<comment> --[^\n]* | /\*.*?(?:\*/|\z) )
    | \b[eE]'(?:\\.|''|[^'\\])*' | '[^']*' | "[^"]*" | `[^`]*`
    | (?<dollars> \$(?:[A-Za-z_][A-Za-z0-9_]*)?\$ )
    | ::+ | [A-Za-z0-9_$]+:*
    | :(?<name> [A-Za-z_][A-Za-z0-9_]* ) (?<null_test> [\ \t\r\n]+(?i:is[\ \t\r\n]+(?:not[\ \t\r\n]+)?null\b) )?
    | [^\ \t\r\n]"#;

#[expect(
    clippy::expect_used,
    reason = "the pattern is a constant, which the tests compile"
)]
static TOKENS: LazyLock<Regex> = LazyLock::new(|| Regex::new(TOKEN).expect("a valid pattern"));

/// One statement, ready for a database.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statement {
    /// Its text with `$1`, `$2` and so on, and without a final semicolon.
    pub text: String,
    /// The name that each of those stands for.
    pub names: Vec<String>,
}

impl Statement {
    pub fn parse(written: &str) -> Result<Self, &'static str> {
        let (mut text, mut parameters) = (String::new(), IndexSet::new());
        let (mut at, mut has_ended, mut is_empty) = (0, false, true);
        while let Some(found) = TOKENS.captures_at(written, at)
            && let Some(whole) = found.get(0)
        {
            let (space, mut token) = (&written[at..whole.start()], whole.as_str());
            if found.name("dollars").is_some() {
                let inside = written[whole.end()..].find(token);
                let end = inside.map_or(written.len(), |size| whole.end() + size + token.len());
                token = &written[whole.start()..end];
            }
            at = whole.start() + token.len();
            let is_comment = found.name("comment").is_some();
            if token == ";" || (has_ended && is_comment) {
                has_ended = true;
                continue;
            } else if has_ended {
                return Err("it has more than one statement");
            }
            if token
                .strip_prefix('$')
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
            {
                return Err(
                    "it has a numbered parameter, such as $1, and only :NAME binds a value",
                );
            }
            is_empty &= is_comment;
            text += space;
            let Some(name) = found.name("name") else {
                text += token;
                continue;
            };
            // PostgreSQL cannot infer a type from `IS NULL`, so that test gets a parameter of its own.
            let null_test = found.name("null_test");
            let parameter = (name.as_str(), null_test.is_some());
            let number = parameters.insert_full(parameter).0 + 1;
            text += &match null_test {
                Some(test) => format!("CAST(${number} AS text){}", test.as_str()),
                None => format!("${number}"),
            };
        }
        if is_empty {
            return Err("it is empty");
        }
        let names = parameters.into_iter().map(|(name, _)| name.to_owned());
        Ok(Self {
            text,
            names: names.collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_one_number_and_a_test_for_null_has_another() {
        let written = "select :a::int, é=:b, :a where (:b IS not NULL or x in (:b)); -- done";
        let statement = Statement::parse(written).unwrap();
        assert_eq!(
            statement.text,
            "select $1::int, é=$2, $1 where (CAST($3 AS text) IS not NULL or x in ($2))"
        );
        assert_eq!(statement.names, ["a", "b", "b"]);
    }

    #[test]
    fn a_comment_that_is_not_closed_takes_the_rest() {
        let statement = Statement::parse("select :a /* :b; /* :c").unwrap();
        assert_eq!(statement.text, "select $1 /* :b; /* :c");
        assert_eq!(statement.names, ["a"]);
    }

    #[test]
    fn quotes_comments_casts_and_slices_hold_no_parameter() {
        let written = r#"select ':a;', 'it'':a', E'\':a', ":a", `:a`, $x$ :a; $$ $x$, $$:a$$, x::a, l[1:n], l[m:n] /* :a; */ -- :a;
            from t"#;
        let expected = Statement {
            text: written.to_owned(),
            names: Vec::new(),
        };
        assert_eq!(Statement::parse(written), Ok(expected));
    }

    #[test]
    fn a_numbered_parameter_would_take_the_value_of_a_named_one() {
        assert!(Statement::parse("select $1, :b").is_err());
    }

    #[test]
    fn there_is_exactly_one_statement() {
        for written in [
            "select 1; select 2",
            "select ';'; drop table t",
            "",
            " ; ",
            "-- nothing",
        ] {
            assert!(Statement::parse(written).is_err(), "{written}");
        }
    }
}
