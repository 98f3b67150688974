//! A person's login, kept in a private file of theirs and renewed by whichever process needs it.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_payload::hash_of;
use toolmill_secrets::Redactor;
use toolmill_transport::oauth::Client;
use toolmill_transport::{Rules, Transport};
use url::Url;

use super::cache::usable_life;
use super::oauth::TokenRequest;
use crate::body::Field;

const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(120);

/// What `tm login` obtained. It has the endpoints too, so that no edit of tm.yaml can redirect a refresh.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredLogin {
    pub issuer: Option<String>,
    pub client_id: String,
    pub scopes: Vec<String>,
    client_secret: Option<String>,
    secret_in_body: bool,
    token_url: String,
    revocation_url: Option<String>,
    resource: Option<String>,
    access_token: String,
    refresh_token: Option<String>,
    /// In milliseconds since 1970. Without it, the token is used until it is refused.
    usable_until: Option<u64>,
}

fn now() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.unwrap_or_default().as_millis() as u64
}

impl StoredLogin {
    /// The login of `client`, which asked for `scopes` and got `reply`.
    pub fn new(client: &Client, scopes: &[String], reply: &Value) -> Self {
        let granted = reply["scope"]
            .as_str()
            .map(|text| text.split_whitespace().map(str::to_owned));
        let mut login = Self {
            issuer: client.issuer.clone(),
            client_id: client.id.clone(),
            scopes: granted.map_or_else(|| scopes.to_vec(), Iterator::collect),
            client_secret: client.secret.clone(),
            secret_in_body: client.secret_in_body,
            token_url: client.token_url.to_string(),
            revocation_url: client.revocation_url.as_ref().map(Url::to_string),
            resource: client.resource.clone(),
            ..Self::default()
        };
        login.take_tokens(reply);
        login
    }

    fn take_tokens(&mut self, reply: &Value) {
        self.access_token = reply["access_token"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        // A server that does not rotate its refresh tokens sends none.
        if let Some(token) = reply["refresh_token"].as_str() {
            self.refresh_token = Some(token.to_owned());
        }
        self.usable_until = usable_life(reply).map(|life| now() + life.as_millis() as u64);
    }

    fn is_usable(&self) -> bool {
        self.usable_until.is_none_or(|until| now() < until)
    }

    fn protect(&self, redactor: &Redactor) {
        let secrets = self.refresh_token.iter().chain(&self.client_secret);
        secrets
            .chain([&self.access_token])
            .for_each(|secret| redactor.add(secret));
    }

    fn request(&self, url: &str, fields: Vec<Field>) -> Option<TokenRequest> {
        Some(TokenRequest {
            url: url.parse().ok()?,
            client_id: self.client_id.clone(),
            client_secret: self.client_secret.clone(),
            fields,
            tries: if self.secret_in_body {
                &[false]
            } else {
                &[true]
            },
        })
    }

    fn refresh_request(&self) -> Option<TokenRequest> {
        let mut fields = vec![
            Field::single("grant_type", "refresh_token"),
            Field::single("refresh_token", self.refresh_token.as_ref()?),
        ];
        fields.extend(self.resource.iter().map(|it| Field::single("resource", it)));
        self.request(&self.token_url, fields)
    }

    /// Asks the authorization server to end the login, if it offers that.
    pub async fn revoke(
        &self,
        transport: &Transport,
        rules: &Rules,
        redactor: &Redactor,
    ) -> Result<(), String> {
        self.protect(redactor);
        let token = self.refresh_token.as_ref().unwrap_or(&self.access_token);
        let url = self.revocation_url.as_ref();
        let Some(request) =
            url.and_then(|url| self.request(url, vec![Field::single("token", token)]))
        else {
            return Ok(());
        };
        match request.send(transport, rules, redactor).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, body) => Err(format!(
                "It answered {status}: {}.",
                request.quoted(&body, redactor)
            )),
        }
    }
}

/// The place of one login.
#[derive(Clone)]
pub(super) struct LoginFile {
    name: String,
    path: PathBuf,
}

