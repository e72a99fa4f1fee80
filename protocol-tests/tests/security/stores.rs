use std::sync::Once;

use handover::{ErrorKind, Tls};

use crate::bed::{client, fails, trusting, works};
use crate::pki::{self, KEY_PASSWORD, STORE_PASSWORD, file};
use crate::vendors;

fn make_stores() {
    static MADE: Once = Once::new();
    MADE.call_once(|| {
        pki::make(
            r#"export="openssl pkcs12 -export -in client.pem -inkey client.key -certfile intermediate.pem -name client -passout env:STORE"
            $export -out client.keystore.p12
            $export -legacy -out client.legacy.p12
            openssl pkcs8 -topk8 -in client.key -passout env:KEY -out client.encrypted
            openssl pkcs8 -topk8 -in client.key -passout env:KEY -v1 PBE-SHA1-3DES -out client.pbes1
            openssl pkcs8 -topk8 -in client.key -passout env:KEY -v1 PBE-MD5-DES -provider legacy -provider default -out client.des
            keytool="keytool -J-XX:TieredStopAtLevel=1 -noprompt"
            $keytool -importcert -file ca.pem -storepass $STORE -storetype JKS -keystore client.truststore.jks
            $keytool -importcert -file ca.pem -storepass $STORE -storetype PKCS12 -keystore trust.p12
            $keytool -importkeystore -srckeystore client.keystore.p12 -srcstorepass $STORE -srcalias client \
                -deststoretype JKS -deststorepass $STORE -destkeypass $KEY -destkeystore client.jks"#,
        );
    });
}

fn store(name: &str) -> Tls {
    trusting().key_store(file(name), STORE_PASSWORD)
}

fn encrypted(name: &str) -> Tls {
    trusting().identity_files(file("client.chain"), file(name))
}

#[tokio::test]
async fn stores_from_openssl_and_keytool_serve_for_mutual_tls() {
    make_stores();
    for tls in [
        Tls::new()
            .trust_store(file("trust.p12"), STORE_PASSWORD)
            .key_store(file("client.legacy.p12"), STORE_PASSWORD),
        store("client.jks").key_password(KEY_PASSWORD),
        encrypted("client.encrypted").key_password(KEY_PASSWORD),
    ] {
        works(client("MUTUAL").await.tls(tls)).await;
    }
}

#[tokio::test]
async fn every_cipher_checksum_and_kind_of_password_opens() {
    pki::make(
        r#"export="openssl pkcs12 -export -in client.pem -inkey client.key -certfile intermediate.pem"
        for digest in sha1 sha224 sha384 sha512 sha512-224 sha512-256; do
            $export -macalg $digest -passout env:STORE -out kind.$digest
        done
        $export -nomac -certpbe aes-128-cbc -passout env:STORE -out kind.nomac
        $export -nomaciter -noiter -passout env:STORE -out kind.once
        $export -keypbe NONE -certpbe NONE -passout env:STORE -out kind.clear
        $export -keypbe des-ede3-cbc -certpbe PBE-SHA1-3DES -passout env:STORE -out kind.des
        $export -passout pass: -out kind.empty
        $export -legacy -passout pass: -out kind.empty-legacy
        LC_ALL=C.UTF-8 $export -legacy -passout 'pass:pässwörd of more than one block, 鍵 🔑' -out kind.unicode
        openssl pkcs8 -topk8 -in client.key -passout env:KEY -scrypt -out kind.scrypt"#,
    );
    let kinds = "sha1 sha224 sha384 sha512 sha512-224 sha512-256 nomac once clear des";
    let passwords = kinds.split(' ').map(|kind| (kind, STORE_PASSWORD)).chain([
        ("empty", ""),
        ("empty-legacy", ""),
        ("unicode", "pässwörd of more than one block, 鍵 🔑"),
    ]);
    let stores = passwords
        .map(|(kind, password)| trusting().key_store(file(&format!("kind.{kind}")), password));
    for tls in stores.chain([encrypted("kind.scrypt").key_password(KEY_PASSWORD)]) {
        client("MUTUAL").await.tls(tls).connect().await.unwrap();
    }
}

#[tokio::test]
async fn aivens_java_file_connects() {
    make_stores();
    vendors::connects(include_str!("vendors/aiven-java.properties"), "MUTUAL").await;
}

#[tokio::test]
async fn a_store_that_does_not_open_says_why() {
    make_stores();
    pki::make("head -c 300 client.jks >cut.jks; head -c 300 trust.p12 >cut.p12");
    for (tls, words) in [
        (
            trusting().key_store(file("client.keystore.p12"), "guess"),
            "store's password is wrong",
        ),
        (
            trusting().key_store(file("client.jks"), "guess"),
            "store's password is wrong",
        ),
        (store("client.jks"), "ssl.key.password is wrong"),
        (store("trust.p12"), "no private key"),
        (store("cut.jks"), "keytool -importkeystore"),
        (store("cut.p12"), "openssl pkcs12"),
        (encrypted("client.encrypted"), "set ssl.key.password"),
        (
            encrypted("client.encrypted").key_password("guess"),
            "ssl.key.password is wrong",
        ),
        (
            encrypted("client.pbes1").key_password("guess"),
            "ssl.key.password is wrong",
        ),
        (
            encrypted("client.des").key_password(KEY_PASSWORD),
            "openssl pkcs8 -topk8",
        ),
    ] {
        fails(client("MUTUAL").await.tls(tls), ErrorKind::Config, words).await;
    }
}
