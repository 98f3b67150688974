//! What only PostgreSQL has: its types, its functions and its connections.

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, assert_has};

use crate::support::*;

#[test]
#[ignore = "checks/postgres runs it"]
fn on_postgres_every_type_goes_in_and_comes_out_as_a_model_would_write_it() {
    let shop = Shop::on_postgres();
    shop.execute("create type mood as enum ('glad', 'sad')");
    shop.execute("create table t (big bigint, exact numeric, real float8, day date, at timestamptz, span interval, doc jsonb, word jsonb, tags text[], grid int[], moods mood[], mood mood, id uuid, flag boolean, bytes bytea, net inet, nothing text)");
    let row = r#"{"big":9007199254740993,"exact":123456789012345678901234567890.123456789012345678900,"real":0.1,"day":"2026-01-31","at":"2026-01-31T09:30:00.25+00:00","span":"3 days","doc":{"a":[1,null]},"word":"plain","tags":["a\"b","c\\d,e",null,"NULL"],"grid":[[1,2],[3,4]],"moods":["glad"],"mood":"sad","id":"0b0e5d0a-5f0b-4c1e-9a57-3c1f6a0e9d42","flag":true,"bytes":"\\x00ff","net":"10.0.0.1","nothing":null}"#;
    let args: Value = row.parse().unwrap();
    let names = Vec::from_iter(
        args.as_object()
            .unwrap()
            .keys()
            .map(|name| format!(":{name}")),
    );
    shop.define(
        "add",
        &format!("insert into t values ({}) returning *", names.join(", ")),
        "effect: write",
    );
    assert_eq!(
        call(&shop.project, 0, "add", args)["result"]["rows"][0].to_string(),
        row
    );
    assert_eq!(shop.ask(0, "table t")["result"][0].to_string(), row);
    shop.define(
        "some",
        "select id from orders where id = any(:ids) order by id desc",
        "",
    );
    assert_eq!(
        call(&shop.project, 0, "some", json!({"ids": [1, 3]}))["result"],
        json!([{"id": 3}, {"id": 1}])
    );
}

#[test]
#[ignore = "checks/postgres runs it"]
fn on_postgres_no_function_writes_within_a_read() {
    let shop = Shop::on_postgres();
    shop.execute("create sequence numbers");
    shop.execute(
        "create function wipe() returns int language sql as $$ delete from orders; select 1 $$",
    );
    shop.execute("create procedure escape(inout done int) language plpgsql as $$ begin commit; set transaction read write; delete from orders; end $$");
    for sql in [
        "select wipe()",
        "select nextval('numbers')",
        "select set_config('transaction_read_only', 'off', true), wipe()",
        "explain analyze delete from orders",
        "do $$ begin commit; delete from orders; end $$",
        "call escape(1)",
        "select * from orders for update",
    ] {
        shop.ask(1, sql);
    }
    shop.assert_unchanged();
    assert_has(
        &shop.ask(0, "explain select * from orders")["result"],
        &["Seq Scan"],
    );
    let moved = "with gone as (delete from orders where id = 1 returning *) insert into orders select id + 10, customer, total from gone returning id";
    assert_eq!(
        shop.execute(moved),
        json!({"rowsAffected": 1, "rows": [{"id": 11}]})
    );
}

#[test]
#[ignore = "checks/postgres runs it"]
fn on_postgres_a_kept_connection_carries_nothing_over_and_is_replaced_if_it_dies() {
    let shop = Shop::on_postgres();
    let mut mcp = Mcp::start(&mut shop.project.command(&["mcp"]));
    let mut ask = |sql: &str| {
        mcp.call("test_tool", json!({"tool": "ask", "args": {"sql": sql}}))["result"][0].clone()
    };
    let first = ask(
        "select pg_backend_pid() as id, set_config('search_path', 'nowhere', false), pg_advisory_lock(7)::text",
    );
    ask("select nonsense");
    let locks = "select pg_backend_pid() as id, count(*) as locks from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()";
    assert_eq!(ask(locks), json!({"id": first["id"], "locks": 0}));

    let order = "select * from orders where id = 1";
    assert_eq!(ask(order)["total"], 10);
    shop.execute("alter table orders rename total to amount");
    assert_eq!(
        ask(order),
        json!({"id": 1, "customer": "ada", "amount": 10})
    );
    shop.execute(&format!(
        "select pg_terminate_backend({}, 60000)",
        first["id"]
    ));
    assert_eq!(ask(order)["amount"], 10);
}

#[test]
#[ignore = "checks/postgres runs it"]
fn on_postgres_the_next_caller_finds_nothing_of_a_write_or_of_anothers_statement() {
    let shop = Shop::on_postgres();
    shop.define(
        "leave",
        "select set_config('app.user', 'ada', false), pg_advisory_lock(5)::text",
        "effect: write",
    );
    let mut mcp = Mcp::start(&mut shop.project.command(&["mcp"]));
    mcp.ok("test_tool", json!({"tool": "leave", "args": {}}));
    let mut ask = |sql: &str| {
        mcp.ok("test_tool", json!({"tool": "ask", "args": {"sql": sql}}))["result"].take()
    };
    ask("select 'quokka' as animal");
    let left = "select current_setting('app.user') as who, (select count(*) from orders) as orders,
        (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()) as locks,
        (select count(*) from pg_prepared_statements where statement like '%quok' || 'ka%') as statements";
    assert_eq!(
        ask(left),
        json!([{"who": "", "orders": 3, "locks": 0, "statements": 0}])
    );
}

#[test]
#[ignore = "checks/postgres runs it"]
fn on_postgres_a_read_that_stays_prepared_still_cannot_write_and_outlives_its_connection() {
    let shop = Shop::on_postgres();
    shop.execute("create function maybe(wipe boolean) returns int language plpgsql as $$ begin if wipe then delete from orders; end if; return pg_backend_pid(); end $$");
    shop.define("maybe", "select maybe(:wipe) as id", "");
    let mut mcp = Mcp::start(&mut shop.project.command(&["mcp"]));
    let mut maybe = |wipe: bool| {
        mcp.call(
            "test_tool",
            json!({"tool": "maybe", "args": {"wipe": wipe}}),
        )
    };
    let first = maybe(false)["result"][0]["id"].clone();
    assert_eq!(maybe(false)["result"][0]["id"], first);
    shop.execute(&format!("select pg_terminate_backend({first}, 60000)"));
    assert!(
        maybe(false)["result"][0]["id"]
            .as_u64()
            .is_some_and(|id| first != id)
    );
    assert_has(&maybe(true), &["read-only"]);
    shop.assert_unchanged();
}
