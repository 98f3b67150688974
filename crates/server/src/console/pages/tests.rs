//! What the latest runs of the tests found.

use askama::Template;
use serde_json::{Value, json};
use toolmill_workbench::Result;

use crate::console::fields::Fields;
use crate::console::shell::View;
use crate::console::visit::{PAGE, Pager, Visit};

#[derive(Template)]
#[template(path = "tests.html")]
struct Results<'a> {
    found: &'a Value,
    report: &'a Value,
    failed: Vec<&'a Value>,
    passed: Vec<&'a Value>,
    pager: Pager,
}

pub async fn results(visit: Visit) -> Result<View> {
    let args = json!({"reportId": visit.given("report"), "limit": PAGE, "offset": visit.offset()});
    let found = &visit.ask("get_test_results", args).await?;
    let (failed, passed) = (found.list("cases").iter()).partition(|it| it["status"] == "failed");
    let page = Results {
        found,
        report: &found["report"],
        failed,
        passed,
        pager: Pager::new(&visit, found),
    };
    Ok(View::new("Tests", &page))
}
