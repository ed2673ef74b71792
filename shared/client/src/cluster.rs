//! Finds the broker that each request belongs to, and tries again while a failure may pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::find_coordinator;
use wadi_protocol::messages::metadata::{self, MetadataRequestTopic};

use crate::apis::Ask;
use crate::connection::Connection;
use crate::{Address, Error, Result, Settings};

const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// A wrong address or a missing login should be reported soon, and not after all the client's patience.
const FIRST_CONTACT_TRIES: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "partition {} of {:?}", self.index, self.topic)
    }
}

pub struct Cluster {
    settings: Settings,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    id: String,
    brokers: BTreeMap<i32, Address>,
    leaders: BTreeMap<Partition, i32>,
    idle: BTreeMap<Address, Vec<Connection>>,
    /// Which of the bootstrap addresses and brokers to ask next. It moves on when one fails.
    turn: usize,
}

/// The pauses between the tries of one request.
pub(crate) struct Retries {
    deadline: Instant,
    pause: Duration,
}

impl Retries {
    /// Pauses if `error` may pass in time, and otherwise gives it back.
    pub async fn after(&mut self, cluster: &Cluster, error: Error) -> Result<()> {
        if !error.may_pass() || Instant::now() + self.pause > self.deadline {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        cluster.known().leaders.clear();
        sleep(self.pause).await;
        self.pause = PAUSE_MAX.min(self.pause * 2);
        Ok(())
    }
}

impl Cluster {
    pub async fn connect(settings: Settings) -> Result<Self> {
        let cluster = Self { settings, known: Mutex::default() };
        let mut retries = cluster.retries();
        let mut quick_failures_left = FIRST_CONTACT_TRIES * cluster.settings.bootstrap.len() as u32;
        loop {
            let started = Instant::now();
            let Err(error) = cluster.metadata(Some(&[]), false).await else { return Ok(cluster) };
            quick_failures_left -= u32::from(started.elapsed() < PAUSE_MAX && error.code().is_none());
            if quick_failures_left == 0 {
                return Err(error);
            }
            retries.after(&cluster, error).await?;
        }
    }

    pub fn id(&self) -> String {
        self.known().id.clone()
    }

    pub(crate) fn patience(&self) -> Duration {
        self.settings.patience
    }

