//! Both ports in one SQLite file. SQLite blocks, so one thread writes and a few others read, each on its own connection.

mod file;
mod reads;
mod scrub;
#[cfg(test)]
mod tests;
mod writer;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::Connection;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use wadi_store::{BlobInfo, Blobs, Expect, Item, Key, KeyPage, Scan, Store, Table, Unavailable, WriteError};

pub use self::file::is_in_use;
use self::writer::{Change, Write};
use crate::OpenError;

const READERS: usize = 4;
/// Far above one operation for each partition of the largest flush. A bounded channel would take all that memory at once.
const QUEUE_LENGTH_MAX: usize = 64 * 1024;

type Read = Box<dyn FnOnce(&Connection) + Send>;

#[derive(Clone)]
struct Sqlite(Arc<Workers>);

/// Dropped in this order: closing the queues ends the threads.
struct Workers {
    room: Arc<Semaphore>,
    reads: Sender<Read>,
    _readers: Threads,
    writes: Sender<Write>,
    _writer: Threads,
}

/// Joined when dropped, so that the last connection closes and folds the write-ahead log into the file.
struct Threads(Vec<JoinHandle<()>>);

impl Drop for Threads {
    fn drop(&mut self) {
        for thread in self.0.drain(..) {
            drop(thread.join());
        }
    }
}

pub async fn open(path: PathBuf, sync: bool) -> Result<Store, OpenError> {
    if !sync {
        tracing::warn!("SQLite runs with sync=false: a crash of this machine loses acknowledged records");
    }
    let opened = tokio::task::spawn_blocking(move || start(&path, sync)).await;
    let sqlite = opened.map_err(|error| OpenError(format!("opening SQLite failed: {error}")))??;
    Ok(Store::new(sqlite.clone(), sqlite))
}

pub async fn scrub(path: PathBuf, rebuilds: bool) -> Result<(), OpenError> {
    let scrubbed =
        tokio::task::spawn_blocking(move || scrub::scrub(&file::open_for_writing(&path, true)?, &path, rebuilds));
    scrubbed.await.map_err(|error| OpenError(format!("scrubbing SQLite failed: {error}")))?
}

fn start(path: &Path, sync: bool) -> Result<Sqlite, OpenError> {
    let connection = file::open_for_writing(path, sync)?;
    let (writes, queue) = channel();
    let writer = spawn("sqlite-writer", move || writer::run(connection, &queue))?;

    let (reads, queue) = channel();
    let queue = Arc::new(Mutex::new(queue));
    let reader = |_| {
        let (connection, queue) = (file::open_for_reading(path)?, queue.clone());
        spawn("sqlite-reader", move || serve_reads(&connection, &queue))
    };
    let readers = (0..READERS).map(reader).collect::<Result<_, _>>()?;
    let room = Arc::new(Semaphore::new(QUEUE_LENGTH_MAX));
    Ok(Sqlite(Arc::new(Workers { room, reads, _readers: Threads(readers), writes, _writer: Threads(vec![writer]) })))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, OpenError> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map_err(|error| OpenError(format!("cannot start a thread ({error}): raise the limit on processes")))
}

fn serve_reads(connection: &Connection, queue: &Mutex<Receiver<Read>>) {
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok(read) = next() {
        read(connection);
    }
}

impl Sqlite {
    /// The job keeps its place until a thread is done with it, even if its caller has given up.
    fn queue<T>(&self, queue: &Sender<T>, job: impl FnOnce(OwnedSemaphorePermit) -> T) -> Result<(), String> {
        let place = self.0.room.clone().try_acquire_owned();
        let place = place.map_err(|_| format!("SQLite: more than {QUEUE_LENGTH_MAX} operations are waiting"))?;
        queue.send(job(place)).map_err(|_| "SQLite: its thread has stopped".to_owned())
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        let job = |place: OwnedSemaphorePermit| -> Read {
            Box::new(move |connection: &Connection| {
                if !reply.is_closed() {
                    drop(reply.send(read(connection)));
                }
                drop(place);
            })
        };
        self.queue(&self.0.reads, job).map_err(Unavailable)?;
        let answer = answer.await.map_err(|_| Unavailable("SQLite: a reader has stopped".to_owned()))?;
        answer.map_err(|error| Unavailable(format!("SQLite: {error}")))
    }

    async fn write(&self, change: Change) -> Result<(), WriteError> {
        let (reply, answer) = oneshot::channel();
        self.queue(&self.0.writes, |place| Write { change, reply, _place: place }).map_err(WriteError::Unavailable)?;
        answer.await.map_err(|_| WriteError::Unknown("SQLite: the writer has stopped".to_owned()))?
    }

    async fn write_blobs(&self, change: Change) -> Result<(), Unavailable> {
        self.write(change).await.map_err(|error| Unavailable(error.to_string()))
    }
}

#[async_trait]
impl Table for Sqlite {
    async fn get(&self, key: &Key) -> Result<Option<Item>, Unavailable> {
        let key = key.clone();
        self.read(move |connection| reads::item(connection, &key)).await
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Item>>, Unavailable> {
        let keys = keys.to_vec();
        self.read(move |connection| reads::items(connection, &keys)).await
    }

    async fn put(&self, key: &Key, item: Item, expect: Expect) -> Result<(), WriteError> {
        self.write(Change::Item { key: key.clone(), item: Some(item), expect }).await
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<(), WriteError> {
        self.write(Change::Item { key: key.clone(), item: None, expect }).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<(String, Item)>, Unavailable> {
        let scan = scan.clone();
        self.read(move |connection| reads::scan(connection, &scan)).await
    }

    async fn keys(&self, prefix: &str, after: Option<&Key>) -> Result<KeyPage, Unavailable> {
        let (prefix, after) = (prefix.to_owned(), after.cloned().unwrap_or_else(|| Key::new(prefix, "")));
        self.read(move |connection| reads::keys(connection, &prefix, &after)).await
    }
}

#[async_trait]
impl Blobs for Sqlite {
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Unavailable> {
        self.write_blobs(Change::PutBlob { name: name.to_owned(), bytes }).await
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Unavailable> {
        let name = name.to_owned();
        self.read(move |connection| reads::blob(connection, &name, range.unwrap_or(0..u64::MAX))).await
    }

    async fn delete(&self, names: &[String]) -> Result<(), Unavailable> {
        // In pieces, so that other writes get their turn.
        for names in names.chunks(writer::DELETES_PER_CHANGE_MAX) {
            self.write_blobs(Change::DeleteBlobs(names.to_vec())).await?;
        }
        Ok(())
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<BlobInfo>, Unavailable> {
        let (prefix, after) = (prefix.to_owned(), after.unwrap_or_default().to_owned());
        self.read(move |connection| reads::list(connection, &prefix, &after, limit)).await
    }
}
