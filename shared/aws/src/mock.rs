//! A scripted HTTP server on loopback, for testing what a real SDK client makes of each kind of answer.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

/// What the server does once it has read a request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// These bytes, and then it closes the connection.
    Raw(String),
    Silence,
}

impl Answer {
    pub fn http(status: u16, headers: &[&str], body: &str) -> Self {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let length = body.len();
        Self::Raw(format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n{body}"
        ))
    }

    pub fn json_error(status: u16, code: &str) -> Self {
        Self::http(status, &[], &format!(r#"{{"__type": "{code}", "message": "scripted"}}"#))
    }

    pub fn xml_error(status: u16, code: &str) -> Self {
        Self::http(status, &[], &format!("<Error><Code>{code}</Code><Message>scripted</Message></Error>"))
    }

    /// What Lambda's Runtime API gives a function that asks for its next event.
    pub fn invocation(event: &str) -> Self {
        let headers = ["lambda-runtime-aws-request-id: request-1", "lambda-runtime-deadline-ms: 99999999999999"];
        Self::http(200, &headers, event)
    }

    pub fn hang_up() -> Self {
        Self::Raw(String::new())
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

#[derive(Default)]
struct Script {
    answers: VecDeque<Answer>,
    requests: Vec<Request>,
}

pub struct Server {
    url: String,
    script: Arc<Mutex<Script>>,
    task: JoinHandle<()>,
}

impl Server {
    /// Gives these answers in order, and repeats the last.
    pub async fn start(answers: impl IntoIterator<Item = Answer>) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let script = Arc::new(Mutex::new(Script { answers: answers.into_iter().collect(), requests: Vec::new() }));
        let shared = script.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(answer(socket, shared.clone()));
            }
        });
        Ok(Self { url, script, task })
    }

    /// Holds a port, so that nothing else can take it, and refuses connections to it.
    pub fn refusing() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let url = format!("http://{}", socket.local_addr()?);
        let task = tokio::spawn(async move {
            let _held = socket;
            std::future::pending().await
        });
        Ok(Self { url, script: Arc::default(), task })
    }

    /// Settings that send every service here, with dummy credentials.
    pub async fn config(&self) -> SdkConfig {
        aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("dummy", "dummy", None, None, "mock"))
            .endpoint_url(&self.url)
            .load()
            .await
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn requests(&self) -> Vec<Request> {
        lock(&self.script).requests.clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn lock(script: &Mutex<Script>) -> MutexGuard<'_, Script> {
    script.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn answer(socket: TcpStream, script: Arc<Mutex<Script>>) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while socket.read_line(&mut head).await? > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = Vec::new();
    (&mut socket).take(length.unwrap_or(0)).read_to_end(&mut body).await?;

    let answer = {
        let mut script = lock(&script);
        script.requests.push(Request { head, body });
        if script.answers.len() > 1 { script.answers.pop_front() } else { script.answers.front().cloned() }
    };
    match answer {
        Some(Answer::Raw(bytes)) => socket.write_all(bytes.as_bytes()).await,
        Some(Answer::Silence) | None => std::future::pending().await,
    }
}
