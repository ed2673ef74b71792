//! Changes to a live topic. Each is one conditional write of its name item, which a deletion also starts with, so
//! no partition can be added behind the sealing.

use wadi_protocol::ErrorCode;

use super::items::{self, NameItem};
use super::{Topic, names};
use crate::access::quotas;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{Change, Loaded};
use crate::upkeep::due::{self, JobKind};
use crate::{lake, log};

pub fn unknown() -> Error {
    Error::kafka(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "This server does not host this topic or partition.")
}

/// `edit` sets the topic's partition count or its settings, and may run several times.
pub async fn change(
    cx: &Context<'_>,
    name: &str,
    validate_only: bool,
    edit: impl Fn(&mut Topic) -> Result<()>,
) -> Result<()> {
    names::check(name).map_err(|_| unknown())?;
    let key = items::name_key(name);
    let mut first_id = None;
    let mut attempt = 0;
    loop {
        cx.pace(attempt).await?;
        let loaded = cx.storage().get::<NameItem>(&key).await?;
        let Loaded { value: item, version } =
            loaded.filter(|item| item.value.name == name && !item.value.deleting).ok_or_else(unknown)?;
        let before = item.clone().into_topic()?;
        if *first_id.get_or_insert(before.id) != before.id {
            return Err(unknown());
        }
        let mut after = before.clone();
        edit(&mut after)?;
        super::sql::check(cx, Some(&before.config), &after.config)?;
        lake::check(cx, name, Some(&before.config), &after.config)?;
        lake::check_triggers(cx, name, Some(&before.config), &after.config).await?;
        if after.partitions > before.partitions {
            quotas::reserve_partitions(cx, name, before.partitions, after.partitions, validate_only).await?;
        }
        if validate_only {
            return Ok(());
        }
        if after == before {
            // An earlier try of this change may have died just after its write.
            return log::void_vouchers(cx, before.id, before.partitions).await;
        }
        lake::before_change(cx, &before, &after).await?;
        if !after.config.cleans_like(&before.config) {
            due::schedule_when_settled(cx, JobKind::Topic, &before.id.to_string()).await?;
        }
        super::sql::list(cx, after.id, &after.config).await?;
        let item = NameItem { partitions: after.partitions, configs: after.config.overrides.clone(), ..item };
        if cx.storage().save(&key, &item, Some(version)).await?.is_some() {
            lake::after_change(cx, &before, &after).await;
            return log::void_vouchers(cx, before.id, before.partitions).await;
        }
        attempt += 1;
    }
}

/// Gives the topic a new [`Topic::schemas_stamp`], if it exists.
pub async fn restamp(cx: &Context<'_>, name: &str) -> Result<()> {
    let stamp = |item: Option<NameItem>| match item.filter(|item| item.name == name && !item.deleting) {
        Some(item) => {
            let size = (item.id()?, item.partitions);
            Ok((Change::Put(NameItem { schemas_stamp: cx.random(), ..item }), Some(size)))
        }
        None => Ok((Change::Keep, None)),
    };
    match cx.storage().update(&items::name_key(name), stamp).await? {
        Some((id, partitions)) => log::void_vouchers(cx, id, partitions).await,
        None => Ok(()),
    }
}
