//! Compares the objects that the table names with those that are stored, after the table has been put back in time.

use std::collections::{BTreeMap, BTreeSet};

use super::Operator;
use crate::access::{Tenant, tenants};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::groups;
use crate::log::{self, LoadedHead, Place, REREADS_MAX, Segment, Upload, Walk};
use crate::storage::concurrently;
use crate::topics::{self, Topic};
use crate::upkeep::{self, due};

const OBJECTS_PER_LISTING: usize = 1000;
const PARTITIONS_PER_READ: usize = 1000;

/// Objects have their whole names here, with the tenant's prefix.
#[derive(Debug, Default)]
pub struct Inventory {
    /// Named by the table, and not stored.
    pub missing: BTreeMap<String, Vec<Holder>>,
    /// Stored, named by nothing, and out of upkeep's sight. With their sizes.
    pub orphans: BTreeMap<String, u64>,
    /// Whether a log is read from the files of a lake, which are not looked at.
    pub needs_lake: bool,
}

/// What needs an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// `end` is past the last offset that needs it.
    Partition {
        tenant: String,
        topic: String,
        index: i32,
        end: i64,
    },
    Group {
        tenant: String,
        group: String,
    },
}

#[derive(Default)]
struct Census {
    /// Those that nothing has named yet.
    unnamed: BTreeMap<String, u64>,
    named: BTreeSet<String>,
    missing: BTreeMap<String, Vec<Holder>>,
    needs_lake: bool,
}

impl Census {
    fn note(&mut self, tenant: &Tenant, name: &str, holder: Option<Holder>) {
        let name = format!("{}/{name}", tenant.scope);
        if self.unnamed.remove(&name).is_some() {
            self.named.insert(name);
        } else if let Some(holder) = holder.filter(|_| !self.named.contains(&name)) {
            self.missing.entry(name).or_default().push(holder);
        }
    }
}

impl Operator<'_> {
    /// Changes nothing.
    pub async fn inventory(self) -> Result<Inventory> {
        self.take_inventory(false).await
    }

    /// Deletes the orphans, and gives them. Upkeep may be running on this table.
    pub async fn remove_orphans(self) -> Result<BTreeMap<String, u64>> {
        let orphans = self.take_inventory(true).await?.orphans;
        let names: Vec<String> = orphans.keys().cloned().collect();
        for names in names.chunks(OBJECTS_PER_LISTING) {
            self.process.store.blobs.delete(names).await?;
        }
        Ok(orphans)
    }

    /// A tenant that was quiet at the restored time has no sweep due, so its later uploads would stay for ever.
    pub async fn sweep_uploads(self) -> Result<()> {
        let tenants = tenants::list(&self.outside()).await?;
        let sweep = async |tenant| due::schedule_sweep(&self.outside().switch_to(tenant)).await;
        concurrently(tenants.into_iter().map(sweep).collect()).await.into_iter().collect()
    }

    /// The objects are listed first. So if `fences` stops the rewrites under way, no head can come to name an orphan.
    async fn take_inventory(self, fences: bool) -> Result<Inventory> {
        let mut census = Census { unnamed: self.objects().await?, ..Census::default() };
        let tenants = tenants::list(&self.outside()).await?;
        for tenant in &tenants {
            let cx = self.outside().switch_to(tenant.clone());
            for topic in topics::list(&cx).await? {
                self.count_topic(&mut census, tenant, &topic, fences).await?;
            }
            for (group, pack) in groups::packs_in_use(&cx).await? {
                census.note(tenant, &pack, Some(Holder::Group { tenant: tenant.name().to_owned(), group }));
            }
        }
        let scopes: BTreeSet<&str> = tenants.iter().map(|tenant| tenant.scope.as_str()).collect();
        census.unnamed.retain(|name, _| is_orphan(name, &scopes));
        // Whatever was written since the listing is not missing.
        for names in census.missing.keys().cloned().collect::<Vec<_>>().chunks(OBJECTS_PER_LISTING) {
            let reads = names.iter().map(|name| self.process.store.blobs.get(name, Some(0..0))).collect();
            for (name, read) in names.iter().zip(concurrently(reads).await) {
                if read?.is_some() {
                    census.missing.remove(name);
                }
            }
        }
        Ok(Inventory { missing: census.missing, orphans: census.unnamed, needs_lake: census.needs_lake })
    }

    async fn objects(self) -> Result<BTreeMap<String, u64>> {
        let mut objects = BTreeMap::<String, u64>::new();
        loop {
            let after = objects.last_key_value().map(|(name, _)| name.as_str());
            let page = self.process.store.blobs.list("", after, OBJECTS_PER_LISTING).await?;
            let is_last = page.len() < OBJECTS_PER_LISTING;
            objects.extend(page.into_iter().map(|object| (object.name, object.size)));
            if is_last {
                return Ok(objects);
            }
        }
    }

    async fn count_topic(self, census: &mut Census, tenant: &Tenant, topic: &Topic, fences: bool) -> Result<()> {
        let partitions = topic.all_partitions();
        let inside = || self.outside().switch_to(tenant.clone());
        for partitions in partitions.chunks(PARTITIONS_PER_READ) {
            let mut heads = log::heads(&inside(), partitions).await?;
            heads.retain(|loaded| loaded.version.is_some());
            census.needs_lake |= heads.iter().any(|loaded| loaded.head.has_lake_entries());
            let read = async |loaded: LoadedHead| (loaded.partition.index, objects_of(&inside(), loaded, fences).await);
            for (index, objects) in concurrently(heads.into_iter().map(read).collect()).await {
                for (name, end) in objects? {
                    let (tenant_name, topic) = (tenant.name().to_owned(), topic.name.clone());
                    census.note(
                        tenant,
                        &name,
                        end.map(|end| Holder::Partition { tenant: tenant_name, topic, index, end }),
                    );
                }
            }
        }
        Ok(())
    }
}

