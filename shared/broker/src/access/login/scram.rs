//! The server's side of RFC 5802, without channel binding, as in Kafka. Between its two steps the front holds the
//! state, sealed, so each may run in a different process.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::{Claimed, Verdict};
use crate::access::grants::Credential;
use crate::access::signing::{Purpose, Signer};
use crate::access::users::{Hash, ITERATIONS};
use crate::context::Context;
use crate::error::Result;

/// Also how long someone who recorded an exchange, and can call the function, could replay its second step.
const EXCHANGE_MS_MAX: i64 = 30_000;
/// The state repeats the client's nonce, and a front holds it for a stranger.
const MESSAGE_BYTES_MAX: usize = 2048;
const NONCE_BYTES: usize = 24;
const MALFORMED: Verdict = Verdict::Refused("the message is malformed");

#[derive(Clone, PartialEq, prost::Message)]
struct State {
    #[prost(enumeration = "Hash", tag = "1")]
    hash: i32,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    header: String,
    #[prost(string, tag = "4")]
    nonce: String,
    /// The start of the text that both sides sign.
    #[prost(string, tag = "5")]
    exchanged: String,
    #[prost(int64, tag = "6")]
    expires_ms: i64,
}

pub async fn step(cx: &Context<'_>, hash: Hash, message: &str, state: &[u8], claimed: &mut Claimed) -> Result<Verdict> {
    if message.len() > MESSAGE_BYTES_MAX {
        return Ok(MALFORMED);
    }
    let signer = Signer::load(cx).await?;
    if state.is_empty() {
        return first(cx, &signer, hash, message, claimed).await;
    }
    match signer.open::<State>(Purpose::ScramState, state) {
        Some(state) if state.hash() == hash && cx.now_ms() < state.expires_ms => {
            last(cx, state, message, claimed).await
        }
        _ => Ok(Verdict::Refused("the exchange took too long, or its state was altered")),
    }
}

struct ClientFirst<'a> {
    header: &'a str,
    bare: &'a str,
    name: String,
    nonce: &'a str,
}

fn parse_first(message: &str) -> Option<ClientFirst<'_>> {
    let [binding, acting_as, bare] = message.splitn(3, ',').collect::<Vec<_>>()[..] else { return None };
    let mut attributes = bare.split(',');
    let name = attributes.next()?.strip_prefix("n=")?;
    let nonce = attributes.next()?.strip_prefix("r=").filter(|nonce| !nonce.is_empty())?;
    let is_plain =
        ["n", "y"].contains(&binding) && (acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name));
    let header = &message[..message.len() - bare.len()];
    is_plain.then(|| ClientFirst { header, bare, name: name.replace("=2C", ",").replace("=3D", "="), nonce })
}

async fn first(cx: &Context<'_>, signer: &Signer, hash: Hash, message: &str, claimed: &mut Claimed) -> Result<Verdict> {
    let Some(ClientFirst { header, bare, name, nonce }) = parse_first(message) else { return Ok(MALFORMED) };
    claimed.look_up(cx, &name).await?;
    // An unknown name gets a salt too, and always the same one, so that it looks like a user.
    let decoy = format!("{hash:?}/{}/{}", claimed.tenant_name, claimed.user_name);
    let (salt, iterations) = match claimed.verifiers(cx.now_ms()).find(|verifier| verifier.hash() == hash) {
        Some(verifier) => (STANDARD.encode(&verifier.salt), verifier.iterations),
        None => (STANDARD.encode(signer.tag(Purpose::DecoySalt, decoy.as_bytes())), ITERATIONS),
    };
    let nonce = format!("{nonce}{}", URL_SAFE_NO_PAD.encode(cx.random_bytes(NONCE_BYTES)));
    let message = format!("r={nonce},s={salt},i={iterations}");
    let state = State {
        hash: hash.into(),
        name,
        header: header.to_owned(),
        nonce,
        exchanged: format!("{bare},{message}"),
        expires_ms: cx.now_ms() + EXCHANGE_MS_MAX,
    };
    Ok(Verdict::Continue { message, state: signer.seal(Purpose::ScramState, &state) })
}

/// The message without its proof, and the proof.
fn parse_last<'a>(state: &State, message: &'a str) -> Option<(&'a str, Vec<u8>)> {
    let (signed, proof) = message.rsplit_once(",p=")?;
    let mut attributes = signed.split(',');
    let binding = attributes.next()?.strip_prefix("c=")?;
    // librdkafka before 2.6.1 puts its own nonce in front once more.
    let has_nonce = attributes.next()?.strip_prefix("r=")?.ends_with(&state.nonce);
    (has_nonce && binding == STANDARD.encode(&state.header)).then_some((signed, STANDARD.decode(proof).ok()?))
}

async fn last(cx: &Context<'_>, state: State, message: &str, claimed: &mut Claimed) -> Result<Verdict> {
    claimed.look_up(cx, &state.name).await?;
    let Some((signed, proof)) = parse_last(&state, message) else { return Ok(MALFORMED) };
    let auth_message = format!("{},{signed}", state.exchanged);
    let proved = claimed.verifiers(cx.now_ms()).filter(|verifier| verifier.hash == state.hash).find_map(|verifier| {
        let signature = STANDARD.encode(verifier.accept_proof(auth_message.as_bytes(), &proof)?);
        let credential = Credential::Password { verifier_id: verifier.id };
        Some(Verdict::Proved { credential, message: format!("v={signature}") })
    });
    Ok(proved.unwrap_or_else(|| claimed.wrong_password()))
}
