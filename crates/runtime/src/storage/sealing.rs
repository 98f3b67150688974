//! Encrypts the credentials that a run has met, so that it can go on after it has waited.
//!
//! The key is never in the store, so neither that nor an export gives them away.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcetera::BaseStrategy;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

const VARIABLE: &str = "TM_ENCRYPTION_KEY";
const SHORTEST: usize = 16;

type Failure = Box<dyn std::error::Error>;

/// The user's own key, which is made on first use.
fn key_from_file() -> Result<Vec<u8>, Failure> {
    let folder = etcetera::choose_base_strategy()?
        .data_dir()
        .join("toolmill");
    let path = folder.join("encryption-key");
    if !path.exists() {
        std::fs::create_dir_all(&folder)?;
        let fresh: [u8; 32] = generate(&SystemRandom::new())
            .map_err(|_| "there is no randomness")?
            .expose();
        // A temporary file is its owner's alone.
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(STANDARD.encode(fresh).as_bytes())?;
        file.as_file().sync_all()?;
        // Of two processes that make one, the first wins.
        let _ = file.persist_noclobber(&path);
    }
    Ok(std::fs::read(path)?)
}

fn key() -> Result<LessSafeKey, Failure> {
    let secret = match std::env::var_os(VARIABLE).filter(|it| !it.is_empty()) {
        Some(given) => given.into_encoded_bytes(),
        None => key_from_file()?,
    };
    if secret.len() < SHORTEST {
        return Err(format!("the key has fewer than {SHORTEST} characters").into());
    }
    let key = UnboundKey::new(&CHACHA20_POLY1305, &Sha256::digest(secret.trim_ascii()));
    Ok(LessSafeKey::new(key.map_err(|_| "the key does not fit")?))
}

/// `values` as text that opens only for the run `run_id`. `None` if there are none.
pub(crate) fn seal(run_id: &str, values: &Map<String, Value>) -> Result<Option<String>, String> {
    let encrypt = || -> Result<String, Failure> {
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new())
            .map_err(|_| "there is no randomness")?
            .expose();
        let mut data = serde_json::to_vec(values)?;
        let sealed = key()?.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(run_id),
            &mut data,
        );
        sealed.map_err(|_| "they are too large")?;
        Ok(STANDARD.encode([&nonce[..], &data].concat()))
    };
    (!values.is_empty()).then(encrypt).transpose().map_err(|error| {
        format!("The credentials that the run has met cannot be kept with it: {error}. It may fail if another process continues it. Set {VARIABLE} to a long random text.")
    })
}

pub(crate) fn unseal(run_id: &str, sealed: &str) -> Result<Map<String, Value>, String> {
    let decrypt = || {
        let mut bytes = STANDARD.decode(sealed).ok()?;
        let (nonce, data) = bytes.split_first_chunk_mut()?;
        let plain = key().ok()?.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::from(run_id),
            data,
        );
        serde_json::from_slice(plain.ok()?).ok()
    };
    decrypt().ok_or_else(|| {
        format!("The credentials that it had met were encrypted with another key. Resume it where it started, and give all replicas the same {VARIABLE}.")
    })
}
