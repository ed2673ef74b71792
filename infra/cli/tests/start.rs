//! How `wadi` starts, refuses to start, and stops.
#![cfg(test)]
#![cfg(unix)]

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use tempfile::{TempDir, tempdir};
use wadi_aws::mock::{Answer, Server};

const FREE_PORT: &str = "WADI_LISTENER_URL=tcp://127.0.0.1:0";

struct Wadi {
    child: Child,
    /// Up to `listening on`, or all of it.
    stdout: String,
}

impl Wadi {
    /// `words` are variables and then arguments, as in a shell.
    fn start(directory: &TempDir, words: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wadi"));
        command.current_dir(directory).env_clear().env("HOME", directory.path());
        for word in format!("AWS_EC2_METADATA_DISABLED=true {FREE_PORT} {words}").split_whitespace() {
            match word.split_once('=') {
                Some((name, value)) if name == name.to_uppercase() => command.env(name, value),
                _ => command.arg(word),
            };
        }
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, mut stdout) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        while !stdout.contains("listening on") && lines.read_line(&mut stdout).unwrap() > 0 {}
        Self { child, stdout }
    }

    fn address(&self) -> &str {
        self.stdout.split_once("listening on ").expect(&self.stdout).1.trim()
    }

    /// The exit code and standard error.
    fn wait(&mut self) -> (Option<i32>, String) {
        let mut stderr = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        (self.child.wait().unwrap().code(), stderr)
    }

    fn stop(&mut self, signal: &str) -> String {
        self.address();
        Command::new("sh").arg("-c").arg(format!("kill -{signal} {}", self.child.id())).status().unwrap();
        let (code, stderr) = self.wait();
        assert_eq!(code, Some(0), "{stderr}");
        stderr
    }
}

