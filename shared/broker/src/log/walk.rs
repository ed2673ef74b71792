//! Goes through a log's entries in order, wherever they are kept.

use super::{Entry, LoadedHead, PageRef, Partition, Tree};
use crate::context::Context;
use crate::error::Result;

enum Step {
    Page(Tree, PageRef),
    Entry(Tree, Entry),
}

pub struct Walk {
    partition: Partition,
    from: i64,
    archived_end: i64,
    /// The next step is the last.
    steps: Vec<Step>,
}

impl Walk {
    /// Over the entries that end after `from`.
    pub fn new(loaded: &LoadedHead, from: i64) -> Self {
        let head = &loaded.head;
        let mut walk = Self { partition: loaded.partition, from, archived_end: head.archived_end, steps: Vec::new() };
        walk.push(Tree::Spilled, head.roots.clone(), head.entries.clone());
        walk.push(Tree::Archive, head.archive.into_iter().collect(), Vec::new());
        walk
    }

    pub async fn next(&mut self, cx: &Context<'_>) -> Result<Option<Entry>> {
        self.next_where(cx, |_, _| true).await
    }

    /// Leaves out every page that `enter` turns down. `enter` is also told whether all of the page is within the
    /// walk; if not, its sums count entries that the walk does not.
    pub async fn next_where(
        &mut self,
        cx: &Context<'_>,
        mut enter: impl FnMut(&PageRef, bool) -> bool,
    ) -> Result<Option<Entry>> {
        while let Some(step) = self.steps.pop() {
            match step {
                Step::Entry(tree, entry) if entry.end > self.floor(tree) => return Ok(Some(entry)),
                Step::Page(tree, page)
                    if page.end > self.floor(tree) && enter(&page, page.base >= self.floor(tree)) =>
                {
                    let page = tree.read(cx, self.partition, &page).await?;
                    self.push(tree, page.children, page.entries);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn floor(&self, tree: Tree) -> i64 {
        match tree {
            Tree::Spilled => self.from.max(self.archived_end),
            Tree::Archive => self.from,
        }
    }

    fn push(&mut self, tree: Tree, children: Vec<PageRef>, entries: Vec<Entry>) {
        self.steps.extend(entries.into_iter().rev().map(|entry| Step::Entry(tree, entry)));
        self.steps.extend(children.into_iter().rev().map(|page| Step::Page(tree, page)));
    }
}
