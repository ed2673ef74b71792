//! How the front refuses to start.
#![cfg(test)]

use std::process::Command;

use wadi_aws::mock::{Answer, Server};

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_setting_stops_it_with_one_line() {
    let server = Server::start([Answer::json_error(404, "ResourceNotFoundException")]).await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    for (variables, arguments, fault) in [
        (&[][..], &[][..], "there is no Lambda function broker in us-east-1"),
        (&[("AWS_REGION", "")], &[], "no AWS region"),
        (&[("AWS_ACCESS_KEY_ID", "")], &[], "no AWS credentials"),
        (&[("WADI_DEFAULT_PARTITIONS", "3")], &[], "WADI_DEFAULT_PARTITIONS is not a setting of the front"),
        (&[], &["--storage-engine=memory://"], "set WADI_STORAGE_ENGINE on the functions"),
        (&[], &["--cluster-id", "id"], "--cluster-id is not a setting of the front"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_wadi-lambda-front"))
            .current_dir(&directory)
            .env_clear()
            .env("HOME", directory.path())
            .envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_ENDPOINT_URL_LAMBDA", server.url())])
            .envs([("AWS_REGION", "us-east-1"), ("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")])
            .envs(variables.iter().copied())
            .args(["--function", "broker", "--listener-url", "tcp://127.0.0.1:0"])
            .args(arguments)
            .output()
            .unwrap();

        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.lines().count() == 1 && stderr.contains(fault), "{stderr}");
    }
}
