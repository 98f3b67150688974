//! A hub on the loopback interface that serves the tiny model, and misbehaves on request.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use toolmill_local::Settings;

use crate::support::{Caller, offline};
use crate::tiny_model;

/// What goes wrong with one request for the weights.
#[derive(Clone, Copy)]
pub enum HubFault {
    Status(StatusCode),
    DropAfter(usize),
    IgnoreRange,
    FlipByte,
    ExtraByte,
}

#[derive(Default)]
pub struct Served {
    folder: PathBuf,
    pub faults: VecDeque<HubFault>,
    /// Where each request for the weights asked to start.
    pub offsets: Vec<usize>,
    pub authorization: Option<String>,
}

type Shared = Arc<Mutex<Served>>;

pub struct MockHub {
    pub root: TempDir,
    pub settings: Settings,
    served: Shared,
}

impl MockHub {
    pub async fn start(faults: &[HubFault]) -> Self {
        let root = TempDir::new().unwrap();
        let folder = root.path().join("served");
        tiny_model::write(&folder, 1);
        let served = Arc::new(Mutex::new(Served {
            folder,
            faults: faults.iter().copied().collect(),
            ..Served::default()
        }));
        let router = Router::new()
            .route("/api/models/acme/tiny/tree/main", get(listing))
            .route("/acme/tiny/resolve/main/{name}", get(file))
            .with_state(served.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = Settings {
            hub: format!("http://{}/", listener.local_addr().unwrap()),
            offline: false,
            ..offline(root.path())
        };
        tokio::spawn(async { axum::serve(listener, router).await });
        Self {
            root,
            settings,
            served,
        }
    }

    /// A caller with nothing in memory, as in a new process.
    pub fn caller(&self) -> Caller {
        Caller::in_folder(self.root.path(), "acme/tiny", self.settings.clone())
    }

    pub fn served(&self) -> MutexGuard<'_, Served> {
        self.served.lock().unwrap()
    }

    pub fn original(&self, name: &str) -> PathBuf {
        self.served().folder.join(name)
    }

    pub fn cached(&self, name: &str) -> PathBuf {
        self.settings
            .cache_dir
            .join("models/acme/tiny@main")
            .join(name)
    }
}

async fn listing(State(served): State<Shared>) -> Json<Value> {
    let entries = served
        .lock()
        .unwrap()
        .folder
        .read_dir()
        .unwrap()
        .map(|entry| {
            let entry = entry.unwrap();
            let name = entry.file_name().into_string().unwrap();
            let bytes = std::fs::read(entry.path()).unwrap();
            let oid: String = Sha256::digest(&bytes)
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect();
            let lfs = name.ends_with(".safetensors").then(|| json!({"oid": oid}));
            json!({"type": "file", "path": name, "size": bytes.len(), "lfs": lfs})
        });
    Json(entries.collect())
}

async fn file(
    State(served): State<Shared>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Response {
    let mut served = served.lock().unwrap();
    let text = |name| Some(headers.get(name)?.to_str().unwrap());
    served.authorization = text(header::AUTHORIZATION).map(str::to_owned);
    let mut bytes = std::fs::read(served.folder.join(&name)).unwrap();
    if !name.ends_with(".safetensors") {
        return bytes.into_response();
    }
    let size = bytes.len();
    let offset = text(header::RANGE).map_or(0, |range| {
        range
            .trim_start_matches("bytes=")
            .trim_end_matches('-')
            .parse()
            .unwrap()
    });
    served.offsets.push(offset);
    let fault = served.faults.pop_front();
    match fault {
        Some(HubFault::Status(status)) => return status.into_response(),
        Some(HubFault::IgnoreRange) => return bytes.into_response(),
        Some(HubFault::FlipByte) => bytes[size - 1] ^= 1,
        Some(HubFault::ExtraByte) => bytes.push(0),
        Some(HubFault::DropAfter(_)) | None => {}
    }
    let rest = bytes.split_off(offset);
    let body = match fault {
        Some(HubFault::DropAfter(count)) => {
            let failure = stream::once(async {
                // Lets the server flush what came before.
                tokio::task::yield_now().await;
                Err(std::io::Error::other("dropped"))
            });
            Body::from_stream(stream::iter([Ok(rest[..count].to_vec())]).chain(failure))
        }
        _ => Body::from(rest),
    };
    if offset == 0 {
        return body.into_response();
    }
    let range = format!("bytes {offset}-{}/{size}", size - 1);
    (
        StatusCode::PARTIAL_CONTENT,
        [(header::CONTENT_RANGE, range)],
        body,
    )
        .into_response()
}
