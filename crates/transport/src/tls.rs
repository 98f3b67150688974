//! Which server certificates are accepted, for HTTP and for the store's PostgreSQL.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use rustls_platform_verifier::Verifier as SystemVerifier;

/// The certificates that a connection accepts. HTTP always uses `System`; the rest are for libpq's
/// `sslmode`.
pub enum Trust {
    System,
    File { path: PathBuf, checks_name: bool },
    Anyone,
}

/// Builds a client's configuration, which offers `protocols` by ALPN.
pub fn config(trust: &Trust, protocols: &[&str]) -> Result<ClientConfig, String> {
    #[expect(
        deprecated,
        reason = "the post-quantum provider needs a much longer C build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let roots = match trust {
        Trust::System => Roots::System(OnceLock::new()),
        Trust::File { path, checks_name } => Roots::read(path, *checks_name)
            .map_err(|error| format!("sslrootcert {} cannot be read: {error}", path.display()))?,
        Trust::Anyone => Roots::Unchecked,
    };
    let mut config = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { provider, roots }))
        .with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
    Ok(config)
}

#[derive(Debug)]
enum Roots {
    /// Read at the first handshake. That takes longer than a whole plain HTTP call, and fails on a
    /// machine that has none.
    System(OnceLock<Result<SystemVerifier, Error>>),
    File {
        certificates: Vec<CertificateDer<'static>>,
        anchors: RootCertStore,
        checks_name: bool,
    },
    Unchecked,
}

impl Roots {
    fn read(path: &Path, checks_name: bool) -> Result<Self, Box<dyn std::error::Error>> {
        let certificates: Vec<_> =
            CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        if anchors.is_empty() {
            return Err("it holds no certificate in PEM".into());
        }
        Ok(Self::File {
            certificates,
            anchors,
            checks_name,
        })
    }
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    roots: Roots,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.roots {
            Roots::System(system) => {
                let system = system.get_or_init(|| SystemVerifier::new(self.provider.clone()));
                let system = system.as_ref().map_err(Clone::clone)?;
                system.verify_server_cert(leaf, chain, name, ocsp_response, now)
            }
            Roots::File {
                certificates,
                anchors,
                checks_name,
            } => {
                let parsed = ParsedCertificate::try_from(leaf)?;
                let algorithms = self.provider.signature_verification_algorithms.all;
                match verify_server_cert_signed_by_trust_anchor(
                    &parsed, anchors, chain, now, algorithms,
                ) {
                    // OpenSSL marks a self-signed certificate as a CA's, which webpki refuses of a server
                    // once its dates have passed the check. Here the user has named that very certificate.
                    Err(Error::InvalidCertificate(CertificateError::Other(_)))
                        if certificates.contains(leaf) => {}
                    outcome => outcome?,
                }
                if *checks_name {
                    verify_server_name(&parsed, name)?;
                }
                Ok(ServerCertVerified::assertion())
            }
            Roots::Unchecked => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, cert, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, cert, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}
