use std::time::Duration;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde_json::{Value, json};
use wadi_envelope::{CallBody, Certificate, Grant, GrantUpdate, Login, LoginStep, Poll, Reply, ReplyBody};

use super::STATUS_AGE_MS_MAX;
use super::testing::PASSWORD;
use super::users::{Hash, Verifier};
use crate::testing::{Cluster, Node};
use crate::{NewUser, Role, Secret, TokenRules};

async fn poll(node: &Node) -> Reply {
    node.call(CallBody::Poll(Poll::default())).await
}

async fn is_served(node: &Node) -> bool {
    matches!(poll(node).await.body, Some(ReplyBody::Done(_)))
}

async fn say(node: &Node, mechanism: &str, message: String, state: Bytes) -> LoginStep {
    node.log_in(Login { mechanism: mechanism.to_owned(), message: message.into(), state, ..Login::default() }).await
}

/// Each step on a different node.
async fn scram(cluster: &Cluster, name: &str, password: &str) -> (String, LoginStep) {
    let (hash, bare) = (Hash::Sha256, format!("n={name},r=abc"));
    let first = say(&cluster.node().await, "SCRAM-SHA-256", format!("n,,{bare}"), Bytes::new()).await;
    let challenge = String::from_utf8(first.message.to_vec()).unwrap();
    let [nonce, salt, rounds] = challenge.split(',').map(|it| &it[2..]).collect::<Vec<_>>()[..] else { panic!() };
    let salted = hash.salt_password(password.as_bytes(), &STANDARD.decode(salt).unwrap(), rounds.parse().unwrap());
    let (key, signed) = (hash.hmac(&salted, b"Client Key"), format!("c=biws,r={nonce}"));
    let signature = hash.hmac(&hash.digest(&key), format!("{bare},{challenge},{signed}").as_bytes());
    let proof = STANDARD.encode(key.iter().zip(signature).map(|(one, other)| one ^ other).collect::<Vec<_>>());
    (salt.to_owned(), say(&cluster.node().await, "SCRAM-SHA-256", format!("{signed},p={proof}"), first.state).await)
}

