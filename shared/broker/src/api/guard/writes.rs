//! Produce needs Write on the topic, and on its transactional id. One flush holds many users' requests.

use std::collections::BTreeMap;

use wadi_envelope::{Flush, FlushProducer};

use crate::access::acls::Operation::Write;
use crate::access::acls::Resource::{self, Topic, TransactionalId};
use crate::access::acls::{self, Acl, Permits};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::topics;

/// The batches that may not be written, by slot and position. `topics` has what was found for each slot.
pub async fn check_writes(
    cx: &Context<'_>,
    flush: &Flush,
    topics: &[Option<topics::Topic>],
) -> Result<BTreeMap<(u32, usize), Error>> {
    let is_admin = |producer: &FlushProducer| cx.principal(producer.grant).is_ok_and(|principal| principal.is_admin);
    if flush.producers.iter().all(is_admin) {
        return Ok(BTreeMap::new());
    }
    acls::consult(cx, |acls, is_final| refusals(cx, flush, topics, &acls, is_final), |refused| refused.is_empty()).await
}

fn refusals(
    cx: &Context<'_>,
    flush: &Flush,
    topics: &[Option<topics::Topic>],
    acls: &[Acl],
    is_final: bool,
) -> BTreeMap<(u32, usize), Error> {
    let mut permits_of = BTreeMap::new();
    let mut verdicts = BTreeMap::new();
    let mut refusals = BTreeMap::new();
    for (slot, (share, topic)) in (0..).zip(flush.partitions.iter().zip(topics)) {
        // An unknown id has no name to check, and nothing is written to it.
        let name = topic.as_ref().map(|topic| &topic.name).or(share.topic_id.is_empty().then_some(&share.topic));
        for (position, batch) in share.batches.iter().enumerate() {
            let Some(producer) = flush.producers.get(batch.producer as usize) else { continue };
            let caller = (producer.grant, &producer.client_host);
            let verdict = verdicts.entry((caller, &producer.transactional_id, name)).or_insert_with(|| {
                let principal = cx.principal(producer.grant)?;
                let permits = permits_of.entry(caller).or_insert_with(|| Permits::new(cx, principal, caller.1, acls));
                let needs: [(Resource, Option<&String>); 2] =
                    [(TransactionalId, producer.transactional_id.as_ref()), (Topic, name)];
                let mut needs = needs.into_iter().filter_map(|(resource, name)| Some((resource, name?)));
                match needs.find(|(resource, name)| !permits.allow(Write, *resource, name)) {
                    Some((resource, name)) if is_final => Err(permits.deny(Write, resource, name)),
                    Some((resource, _)) => Err(Error::kafka(resource.refusal(), "")),
                    None => Ok(()),
                }
            });
            refusals.extend(verdict.clone().err().map(|refusal| ((slot, position), refusal)));
        }
    }
    refusals
}
