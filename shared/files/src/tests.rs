use wadi_aws::mock::{Answer, Server};
use wadi_usage::{Quantity, Receipt, Usage};

use super::*;

async fn paths(files: &dyn Files, folder: &str, after: Option<&str>, limit: usize) -> Vec<String> {
    files.list(folder, after, limit).await.unwrap().into_iter().map(|file| file.path).collect()
}

#[tokio::test]
async fn a_folder_and_memory_keep_the_same_promises() {
    let folder = tempfile::tempdir().unwrap();
    let on_disk = open(&Location::Folder(folder.path().join("not/yet there"))).await.unwrap();
    for files in [&*on_disk, &MemoryFiles::default()] {
        for path in ["t/a/1", "t/a.b", "t/a0", "t/b/c/2", "u"] {
            files.put(path, "old".into()).await.unwrap();
        }
        files.put("u", "0123".into()).await.unwrap();
        assert!(!files.put_if_absent("u", "other".into()).await.unwrap());
        assert!(files.put_if_absent("v/w", "new".into()).await.unwrap());
        for (range, read) in [(None, "0123"), (Some(1..3), "12"), (Some(2..u64::MAX), "23"), (Some(7..9), "")] {
            assert_eq!(files.get("u", range).await.unwrap().unwrap(), read);
        }
        assert_eq!(files.get("t/none", None).await.unwrap(), None);

        assert_eq!(paths(files, "t/", None, 9).await, ["t/a.b", "t/a/1", "t/a0", "t/b/c/2"]);
        assert_eq!(paths(files, "", Some("t/a/0"), 2).await, ["t/a/1", "t/a0"]);
        assert!(paths(files, "none/", None, 9).await.is_empty());

        assert!(files.copy("u", "x/y").await.unwrap() && files.copy("u", "x/y").await.unwrap());
        files.delete(&["u".into(), "t/b/c/2".into(), "none/none".into()]).await.unwrap();
        assert!(!files.copy("u", "x/z").await.unwrap());
        assert_eq!(paths(files, "", Some("t/a0"), 9).await, ["v/w", "x/y"]);

        for path in ["../u", "/u", "t//a0", "t/./a0", ""] {
            assert!(files.put(path, "x".into()).await.is_err() && files.get(path, None).await.is_err());
        }
    }
    assert!(!folder.path().join("not/yet there/t/b").exists());
}

#[tokio::test]
async fn one_of_many_writers_creates_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let files = open(&Location::Folder(folder.path().to_owned())).await.unwrap();

    let writers = (0..8u8).map(|writer| files.put_if_absent("a/b/c", vec![writer].into()));
    let won = futures::future::try_join_all(writers).await.unwrap();

    let winner = files.get("a/b/c", None).await.unwrap().unwrap()[0];
    assert_eq!(won, (0..8).map(|writer| writer == winner).collect::<Vec<_>>());
    assert_eq!(paths(&*files, "", None, 9).await, ["a/b/c"]);
}

#[tokio::test]
async fn s3_is_asked_once_to_create_a_file_and_every_request_is_counted() {
    let refusals = [(500, "InternalError"), (412, "PreconditionFailed"), (404, "NoSuchKey")];
    let server = Server::start(refusals.map(|(status, code)| Answer::xml_error(status, code))).await.unwrap();
    let (files, receipt) = (bucket::Bucket::new(&server.config().await, "bucket", "lake/"), Receipt::default());

    assert!(receipt.during(files.put_if_absent("a", "x".into())).await.is_err());
    assert_eq!(receipt.during(files.put_if_absent("a", "x".into())).await, Ok(false));
    assert_eq!(receipt.during(files.copy("day=1/a b", "c")).await, Ok(false));

    assert_eq!(receipt.total(), Usage::of(Quantity::Puts, 3));
    assert!(server.requests()[0].head.contains("if-none-match: *"));
    assert!(server.requests()[2].head.contains("x-amz-copy-source: bucket/lake/day%3D1/a%20b"));
    for (url, path) in [
        ("s3a://bucket/lake/t/a", Some("t/a")),
        ("s3://bucket/lake2/t/a", None),
        ("s3://bucket/lake/../a", None),
        ("file:///bucket/lake/t/a", None),
    ] {
        assert_eq!(files.path_of(url), path);
    }
}

#[tokio::test]
async fn every_kind_of_write_names_the_kms_key() {
    let server = Server::start([Answer::http(200, &[], "<CopyObjectResult></CopyObjectResult>")]).await.unwrap();
    let files = bucket::Bucket::new(&server.config().await, "bucket", "").with_kms_key("acme").unwrap();

    files.put("a", "x".into()).await.unwrap();
    assert!(files.put_if_absent("b", "x".into()).await.unwrap() && files.copy("a", "c").await.unwrap());

    let names_it = |request: &wadi_aws::mock::Request| request.head.contains("aws-kms-key-id: acme");
    assert_eq!(server.requests().iter().map(names_it).collect::<Vec<_>>(), [true; 3]);
}
