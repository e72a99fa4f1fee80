//! The fuzz target for key files and for a broker's side of SCRAM. It panics on a fault.

use rustls::pki_types::UnixTime;

use crate::client::net::{Certificate, Purpose, Role, read_jks, read_pem, read_pkcs12};
use crate::client::sasl::start_scram;
use crate::config::{Login, ScramHash};

const PASSWORD: &str = "secret";
const NONCE: &str = "nonce";

/// Reads the input as a certificate, as a JKS and a PKCS#12 store, as PEM text, and as a SCRAM challenge with a signature on the next line.
pub fn parse(data: &[u8]) {
    certificate(data);
    key_store(data);
    pkcs12(data);
    pem_text(&String::from_utf8_lossy(data));
    login(data);
}

/// Restating keeps the key, and what it says was signed is a part of the original.
fn certificate(der: &[u8]) {
    let Ok(original) = Certificate::parse(der) else {
        return;
    };
    let _ = original.check_for_broker(UnixTime::now());
    let _ = (original.may_issue(), original.covers("b1.kafka.test"));
    for role in [Role::Issuer, Role::Broker(None), Role::Broker(Some("host"))] {
        let Ok(restated) = original.restate(role) else {
            continue;
        };
        assert!(der.as_ptr_range().contains(&restated.signed.as_ptr()));
        if let Ok(again) = Certificate::parse(&restated.der) {
            assert_eq!(again.public_key(), original.public_key());
        }
    }
}

/// Without the store's password its digest is not checked, so mutations reach the key.
fn key_store(bytes: &[u8]) {
    let identity = Purpose::Identity {
        key_password: Some(PASSWORD),
    };
    for purpose in [Purpose::Trust, identity] {
        let read = |password| {
            read_jks(bytes, password, purpose).map(|found| (found.certificates, found.key))
        };
        let (checked, unchecked) = (read(Some(PASSWORD)), read(None));
        assert!(checked.is_err() || checked == unchecked);
        if let (Ok((_, key)), Purpose::Trust) = (unchecked, purpose) {
            assert!(key.is_none());
        }
    }
}

/// A store with no checksum lets mutations reach its bags.
fn pkcs12(bytes: &[u8]) {
    let read = |purpose| read_pkcs12(bytes, Some(PASSWORD), purpose);
    let (trusted, identity) = (
        read(Purpose::Trust),
        read(Purpose::Identity { key_password: None }),
    );
    assert!(trusted.as_ref().ok().is_none_or(|it| it.key.is_none()));
    if let Ok(identity) = identity {
        assert_eq!(identity.key.is_none(), identity.certificates.is_empty());
        let trusted = trusted
            .expect("what opens for one purpose opens for the other")
            .certificates;
        assert!(
            identity
                .certificates
                .first()
                .is_none_or(|leaf| trusted.contains(leaf))
        );
    }
}

fn pem_text(text: &str) {
    let trusted = read_pem(text, Purpose::Trust).ok();
    assert!(trusted.as_ref().is_none_or(|found| found.key.is_none()));
    let key_password = Some(PASSWORD);
    if let Ok(identity) = read_pem(text, Purpose::Identity { key_password }) {
        assert_eq!(
            trusted.map(|found| found.certificates),
            Some(identity.certificates)
        );
    }
}

/// The fuzzer cannot compute a signature, so no login may succeed.
fn login(data: &[u8]) {
    let mut replies = data.splitn(2, |byte| *byte == b'\n');
    let mut reply = || replies.next().unwrap_or_default();
    let hash = [ScramHash::Sha256, ScramHash::Sha512][data.len() % 2];
    let (state, _) = start_scram(hash, &Login::new("user", PASSWORD), NONCE.into());
    if let Ok(step) = state.handle_reply(reply()) {
        let (state, proof) = step.expect("a challenge does not end a login");
        assert!(proof.starts_with(format!("c=biws,r={NONCE}").as_bytes()));
        assert!(state.handle_reply(reply()).is_err());
    }
}
