//! `wadi restore`.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use wadi_broker::{Holder, Inventory};
use wadi_engines::Versions;
use wadi_startup::Fatal;

use crate::operator::OperatorFlags;

#[derive(Args)]
#[command(after_help = "Example:\n  wadi restore --storage-engine 'dynamodb://wadi-restored?bucket=wadi' --dry-run")]
pub struct Flags {
    #[command(flatten)]
    operator: OperatorFlags,
    /// Report what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete the objects written after the restored time. Stop the fronts first
    #[arg(long)]
    remove_orphans: bool,
}

pub async fn run(flags: Flags) -> Result<(), Fatal> {
    let versions = Versions::open(&flags.operator.engine_url()?).await?;
    let broker = flags.operator.open().await?;
    let operator = broker.operator();
    if flags.remove_orphans && !versions.are_kept().await? {
        return Err("the bucket keeps no versions, so --remove-orphans could not be undone: turn versioning on".into());
    }

    let Inventory { missing, mut orphans, needs_lake } = operator.inventory().await?;
    let lost = versions.undelete(missing.keys().cloned().collect(), flags.dry_run).await?;
    // Lost objects suggest the wrong table or time, and the orphans may then be the only good copy.
    let removes_orphans = flags.remove_orphans && lost.is_empty() && !flags.dry_run;
    if removes_orphans {
        orphans = operator.remove_orphans().await?;
    }
    if !flags.dry_run && lost.is_empty() {
        operator.sweep_uploads().await?;
    }
    flags.operator.print_record(vec![
        ("missing_objects", missing.len().into()),
        (if flags.dry_run { "recoverable" } else { "brought_back" }, (missing.len() - lost.len()).into()),
        ("lost", lost.len().into()),
        ("orphans", orphans.len().into()),
        ("orphan_bytes", orphans.values().sum::<u64>().into()),
        ("orphans_removed", removes_orphans.into()),
    ]);
    if needs_lake {
        eprintln!(
            "single-copy topics also need the lake's files: run `wadi storage check --data-lake URL` to see them"
        );
    }
    if lost.is_empty() {
        return Ok(());
    }
    for damage in damage(lost.iter().filter_map(|name| missing.get(name)).flatten()) {
        eprintln!("{damage}");
    }
    Err("the bucket has no version left of some objects: restore to a later time, or give up what is listed above"
        .into())
}

/// A line for each partition and group.
fn damage<'a>(holders: impl Iterator<Item = &'a Holder>) -> Vec<String> {
    let (mut partitions, mut groups) = (BTreeMap::new(), BTreeSet::new());
    for holder in holders {
        match holder {
            Holder::Partition { tenant, topic, index, end } => {
                let last = partitions.entry((tenant, topic, index)).or_insert(end);
                *last = end.max(*last);
            }
            Holder::Group { tenant, group } => drop(groups.insert((tenant, group))),
        }
    }
    let partitions = partitions.into_iter().map(|((tenant, topic, index), end)| {
        format!("tenant {tenant}, topic {topic}, partition {index}: records below offset {end} are lost")
    });
    let groups =
        groups.into_iter().map(|(tenant, group)| format!("tenant {tenant}, group {group:?}: its members are lost"));
    partitions.chain(groups).collect()
}