    /// For the `timeout_ms` of a request.
    pub(crate) fn patience_ms(&self) -> i32 {
        self.patience().as_millis().try_into().unwrap_or(i32::MAX)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn retries(&self) -> Retries {
        Retries { deadline: Instant::now() + self.patience(), pause: PAUSE_MIN }
    }

    pub(crate) async fn retrying<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let mut retries = self.retries();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => retries.after(self, error).await?,
            }
        }
    }

    /// After a try whose outcome is unknown, the code `already_done` means that it worked. So give one only if the
    /// broker would not have answered with it before.
    pub(crate) async fn change(
        &self,
        action: &str,
        already_done: Option<ErrorCode>,
        mut attempt: impl AsyncFnMut() -> Result<Option<(ErrorCode, Option<String>)>>,
    ) -> Result<()> {
        let mut may_be_done = false;
        self.retrying(async || {
            let was_in_doubt = std::mem::replace(&mut may_be_done, true);
            let (code, message) = attempt().await?.ok_or_else(|| Error::unanswered(action))?;
            may_be_done = was_in_doubt || code == ErrorCode::REQUEST_TIMED_OUT;
            if was_in_doubt && Some(code) == already_done {
                Ok(())
            } else {
                Error::check(code, message.as_deref(), action)
            }
        })
        .await
    }

    pub(crate) async fn ask<A: Ask>(&self, address: &Address, request: A) -> Result<A::Answer> {
        let idle = self.known().idle.get_mut(address).and_then(Vec::pop);
        let mut connection = match idle.filter(|connection| !connection.is_logged_out()) {
            Some(connection) => connection,
            None => Connection::open(address, &self.settings).await?,
        };
        let answer = connection.ask(request).await?;
        self.known().idle.entry(address.clone()).or_default().push(connection);
        Ok(answer)
    }

    pub(crate) async fn ask_any<A: Ask>(&self, request: A) -> Result<A::Answer> {
        let address = {
            let known = self.known();
            let mut candidates = self.settings.bootstrap.iter().chain(known.brokers.values()).cycle();
            candidates.nth(known.turn).cloned().ok_or_else(|| Error::Other("no broker is named".to_owned()))?
        };
        let answer = self.ask(&address, request).await;
        self.known().turn += usize::from(answer.is_err());
        answer
    }

    pub(crate) async fn ask_controller<A: Ask>(&self, request: A) -> Result<A::Answer> {
        let controller = self.metadata(Some(&[]), false).await?.controller_id;
        let address = self.known().brokers.get(&controller).cloned();
        match address {
            Some(address) => self.ask(&address, request).await,
            None => self.ask_any(request).await,
        }
    }

    pub(crate) async fn ask_coordinator<A: Ask>(&self, group: &str, request: A) -> Result<A::Answer> {
        let found = self.ask_any(find_coordinator::Request { key: group.to_owned(), ..Default::default() }).await?;
        let action = format!("find the coordinator of the group {group:?}");
        Error::check(found.error_code, found.error_message.as_deref(), &action)?;
        self.ask(&Address::advertised(&found.host, found.port).ok_or_else(|| Error::unanswered(action))?, request).await
    }

    pub(crate) async fn brokers(&self) -> Result<Vec<Address>> {
        self.metadata(Some(&[]), false).await?;
        Ok(self.known().brokers.values().cloned().collect())
    }

    /// Of these topics, or of all.
    pub(crate) async fn metadata(&self, topics: Option<&[&str]>, may_create: bool) -> Result<metadata::Response> {
        let named = |name: &&str| MetadataRequestTopic { name: Some((*name).to_owned()), ..Default::default() };
        let topics = topics.map(|names| names.iter().map(named).collect());
        let request = metadata::Request { topics, allow_auto_topic_creation: may_create, ..Default::default() };
        let response = self.ask_any(request).await?;
        let mut known = self.known();
        known.id = response.cluster_id.clone().unwrap_or_default();
        known.brokers = (response.brokers.iter())
            .filter_map(|broker| Some((broker.node_id, Address::advertised(&broker.host, broker.port)?)))
            .collect();
        for topic in &response.topics {
            for partition in &topic.partitions {
                let name =
                    Partition { topic: topic.name.clone().unwrap_or_default(), index: partition.partition_index };
                known.leaders.insert(name, partition.leader_id);
            }
        }
        Ok(response)
    }

    /// Sorts things that belong to partitions by the brokers that lead those, in their order.
    pub(crate) async fn by_leader<'a, T>(
        &self,
        things: Vec<(&'a Partition, T)>,
    ) -> Result<BTreeMap<Address, Vec<(&'a Partition, T)>>> {
        let unknown: BTreeSet<&str> = {
            let known = self.known();
            let partitions = things.iter().map(|(partition, _)| *partition);
            partitions.filter(|partition| !known.leaders.contains_key(partition)).map(|it| it.topic.as_str()).collect()
        };
        if !unknown.is_empty() {
            for topic in self.metadata(Some(&Vec::from_iter(unknown)), false).await?.topics {
                Error::check(topic.error_code, None, format_args!("use {:?}", topic.name.unwrap_or_default()))?;
            }
        }
        let known = self.known();
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        for (partition, thing) in things {
            let Some(leader) = known.leaders.get(partition).and_then(|id| known.brokers.get(id)) else {
                let text = format!("{partition} has no leader");
                return Err(Error::Refused { code: ErrorCode::LEADER_NOT_AVAILABLE, text });
            };
            sorted.entry(leader.clone()).or_default().push((partition, thing));
        }
        Ok(sorted)
    }
}

/// Requests list partitions under their topics. Topics come in the order in which they first appear.
pub(crate) fn by_topic<'a, T>(things: impl IntoIterator<Item = (&'a Partition, T)>) -> Vec<(String, Vec<T>)> {
    let (mut topics, mut places) = (Vec::<(String, Vec<T>)>::new(), BTreeMap::new());
    for (partition, thing) in things {
        let place = *places.entry(&partition.topic).or_insert_with(|| {
            topics.push((partition.topic.clone(), Vec::new()));
            topics.len() - 1
        });
        topics[place].1.push(thing);
    }
    topics
}
