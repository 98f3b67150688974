//! The search index, in a store that an earlier release wrote.

use serde_json::json;
use toolmill_testkit::{Served, column};

use crate::support::*;

#[test]
fn an_old_store_gets_an_index_that_viewers_cannot_search_and_pruning_empties() {
    let mock = start_mock();
    let old = include_bytes!("../fixtures/0.1.0-store-8/store.db");
    let project = workspace(&mock).with(".tm/store.db", old);
    let store = rusqlite::Connection::open(project.path(".tm/store.db")).unwrap();
    let copies = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000)
        INSERT INTO runs SELECT 'COPY' || i, i, kind, name, 'success', NULL, NULL, 0, 0, 0, 0, '{}', '[]',
            NULL, '', '', 'clerk kim', NULL, NULL, 0, '', 'ticket-' || i || '. '
        FROM n, (SELECT * FROM runs LIMIT 1)";
    store.execute_batch(copies).unwrap();
    let count = |table: &str| -> i64 {
        let sql = format!("SELECT count(*) FROM {table}");
        store.query_row(&sql, [], |row| row.get(0)).unwrap()
    };
    let new = chat(&project, "About ticket-77.");
    let found = column(&listed(&project, &["--search", "KET-77."]), "debugId");
    assert_eq!(found, json!([new, "COPY77"]));
    assert_eq!(count("search_segments"), 2);

    let served = Served::start(project);
    let viewer = served.client("viewer");
    for (words, count) in [("ticket-77.", 0), ("copy4242", 1), ("kim", 20)] {
        let seen = viewer.get(&format!("/api/v1/runs?search={words}"));
        assert_eq!(seen.is(200).json()["count"], count, "{words}");
    }

    served
        .project
        .json(0, &["store", "prune", "--older-than", "1ms"]);
    let tables = [
        "search_queue",
        "search_segments",
        "search_times",
        "search_postings",
    ];
    assert_eq!(tables.map(count), [0; 4]);
}
