//! The entry to the handlers: a call in, a reply out.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use wadi_envelope::{Answers, Call, CallBody, Done, Failure, Growth, Poll, Ready, Reply, ReplyBody};
use wadi_notices::{Carrier, Udp};
use wadi_store::Store;

use crate::api::sole_writer::SoleWriter;
use crate::cache::Cache;
use crate::context::{Context, Process};
use crate::error::{Error, Result};
use crate::fronts::{self, Outbox};
use crate::sources::System;
use crate::storage::ItemKey;
use crate::usage::Meter;
use crate::{Clock, Entropy, Operator, Settings, UpkeepProgress, access, api, cluster, groups, leases, parts, upkeep};

const OPEN_TIMEOUT_MS: i64 = 10_000;

/// Holds no state that matters: any number of brokers may share one store.
pub struct Broker {
    pub(crate) process: Process,
    meter: Arc<Meter>,
    pub(crate) sessions: crate::session::Shared,
}

impl Broker {
    /// Checks that the store answers, and that it belongs to the cluster that `settings` name.
    pub async fn open(store: Store, settings: Settings) -> Result<Self> {
        let broker = Self::open_with(store, settings, Arc::new(System), Arc::new(System)).await?;
        broker.process.outbox.set_post(Arc::new(Udp::default()));
        Ok(broker)
    }

    /// It sends no datagrams.
    pub async fn open_with(
        mut store: Store,
        settings: Settings,
        clock: Arc<dyn Clock>,
        entropy: Arc<dyn Entropy>,
    ) -> Result<Self> {
        let meter = Meter::install(&mut store, clock.clone(), entropy.clone());
        let process = Process {
            store,
            settings,
            clock,
            entropy,
            cache: Cache::default(),
            schemas: Default::default(),
            outbox: Outbox::default(),
            nudges: Default::default(),
            lake_rows: Default::default(),
        };
        cluster::id(&Context::without_tenant(&process, process.clock.now_ms() + OPEN_TIMEOUT_MS)).await?;
        Ok(Self { process, meter, sessions: Default::default() })
    }

    /// Holds topics to the schema files that are named after them.
    pub fn with_schema_files(mut self, files: Option<Arc<wadi_schema::Catalog>>) -> Self {
        self.process.schemas.files = files;
        self
    }

    /// Every write is finished, or given up, by the time this returns.
    // Boxed, as the other entries are, so that the handlers are compiled here once and not again in every main.
    pub fn handle(&self, call: Call) -> BoxFuture<'_, Reply> {
        self.handle_for(call, None)
    }

    pub(crate) fn handle_for(&self, call: Call, sole_writer: Option<SoleWriter>) -> BoxFuture<'_, Reply> {
        Box::pin(async move { self.meter.call(Box::pin(self.reply_to(call, sole_writer))).await })
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    async fn reply_to(&self, call: Call, sole_writer: Option<SoleWriter>) -> Reply {
        let kind = call.kind();
        let mut cx = Context::without_tenant(&self.process, call.deadline_ms);
        let mut reply = Reply::default();
        let admitted = match call.body {
            Some(CallBody::Ping(_) | CallBody::Renew(_) | CallBody::Login(_) | CallBody::Enrol(_)) => Ok(()),
            _ => access::enter(&self.process, &call, &mut reply).await.map(|admitted| cx = admitted),
        };
        cx.front_id = call.front_id;
        cx.peers = call.peers.clone().unwrap_or_default();
        cx.sole_writer = sole_writer;
        leases::begin(&cx, &call);
        // A call that is nobody's has a short reply, and may store nothing.
        if call.reply_bytes_max > 0 && !cx.principals.is_empty() {
            cx.reply_bytes_max = usize::try_from(call.reply_bytes_max).unwrap_or(usize::MAX);
        }
        let body = match admitted {
            Ok(()) => serve_within_limit(&cx, call, &mut reply.growth).await,
            Err(refusal) => Err(refusal),
        };
        let body = body.unwrap_or_else(|failure| {
            tracing::warn!(kind, %failure, "a call failed");
            ReplyBody::Failure(Failure { message: failure.to_string(), changed_nothing: !cx.may_have_written() })
        });
        self.send_notices().await;
        Reply { body: Some(body), changed: cx.into_changed(), ..reply }
    }

    /// Notices go this way too, beside the datagrams.
    pub fn add_carrier(&self, carrier: Arc<dyn Carrier>) {
        self.process.outbox.add_carrier(carrier);
    }

    /// Tells the fronts of what this broker has written. [`Self::handle`] and [`Self::upkeep`] end with it.
    pub async fn send_notices(&self) {
        let cx = Context::without_tenant(&self.process, self.process.clock.now_ms() + OPEN_TIMEOUT_MS);
        Box::pin(self.process.outbox.send(&cx)).await;
    }

    /// Manages tenants and users, with nobody's leave: whoever can open the storage is the operator.
    pub fn operator(&self) -> Operator<'_> {
        Operator::new(&self.process)
    }

    /// Does due work for about `budget`; the last job may take up to 30 s more. Safe to run twice at once, or to drop.
    pub fn upkeep(&self, budget: Duration) -> BoxFuture<'_, Result<UpkeepProgress>> {
        let budget_ms = i64::try_from(budget.as_millis()).unwrap_or(i64::MAX);
        Box::pin(async move {
            let progress = self.meter.call(Box::pin(upkeep::run_slice(&self.process, budget_ms))).await;
            self.send_notices().await;
            progress
        })
    }
}

