use toolmill_script::{Expression, Part, Template};

use crate::support::parse;

const HUGE: &str = "1234567890123456789012345678901234567890123456";

fn expression(source: &str) -> Expression {
    let template = Template::parse(&format!("{{{{ {source} }}}}"))
        .unwrap_or_else(|error| panic!("{source}: {error}"));
    template.sole_expression().unwrap().clone()
}

/// JSON text, `undefined`, or `error: ` and the message.
fn evaluate(source: &str) -> String {
    let scope = parse(&format!(
        r#"{{"args": {{"huge": {HUGE}, "price": 10.50, "zero": 0.00, "n": 3, "name": "Ada", "yes": true,
            "nothing": null, "list": [1, 2.50, true, null], "b-c": {{"z": 1, "a": [7]}}}}}}"#
    ));
    match expression(source).evaluate(scope.as_object().unwrap()) {
        Ok(Some(value)) => value.to_string(),
        Ok(None) => "undefined".to_owned(),
        Err(error) => format!("error: {error}"),
    }
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(evaluate(source), expected.replace("HUGE", HUGE), "{source}");
    }
}

#[test]
fn only_double_braces_are_special() {
    let template =
        Template::parse(r#"{% if %}{# é #} }} {{ '}}' }}{{{'a': {"b": "\"}}"}}}}}"#).unwrap();
    let parts: Vec<_> = (template.parts().iter())
        .map(|part| match part {
            Part::Text(text) => format!("text {text}"),
            Part::Expression(expression) => expression.source().to_owned(),
        })
        .collect();
    assert_eq!(
        parts,
        [
            "text {% if %}{# é #} }} ",
            "'}}'",
            r#"{'a': {"b": "\"}}"}}"#,
            "text }"
        ]
    );
    assert!(template.sole_expression().is_none());
    assert!(
        Template::parse(" {{ a }}")
            .unwrap()
            .sole_expression()
            .is_none()
    );
    assert!(Template::parse("").unwrap().parts().is_empty());
}

#[test]
fn mistakes_are_found_when_parsing_and_located() {
    for (text, part) in [
        ("{{ args.id", "never closed"),
        ("{{ 'a }}", "quote"),
        ("{{ }}", "empty"),
        ("{{ args.id + }}", "unexpected end of input"),
        ("{{ a } }}", "unexpected"),
        ("{{ a | uper }}", "unknown filter `uper`"),
        ("{{ a if b else (c is blue) }}", "unknown test `blue`"),
        ("{{ debug() }}", "unknown function `debug`"),
        ("{{ a.upper() }}", "use a filter"),
    ] {
        let error = Template::parse(&format!("é\n{text}")).unwrap_err();
        assert!(error.message.contains(part), "{text}: {error}");
        assert_eq!((error.line, error.offset), (Some(2), Some(3)));
    }
}

#[test]
fn plain_paths_keep_values_exactly() {
    let cases = [
        ("args.huge", "HUGE"),
        ("args.price", "10.50"),
        ("args['b-c']", r#"{"z":1,"a":[7]}"#),
        ("args[\"b-c\"].a[0]", "7"),
        ("args.name[0]", r#""A""#),
        ("args.nothing", "null"),
        ("args.nothing.deeper", "undefined"),
        ("args.missing.deeper[3]", "undefined"),
        ("user.id", "undefined"),
    ];
    check(&cases);
    assert!(
        cases
            .iter()
            .all(|(source, _)| expression(source).is_plain_path())
    );
    assert!(!expression("args[vars.key]").is_plain_path());
}

#[test]
fn numbers_passed_through_keep_every_digit() {
    check(&[
        ("args.huge | default(1)", "HUGE"),
        ("args.missing.x | d(0.10)", "0.10"),
        ("[args.price, {'id': args.huge}]", r#"[10.50,{"id":HUGE}]"#),
        ("args.price ~ '/' ~ args.huge", r#""10.50/HUGE""#),
        ("args.huge | string", r#""HUGE""#),
        ("args.list | tojson", r#""[1,2.50,true,null]""#),
        ("[1] | tojson(indent=1)", r#""[\n 1\n]""#),
        ("args.list[1:] | first", "2.50"),
        ("args.list | select | list", "[1,2.50,true]"),
        ("args.zero or args.price", "10.50"),
    ]);
}

#[test]
fn exact_numbers_still_compute() {
    check(&[
        ("args.price * 2 + -args.n", "18.0"),
        ("args.price == 10.5 and args.price is number", "true"),
        ("1 < args.price <= 11", "true"),
        ("args.huge > 5 and args.huge == args.huge", "true"),
        ("args.price | int", "10"),
        ("[args.price, 1] | sum", "11.5"),
        ("'%.1f %s' | format(args.price, args.yes)", r#""10.5 true""#),
        ("range(args.n) | map('string') | join", r#""012""#),
        ("dict(a=args.list[-1], b=null)", r#"{"a":null,"b":null}"#),
    ]);
}

#[test]
fn text_is_spelled_as_in_json() {
    check(&[
        ("args.yes ~ args.nothing ~ false", r#""truenullfalse""#),
        ("args.list | join(',')", r#""1,2.50,true,null""#),
        (
            "{'a': args.yes, 'b': 'x y'} | urlencode",
            r#""a=true&b=x%20y""#,
        ),
        ("(args.name ~ ':é') | b64encode", r#""QWRhOsOp""#),
        ("args.name | upper | replace('A', 'o')", r#""oDo""#),
    ]);
}

#[test]
fn undefined_is_an_error_unless_guarded() {
    for source in [
        "args.x ~ 'a'",
        "args.x | upper",
        "args.x + 1",
        "[args.x]",
        "args.x | length",
        "args.x == 1",
    ] {
        assert!(
            evaluate(source).starts_with("error: `args.x` is undefined"),
            "{source}"
        );
    }
    check(&[
        ("'a' if args.x", "undefined"),
        ("args.x | default(args.y)", "undefined"),
        ("args.x or 'b'", r#""b""#),
        ("args.x.y is not defined", "true"),
        ("{'a': args.x, 'b': 1}", r#"{"b":1}"#),
    ]);
}

#[test]
fn references_say_what_is_read_and_what_may_be_absent() {
    for (source, expected) in [
        (
            "secrets.A ~ secrets['B'] ~ secrets.A",
            "secrets.A secrets.B",
        ),
        ("secrets[args.key]", "secrets args.key"),
        ("vars | tojson", "vars"),
        ("env.A.b | default(env.B)", "env.A? env.B"),
        ("env.A or env.B or vars.c", "env.A? env.B? vars.c"),
        (
            "env.A | upper if env.A is defined else env.B",
            "env.A? env.B",
        ),
        ("env.A | d('') ~ env.A", "env.A"),
        ("range(2) ~ null", ""),
    ] {
        let found: Vec<_> = (expression(source).references().iter())
            .map(|found| {
                let name = found
                    .name
                    .as_ref()
                    .map(|name| format!(".{name}"))
                    .unwrap_or_default();
                format!(
                    "{}{name}{}",
                    found.root,
                    if found.optional { "?" } else { "" }
                )
            })
            .collect();
        assert_eq!(found.join(" "), expected, "{source}");
    }
}

#[test]
fn huge_values_are_refused() {
    for source in [
        "'a' * 99999999999",
        "range(99999999999)",
        "[[['a' * 9999] * 9999] * 9999] | join",
        "'a' | indent(99999999999, true)",
        "'%99999999999s' | format('a')",
        "9 ** 99999",
        "1 / 0",
        "args.huge + 1",
    ] {
        assert!(evaluate(source).starts_with("error: "), "{source}");
    }
}

#[test]
fn no_nesting_overflows_the_stack() {
    let shapes = [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("-", ""),
        ("not ", ""),
        ("", "|d"),
        ("", "~1"),
        ("1 if 1 else ", ""),
        ("1|d(", ")"),
    ];
    for (before, after) in shapes {
        let nested = |depth| format!("{}args.n{}", before.repeat(depth), after.repeat(depth));
        assert!(
            !evaluate(&nested(20)).starts_with("error"),
            "{}",
            nested(20)
        );
        for depth in [24, 47, 240, 490, 990] {
            if Template::parse(&format!("{{{{ {} }}}}", nested(depth))).is_ok() {
                assert!(
                    !evaluate(&nested(depth)).starts_with("error"),
                    "{}",
                    nested(depth)
                );
            }
        }
        let error = Template::parse(&format!("{{{{ {} }}}}", nested(100_000))).unwrap_err();
        assert!(error.message.contains("too deeply nested"));
    }
}
