//! From the files' contents to a server configuration, or to one sentence on what is wrong with them.

use std::sync::Arc;
use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use x509_cert::der::Decode;
use x509_cert::{Certificate, Version};

use super::{Contents, Paths, key};

pub fn build(paths: &Paths, contents: &Contents) -> Result<Arc<ServerConfig>, String> {
    let Paths { cert: cert_path, key: key_path, .. } = paths;
    let chain = certificates("--cert", cert_path, &contents.cert)?;
    check_leaf(&chain[0]).map_err(|problem| format!("the first certificate in --cert {cert_path:?} {problem}"))?;
    let key = key::parse(key_path, &contents.key, contents.passphrase.as_deref())?;

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = match paths.client_ca.as_ref().zip(contents.client_ca.as_ref()) {
        Some((path, pem)) => {
            let unusable = |cause: String| format!("--client-ca {path:?} is unusable ({cause}): give CA certificates");
            let mut roots = RootCertStore::empty();
            for authority in certificates("--client-ca", path, pem)? {
                roots.add(authority).map_err(|cause| unusable(cause.to_string()))?;
            }
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            verifier.map_err(|cause| unusable(cause.to_string()))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key));
    config.map(Arc::new).map_err(|cause| match cause {
        rustls::Error::InconsistentKeys(_) => format!(
            "--key {key_path:?} does not match the first certificate in --cert {cert_path:?}: \
             give that certificate's key, and put the server's certificate before its issuers"
        ),
        cause => format!(
            "cannot use --key {key_path:?} with --cert {cert_path:?} ({cause}): \
             use RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519"
        ),
    })
}

/// At least one. Whatever else the file holds is passed over, so it may be a bundle.
fn certificates(flag: &str, path: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&key::without_legacy_headers(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(format!(
            "{flag} {path:?} has no PEM certificate: if it is DER, convert it with `openssl x509 -inform der -in FILE`"
        )),
        Ok(found) => Ok(found),
        // The parser's own message may quote a line, which in a bundle could be the key's.
        Err(_) => Err(format!("{flag} {path:?} has a damaged PEM section: copy the file again")),
    }
}

/// Clients would refuse it, and their errors are harder to find than this one.
fn check_leaf(der: &CertificateDer<'_>) -> Result<(), String> {
    let certificate =
        Certificate::from_der(der).map_err(|cause| format!("is damaged ({cause}): copy the file again"))?;
    let (validity, now) = (certificate.tbs_certificate().validity(), SystemTime::now());
    if certificate.tbs_certificate().version() != Version::V3 {
        Err("is not X.509 version 3: issue it again, with a subjectAltName extension".to_owned())
    } else if validity.not_after.to_system_time() < now {
        Err(format!("expired at {}: renew it", validity.not_after))
    } else if validity.not_before.to_system_time() > now {
        Err(format!("is not valid before {}: check this machine's clock", validity.not_before))
    } else {
        Ok(())
    }
}
