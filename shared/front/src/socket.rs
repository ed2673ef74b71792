//! One task for each socket, which moves bytes and decides nothing.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{self, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::limits::KIB;
use crate::machine::{ConnectionId, Frame, Input};

const READ_BYTES_MAX: usize = 64 * KIB;
/// Small responses that are ready together share a write, up to this size.
const GATHER_BYTES_MAX: usize = 64 * KIB;
/// Closing a socket that has unread bytes resets it, which can destroy responses that are still on their way.
const LINGER: Duration = Duration::from_millis(250);

/// Dropping it closes the socket.
pub struct Socket {
    frames: mpsc::UnboundedSender<Frame>,
    reading: watch::Sender<bool>,
}

impl Socket {
    /// Also gives the task to run.
    pub fn new(
        id: ConnectionId,
        mut stream: TcpStream,
        inputs: mpsc::Sender<Input>,
    ) -> (Self, impl Future<Output = ()>) {
        let (frames, frames_to_write) = mpsc::unbounded_channel();
        let (reading, may_read) = watch::channel(true);
        let mut dropped = may_read.clone();
        let task = async move {
            let (reader, writer) = stream.split();
            tokio::select! {
                _ = async { tokio::join!(read(id, reader, may_read, &inputs), write(id, writer, frames_to_write, &inputs)) } => {}
                _ = async { while dropped.changed().await.is_ok() {} } => {}
            }
            if stream.shutdown().await.is_ok() {
                let _ = timeout(LINGER, io::copy(&mut stream, &mut io::sink())).await;
            }
        };
        (Self { frames, reading }, task)
    }

    pub fn send(&self, frame: Frame) {
        // The task outlives this handle.
        let _ = self.frames.send(frame);
    }

    pub fn set_reading(&self, reading: bool) {
        self.reading.send_replace(reading);
    }
}

async fn read(
    id: ConnectionId,
    reader: ReadHalf<'_>,
    mut may_read: watch::Receiver<bool>,
    inputs: &mpsc::Sender<Input>,
) {
    // The buffer is made last, so that a socket that is idle, paused or waiting its turn holds none.
    while reader.readable().await.is_ok() {
        if may_read.wait_for(|reading| *reading).await.is_err() {
            return;
        }
        let Ok(permit) = inputs.reserve().await else { return };
        let mut buffer = Vec::with_capacity(READ_BYTES_MAX);
        match reader.try_read_buf(&mut buffer) {
            Ok(1..) => permit.send(Input::Received(id, buffer.into())),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Ok(0) | Err(_) => break,
        }
    }
    let _ = inputs.send(Input::Ended(id)).await;
}

async fn write(
    id: ConnectionId,
    mut writer: WriteHalf<'_>,
    mut frames: mpsc::UnboundedReceiver<Frame>,
    inputs: &mpsc::Sender<Input>,
) {
    while let Some(mut frame) = frames.recv().await {
        let mut gathered = frame.prefix.to_vec();
        while gathered.len() + frame.body.len() < GATHER_BYTES_MAX
            && let Ok(next) = frames.try_recv()
        {
            gathered.extend_from_slice(&frame.body);
            gathered.extend_from_slice(&next.prefix);
            frame = next;
        }
        let mut unwritten = Bytes::from(gathered).chain(frame.body);
        while unwritten.has_remaining() {
            let count = match writer.write_buf(&mut unwritten).await {
                Ok(count @ 1..) => count,
                // The client has gone. What it sent first is still to be read, and the reader reports the end.
                Ok(0) | Err(_) => {
                    let count = unwritten.remaining();
                    unwritten.advance(count);
                    count
                }
            };
            let _ = inputs.send(Input::Written(id, count)).await;
        }
    }
}
