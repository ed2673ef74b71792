//! What is sent to a catalog, and what each answer is taken to prove.

use serde_json::{Value, json};
use wadi_aws::mock::{Answer, Server};

use super::*;
use crate::tests::world::*;
use crate::{Files, Format, Partitioning, Tables};

fn ok(body: Value) -> Answer {
    Answer::http(200, &[], &body.to_string())
}

fn status(status: u16) -> Answer {
    Answer::http(status, &[], r#"{"error": {"message": "scripted"}}"#)
}

/// A table with no snapshot: the URL of its metadata, and the metadata.
async fn empty_table() -> (Arc<World>, String, Value) {
    let world = World::new(Format::Iceberg);
    world.table().await;
    let url = world.pointers.get(&orders()).await.unwrap().unwrap();
    let metadata = world.text(world.files.path_of(&url).unwrap()).await.parse().unwrap();
    (world, url, metadata)
}

fn body(server: &Server, number: usize) -> Value {
    serde_json::from_slice(&server.requests()[number].body).unwrap()
}

#[tokio::test]
async fn a_rest_catalog_is_configured_signed_in_to_and_committed_to() {
    let (world, url, metadata) = empty_table().await;
    let (table, token) =
        (ok(json!({"metadata-location": url, "metadata": metadata})), |text| ok(json!({"access_token": text})));
    let configured = [token("first"), ok(json!({"overrides": {"prefix": "main"}}))];
    let created = [status(404), status(404), ok(json!({})), table.clone(), table];
    let commits = [status(401), token("second"), status(409), status(503), Answer::hang_up(), status(403)];
    let server = Server::start(configured.into_iter().chain(created).chain(commits)).await.unwrap();
    let catalog = Catalog::rest(&format!("{}/api/?warehouse=a%20b&credential=id:s+t", server.url())).unwrap();
    let tables = Tables::new(world.process(), Format::Iceberg, catalog, world.clone());

    let mut table = tables.open_or_create(&orders(), &schema([]), Partitioning::Day).await.unwrap();
    assert_eq!(append(&mut table, 1, TIME_MS).await, Ok(Commit::Conflict));
    for _ in 0..2 {
        assert!(matches!(append(&mut table, 1, TIME_MS).await, Ok(Commit::Unknown(_))));
    }
    fails_with(append(&mut table, 1, TIME_MS).await, "did not commit to wadi.orders (HTTP 403 scripted)");

    let requests = server.requests();
    assert_eq!(requests[0].body, b"grant_type=client_credentials&client_id=id&client_secret=s%2Bt&scope=catalog");
    assert!(requests[1].head.starts_with("GET /api/v1/config?warehouse=a+b "));
    assert!(requests[4].head.starts_with("POST /api/v1/main/namespaces "));
    assert!(requests[9].head.starts_with("POST /api/v1/main/namespaces/wadi/tables/orders "));
    assert!(requests[7].head.contains("Bearer first") && requests[9].head.contains("Bearer second"));
    assert_eq!(body(&server, 5)["location"], "memory://lake/wadi/orders");
    let no_snapshot = json!({"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": null});
    assert_eq!(body(&server, 9)["requirements"][1], no_snapshot);
}

#[test]
fn a_wrong_url_is_refused_without_its_secret() {
    for url in
        ["catalog", "http://me:secret@localhost", "http://localhost?tokn=secret", "http://localhost?token=a&secret=b"]
    {
        let error = Catalog::rest(url).err().unwrap().to_string();
        assert!(error.contains("the URL of the Iceberg catalog") && !error.contains("secret"), "{error}");
    }
}

#[tokio::test]
async fn glue_is_updated_only_at_the_version_that_was_read() {
    let (world, url, _) = empty_table().await;
    let parameters = json!({"metadata_location": url, "owner": "finance"});
    let table = ok(json!({"Table": {"VersionId": "7", "CreateTime": 1, "Parameters": parameters}}));
    let (missing, done) = (Answer::json_error(400, "EntityNotFoundException"), ok(json!({})));
    let created = [missing.clone(), missing, done.clone(), done.clone(), table.clone()];
    let outcomes = [Answer::json_error(400, "aws#ConcurrentModificationException"), Answer::hang_up(), done];
    let server = Server::start(created.into_iter().chain(outcomes.into_iter().flat_map(|it| [table.clone(), it])))
        .await
        .unwrap();
    let catalog = Catalog(Kind::Glue(Arc::new(Glue::new(&server.config().await, Some("123456789012")).unwrap())));
    let tables = Tables::new(world.process(), Format::Iceberg, catalog, world.clone());

    let mut table = tables.open_or_create(&orders(), &schema([]), Partitioning::Day).await.unwrap();
    assert_eq!(append(&mut table, 1, TIME_MS).await, Ok(Commit::Conflict));
    assert!(matches!(append(&mut table, 1, TIME_MS).await, Ok(Commit::Unknown(_))));
    committed(append(&mut table, 1, TIME_MS).await);

    let (requests, update) = (server.requests(), body(&server, 10));
    assert!(requests[2].head.contains("AWSGlue.CreateDatabase"));
    assert!(
        requests[10].head.contains("AWSGlue.UpdateTable") && requests[10].head.contains("/us-east-1/glue/aws4_request")
    );
    assert_eq!(
        [&update["VersionId"], &update["SkipArchive"], &update["CatalogId"]],
        [&json!("7"), &json!(true), &json!("123456789012")]
    );
    let input = &update["TableInput"];
    assert_eq!([&input["Parameters"]["owner"], &input["CreateTime"]], [&json!("finance"), &Value::Null]);
    assert_eq!(input["StorageDescriptor"]["Columns"][1]["Type"], "bigint");
}

#[tokio::test]
async fn a_read_is_tried_again_and_a_token_that_is_forbidden_is_replaced() {
    let (world, url, metadata) = empty_table().await;
    let token = |text| ok(json!({"access_token": text}));
    let denied = Answer::http(400, &[], r#"{"error": "invalid_client", "error_description": "it is locked"}"#);
    let table = ok(json!({"metadata-location": url, "metadata": metadata}));
    let answers =
        [token("first"), status(503), ok(json!({})), status(403), denied, token("second"), status(502), table];
    let server = Server::start(answers).await.unwrap();
    let catalog = Catalog::rest(&format!("{}?credential=id:secret", server.url())).unwrap();
    let tables = Tables::new(world.process(), Format::Iceberg, catalog, world.clone());

    fails_with(tables.open(&orders()).await, "HTTP 403");
    fails_with(tables.open(&orders()).await, "invalid_client it is locked");
    assert!(tables.open(&orders()).await.unwrap().is_some());

    assert!(server.requests()[7].head.contains("Bearer second"));
}

#[tokio::test]
async fn glues_errors_are_read_in_each_form_and_its_entry_is_never_replaced() {
    let world = World::new(Format::Iceberg);
    let at = |url: &str| ok(json!({"Table": {"Parameters": {"metadata_location": url}}}));
    let answers = [
        Answer::hang_up(),
        Answer::http(400, &["x-amzn-ErrorType: EntityNotFoundException:http://localhost/"], "{}"),
        Answer::http(400, &[], r#"{"code": "aws#EntityNotFoundException"}"#),
        at("memory://lake/wadi/orders/metadata/00007-x.metadata.json"),
        at("s3://other/wadi/orders/metadata/00007-x.metadata.json"),
    ];
    let server = Server::start(answers).await.unwrap();
    let catalog = Catalog(Kind::Glue(Arc::new(Glue::new(&server.config().await, None).unwrap())));
    let tables = Tables::new(world.process(), Format::Iceberg, catalog, world.clone());

    for _ in 0..2 {
        assert!(tables.open(&orders()).await.unwrap().is_none());
    }
    for cure in ["drop the table from the catalog", "correct --data-lake"] {
        fails_with(tables.open_or_create(&orders(), &schema([]), Partitioning::Day).await, cure);
    }
}

#[test]
fn names_that_glue_would_fold_together_stay_apart() {
    let names = ["a_b", "a-b", "a.b", "A_b", "a_B"].map(glue_table::name);

    assert_eq!(names[..2], ["a_b", "a-b"]);
    assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), 5);
    assert!(names[2].starts_with("a_b_") && glue_table::name(&"X".repeat(249)).len() <= 255);
}
