use serde_json::json;
use toolmill_testkit::{Output, Response, Server, assert_has};

use crate::support::*;

fn run_with(rig: &Rig, variables: &[(&str, &str)]) -> Output {
    let mut command = rig.project.command(&["test-tool", "t", "--json"]);
    Output::of(command.envs(variables.iter().copied()), "")
}

#[test]
fn the_environments_proxy_is_used_unless_no_proxy_says_otherwise() {
    let proxy = Server::replying([Response::new(200, "proxied")]);
    let rig = Rig::new(GET);
    let url = proxy.url.replace("://", "://me:pass@");
    for name in ["HTTP_PROXY", "http_proxy", "ALL_PROXY"] {
        assert_eq!(
            run_with(&rig, &[(name, &url)]).exits(0).json()["result"],
            "proxied"
        );
    }
    let asked = &proxy.requests()[0];
    assert_eq!(asked.target, format!("{}/", rig.api.url));
    assert_eq!(
        asked.header("proxy-authorization"),
        Some("Basic bWU6cGFzcw==")
    );

    let direct = run_with(&rig, &[("HTTP_PROXY", &url), ("NO_PROXY", "127.0.0.1")]);
    assert_eq!(direct.exits(0).json()["result"], json!({"ok": true}));
}

#[test]
fn a_base_url_that_is_no_url_cannot_start() {
    for url in ["billing.internal/v1", "file:///tm.yaml", ""] {
        Rig::new(GET).variable("URL", url).fails(
            &[],
            2,
            "api_call",
            &["not an http or https URL", "base_url"],
        );
    }
}

#[test]
fn a_proxy_that_refuses_is_named_as_a_suspect() {
    let proxy = Server::replying([Response::new(407, "")]);
    let rig = Rig::new(GET);
    let url = rig.api.url.replace("http", "https");
    let failed = run_with(&rig.variable("URL", &url), &[("HTTPS_PROXY", &proxy.url)]);
    assert_has(
        &failed.exits(1).json()["error"],
        &["Could not connect", "NO_PROXY"],
    );
}

/// Elsewhere the system decides what is trusted, and reads no `SSL_CERT_FILE`.
#[cfg(target_os = "linux")]
mod https {
    use std::io::{BufRead, BufReader, Write, copy};
    use std::net::{TcpListener, TcpStream};
    use std::sync::Arc;
    use std::thread;

    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use rustls::pki_types::PrivatePkcs8KeyDer;
    use rustls::{ServerConfig, ServerConnection, StreamOwned};

    use super::*;

    fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    /// A server with a certificate for `host`, which ca.pem vouches for and other.pem does not.
    fn secure(host: &str) -> Rig {
        let (issuer, key) = (authority("Test"), KeyPair::generate().unwrap());
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        let chain = vec![params.signed_by(&key, &issuer).unwrap().der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        #[expect(deprecated, reason = "ring is the only provider that is built")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_no_client_auth();
        let config = Arc::new(builder.with_single_cert(chain, key.into()).unwrap());
        let wrap =
            move |stream| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        let rig = Rig::over(Server::start_over(wrap, |_| ok()), GET);
        rig.project.write("ca.pem", issuer.pem());
        rig.project.write("other.pem", authority("Other").pem());
        let url = rig.api.url.replace("http", "https");
        rig.variable("URL", &url)
    }

    #[test]
    fn a_private_authority_is_trusted_once_it_is_named() {
        let rig = secure("127.0.0.1");
        let refused = run_with(&rig, &[("SSL_CERT_FILE", "other.pem")]).exits(1);
        assert_has(&refused.json()["error"], &["certificate", "SSL_CERT_FILE"]);
        assert_eq!(rig.seen(), [""; 0]);
        run_with(&rig, &[("SSL_CERT_FILE", "ca.pem")]).exits(0);
        assert_eq!(rig.seen(), ["GET /"]);
    }

    #[test]
    fn a_certificate_for_another_name_is_refused() {
        let refused = run_with(&secure("other.test"), &[("SSL_CERT_FILE", "ca.pem")]).exits(1);
        assert_has(&refused.json()["error"], &["certificate", "other.test"]);
    }

    #[test]
    fn a_certificate_error_names_no_host_of_a_secret_url() {
        let rig = secure("other.test").tool("t", "request: {url: '{{ secrets.URL }}/hook'}");
        let refused = run_with(&rig, &[("SSL_CERT_FILE", "ca.pem")]).exits(1);
        assert_has(&refused.json()["error"], &["certificate"]);
        let all = refused.stdout + &rig.project.stored_text();
        assert!(
            !all.contains("127.0.0.1") && !all.contains("other.test"),
            "{all}"
        );
    }

    #[test]
    fn plain_http_needs_no_roots_and_https_says_that_it_does() {
        let variables = [("SSL_CERT_FILE", "missing.pem")];
        run_with(&Rig::new(GET), &variables).exits(0);
        let refused = run_with(&secure("127.0.0.1"), &variables).exits(1);
        assert_has(&refused.json()["error"], &["SSL_CERT_FILE"]);
    }

    #[test]
    fn https_is_tunnelled_through_a_proxy() {
        let rig = secure("127.0.0.1");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let port = rig.api.port;
        let (asked, heard) = std::sync::mpsc::channel();
        thread::spawn(move || {
            let mut client = listener.accept().unwrap().0;
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            asked.send(head[0].clone()).unwrap();
            let api = TcpStream::connect(("127.0.0.1", port)).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            thread::scope(|scope| {
                scope.spawn(|| copy(&mut &client, &mut &api));
                copy(&mut &api, &mut &client)
            })
        });
        run_with(&rig, &[("SSL_CERT_FILE", "ca.pem"), ("HTTPS_PROXY", &url)]).exits(0);
        assert_eq!(
            heard.try_recv().unwrap(),
            format!("CONNECT 127.0.0.1:{port} HTTP/1.1")
        );
        assert_eq!(rig.seen(), ["GET /"]);
    }
}
