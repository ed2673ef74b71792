//! What the handlers tell of the cluster: one broker, which leads everything. A front among others relabels it.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use wadi_protocol::ErrorCode;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{Change, ItemKey, Storage};

pub const BROKER_ID: i32 = wadi_envelope::BROKER_ID;
/// Every front serves the same log and none is ever truncated, so one epoch is true for ever.
pub const LEADER_EPOCH: i32 = 0;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Identity {
    #[prost(string, tag = "1")]
    pub cluster_id: String,
    /// Set in the default tenant's, for as long as `wadi storage copy` has not finished filling this storage.
    #[prost(bool, tag = "2")]
    pub is_being_copied: bool,
}

pub fn identity_key() -> ItemKey {
    ItemKey::new("cluster", "identity")
}

/// An item that never changes, and that is made by whoever first needs it. Of several who race, all get the winner's.
pub async fn fixed_on_first_use<T: Message + Default + Clone>(
    storage: Storage<'_>,
    key: &ItemKey,
    make: impl FnOnce() -> T,
) -> Result<T> {
    if let Some(stored) = storage.get_immutable::<T>(key).await? {
        return Ok(stored);
    }
    let fresh = make();
    let first_wins = |stored: Option<T>| match stored {
        Some(stored) => Ok((Change::Keep, stored)),
        None => Ok((Change::Put(fresh.clone()), fresh.clone())),
    };
    storage.update(key, first_wins).await
}

/// The tenant's cluster id, which is fixed on first use.
pub async fn id(cx: &Context<'_>) -> Result<String> {
    let key = identity_key();
    let wanted = cx.settings().cluster_id.as_ref().filter(|_| cx.tenant().is_default());
    let make = || {
        let cluster_id = wanted.cloned().unwrap_or_else(|| URL_SAFE_NO_PAD.encode(cx.random_uuid()));
        Identity { cluster_id, is_being_copied: false }
    };
    let stored = fixed_on_first_use(cx.storage(), &key, make).await?;
    if stored.is_being_copied {
        let cause = "the storage holds an unfinished copy of a cluster: run `wadi storage copy` again to finish it";
        return Err(Error::Unreadable(cause.to_owned()));
    }
    let stored = stored.cluster_id;
    match wanted {
        Some(wanted) if *wanted != stored => Err(Error::kafka(
            ErrorCode::INCONSISTENT_CLUSTER_ID,
            format!(
                "the storage belongs to cluster {stored:?}, not {wanted:?}: leave out --cluster-id, or use other storage"
            ),
        )),
        _ => Ok(stored),
    }
}
