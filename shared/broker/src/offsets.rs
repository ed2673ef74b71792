//! No API stores offsets yet, so a group has none to delete or expire.

use crate::context::Context;
use crate::error::Result;
use crate::groups::Usage;

pub async fn delete_all(_: &Context<'_>, _group_id: &str, _fence: i64) -> Result<()> {
    Ok(())
}

pub async fn expire(_: &Context<'_>, _group_id: &str, _: &Usage) -> Result<Option<i64>> {
    Ok(None)
}