impl LoginFile {
    /// The login of `name` at `url`. At any other URL it is another file, so its tokens go nowhere else.
    pub fn of(name: &str, url: &Url) -> Result<Self, String> {
        let folders = etcetera::choose_base_strategy()
            .map_err(|_| "There is no home folder to keep logins in. Set HOME.".to_owned())?;
        let file = format!("{}.json", hash_of(&format!("{name} {url}")));
        Ok(Self {
            name: name.to_owned(),
            path: folders.data_dir().join("toolmill/logins").join(file),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn file_error(&self, error: io::Error) -> String {
        format!(
            "{} cannot be used: {error}. Check that folder, or name another with XDG_DATA_HOME.",
            self.path.display()
        )
    }

    /// The login. One that is damaged or out of reach counts as none, which `tm login` then replaces or reports.
    pub fn read(&self) -> Option<StoredLogin> {
        let login: StoredLogin = serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()?;
        (!login.access_token.is_empty()).then_some(login)
    }

    /// Keeps every other change out, of this process or another, until the file that it gives is dropped.
    async fn lock(&self) -> Result<File, String> {
        let mut folder = DirBuilder::new();
        let made = folder.mode(0o700).recursive(true).create(self.folder());
        let lock = made.and_then(|()| File::create(self.path.with_extension("lock")));
        let (lock, began) = (
            lock.map_err(|error| self.file_error(error))?,
            Instant::now(),
        );
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(self.file_error(error)),
                Err(TryLockError::WouldBlock) if began.elapsed() > LONGEST_LOCK_WAIT => {
                    return Err("Another tm has been renewing it for two minutes. End that one, or try again.".to_owned());
                }
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(10)).await
                }
            }
        }
    }

    /// Replaces the file at once, so that a reader needs no lock. A temporary file has the mode 0600.
    fn write(&self, login: &StoredLogin) -> Result<(), String> {
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(self.folder())?;
            file.write_all(&serde_json::to_vec(login)?)?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            Ok(())
        };
        write().map_err(|error| self.file_error(error))
    }

    pub async fn save(&self, login: &StoredLogin) -> Result<(), String> {
        let _lock = self.lock().await?;
        self.write(login)
    }

    /// Deletes the login, and gives what it was.
    pub async fn remove(&self) -> Result<Option<StoredLogin>, String> {
        if !self.path.exists() {
            return Ok(None);
        }
        let _lock = self.lock().await?;
        let login = self.read();
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.file_error(error)),
            _ => Ok(login),
        }
    }

    /// Has the next use renew the access token, if it is still `refused`. Says whether another can be had.
    pub async fn expire(&self, refused: &[u8]) -> bool {
        let (Ok(_lock), Some(mut login)) = (self.lock().await, self.read()) else {
            return false;
        };
        if login.access_token.as_bytes() != refused {
            return true;
        }
        login.usable_until = Some(0);
        login.refresh_token.is_some() && self.write(&login).is_ok()
    }

    /// A usable access token, and whether it was there already. An error continues "The service `name` ".
    pub async fn access_token(
        &self,
        transport: &Transport,
        rules: &Rules,
        redactor: &Redactor,
    ) -> Result<Option<(String, bool)>, String> {
        match self.read() {
            None => return Ok(None),
            Some(login) if login.is_usable() => {
                login.protect(redactor);
                return Ok(Some((login.access_token, true)));
            }
            Some(_) => {}
        }
        let (file, transport, rules, redactor) =
            (self.clone(), transport.clone(), *rules, redactor.clone());
        // A task of its own, since a call that is cancelled halfway would lose a rotated refresh token.
        let renewal = tokio::spawn(async move { file.renew(&transport, &rules, &redactor).await });
        let renewed = renewal.await.unwrap_or_else(|error| Err(error.to_string()));
        renewed.map_err(|reason| format!("has a login that could not be renewed. {reason}"))
    }

    async fn renew(
        &self,
        transport: &Transport,
        rules: &Rules,
        redactor: &Redactor,
    ) -> Result<Option<(String, bool)>, String> {
        let _lock = self.lock().await?;
        // Whoever held the lock may have renewed it, and a refresh token may work only once.
        let Some(mut login) = self.read() else {
            return Ok(None);
        };
        login.protect(redactor);
        if login.is_usable() {
            return Ok(Some((login.access_token, true)));
        }
        let again = format!("Run `tm login {}`.", self.name);
        let request = login
            .refresh_request()
            .ok_or_else(|| format!("It has expired. {again}"))?;
        let (status, reply) = request.send(transport, rules, redactor).await?;
        if !status.is_success() || !reply["access_token"].is_string() {
            let is_passing = status.is_server_error() || status.as_u16() == 429;
            let said = if status.is_success() {
                "no `access_token`".to_owned()
            } else {
                request.quoted(&reply, redactor)
            };
            let advice = if is_passing {
                "Try again later."
            } else {
                &again
            };
            return Err(format!(
                "Its authorization server answered {status}: {said}. {advice}"
            ));
        }
        login.take_tokens(&reply);
        login.protect(redactor);
        self.write(&login)?;
        Ok(Some((login.access_token, false)))
    }
}
