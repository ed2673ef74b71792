//! A function that cannot serve says why, and stays up. The process is real; Lambda and the storage are scripted.
#![cfg(test)]

use std::process::Command;
use std::time::{Duration, Instant};

use wadi_aws::mock::{Answer, Server};
use wadi_envelope::{Call, CallBody, Failure, Payload, Ping, ReplyBody};

/// Pings one process twice, and returns its reasons for refusing.
async fn two_refusals(storage: &Server, variables: &[(&str, &str)]) -> Vec<String> {
    let ping = Call { deadline_ms: i64::MAX, body: Some(CallBody::Ping(Ping::default())), ..Call::default() };
    let event = Answer::invocation(&serde_json::to_string(&Payload::of_call(&ping)).unwrap());
    let accepted = Answer::http(202, &[], "");
    let lambda = Server::start([event.clone(), accepted.clone(), event, accepted, Answer::Silence]).await.unwrap();
    let mut function = Command::new(env!("CARGO_BIN_EXE_wadi-broker-function"))
        .env_clear()
        .envs([("AWS_LAMBDA_RUNTIME_API", lambda.url()), ("AWS_LAMBDA_FUNCTION_NAME", "broker")])
        .envs([("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512"), ("AWS_LAMBDA_FUNCTION_VERSION", "1")])
        .envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_ENDPOINT_URL", storage.url())])
        .envs([("AWS_REGION", "us-east-1"), ("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")])
        .env("WADI_STORAGE_ENGINE", "dynamodb://table?bucket=bucket")
        .envs(variables.iter().copied())
        .spawn()
        .unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while lambda.requests().len() < 4 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    function.kill().unwrap();
    function.wait().unwrap();

    let reason = |json: &[u8]| match serde_json::from_slice::<Payload>(json).unwrap().into_reply().unwrap().body {
        Some(ReplyBody::Failure(Failure { message, changed_nothing: true })) => message,
        other => panic!("not a refusal: {other:?}"),
    };
    [1, 3].map(|index| reason(&lambda.requests()[index].body)).into()
}

#[tokio::test]
async fn storage_that_cannot_be_opened_is_reported_and_tried_again() {
    let answers = ["ResourceNotFoundException", "AccessDeniedException"].map(|code| Answer::json_error(400, code));
    let dynamodb = Server::start(answers).await.unwrap();
    let s3 = Server::start([Answer::xml_error(404, "NoSuchKey")]).await.unwrap();

    let reasons = two_refusals(&s3, &[("AWS_ENDPOINT_URL_DYNAMODB", dynamodb.url())]).await;

    assert!(reasons[0].contains("no DynamoDB table") && reasons[1].contains("denies access"), "{reasons:?}");
}

#[tokio::test]
async fn a_wrong_setting_is_reported_by_name() {
    let storage = Server::refusing().unwrap();
    for (variable, value) in [("WADI_STORAGE_ENGINE", "sqlite://wadi.db"), ("WADI_DEFAULT_PARTITIONS", "0")] {
        let reasons = two_refusals(&storage, &[(variable, value)]).await;

        assert!(reasons.iter().all(|reason| reason.contains(variable)), "{reasons:?}");
    }
}
