//! What SQL tools do alike on both databases.

use serde_json::json;
use toolmill_testkit::{Project, assert_has, column};

use crate::support::*;

on_both_databases!(
    arguments_are_bound_and_an_absent_one_is_null,
    a_read_changes_nothing,
    a_read_stops_at_its_row_limit_and_at_its_time,
    a_write_says_what_it_changed_and_a_failed_one_changes_nothing,
    a_dry_run_prepares_a_write,
    params_bind_the_user,
    columns_of_one_name_are_all_kept,
    a_quoted_name_of_no_column_is_an_error,
);

fn a_quoted_name_of_no_column_is_an_error(shop: &Shop) {
    assert_has(
        &shop.ask(1, r#"select "gone" from orders"#)["error"],
        &["column", "gone"],
    );
}

fn arguments_are_bound_and_an_absent_one_is_null(shop: &Shop) {
    let query = "select id from orders where (:who is null or customer = :who) and total >= :least order by id; -- :no";
    shop.define("find", query, "");
    for (args, ids) in [
        (json!({"who": "ada", "least": 0}), json!([1, 3])),
        (json!({"least": 20}), json!([2, 3])),
        (json!({"who": "' or ''='", "least": 0}), json!([])),
        (
            json!({"who": "ada'; drop table orders; --", "least": 0}),
            json!([]),
        ),
    ] {
        assert_eq!(
            column(&call(&shop.project, 0, "find", args)["result"], "id"),
            ids
        );
    }
    shop.assert_unchanged();
}

fn a_read_changes_nothing(shop: &Shop) {
    let elsewhere = shop.project.path("copy.db");
    for sql in [
        "delete from orders",
        "update orders set total = 0 returning id",
        "with gone as (delete from orders returning id) select * from gone",
        "with one as (select 1) delete from orders returning id",
        "select * into copy from orders",
        "drop table orders",
        "commit",
        "pragma writable_schema = 1",
        "pragma hard_heap_limit = 1",
        &format!("attach '{}' as other", elsewhere.display()),
        &format!("vacuum into '{}'", elsewhere.display()),
        &format!("copy orders to '{}'", elsewhere.display()),
    ] {
        assert_has(
            &shop.ask(1, sql)["error"],
            &["The statement on `shop` failed"],
        );
    }
    for sql in [
        "select 1; delete from orders",
        "commit; delete from orders",
        "",
    ] {
        assert_has(&shop.ask(2, sql)["error"], &["Pass one SQL statement"]);
    }
    shop.define("sneak", "delete from orders returning id", "");
    assert_has(
        &call(&shop.project, 1, "sneak", json!({}))["error"],
        &["effect: write"],
    );
    assert!(!elsewhere.exists());
    shop.assert_unchanged();
}

fn a_read_stops_at_its_row_limit_and_at_its_time(shop: &Shop) {
    let endless = "with recursive n(i) as (select 1 union all select i + 1 from n)";
    let reply = shop.ask(0, &format!("{endless} select i from n"));
    assert_eq!(reply["result"].as_array().unwrap().len(), 100);
    assert_has(&reply["incomplete"], &["only the first 100 rows"]);
    assert_eq!(
        shop.ask(0, &format!("{endless} select i from n limit 100"))
            .get("incomplete"),
        None
    );
    shop.project.write(
        "tools/ask.yaml",
        tool("sql: {database: shop, query_from: sql, timeout: 200ms}"),
    );
    assert_has(
        &shop.ask(1, &format!("{endless} select count(*) from n"))["error"],
        &["200ms", "`timeout`"],
    );
}

fn a_write_says_what_it_changed_and_a_failed_one_changes_nothing(shop: &Shop) {
    shop.define(
        "bad",
        "insert into orders values (4, 'cy', 1), (1, 'twin', 1)",
        "effect: write",
    );
    call(&shop.project, 1, "bad", json!({}));
    shop.assert_unchanged();
    assert_eq!(
        shop.execute("update orders set total = total where customer = 'ada'"),
        json!({"rowsAffected": 2, "rows": []})
    );
    let sql = "sql: {database: shop, query: 'update orders set total = :total returning total', max_rows: 2}";
    shop.project
        .write("tools/set.yaml", tool(&format!("effect: write\n{sql}")));
    let reply = call(&shop.project, 0, "set", json!({"total": 7}));
    assert_eq!(
        reply["result"],
        json!({"rowsAffected": 3, "rows": [{"total": 7}, {"total": 7}]})
    );
    assert_has(&reply["incomplete"], &["carried out whole"]);
    assert_eq!(
        shop.ask(0, "select sum(total) as total from orders")["result"][0]["total"],
        21
    );
}

fn a_dry_run_prepares_a_write(shop: &Shop) {
    shop.define("wipe", "delete from orders where id > :id", "effect: write");
    shop.define("typo", "delete from ordres", "effect: write");
    assert_eq!(
        shop.project
            .json(0, &["test-tool", "wipe", "id:=0", "--dry-run"])["result"],
        json!({"dry_run": true})
    );
    assert_has(
        &shop.project.json(1, &["test-tool", "typo", "--dry-run"])["error"],
        &["ordres"],
    );
    shop.assert_unchanged();
}

fn params_bind_the_user(shop: &Shop) {
    let sql = "sql: {database: shop, query: 'select id from orders where :who is null or customer = :who', params: {who: '{{ user.id }}'}}";
    shop.project.write("tools/mine.yaml", tool(sql));
    assert_eq!(
        shop.project
            .json(0, &["test-tool", "mine", "who=ada", "--user", "bob"])["result"],
        json!([{"id": 2}])
    );
    assert_has(
        &shop.project.json(2, &["test-tool", "mine", "who=ada"])["error"],
        &["Name the user"],
    );
}

fn columns_of_one_name_are_all_kept(shop: &Shop) {
    let reply = shop.ask(
        0,
        "select a.id, b.id, 'x' as result from orders a join orders b on b.id = a.id + 2",
    );
    assert_eq!(
        reply["result"],
        json!([{"id": 1, "id_2": 3, "result": "x"}])
    );
}

#[test]
fn sqlite_gives_its_values_as_they_were_declared() {
    let shop = Shop::on_sqlite();
    shop.execute("create table t (big integer, real real, digits text, doc json, flag boolean, bytes blob, day date)");
    shop.define("add", "insert into t values (:big, :real, :digits, :doc, :flag, x'00ff', '2026-01-31') returning *", "effect: write");
    let args = r#"{"big":9007199254740993,"real":0.1,"digits":123456789012345678901.25,"doc":{"a":[1]},"flag":true}"#;
    call(&shop.project, 0, "add", args.parse().unwrap());
    let row = r#"[{"big":9007199254740993,"real":0.1,"digits":"123456789012345678901.25","doc":{"a":[1]},"flag":true,"bytes":"\\x00ff","day":"2026-01-31"}]"#;
    assert_eq!(shop.ask(0, "select * from t")["result"].to_string(), row);
}

#[test]
fn a_database_that_cannot_be_reached_says_so_without_its_url() {
    for (url, said) in [
        (
            "postgres://robot:hunter2-9d8f7a@127.0.0.1:1/shop",
            "cannot be reached",
        ),
        (
            "postgres://robot:hunter2@9d8f7a@127.0.0.1:1/shop",
            "write @ as %40",
        ),
        (
            "mysql://robot:hunter2-9d8f7a@127.0.0.1:1/shop",
            "must look like postgres://",
        ),
        ("sqlite:hunter2.db", "no SQLite file"),
    ] {
        let project = Project::new("databases: {shop: {url: '{{ env.SHOP }}'}}")
            .with(".env", format!("SHOP={url}"))
            .with(
                "tools/one.yaml",
                tool("sql: {database: shop, query: select 1}"),
            );
        let output = project.tm(&["test-tool", "one", "--verbose"]).exits(1);
        let all = output.stdout + &output.stderr;
        assert_has(&all, &[said]);
        assert!(
            !(all + &project.stored_text()).contains("hunter2")
                && !project.path("hunter2.db").exists()
        );
    }
}

#[test]
fn mistakes_in_a_tool_are_found_before_it_runs() {
    let shop = Shop::on_sqlite();
    for (file, said) in [
        (
            "sql: {database: shop, query: 'select {{ args.id }}'}",
            "no value is pasted",
        ),
        (
            "sql: {database: shop, query: 'select :idd'}",
            "Did you mean `id`",
        ),
        (
            "sql: {database: shop, query: 'select 1; select 2'}",
            "more than one statement",
        ),
        (
            "sql: {database: shp, query: select 1}",
            "Did you mean `shop`",
        ),
        (
            "sql: {database: shop, query_from: id}\neffect: write",
            "only a read",
        ),
        (
            "sql: {database: shop, query: select 1, params: {who: x}}",
            "does not use `who`",
        ),
        (
            "sql: {database: shop, query: select 1}\ncommand: {run: [ls]}",
            "does not go with `sql`",
        ),
    ] {
        shop.project.write(
            "tools/t.yaml",
            format!("description: Works\nparameters: {{properties: {{id: {{}}}}}}\n{file}"),
        );
        assert_has(
            &call(&shop.project, 2, "t", json!({}))["error"],
            &["tools/t.yaml", said],
        );
    }
}

#[test]
fn a_password_in_tm_yaml_is_refused_and_not_shown() {
    for (url, code) in [
        ("postgres://robot:zq7x@localhost/shop", 2),
        ("postgres://robot@{{ env.HOST }}/shop?password=zq7x", 2),
        ("postgres://robot:{{ secrets.WORD }}@localhost:5432/shop", 0),
    ] {
        let project = Project::new(&format!("databases: {{shop: {{url: '{url}'}}}}"));
        let said = project.json(code, &["sync"]).to_string();
        assert_eq!(said.contains("holds a password"), code == 2, "{said}");
        assert!(!said.contains("zq7x"), "{said}");
    }
    let misplaced = Project::new("databases: {shop: 'postgres://robot:zq7x@localhost/shop'}");
    assert_has(&misplaced.json(2, &["check"]), &["postgres://[redacted]'"]);
}

#[test]
fn a_row_of_large_values_is_refused_before_all_are_read() {
    let shop = Shop::on_sqlite();
    for (columns, said) in [(3, "its first row has more than"), (500, "too large")] {
        let blobs = vec!["zeroblob(30000000)"; columns].join(", ");
        assert_has(&shop.ask(1, &format!("select {blobs}"))["error"], &[said]);
    }
}

#[test]
fn mistakes_that_would_match_no_row_are_named() {
    let shop = Shop::on_sqlite();
    shop.define("some", "select id from orders where id IN ( :ids )", "");
    assert_eq!(
        call(&shop.project, 0, "some", json!({"ids": 1}))["result"],
        json!([{"id": 1}])
    );
    assert_has(
        &call(&shop.project, 2, "some", json!({"ids": [1, 2]}))["error"],
        &["json_each(:ids)"],
    );
    shop.define(
        "like",
        "select id from orders where customer like '%:who%'",
        "",
    );
    assert_has(
        &shop.project.json(0, &["check"])["problems"],
        &["binds nothing within quotes"],
    );
}
