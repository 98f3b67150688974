//! The tasks, with their last and next runs.

use toolmill_api::runs::InspectAgentDebug;
use toolmill_api::tasks::{ListTasks, RunTask, TaskSummary};

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "tasks.html")]
struct List {
    tasks: Vec<TaskSummary>,
    request: ConsoleRequest,
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    let tasks = request.perform(ListTasks {}).await?.tasks;
    Ok(View::new("Tasks", &List { tasks, request }))
}
