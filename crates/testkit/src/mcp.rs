//! A JSON-RPC client on a server's stdio. The official clients are run by checks/mcp.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use crate::PATIENCE;

pub struct Mcp {
    pub child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<String>,
    unclaimed: Vec<Value>,
    last_id: u64,
}

impl Mcp {
    /// Starts the server, and says nothing yet.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            stdout
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            stdin: child.stdin.take(),
            child,
            lines,
            unclaimed: Vec::new(),
            last_id: 0,
        }
    }

    /// Starts the server, and shakes hands as revision 2025-11-25.
    pub fn start(command: &mut Command) -> Self {
        let mut client = Self::spawn(command);
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "0"},
        });
        let greeting = client.request("initialize", hello);
        assert_eq!(greeting["result"]["protocolVersion"], "2025-11-25");
        client.notify("notifications/initialized", json!({}));
        client
    }

    pub fn write_line(&mut self, line: &str) {
        writeln!(self.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write_line(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    /// Sends a request without waiting, and returns its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.write_line(&request.to_string());
        self.last_id
    }

    /// The first message that is wanted, or `None` if the server ends first. Any other output fails.
    pub fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        loop {
            if let Some(index) = self.unclaimed.iter().position(&is_wanted) {
                return Some(self.unclaimed.remove(index));
            }
            let line = match self.lines.recv_timeout(PATIENCE) {
                Err(std::sync::mpsc::RecvTimeoutError::Timeout) => panic!("the server is silent"),
                received => received.ok()?,
            };
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            assert_eq!(message["jsonrpc"], "2.0", "not JSON-RPC: {line}");
            self.unclaimed.push(message);
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.receive(|message| message["id"] == id).unwrap()
    }

    /// A workbench tool's reply, having checked what the contract says of every one.
    #[track_caller]
    pub fn call(&mut self, tool: &str, args: Value) -> Value {
        let mut response = self.request("tools/call", json!({"name": tool, "arguments": args}));
        assert!(response["result"].is_object(), "{response}");
        let mut result = response["result"].take();
        let reply = result["structuredContent"].take();
        let text: Value =
            serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!(text, reply);
        assert_eq!(result["isError"] == true, reply["status"] == "error");
        assert!(reply["timestamp"].is_string(), "{reply}");
        reply
    }

    #[track_caller]
    pub fn ok(&mut self, tool: &str, args: Value) -> Value {
        let reply = self.call(tool, args);
        assert_eq!(reply["status"], "success", "{reply}");
        reply
    }

    /// The text of the error.
    #[track_caller]
    pub fn error(&mut self, tool: &str, args: Value) -> String {
        let reply = self.call(tool, args);
        assert_eq!(reply["status"], "error", "{reply}");
        reply["error"].as_str().unwrap().to_owned()
    }

    /// Closes stdin, as a client does to leave, and returns the exit code.
    pub fn close(&mut self) -> Option<i32> {
        self.stdin = None;
        self.child.wait().unwrap().code()
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
