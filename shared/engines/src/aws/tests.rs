//! The answers that no local stand-in gives on demand, from a scripted server to the real SDK.

use std::time::Duration;

use serde_json::{Value, json};
use wadi_aws::mock::{Answer, Server};
use wadi_store::{Blobs, Expect, Item, Key, Table, Version, WriteError};

use super::Location;
use super::dynamodb::{self, DynamoTable};
use super::s3::{self, S3Blobs};

async fn table(answers: impl IntoIterator<Item = Answer>) -> (Server, DynamoTable) {
    let server = Server::start(answers).await.unwrap();
    let client = dynamodb::client(&server.config().await, dynamodb::ATTEMPT_TIMEOUT);
    (server, DynamoTable { client, name: "table".into() })
}

async fn blobs(answers: impl IntoIterator<Item = Answer>) -> (Server, S3Blobs) {
    let server = Server::start(answers).await.unwrap();
    let client = s3::client(&server.config().await);
    (server, S3Blobs { client, bucket: "bucket".into() })
}

fn ok(body: &Value) -> Answer {
    Answer::http(200, &[], &body.to_string())
}

fn item() -> Item {
    Item { version: Version(1), value: "abc".into() }
}

fn stored(sort: &str) -> Value {
    json!({"pk": {"S": "p"}, "sk": {"S": sort}, "v": {"B": "AAAAAAAAAAE="}, "d": {"B": "YWJj"}})
}

async fn put_and_delete(table: &DynamoTable) -> [&'static str; 2] {
    let key = Key::new("p", "s");
    [table.put(&key, item(), Expect::Absent).await, table.delete(&key, Expect::Anything).await].map(|result| {
        match result {
            Ok(()) => "applied",
            Err(WriteError::Conflict) => "conflict",
            Err(WriteError::Unavailable(_)) => "unavailable",
            Err(WriteError::Unknown(_)) => "unknown",
        }
    })
}

#[tokio::test]
async fn a_write_is_sent_once_and_claims_no_more_than_its_answer_proves() {
    for (answer, outcome) in [
        (ok(&json!({})), "applied"),
        (Answer::json_error(400, "ConditionalCheckFailedException"), "conflict"),
        (Answer::json_error(400, "ProvisionedThroughputExceededException"), "unavailable"),
        (Answer::json_error(400, "ThrottlingException"), "unavailable"),
        (Answer::json_error(400, "ResourceNotFoundException"), "unavailable"),
        (Answer::json_error(500, "InternalServerError"), "unknown"),
        (Answer::json_error(503, "ServiceUnavailable"), "unknown"),
        (Answer::http(408, &[], ""), "unknown"),
        (Answer::http(504, &[], "<html>a proxy</html>"), "unknown"),
        (Answer::http(200, &[], "{not json"), "unknown"),
        (Answer::Raw("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{".into()), "unknown"),
        (Answer::hang_up(), "unknown"),
    ] {
        let (server, table) = table([answer.clone()]).await;

        assert_eq!(put_and_delete(&table).await, [outcome; 2], "{answer:?}");
        assert_eq!(server.requests().len(), 2, "{answer:?}");
    }
}

#[tokio::test]
async fn a_write_that_times_out_is_unknown_and_one_that_cannot_connect_is_not() {
    for (server, timeout_ms, outcome) in
        [(Server::start([Answer::Silence]).await, 200, "unknown"), (Server::refusing(), 60_000, "unavailable")]
    {
        let server = server.unwrap();
        let client = dynamodb::client(&server.config().await, Duration::from_millis(timeout_ms));

        assert_eq!(put_and_delete(&DynamoTable { client, name: "table".into() }).await, [outcome; 2]);
    }
}

#[tokio::test]
async fn a_read_is_consistent_and_is_tried_again() {
    let answers =
        [Answer::json_error(500, "InternalServerError"), Answer::hang_up(), ok(&json!({"Item": stored("s")}))];
    let (server, table) = table(answers).await;

    assert_eq!(table.get(&Key::new("p", "s")).await, Ok(Some(item())));
    assert_eq!(serde_json::from_slice::<Value>(&server.requests()[2].body).unwrap()["ConsistentRead"], true);
}

