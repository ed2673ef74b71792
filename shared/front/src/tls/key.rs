//! Private keys in PEM, encrypted or not.

use pkcs8::{EncryptedPrivateKeyInfoRef, ObjectIdentifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};

const ENCRYPTED_LABEL: &str = "ENCRYPTED PRIVATE KEY";
const LEGACY_HEADER: &str = "DEK-Info:";
const CONVERT: &str =
    "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc -v2prf hmacWithSHA256 -in OLD.pem -out NEW.pem`";

/// The library names an algorithm that it lacks by its number, if at all.
const REFUSED_ALGORITHMS: [(&str, &str); 7] = [
    ("1.2.840.113549.1.12.1.3", "PBE-SHA1-3DES, which derives its key with SHA-1"),
    ("1.2.840.113549.1.12.1.4", "PBE-SHA1-2DES, which derives its key with SHA-1"),
    ("1.2.840.113549.1.12.1.1", "PBE-SHA1-RC4-128, which derives its key with SHA-1"),
    ("1.2.840.113549.1.12.1.6", "PBE-SHA1-RC2-40, which derives its key with SHA-1"),
    ("1.2.840.113549.1.5.10", "PBE-SHA1-DES, which derives its key with SHA-1"),
    ("1.2.840.113549.1.5.3", "PBE-MD5-DES"),
    ("1.2.840.113549.3.7", "DES-EDE3-CBC"),
];
const HMAC_WITH_SHA1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.2.7");

pub fn parse(path: &str, pem: &[u8], passphrase: Option<&[u8]>) -> Result<PrivateKeyDer<'static>, String> {
    parse_text(&String::from_utf8_lossy(pem), passphrase).map_err(|problem| format!("--key {path:?} {problem}"))
}

fn parse_text(text: &str, passphrase: Option<&[u8]>) -> Result<PrivateKeyDer<'static>, String> {
    if let Some((_, header)) = text.split_once(LEGACY_HEADER) {
        let cipher: String =
            header.trim_start().chars().take_while(|it| it.is_ascii_alphanumeric() || *it == '-').collect();
        return Err(format!("has legacy PEM encryption ({cipher}, with a key derived by MD5): {CONVERT}"));
    }
    if text.lines().filter(|line| line.starts_with("-----BEGIN") && line.contains("PRIVATE KEY")).count() > 1 {
        return Err("has more than one private key: leave only the certificate's".to_owned());
    }
    let missing =
        |_| "has no readable PEM private key: if it is DER, convert it with `openssl pkey -inform der -in FILE`";
    match (text.contains(ENCRYPTED_LABEL), passphrase) {
        (false, None) => Ok(PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(missing)?),
        (false, Some(_)) => Err("has no encrypted key: leave out --key-passphrase-file".to_owned()),
        (true, None) => Err("is encrypted: add --key-passphrase-file".to_owned()),
        (true, Some(passphrase)) => {
            // The PEM reader passes over a label that it does not know.
            let relabelled = text.replace(ENCRYPTED_LABEL, "PRIVATE KEY");
            let encrypted = PrivatePkcs8KeyDer::from_pem_slice(relabelled.as_bytes()).map_err(missing)?;
            let line = passphrase.strip_suffix(b"\r\n").or(passphrase.strip_suffix(b"\n"));
            decrypt(encrypted.secret_pkcs8_der(), line.unwrap_or(passphrase))
        }
    }
}

fn decrypt(der: &[u8], passphrase: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    let refusal = |algorithm: &str| format!("is encrypted with {algorithm}, which Wadi refuses: {CONVERT}");
    let names = |oid: ObjectIdentifier| {
        let encoded = [&[6, oid.as_bytes().len() as u8], oid.as_bytes()].concat();
        der.windows(encoded.len()).any(|window| window == encoded)
    };
    if let Some((_, name)) = REFUSED_ALGORITHMS.iter().find(|(oid, _)| ObjectIdentifier::new(oid).is_ok_and(names)) {
        return Err(refusal(name));
    }
    let encrypted =
        EncryptedPrivateKeyInfoRef::try_from(der).map_err(|cause| refusal(&format!("another scheme ({cause})")))?;
    match encrypted.decrypt(passphrase) {
        Ok(key) => Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into()),
        Err(pkcs8::Error::EncryptedPrivateKey(pkcs8::pkcs5::Error::UnsupportedAlgorithm { oid })) => match oid {
            HMAC_WITH_SHA1 => Err(refusal("a key derived by SHA-1 (PBKDF2 with hmacWithSHA1)")),
            oid => Err(refusal(&format!("the algorithm {oid}"))),
        },
        Err(_) => Err("cannot be decrypted: the passphrase in --key-passphrase-file is wrong; correct it".to_owned()),
    }
}

/// The PEM reader stops at a legacy key's headers, so in a bundle that key would hide the error that explains it.
pub fn without_legacy_headers(pem: &[u8]) -> Vec<u8> {
    let is_header = |line: &&[u8]| line.starts_with(LEGACY_HEADER.as_bytes()) || line.starts_with(b"Proc-Type:");
    pem.split_inclusive(|byte| *byte == b'\n').filter(|line| !is_header(line)).flatten().copied().collect()
}
