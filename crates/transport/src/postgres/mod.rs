//! Connections to PostgreSQL, for the store and for tools.

mod address;

use std::error::Error as _;
use std::io;

use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Connection, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use address::{Address, parse};

type TlsStream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

/// A client, and the socket that must be polled for it.
type Connected = (Client, Connection<Socket, TlsStream>);

impl Address {
    /// Connects, with no limit on the time. Fails at once if a file of certificates cannot be read.
    pub fn connect(
        &self,
    ) -> Result<impl Future<Output = Result<Connected, Error>> + use<>, String> {
        // It is made for each connection, so that a renewed file of roots needs no restart.
        let tls = MakeRustlsConnect::new(crate::tls::config(&self.trust, &["postgresql"])?);
        let mut config = self.config.clone();
        Ok(async move {
            let outcome = config.connect(tls.clone()).await;
            if config.get_ssl_mode() == SslMode::Prefer
                && outcome.as_ref().is_err_and(may_work_without_tls)
            {
                config.ssl_mode(SslMode::Disable);
                return config.connect(tls).await.or(outcome);
            }
            outcome
        })
    }
}

/// Describes an error without the server's details, which may quote a row.
pub fn reason_of(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// Returns the kind of the I/O error behind `error`. rustls reports what it dislikes as `InvalidData`.
pub fn io_kind(error: &Error) -> Option<io::ErrorKind> {
    Some(error.source()?.downcast_ref::<io::Error>()?.kind())
}

fn may_work_without_tls(error: &Error) -> bool {
    io_kind(error) == Some(io::ErrorKind::InvalidData)
        || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}
