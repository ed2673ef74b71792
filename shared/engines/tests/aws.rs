//! `dynamodb://` against DynamoDB Local and an S3 server. `tests/run` starts them and sets the variables.
#![cfg(test)]

use std::time::{SystemTime, UNIX_EPOCH};

use wadi_engines::{EngineUrl, init, open};

/// A name for a table or a bucket that no earlier run has used.
fn fresh_name(purpose: &str) -> String {
    for variable in ["AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL_S3"] {
        assert!(std::env::var_os(variable).is_some(), "{variable} is not set: run this test through tests/run");
    }
    format!("wadi-test-{purpose}-{}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros())
}

fn url(table: &str, bucket: &str) -> EngineUrl {
    format!("dynamodb://{table}?bucket={bucket}").parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn it_keeps_the_contract() {
    let name = fresh_name("contract");
    let url = url(&name, &name);
    init(&url).await.unwrap();

    wadi_store::contract::check(&open(&url).await.unwrap(), &open(&url).await.unwrap()).await;
}

#[tokio::test]
async fn init_creates_just_what_a_start_finds_missing() {
    let (name, other) = (fresh_name("first"), fresh_name("second"));
    let refusal = async |url| open(&url).await.err().unwrap().to_string();

    assert!(refusal(url(&name, &name)).await.starts_with(&format!("there is no DynamoDB table {name}")));
    assert_eq!(init(&url(&name, &name)).await.unwrap(), [format!("bucket {name}"), format!("table {name}")]);
    assert!(init(&url(&name, &name)).await.unwrap().is_empty());

    assert!(refusal(url(&name, &other)).await.starts_with(&format!("there is no S3 bucket {other}")));
    assert_eq!(init(&url(&name, &other)).await.unwrap(), [format!("bucket {other}")]);
}
