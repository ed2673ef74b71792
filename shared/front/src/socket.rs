//! One task for each socket, which moves bytes and decides nothing.

use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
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
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        inputs: mpsc::Sender<Input>,
    ) -> (Self, impl Future<Output = ()>) {
        let (frames, frames_to_write) = mpsc::unbounded_channel();
        let (reading, may_read) = watch::channel(true);
        let mut dropped = may_read.clone();
        let task = async move {
            let (reader, writer) = io::split(&mut stream);
            tokio::select! {
                _ = async { tokio::join!(read(id, reader, may_read, &inputs), write(id, writer, frames_to_write, &inputs)) } => {}
                _ = async { while dropped.changed().await.is_ok() {} } => {}
            }
            let close = async {
                stream.shutdown().await?;
                io::copy(&mut stream, &mut io::sink()).await
            };
            let _ = timeout(LINGER, close).await;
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
    mut reader: impl AsyncRead + Unpin,
    mut may_read: watch::Receiver<bool>,
    inputs: &mpsc::Sender<Input>,
) {
    // One byte shows that there is something to read, also through TLS. The buffer is made last, so that a socket that
    // is idle, paused or waiting its turn holds none.
    loop {
        let first = reader.read_u8().await;
        if may_read.wait_for(|reading| *reading).await.is_err() {
            return;
        }
        let (Ok(first), Ok(permit)) = (first, inputs.reserve().await) else { break };
        let mut buffer = Vec::with_capacity(READ_BYTES_MAX);
        buffer.push(first);
        let mut is_open = true;
        while is_open
            && buffer.len() < READ_BYTES_MAX
            && let Some(read) = reader.read_buf(&mut buffer).now_or_never()
        {
            is_open = matches!(read, Ok(1..));
        }
        permit.send(Input::Received(id, buffer.into()));
        if !is_open {
            break;
        }
    }
    let _ = inputs.send(Input::Ended(id)).await;
}

async fn write(
    id: ConnectionId,
    mut writer: impl AsyncWrite + Unpin,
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
            let before = unwritten.remaining();
            // TLS keeps what the socket would not take, until it is flushed.
            let is_open = matches!(writer.write_buf(&mut unwritten).await, Ok(1..)) && writer.flush().await.is_ok();
            if !is_open {
                // The client has gone. What it sent first is still to be read, and the reader reports the end.
                unwritten.advance(unwritten.remaining());
            }
            let _ = inputs.send(Input::Written(id, before - unwritten.remaining())).await;
        }
    }
}