#[tokio::test]
async fn unprocessed_keys_are_asked_for_again_and_never_reported_absent() {
    let left = json!({"table": {"Keys": [{"pk": {"S": "p"}, "sk": {"S": "b"}}]}});
    let partial = ok(&json!({"Responses": {"table": [stored("a")]}, "UnprocessedKeys": left}));
    let keys = [Key::new("p", "b"), Key::new("p", "c"), Key::new("p", "a")];
    let (server, table) = table([partial.clone(), ok(&json!({"Responses": {"table": [stored("b")]}})), partial]).await;

    assert_eq!(table.get_many(&keys).await, Ok(vec![Some(item()), None, Some(item())]));
    let again: Value = serde_json::from_slice(&server.requests()[1].body).unwrap();
    assert_eq!(again["RequestItems"]["table"], json!({"Keys": left["table"]["Keys"], "ConsistentRead": true}));
    assert!(table.get_many(&keys).await.unwrap_err().0.contains("unprocessed"));
}

#[tokio::test]
async fn a_foreign_item_is_an_error() {
    let (_server, table) = table([ok(&json!({"Item": {"pk": {"S": "p"}, "sk": {"S": "s"}}}))]).await;

    assert!(table.get(&Key::new("p", "s")).await.unwrap_err().0.contains("did not write"));
}

#[tokio::test]
async fn only_a_missing_key_means_that_a_blob_is_missing() {
    let answers = [(404, "NoSuchKey"), (404, "NoSuchBucket"), (403, "AccessDenied")];
    let (_server, blobs) = blobs(answers.map(|(status, code)| Answer::xml_error(status, code))).await;

    assert_eq!(blobs.get("name", None).await, Ok(None));
    assert!(blobs.get("name", None).await.unwrap_err().0.contains("NoSuchBucket"));
    assert!(blobs.get("name", None).await.unwrap_err().0.contains("AccessDenied"));
}

#[tokio::test]
async fn a_download_survives_a_broken_body_and_a_server_that_ignores_ranges() {
    let broken = Answer::Raw("HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nab".into());
    let (_server, blobs) = blobs([broken, Answer::http(200, &[], "abcdef")]).await;

    assert_eq!(blobs.get("name", Some(1..4)).await, Ok(Some("bcd".into())));
}

#[tokio::test]
async fn an_upload_to_another_server_is_plain_and_is_tried_again() {
    let (server, blobs) = blobs([Answer::xml_error(500, "InternalError"), Answer::http(200, &[], "")]).await;

    blobs.put("a/b", "bytes".into()).await.unwrap();

    let request = &server.requests()[1];
    assert!(request.head.starts_with("PUT /bucket/a/b") && !request.head.contains("checksum"), "{}", request.head);
    assert_eq!(request.body, b"bytes");
}

#[tokio::test]
async fn a_delete_that_fails_for_one_key_fails() {
    let body = "<DeleteResult><Error><Key>b</Key><Code>AccessDenied</Code></Error></DeleteResult>";
    let (_server, blobs) = blobs([Answer::http(200, &[], body)]).await;

    assert_eq!(blobs.delete(&["a".into(), "b".into()]).await.unwrap_err().0, "S3: cannot delete \"b\": AccessDenied");
}

#[tokio::test]
async fn a_failed_start_names_its_cause_and_cure() {
    let other_keys = json!({"Table": {"KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}]}});
    for (answer, words) in [
        (Answer::json_error(400, "ResourceNotFoundException"), ["no DynamoDB table table", "wadi storage init"]),
        (Answer::json_error(400, "UnrecognizedClientException"), ["rejects the AWS credentials", "AWS_ACCESS_KEY_ID"]),
        (Answer::json_error(400, "AccessDeniedException"), ["denies access", "dynamodb:DescribeTable"]),
        (ok(&other_keys), ["other keys", "name a new table"]),
        (Answer::hang_up(), ["cannot reach DynamoDB at http://127.0.0.1", "AWS_ENDPOINT_URL_DYNAMODB"]),
    ] {
        let server = Server::start([answer]).await.unwrap();

        let error = Location::new(server.config().await, "table", "bucket").open().await.err().unwrap().to_string();

        assert!(words.iter().all(|words| error.contains(words)) && !error.contains('\n'), "{error}");
    }
}
