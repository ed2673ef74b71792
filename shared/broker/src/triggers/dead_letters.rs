//! Where records go that a target will not take.

use wadi_envelope::TimedId;
use wadi_protocol::records::Record;

use super::definition::{self, Trigger};
use crate::access::quotas;
use crate::context::Context;
use crate::dead_letters::{self, Bundle};
use crate::error::{Error, Result};

pub struct Letters<'a> {
    pub partition: i32,
    pub records: &'a [Record],
    pub reason: &'a str,
    pub attempts: u32,
}

/// When this returns they are durable. After an error they may be there too, and are written again.
pub async fn write(cx: &Context<'_>, trigger: &Trigger, flush: TimedId, letters: &Letters<'_>) -> Result<()> {
    let name = &trigger.settings.dead_letter_topic;
    let written = async {
        // Two triggers that were created at once may each have passed this check.
        trigger.check_no_loop(&definition::all(cx).await?)?;
        quotas::check_stored_bytes(cx).await??;
        let partition = dead_letters::destination(cx, name, letters.partition, flush).await?;
        let mut bundle = Bundle::default();
        for record in letters.records {
            let headers = [
                ("trigger", trigger.name.clone()),
                ("topic", trigger.topic.clone()),
                ("partition", letters.partition.to_string()),
                ("offset", record.offset.to_string()),
                ("attempts", letters.attempts.to_string()),
                ("reason", letters.reason.to_owned()),
            ];
            bundle.add(record.clone(), cx.now_ms(), &headers);
        }
        bundle.write(cx, partition, flush).await
    };
    written.await.map_err(|cause| Error::Unavailable(format!("cannot write dead letters to {name}: {cause}")))
}
