//! Holds what is stored against what the heads name.

use std::collections::BTreeSet;

use super::World;
use crate::log::{self, DIRTY_PARTITION, Partition, Place, Segment, Tree};

impl World {
    /// For a quiet cluster: every partition is merged, its index is true, and nothing else is stored.
    pub async fn audit(&self) {
        let cx = self.node.context();
        let count = crate::topics::list(&cx).await.unwrap()[0].partitions;
        let mut segments = BTreeSet::new();
        for index in 0..count {
            segments.extend(self.audit_partition(Partition { index, ..self.partition }).await);
        }
        assert_eq!(self.blobs("").await.into_iter().map(|blob| blob.name).collect::<BTreeSet<_>>(), segments);
        assert_eq!(self.items(DIRTY_PARTITION).await, [""; 0]);
    }

    /// Gives the names of its segments.
    async fn audit_partition(&self, partition: Partition) -> BTreeSet<String> {
        let cx = self.node.context();
        let head = log::head(&cx, partition).await.unwrap().head;
        assert!(!head.dirty && head.entries.is_empty() && head.roots.is_empty() && head.ledger.pass.is_none());
        assert_eq!(head.archived_end, head.end);
        assert_eq!(head.archive.map(|root| root.end), (head.start < head.end).then_some(head.end));

        let (mut pages, mut segments, mut end) = (BTreeSet::new(), BTreeSet::new(), 0);
        let mut unread = Vec::from_iter(head.archive);
        while let Some(reference) = unread.pop() {
            let page = Tree::Archive.read(&cx, partition, &reference).await.unwrap();
            assert_eq!(page.reference(reference.nonce), reference);
            assert!(page.children.iter().all(|child| child.height + 1 == reference.height));
            pages.insert(Tree::Archive.key(partition, &reference).sort);
            unread.extend(page.children.iter().rev());
            for entry in page.entries {
                let Some(Place::Segment(place)) = entry.place else { panic!("{entry:?} is in no segment") };
                segments.insert(Segment::blob_name(partition, place.id));
                let bytes = log::load(&cx, &[(partition, &entry)]).await.remove(0).unwrap();
                let batches = log::batches(&entry, bytes).unwrap();
                assert!(entry.base >= end && entry.base == batches[0].0 && entry.origin.is_none());
                assert_eq!(batches.iter().map(|(_, batch)| batch.max_timestamp()).max(), Some(entry.max_timestamp));
                assert!(entry.size <= self.limits.entry_bytes || batches.len() == 1);
                end = entry.end;
            }
        }
        assert_eq!(BTreeSet::from_iter(self.items(&Tree::Archive.pages(partition)).await), pages);
        assert_eq!(self.items(&Tree::Spilled.pages(partition)).await, [""; 0]);
        segments
    }
}