/// Each object that a head names, with where its records end. That is `None` if no client can read them any more.
async fn objects_of(cx: &Context<'_>, mut loaded: LoadedHead, fences: bool) -> Result<BTreeMap<String, Option<i64>>> {
    if fences {
        upkeep::stop_rewrites(cx, &mut loaded).await?;
    }
    for _ in 0..REREADS_MAX {
        match walk(cx, &loaded).await {
            Err(Error::Vanished(_)) => loaded = log::head(cx, loaded.partition).await?,
            walked => return walked,
        }
    }
    walk(cx, &loaded).await
}

async fn walk(cx: &Context<'_>, loaded: &LoadedHead) -> Result<BTreeMap<String, Option<i64>>> {
    let (head, mut objects) = (&loaded.head, BTreeMap::new());
    if head.sealed {
        return Ok(objects);
    }
    if let Some(key_map) = head.ledger.pass.as_ref().and_then(|pass| pass.keys) {
        objects.insert(Segment::blob_name(loaded.partition, key_map), Some(head.start));
    }
    let mut walk = Walk::new(loaded, 0);
    while let Some(entry) = walk.next(cx).await? {
        let name = match (entry.place, entry.origin) {
            (Some(Place::Segment(segment)), _) => Segment::blob_name(loaded.partition, segment.id),
            (Some(Place::Lake(place)), _) if place.has_side => Segment::blob_name(loaded.partition, place.id),
            (Some(Place::Upload(upload)), Some(origin)) => Upload::blob_name(origin.flush, upload.attempt),
            _ => continue,
        };
        objects.insert(name, Some(entry.end).filter(|end| *end > head.start));
    }
    Ok(objects)
}

/// The bucket may hold others' files. A tenant's uploads are left to its sweep, which alone can tell one that is on its way.
fn is_orphan(name: &str, scopes: &BTreeSet<&str>) -> bool {
    let [scope, kind, _] = name.splitn(3, '/').collect::<Vec<_>>()[..] else { return false };
    let is_scope = |(_, suffix): (&str, &str)| suffix.len() == 16 && u64::from_str_radix(suffix, 16).is_ok();
    match kind {
        "segments" | "groups" if scopes.contains(scope) => true,
        "segments" | "groups" | "uploads" => !scopes.contains(scope) && scope.split_once('.').is_some_and(is_scope),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::log::testing::batch;
    use crate::testing::Cluster;
    use crate::topics::testing::create;

    #[tokio::test]
    async fn the_inventory_tells_what_is_missing_and_only_orphans_are_removed() {
        let cluster = Cluster::new();
        let (node, blobs) = (cluster.node().await, &cluster.store.blobs);
        let topic = create(&node, "orders", 1, &[("retention.ms", "-1")]).await;
        for _ in 0..30 {
            node.produce("orders", batch(&["merged"])).await.unwrap();
        }
        cluster.advance(3 * cluster.settings.upkeep_settle_ms);
        node.upkeep().await;
        node.produce("orders", batch(&["uploaded"])).await.unwrap();
        let in_use = blobs.list("", None, 100).await.unwrap();
        let orphans = [
            "default/groups/later/0-0".to_owned(),
            format!("default/segments/{}/0/later", topic.id),
            "later.00000000000000ff/uploads/1".to_owned(),
        ];
        let kept = ["default/uploads/on-its-way", "schemas/groups/a.avsc", "notes.txt", "default/other/file"];
        for name in orphans.iter().map(String::as_str).chain(kept) {
            blobs.put(name, Bytes::from_static(b"x")).await.unwrap();
        }
        let operator = node.broker.operator();

        assert!(operator.inventory().await.unwrap().missing.is_empty());
        assert!(operator.remove_orphans().await.unwrap().keys().eq(&orphans));
        assert_eq!(blobs.list("", None, 100).await.unwrap().len(), in_use.len() + kept.len());
        assert_eq!(node.values("orders").await.len(), 31);

        blobs.delete(&in_use.iter().map(|object| object.name.clone()).collect::<Vec<_>>()).await.unwrap();
        let holder = |end| vec![Holder::Partition { tenant: "default".into(), topic: "orders".into(), index: 0, end }];
        let missing = operator.inventory().await.unwrap().missing;
        assert_eq!(missing.into_values().collect::<Vec<_>>(), [holder(30), holder(31)]);
    }
}
