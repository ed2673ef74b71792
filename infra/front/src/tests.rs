//! The real SDK against a scripted Lambda.

use wadi_aws::mock::{Answer, Server};
use wadi_envelope::{Call, CallBody, INVOKE_BYTES_MAX, Part, Payload, Ping, Ready, Reply, ReplyBody};
use wadi_front::{Transport, TransportError};

use crate::lambda::{Lambda, now_ms};

async fn lambda(answers: impl IntoIterator<Item = Answer>) -> (Server, Lambda) {
    let server = Server::start(answers).await.unwrap();
    let lambda = Lambda::new(&server.config().await, "broker");
    (server, lambda)
}

fn call(bytes: usize, wait_ms: i64) -> Call {
    let part = Part { bytes: vec![1; bytes].into(), ..Part::default() };
    Call { deadline_ms: now_ms() + wait_ms, body: Some(CallBody::Part(part)), ..Call::default() }
}

fn replying(reply: impl Into<Reply>) -> Answer {
    Answer::http(200, &[], &serde_json::to_string(&Payload::of_reply(&reply.into())).unwrap())
}

fn crash() -> Answer {
    Answer::http(200, &["x-amz-function-error: Unhandled"], r#"{"errorMessage": "signal: killed"}"#)
}

async fn outcome(lambda: &Lambda, call: Call) -> &'static str {
    match lambda.call(call).await {
        Ok(_) => "replied",
        Err(TransportError::NeverRan(_)) => "never ran",
        Err(TransportError::Unknown(_)) => "unknown",
    }
}

#[tokio::test]
async fn a_call_and_its_reply_arrive_whole() {
    let reply = Reply::from(ReplyBody::Chunk("bytes".into()));
    let (server, lambda) = lambda([replying(reply.clone())]).await;
    let call = call(100, 60_000);

    assert_eq!(lambda.call(call.clone()).await.ok(), Some(reply));

    let request = &server.requests()[0];
    assert!(request.head.starts_with("POST /2015-03-31/functions/broker/invocations"));
    assert_eq!(serde_json::from_slice::<Payload>(&request.body).unwrap().into_call().unwrap(), call);
}

#[tokio::test]
async fn a_call_is_sent_once_and_claims_no_more_than_its_answer_proves() {
    for (answer, wanted) in [
        (Answer::json_error(429, "TooManyRequestsException"), "never ran"),
        (Answer::json_error(404, "ResourceNotFoundException"), "never ran"),
        (Answer::json_error(413, "RequestTooLargeException"), "never ran"),
        (crash(), "unknown"),
        (Answer::http(500, &[], r#"{"errorMessage": "panicked"}"#), "unknown"),
        (Answer::http(200, &[], "null"), "unknown"),
        (Answer::hang_up(), "unknown"),
    ] {
        let (server, lambda) = lambda([answer.clone()]).await;

        assert_eq!(outcome(&lambda, call(1, 60_000)).await, wanted, "{answer:?}");
        assert_eq!(server.requests().len(), 1, "{answer:?}");
    }
}

#[tokio::test]
async fn silence_is_unknown_and_a_refused_connection_never_ran() {
    let (_server, lambda) = lambda([Answer::Silence]).await;
    assert_eq!(outcome(&lambda, call(1, 500)).await, "unknown");

    let server = Server::refusing().unwrap();
    let lambda = Lambda::new(&server.config().await, "broker");

    assert_eq!(outcome(&lambda, call(1, 60_000)).await, "never ran");
}

#[tokio::test]
async fn a_late_or_oversized_call_is_not_sent_and_an_oversized_reply_is_not_believed() {
    let too_many = INVOKE_BYTES_MAX / 4 * 3;
    let (server, lambda) = lambda([replying(ReplyBody::Chunk(vec![1; too_many].into()))]).await;

    assert_eq!(outcome(&lambda, call(too_many, 60_000)).await, "never ran");
    assert_eq!(outcome(&lambda, call(1, 0)).await, "never ran");
    assert!(server.requests().is_empty());

    assert_eq!(outcome(&lambda, call(1, 60_000)).await, "unknown");
}

#[tokio::test]
async fn a_start_outlasts_a_throttle() {
    let answers = [Answer::json_error(429, "TooManyRequestsException"), replying(ReplyBody::Ready(Ready::default()))];
    let (server, lambda) = lambda(answers).await;

    assert_eq!(lambda.ping(&server.config().await, Ping::default()).await, Ok(Ready::default()));
}

#[tokio::test]
async fn a_failed_start_names_its_cause_and_cure() {
    for (answer, words) in [
        (Answer::json_error(404, "ResourceNotFoundException"), ["no Lambda function broker", "--function"]),
        (Answer::json_error(403, "UnrecognizedClientException"), ["rejects the AWS credentials", "AWS_ACCESS_KEY_ID"]),
        (Answer::json_error(403, "AccessDeniedException"), ["denies access", "lambda:InvokeFunction on broker"]),
        (Answer::hang_up(), ["cannot reach Lambda at http://127.0.0.1", "AWS_ENDPOINT_URL_LAMBDA"]),
        (replying(Reply::refusal("there is no table")), ["in the function broker", "there is no table"]),
        (crash(), ["signal: killed", "its logs"]),
        (Answer::http(200, &[], r#"{"slices": 1}"#), ["does not answer as Wadi's broker function", "--function"]),
    ] {
        let (server, lambda) = lambda([answer]).await;

        let error = lambda.ping(&server.config().await, Ping::default()).await.unwrap_err();

        assert!(words.iter().all(|words| error.contains(words)) && !error.contains('\n'), "{error}");
    }
}