async fn serve_within_limit(cx: &Context<'_>, call: Call, growth: &mut Vec<Growth>) -> Result<ReplyBody> {
    let body = match call.body {
        Some(CallBody::Assemble(assemble)) => parts::assemble(cx, assemble).await?.body,
        body => body,
    };
    match serve(cx, body, growth).await? {
        // The front chose this size, and storing it again would get nowhere.
        chunk @ ReplyBody::Chunk(_) => Ok(chunk),
        body if body.encoded_len() <= cx.reply_bytes_max => Ok(body),
        body => parts::store_reply(cx, &body.into()).await.map(ReplyBody::Stored),
    }
}

async fn serve(cx: &Context<'_>, body: Option<CallBody>, growth: &mut Vec<Growth>) -> Result<ReplyBody> {
    cx.check_deadline()?;
    let done = |()| ReplyBody::Done(Done {});
    let answers = |answers| ReplyBody::Answers(Answers { answers });
    match body {
        Some(CallBody::Ping(ping)) if cx.settings().authentication && !ping.authenticates => Err(Error::Unavailable(
            "the function requires authentication: start the front with --authentication".to_owned(),
        )),
        Some(CallBody::Ping(_)) => {
            cluster::id(cx).await.map(|_| ReplyBody::Ready(Ready { accepts_tokens: cx.settings().tokens.is_some() }))
        }
        Some(CallBody::Login(login)) => Box::pin(access::log_in(cx, &login)).await.map(ReplyBody::Login),
        Some(CallBody::Enrol(enrol)) => Box::pin(fronts::enrol(cx, &enrol)).await.map(ReplyBody::Enrolled),
        Some(CallBody::Request(request)) => {
            let mut served = vec![api::answer(cx, &request).await?];
            leases::complete(cx, vec![request.grant], &mut served).await;
            Ok(answers(served))
        }
        Some(CallBody::Flush(flush)) => {
            let flushed = Box::pin(api::produce::handle(cx, &flush)).await?;
            *growth = leases::take_growth(cx, &flush);
            Ok(ReplyBody::Flushed(flushed))
        }
        Some(CallBody::Group(call)) => {
            let mut served = Box::pin(api::guard::serve_group(cx, &call)).await?;
            leases::complete(cx, call.requests.iter().map(|request| request.grant).collect(), &mut served).await;
            Ok(answers(served))
        }
        Some(CallBody::Renew(renew)) if renew.checks.is_empty() => groups::renew(cx, &renew).await.map(done),
        Some(CallBody::Renew(renew)) => Box::pin(leases::check(cx, &renew)).await.map(ReplyBody::Checked),
        Some(CallBody::Poll(watched)) => poll(cx, watched).await.map(done),
        Some(CallBody::Part(part)) => parts::store_part(cx, part).await.map(done),
        Some(CallBody::ReadReply(range)) => parts::read_reply(cx, range).await.map(ReplyBody::Chunk),
        _ => Err(Error::Unreadable("the front made a call that this release does not know: upgrade it".to_owned())),
    }
}

async fn poll(cx: &Context<'_>, poll: Poll) -> Result<()> {
    let (keys, seen): (Vec<ItemKey>, Vec<u64>) =
        poll.watches.iter().filter_map(|watch| Some((ItemKey::of_watch(watch)?, watch.version))).unzip();
    for ((key, seen), current) in keys.iter().zip(seen).zip(cx.storage().versions(&keys).await?) {
        if key.watch(current).version != seen {
            cx.announce(key, current);
        }
    }
    Ok(())
}
