use super::*;

// The worked example of RFC 7677.
const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const CHALLENGE: &str =
    "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
const PROOF: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SIGNATURE: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn start(username: &str) -> Turn {
    let login = Login::new(username, "pencil");
    scram::start(ScramHash::Sha256, &login, NONCE.into())
}

fn advance(state: Exchange, reply: &str) -> Turn {
    state.handle_reply(reply.as_bytes()).unwrap().unwrap()
}

fn refusal(state: Exchange, reply: &str) -> String {
    state
        .handle_reply(reply.as_bytes())
        .err()
        .unwrap()
        .to_string()
}

#[test]
fn scram_matches_the_published_example() {
    let (state, first) = start("user");
    assert_eq!(first, format!("n,,n=user,r={NONCE}").as_bytes());
    let (state, proof) = advance(state, CHALLENGE);
    assert_eq!(proof, PROOF.as_bytes());
    assert!(state.handle_reply(SIGNATURE.as_bytes()).unwrap().is_none());
}

#[test]
fn scram_escapes_the_user_name() {
    assert!(start("a=b,c").1.starts_with(b"n,,n=a=3Db=2Cc,r="));
}

#[test]
fn scram_refuses_a_wrong_short_or_missing_signature() {
    for forged in [&SIGNATURE.replace("6rri", "7rri"), "v=6rri", "v=", ""] {
        let (state, _) = advance(start("user").0, CHALLENGE);
        assert!(refusal(state, forged).contains("server signature"));
    }
}

#[test]
fn scram_refuses_a_challenge_that_weakens_or_stalls_it() {
    for (from, to, reason) in [
        ("i=4096", "i=1", "iterations"),
        ("i=4096", "i=4000000000", "iterations"),
        ("r=rOpr", "r=xOpr", "nonce"),
        ("r=rOpr", "m=x,r=rOpr", "malformed"),
        ("s=W", "s=*", "malformed"),
    ] {
        assert!(refusal(start("user").0, &CHALLENGE.replace(from, to)).contains(reason));
    }
}

#[test]
fn a_refused_token_is_acknowledged_and_never_counts_as_a_login() {
    let configured = BTreeMap::from([("pool".into(), "a".into()), ("zone".into(), "z".into())]);
    let token = Token::new("t0k").extension("pool", "b");
    let (state, first) = Exchange::bearer(&token, &configured).unwrap();
    assert_eq!(first, b"n,,\x01auth=Bearer t0k\x01pool=b\x01zone=z\x01\x01");
    let (state, acknowledgement) = advance(state, r#"{"status":"invalid_token"}"#);
    assert_eq!(acknowledgement, [1]);
    assert!(refusal(state, "").contains("invalid_token"));
}

#[test]
fn credentials_cannot_add_fields_to_a_message() {
    assert!(Exchange::plain(&Login::new("admin\0user", "secret")).is_err());
    for token in [
        Token::new("a\x01pool=b"),
        Token::new("a").extension("pool", "b\x01zone=c"),
        Token::new("a").extension("auth", "Bearer b"),
    ] {
        assert!(Exchange::bearer(&token, &BTreeMap::new()).is_err());
    }
}
