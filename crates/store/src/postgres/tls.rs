//! Which server certificates are accepted, by the rules of libpq's `sslmode`.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(super) enum Trust {
    Anyone,
    File { path: PathBuf, checks_name: bool },
    System,
}

/// Made for each connection, so that a renewed file of roots needs no restart.
pub(super) fn connector(trust: &Trust) -> Result<MakeRustlsConnect, Box<dyn std::error::Error>> {
    #[expect(
        deprecated,
        reason = "the post-quantum provider needs a much longer C build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier: Arc<dyn ServerCertVerifier> = match trust {
        Trust::Anyone => Arc::new(Verifier {
            algorithms,
            roots: None,
        }),
        Trust::File { path, checks_name } => {
            let roots = Roots::read(path, *checks_name).map_err(|error| {
                format!("sslrootcert {} cannot be read: {error}", path.display())
            })?;
            Arc::new(Verifier {
                algorithms,
                roots: Some(roots),
            })
        }
        Trust::System => Arc::new(rustls_platform_verifier::Verifier::new(provider.clone())?),
    };
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

#[derive(Debug)]
struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    anchors: RootCertStore,
    checks_name: bool,
}

impl Roots {
    fn read(path: &std::path::Path, checks_name: bool) -> Result<Self, Box<dyn std::error::Error>> {
        let certificates: Vec<_> =
            CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        if anchors.is_empty() {
            return Err("it holds no certificate in PEM".into());
        }
        Ok(Self {
            certificates,
            anchors,
            checks_name,
        })
    }
}

#[derive(Debug)]
struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    roots: Option<Roots>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(end_entity)?;
        let (anchors, algorithms) = (&roots.anchors, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            anchors,
            intermediates,
            now,
            algorithms,
        ) {
            // OpenSSL marks a self-signed certificate as a CA's, which webpki refuses of a server
            // once its dates have passed the check. Here the user has named that very certificate.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if roots.certificates.contains(end_entity) => {}
            outcome => outcome?,
        }
        if roots.checks_name {
            verify_server_name(&parsed, server_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
