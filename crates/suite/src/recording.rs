//! A case's recording, as it is committed.

use serde::{Deserialize, Serialize};
use toolmill_trace::{Clip, Track, pack, unpack};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    version: u32,
    /// For whoever reads the file.
    case: String,
    /// A replay holds back the same requests as the recorded run did.
    pub dry_run: bool,
    /// One for each repeat.
    takes: Vec<Vec<Clip>>,
}

impl Recording {
    pub fn new(case: &str, dry_run: bool, tapes: impl IntoIterator<Item = Vec<Clip>>) -> Self {
        Self {
            version: FORMAT_VERSION,
            case: case.to_owned(),
            dry_run,
            takes: tapes.into_iter().map(tidy).collect(),
        }
    }

    /// The error says what is wrong, without a full stop.
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let recording = serde_json::from_str::<Self>(text);
        let version = match &recording {
            Ok(recording) => recording.version,
            Err(_) => serde_json::from_str::<Header>(text).map_or(0, |it| it.version),
        };
        if version > FORMAT_VERSION {
            return Err(format!(
                "it has format version {version}, and this tm reads up to {FORMAT_VERSION}; upgrade tm"
            ));
        }
        recording.map_err(|error| error.to_string())
    }

    pub fn into_tapes(self) -> Result<Vec<Vec<Clip>>, String> {
        let tapes = self.takes.into_iter().map(unpack).collect::<Option<_>>();
        tapes.ok_or_else(|| "a `continues` names no earlier model call".to_owned())
    }
}

/// In an order that does not depend on which of two parallel calls ended first.
fn tidy(mut clips: Vec<Clip>) -> Vec<Clip> {
    clips.retain(|clip| !clip.is_made_up());
    clips.sort_by_cached_key(|clip| {
        let turn = clip.request["messages"].as_array().map(Vec::len);
        (clip.track, turn, clip.request.to_string())
    });
    clips.dedup_by(|a, b| a.track == Track::Variable && a == b);
    pack(&clips)
}
