//! PEM text. rustls's reader knows no encrypted keys, and needs the line breaks that a continued
//! line in a properties file loses.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustls::pki_types::PrivateKeyDer;

use super::contents::{CONVERT_KEY, Contents, Purpose};
use super::stores;

pub(crate) fn read(text: &str, purpose: Purpose) -> Result<Contents, String> {
    if !text.contains("-----BEGIN ") {
        return Err("it is not PEM, PKCS#12 or JKS".into());
    }
    let mut contents = Contents::default();
    for section in text.split("-----BEGIN ").skip(1) {
        let (label, body) = (section
            .split_once("-----END ")
            .and_then(|(section, _)| section.split_once("-----")))
        .ok_or("a PEM section has no END line")?;
        let decode = || {
            if body.contains("Proc-Type:") {
                return Err(format!(
                    "the key has OpenSSL's obsolete encryption; {CONVERT_KEY}"
                ));
            }
            let digits: String = body.split_whitespace().collect();
            BASE64
                .decode(digits)
                .map_err(|_| "a PEM section is not valid base64".into())
        };
        let key = match (label, purpose) {
            ("CERTIFICATE", _) => {
                contents.certificates.push(decode()?.into());
                continue;
            }
            (_, Purpose::Trust) => continue,
            ("PRIVATE KEY", _) => PrivateKeyDer::Pkcs8(decode()?.into()),
            ("RSA PRIVATE KEY", _) => PrivateKeyDer::Pkcs1(decode()?.into()),
            ("EC PRIVATE KEY", _) => PrivateKeyDer::Sec1(decode()?.into()),
            ("ENCRYPTED PRIVATE KEY", Purpose::Identity { key_password }) => {
                let password = key_password.ok_or("the key is encrypted; set ssl.key.password")?;
                stores::decrypt_key(&decode()?, password)?
            }
            _ => continue,
        };
        contents.key.get_or_insert(key);
    }
    Ok(contents)
}
