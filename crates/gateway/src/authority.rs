//! The certificate authority of one run. Its key never leaves this process's memory.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use jiff::{Timestamp, ToSpan, tz::Offset};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

/// The parameters of a certificate that holds from yesterday. Some clients refuse one that lasts for years.
fn parameters(common_name: &str, hosts: Vec<String>) -> Outcome<CertificateParams> {
    let today = Offset::UTC.to_datetime(Timestamp::now()).date();
    let [first, last] = [today - 1.day(), today + 90.days()]
        .map(|day| date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8));
    let mut parameters = CertificateParams::new(hosts)?;
    (parameters.not_before, parameters.not_after) = (first, last);
    parameters
        .distinguished_name
        .push(DnType::CommonName, common_name);
    Ok(parameters)
}

impl Authority {
    pub fn new() -> Outcome<Self> {
        let mut own = parameters("Toolmill gateway authority", Vec::new())?;
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(own, KeyPair::generate()?)?,
            by_host: Mutex::default(),
        })
    }

    /// Its own certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// The configuration of a server that passes for `host`.
    pub fn server_for(&self, host: &str) -> Outcome<Arc<ServerConfig>> {
        if let Some(known) = self.by_host.lock().get(host) {
            return Ok(known.clone());
        }
        let name = host.trim_matches(['[', ']']).to_owned();
        let mut own = parameters("Toolmill gateway", vec![name])?;
        own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later insist on it.
        own.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![own.signed_by(&key, &self.issuer)?.der().clone()];
        #[expect(
            deprecated,
            reason = "the post-quantum provider needs a much longer C build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        let config = Arc::new(config);
        self.by_host.lock().insert(host.to_owned(), config.clone());
        Ok(config)
    }
}
