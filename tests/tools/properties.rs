//! What holds for any argument and any secret.

mod arguments;
mod redaction;
mod requests;

use std::cell::RefCell;

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Request};

use crate::support::Rig;

/// One process for all of a property's cases.
struct Caller {
    rig: Rig,
    mcp: RefCell<Mcp>,
}

impl Caller {
    fn of(rig: Rig) -> Self {
        let mcp = Mcp::start(&mut rig.project.command(&["mcp"])).into();
        Self { rig, mcp }
    }

    /// The reply, and the request if one was sent.
    fn call(&self, args: Value) -> (Value, Option<Request>) {
        let before = self.rig.api.requests().len();
        let call = json!({"tool": "t", "args": args});
        let reply = self.mcp.borrow_mut().call("test_tool", call);
        (reply, self.rig.api.requests().into_iter().nth(before))
    }

    #[track_caller]
    fn sent(&self, args: Value) -> Request {
        let (reply, request) = self.call(args);
        assert_eq!(reply["status"], "success", "{reply}");
        request.unwrap()
    }
}
