//! The workspace's files and the tool pipeline, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod arguments;
mod auth;
mod check;
mod credentials;
mod curl;
mod dry_run;
mod embedded_errors;
mod fields;
mod files;
mod hooks;
mod hosts;
mod init;
mod lost_writes;
mod mistakes;
mod network;
mod output;
mod paging;
mod partial_lists;
mod properties;
mod real_responses;
mod requests;
mod responses;
mod retries;
mod runs;
mod secrets;
mod sessions;
mod stubs;
mod support;
mod workspace;