impl Drop for Wadi {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

#[track_caller]
fn assert_refused(directory: &TempDir, words: &str, fault: &str) {
    let mut wadi = Wadi::start(directory, words);
    assert_eq!(wadi.stdout, "", "{words}");
    let (code, stderr) = wadi.wait();
    assert!(code == Some(1) && stderr.lines().count() == 1 && stderr.contains(fault), "{words}: {code:?} {stderr}");
}

fn files(directory: &TempDir) -> Vec<String> {
    directory.path().read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn it_says_where_it_listens_and_keeps_data_and_stops_cleanly() {
    for (words, signal) in [("", "TERM"), ("broker", "INT"), ("--auto-create-topics false", "TERM")] {
        let directory = tempdir().unwrap();
        let database = directory.path().canonicalize().unwrap().join("wadi.db");

        let mut wadi = Wadi::start(&directory, words);

        assert!(wadi.stdout.starts_with(&format!("keeping data in sqlite://{}\n", database.display())));
        std::net::TcpStream::connect(wadi.address()).unwrap();
        wadi.stop(signal);
        assert_eq!(files(&directory), ["wadi.db"]);
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_env_file() {
    let directory = tempdir().unwrap();
    std::fs::write(directory.path().join(".env"), "\u{feff}WADI_STORAGE_ENGINE=sqlite://file.db\r\n").unwrap();
    for (words, database) in [
        ("", "/file.db\n"),
        ("WADI_STORAGE_ENGINE=sqlite://variable.db", "/variable.db\n"),
        ("WADI_STORAGE_ENGINE=sqlite://variable.db broker --storage-engine sqlite://flag.db", "/flag.db\n"),
    ] {
        assert!(Wadi::start(&directory, words).stdout.contains(database), "{words}");
    }

    std::fs::write(directory.path().join(".env"), "WADI_STORAGE_ENGINE sqlite://file.db\n").unwrap();
    assert_refused(&directory, "", "line 1 of .env");
}

#[test]
fn it_warns_of_memory_and_of_unknown_variables() {
    let words =
        "WADI_PARTITIONS=3 WADI_TEST_X=1 WADI_CLUSTER_ID= WADI_ADVERTISED_LISTENER_URL= --storage-engine memory://";

    let log = Wadi::start(&tempdir().unwrap(), words).stop("TERM");

    assert!(log.contains("WADI_PARTITIONS is not a setting") && log.contains("memory:// keeps nothing"), "{log}");
    assert_eq!(log.matches("WARN").count(), 2, "{log}");
}

#[test]
fn a_wrong_setting_stops_it_with_one_line_and_leaves_nothing_behind() {
    let (directory, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let other = Wadi::start(&elsewhere, "");
    for (words, fault) in [
        (&*format!("--listener-url tcp://{}", other.address()), "is in use"),
        ("--listener-url localhost:9092", "tcp://HOST:PORT"),
        ("--storage-engine mysql://host/db", "no storage engine \"mysql\""),
        ("WADI_STORAGE_ENGINE=", "not a URL"),
        ("--storage-engine sqlite://missing/wadi.db", "does not exist"),
        ("--default-partitions -1", "--default-partitions"),
        ("WADI_DEFAULT_PARTITIONS=many", "WADI_DEFAULT_PARTITIONS: invalid value 'many'"),
        ("WADI_AUTO_CREATE_TOPICS=maybe", "WADI_AUTO_CREATE_TOPICS"),
        ("--group-consumer-heartbeat-interval-ms 45000", "less than --group-consumer-session-timeout-ms"),
        ("WADI_LOG_LEVEL=loud", "possible values"),
    ] {
        assert_refused(&directory, words, fault);
    }
    assert!(files(&directory).is_empty());
}

#[test]
fn storage_belongs_to_one_cluster() {
    let directory = tempdir().unwrap();
    let mut init = Wadi::start(&directory, "storage init");
    assert!(init.wait().0 == Some(0) && init.stdout.starts_with("created database"), "{}", init.stdout);
    Wadi::start(&directory, "--cluster-id first").stop("TERM");

    assert_refused(&directory, "--cluster-id second", "belongs to cluster \"first\"");
}

#[tokio::test(flavor = "multi_thread")]
async fn missing_aws_settings_stop_it_with_one_line() {
    let directory = tempdir().unwrap();
    let server = Server::start([Answer::json_error(400, "UnrecognizedClientException")]).await.unwrap();
    let bare = format!("WADI_STORAGE_ENGINE=dynamodb://table?bucket=bucket AWS_ENDPOINT_URL={}", server.url());
    let with_region = format!("{bare} AWS_REGION=us-east-1");
    let whole = format!("{with_region} AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy");

    assert_refused(&directory, &bare, "no AWS region");
    assert_refused(&directory, &with_region, "no AWS credentials");
    assert_refused(&directory, &format!("{whole} AWS_ENDPOINT_URL_S3=minio"), "set AWS_ENDPOINT_URL_S3 to");
    assert_refused(&directory, &whole, "rejects the AWS credentials");
    let refusing = Server::refusing().unwrap();
    let words = format!("{whole} AWS_ENDPOINT_URL_DYNAMODB={} storage init", refusing.url());
    assert_refused(&directory, &words, &format!("cannot reach DynamoDB at {}", refusing.url()));
}

#[test]
fn the_docs_give_every_flag_and_its_default() {
    let docs = include_str!("../../../docs/configuration.md");
    let help = Wadi::start(&tempdir().unwrap(), "broker -h").stdout.clone();
    let flags: Vec<_> = help.split("\n      --").skip(1).collect();
    assert!(flags.len() >= 10, "{help}");

    for text in flags {
        let name = text.split(' ').next().unwrap();
        let default = text.split_once("[default: ").and_then(|(_, rest)| rest.split(']').next());
        let row = format!("| `--{name}` | {}", default.map(|value| format!("`{value}`")).unwrap_or_default());
        assert!(docs.contains(&row), "docs/configuration.md lacks: {row}");
    }
}
