//! `tm import sql`.

use serde_json::json;
use toolmill_testkit::{assert_has, column};

use crate::support::*;

on_both_databases!(each_tool_that_is_written_works_and_an_edit_is_kept);

fn each_tool_that_is_written_works_and_an_edit_is_kept(shop: &Shop) {
    let project = &shop.project;
    let key = if shop.is_postgres {
        "integer generated always as identity primary key"
    } else {
        "integer primary key"
    };
    shop.execute(&format!(r#"create table "line ""items""" (id {key}, "order" integer not null references orders, "für: wen" text, "offset" integer, state text not null default 'new')"#));
    shop.execute("create view large as select * from orders where total > 15");
    let only = ["import", "sql", "shop", "--only", "orders,large,line*"];
    assert_eq!(
        project.json(0, &[&only[..], &["--dry-run"]].concat())["imported"],
        5
    );
    assert!(!project.path("tools/shop").exists());
    let imported = project.json(0, &[&only[..], &["--writes"]].concat());
    assert_eq!(imported["imported"], 11, "{imported:#}");
    assert_eq!(project.json(0, &["check"])["problems"], json!([]));

    let result =
        |name: &str, args| call(project, 0, &format!("shop_{name}"), args)["result"].take();
    assert_eq!(
        column(&result("list_orders", json!({"offset": 1})), "id"),
        json!([2, 3])
    );
    assert_eq!(result("list_large", json!({})).as_array().unwrap().len(), 2);
    let added = &result("insert_line_items", json!({"order": 3, "fur_wen": "Ada"}))["rows"][0];
    assert_eq!(
        *added,
        json!({"id": 1, "order": 3, "für: wen": "Ada", "offset": null, "state": "new"})
    );
    result("update_line_items", json!({"id": 1, "offset_": 2}));
    let row = &result("get_line_items", json!({"id": 1}))[0];
    assert_eq!(
        (&row["offset"], &row["für: wen"]),
        (&json!(2), &json!("Ada"))
    );
    assert_eq!(result("list_line_items", json!({"order": 2})), json!([]));
    assert_eq!(
        result("delete_line_items", json!({"id": 1}))["rowsAffected"],
        1
    );
    assert_has(
        &project.read("tools/shop/shop_delete_orders.yaml"),
        &["approval: true"],
    );

    let edited = project
        .read("tools/shop/shop_get_orders.yaml")
        .replace("Get one", "Fetch one");
    project.write("tools/shop/shop_get_orders.yaml", &edited);
    shop.execute("drop view large");
    let again = project.json(0, &only);
    assert_eq!(
        (&again["kept"], &again["gone"]),
        (&json!(["shop_get_orders"]), &json!(["shop_list_large"]))
    );
    assert_eq!(project.read("tools/shop/shop_get_orders.yaml"), edited);
}

#[test]
fn a_broken_view_is_left_out_and_a_type_is_known_by_its_whole_name() {
    let shop = Shop::on_sqlite();
    shop.execute("create table parts (code interior_code primary key)");
    shop.execute("create view broken as select * from orders");
    shop.execute("drop table orders");
    assert_eq!(
        shop.project.json(0, &["import", "sql", "shop"])["imported"],
        2
    );
    call(&shop.project, 0, "shop_get_parts", json!({"code": "a"}));
}

#[test]
fn bytes_and_json_go_back_as_they_came() {
    let shop = Shop::on_sqlite();
    shop.execute("create table files (hash blob primary key, meta json)");
    shop.project.json(0, &["import", "sql", "shop", "--writes"]);
    let added = shop.project.json(
        0,
        &[
            "test-tool",
            "shop_insert_files",
            r"hash=\x00ff",
            "meta=[1,2]",
        ],
    );
    assert_eq!(added["args"]["meta"], json!([1, 2]));
    assert_eq!(
        shop.ask(0, "select typeof(hash) as kind from files")["result"][0]["kind"],
        "blob"
    );
    let row = call(
        &shop.project,
        0,
        "shop_get_files",
        json!({"hash": r"\x00ff"}),
    );
    assert_eq!(row["result"], json!([{"hash": r"\x00ff", "meta": [1, 2]}]));
    call(&shop.project, 2, "shop_get_files", json!({"hash": "00ff"}));
}

#[test]
fn only_selects_tables_in_any_case() {
    let shop = Shop::on_sqlite();
    shop.execute("create table Refunds (id integer primary key)");
    for only in ["refunds", "ORD*"] {
        let args = ["import", "sql", "shop", "--dry-run", "--only", only];
        assert_eq!(shop.project.json(0, &args)["imported"], 2, "{only}");
    }
}

#[test]
fn a_database_whose_name_cannot_start_a_tools_is_to_be_renamed() {
    let project = Shop::on_sqlite().project;
    project.edit("tm.yaml", "{shop:", "{shop.eu:");
    let refused = project.tm(&["import", "sql", "shop.eu"]).exits(2).stderr;
    assert_has(&refused, &["'shop.eu'", "Rename that entry of `databases`"]);
}