#[test]
fn the_verifier_accepts_the_example_of_rfc_7677() {
    let salt = STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
    let verifier =
        Verifier::new(1, Hash::Sha256, salt.clone(), 4096, &Hash::Sha256.salt_password(b"pencil", &salt, 4096));
    let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    let exchanged =
        format!("n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,c=biws,r={nonce}");
    let proof = STANDARD.decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").unwrap();

    let signature = verifier.accept_proof(exchanged.as_bytes(), &proof).unwrap();

    assert_eq!(STANDARD.encode(signature), "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
}

#[tokio::test]
async fn a_stranger_cannot_tell_a_wrong_password_from_an_unknown_user_or_tenant() {
    let cluster = Cluster::with_authentication();
    let node = cluster.user("acme", "ann", false).await;
    let wrong = node.log_in_plain("acme/ann", "wrong").await;
    let (salt, _) = scram(&cluster, "acme/ann", "wrong").await;

    assert!(wrong.session.is_none() && wrong.refusal.is_some());
    for name in ["acme/bob", "nobody/ann", "ann", "../acme/ann", "acme/", "/", "Acme/ann"] {
        assert_eq!(node.log_in_plain(name, PASSWORD).await, wrong, "{name}");
        let (decoy, step) = scram(&cluster, name, PASSWORD).await;
        assert_eq!((decoy.len(), step), (salt.len(), wrong.clone()), "{name}");
        assert_eq!(scram(&cluster, name, "another").await.0, decoy);
    }
}

#[tokio::test]
async fn a_call_needs_a_grant_and_any_altered_byte_voids_it() {
    let cluster = Cluster::with_authentication();
    let mut node = cluster.user("acme", "ann", false).await;
    let sealed = node.grants[0].sealed.clone();
    assert!(is_served(&node).await);

    for position in 0..sealed.len() {
        let mut altered = sealed.to_vec();
        altered[position] ^= 1;
        node.grants = vec![Grant { sealed: altered.into() }];
        assert!(!is_served(&node).await, "byte {position}");
    }
    node.grants.clear();
    assert!(!is_served(&node).await);
}

#[tokio::test]
async fn a_stranger_gets_nothing_stored_and_no_large_state_held() {
    let cluster = Cluster::with_authentication();
    let node = cluster.node().await;
    let long = say(&node, "SCRAM-SHA-256", format!("n,,n=ann,r={}", "x".repeat(60_000)), Bytes::new()).await;
    node.tap.take_operations();

    let mut login = node.envelope(CallBody::Login(Login::default()));
    login.reply_bytes_max = 1;
    node.broker.handle(login).await;

    assert!(long.refusal.is_some() && long.state.is_empty());
    assert!(node.tap.operations().iter().all(|operation| !operation.kind.is_write()));
}

#[tokio::test]
async fn a_second_tenants_grant_does_not_hold_in_the_same_call() {
    let cluster = Cluster::with_authentication();
    let mut node = cluster.user("acme", "ann", false).await;
    node.grants.extend(cluster.user("globex", "ann", true).await.grants);

    assert_eq!(poll(&node).await.grants, [GrantUpdate { index: 1, renewed: None }]);
}

#[tokio::test]
async fn a_grant_in_use_is_renewed_and_an_idle_one_expires() {
    let cluster = Cluster::with_authentication();
    let mut node = cluster.user("acme", "ann", false).await;
    cluster.advance(90 * 60_000);
    let renewed = poll(&node).await.grants.remove(0).renewed.unwrap();

    cluster.advance(90 * 60_000);

    assert!(!is_served(&node).await);
    node.grants = vec![renewed];
    assert!(is_served(&node).await);
}

#[tokio::test]
async fn access_ends_soon_after_a_suspension_or_a_deletion_and_a_namesake_inherits_no_grant() {
    let cluster = Cluster::with_authentication();
    let (node, other) = (cluster.user("acme", "ann", false).await, cluster.node().await);
    let operator = other.broker.operator();
    assert!(is_served(&node).await);

    operator.set_suspended("acme", true).await.unwrap();
    cluster.advance(STATUS_AGE_MS_MAX);
    assert!(!is_served(&node).await);
    assert!(node.log_in_plain("acme/ann", PASSWORD).await.session.is_none());
    operator.set_suspended("acme", false).await.unwrap();
    assert!(is_served(&node).await);

    operator.delete_user("acme", "ann").await.unwrap();
    cluster.user("acme", "ann", true).await;
    cluster.advance(STATUS_AGE_MS_MAX);
    assert!(!is_served(&node).await);
}

#[tokio::test]
async fn both_passwords_work_during_the_overlap_and_then_only_the_new() {
    let cluster = Cluster::with_authentication();
    let node = cluster.user("acme", "a=b,c", false).await;
    let works = async |password| {
        let plain = node.log_in_plain("acme/a=b,c", password).await.session.is_some();
        assert_eq!(scram(&cluster, "acme/a=3Db=2Cc", password).await.1.session.is_some(), plain);
        plain
    };
    let (operator, new) = (node.broker.operator(), Secret::new("new"));

    operator.rotate_password("acme", "a=b,c", &new, Duration::from_secs(60)).await.unwrap();
    assert_eq!((works(PASSWORD).await, works("new").await, is_served(&node).await), (true, true, true));

    cluster.advance(60_000);
    assert_eq!((works(PASSWORD).await, works("new").await, is_served(&node).await), (false, true, false));
}

#[tokio::test]
async fn only_a_front_with_the_secret_is_believed_about_a_certificate() {
    let mut cluster = Cluster::with_authentication();
    let without_secret = cluster.user("acme", "ann", false).await;
    cluster.settings.front_secret = Some(Secret::new("shared"));
    let node = cluster.node().await;
    let login = |secret: &str| {
        let (common_name, front_secret) = ("acme/ann".to_owned(), secret.to_owned());
        let certificate = Certificate { common_name, not_after_ms: cluster.now_ms() + 5000, front_secret };
        Login { certificate: Some(certificate), ..Login::default() }
    };

    assert_eq!(node.log_in(login("shared")).await.session.unwrap().lifetime_ms, 5000);
    assert!(node.log_in(login("guess")).await.session.is_none());
    assert!(without_secret.log_in(login("")).await.session.is_none());
}

#[tokio::test]
async fn a_token_must_be_signed_by_the_key_set_for_us_and_be_in_date() {
    let [key, stranger] = [1, 2].map(|seed| Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
    let public = URL_SAFE_NO_PAD.encode(key.public_key());
    let key_set = json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "x": public}]}).to_string();
    let mut cluster = Cluster::with_authentication();
    cluster.settings.tokens = Some(TokenRules::new(&key_set, "issuer", "wadi", "tenant").unwrap());
    let mut node = cluster.user("acme", "ann", false).await;
    let new = NewUser { tenant: "acme", name: "service", role: Role::User, password: None };
    node.broker.operator().create_user(new).await.unwrap();
    let now = cluster.now_ms() / 1000;
    let offer = async |algorithm: &str, key: &Ed25519KeyPair, claim: &str, value: Value| {
        let mut claims = json!({"iss": "issuer", "aud": "wadi", "sub": "service", "tenant": "acme", "exp": now + 60});
        claims[claim] = value;
        let signed = [json!({"alg": algorithm}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let token = format!("{signed}.{}", URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes())));
        say(&node, "OAUTHBEARER", format!("n,,\x01auth=Bearer {token}\x01\x01"), Bytes::new()).await.session
    };

    let session = offer("EdDSA", &key, "scope", json!("any")).await.unwrap();
    let wrong = [
        ("iss", json!("other")),
        ("iss", Value::Null),
        ("aud", json!("other")),
        ("aud", Value::Null),
        ("sub", json!("nobody")),
        ("tenant", json!("globex")),
        ("tenant", Value::Null),
        ("exp", json!(now)),
        ("exp", Value::Null),
        ("nbf", json!(now + 40)),
    ];
    for (claim, value) in wrong {
        assert!(offer("EdDSA", &key, claim, value).await.is_none(), "{claim}");
    }
    for (algorithm, key) in [("EdDSA", &stranger), ("none", &key), ("HS256", &key)] {
        assert!(offer(algorithm, key, "scope", json!("any")).await.is_none(), "{algorithm}");
    }

    assert_eq!(session.lifetime_ms, 60_000);
    node.grants = vec![session.grant];
    assert!(is_served(&node).await);
    cluster.advance(60_000);
    assert!(!is_served(&node).await);
}
