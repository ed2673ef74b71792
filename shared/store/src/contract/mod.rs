//! What every engine must do, races included.

mod blobs;
mod races;
mod resending;
mod table;

use crate::Store;

type Checked = Result<(), Box<dyn std::error::Error>>;

/// Checks an empty engine through two handles on it, opened apart where the engine allows that.
///
/// # Panics
/// At the first broken promise.
pub async fn check(store: &Store, other: &Store) {
    let (store, other) = (&resending::wrap(store), &resending::wrap(other));
    passes(table::a_write_is_applied_only_if_its_condition_holds(store).await);
    passes(table::any_text_is_a_key_and_any_bytes_a_value(store).await);
    passes(table::a_batch_answers_every_key_in_order(store).await);
    passes(table::a_scan_is_ordered_by_bytes_and_its_bounds_are_exclusive(store).await);
    passes(table::large_answers_are_complete(store).await);
    passes(table::keys_are_found_by_prefix_while_they_are_being_deleted(store).await);
    passes(table::the_limits_are_exact(store).await);
    passes(table::long_keys_of_any_bytes_keep_their_order_and_are_all_found(store).await);
    passes(table::a_deleted_key_is_absent_to_every_operation(store, other).await);

    passes(blobs::a_range_gives_the_part_that_lies_within_the_blob(store).await);
    passes(blobs::any_allowed_name_comes_back_as_it_was(store).await);
    passes(blobs::a_listing_is_ordered_and_resumable(store).await);
    passes(blobs::many_blobs_are_listed_and_deleted(store).await);
    passes(blobs::bad_names_are_refused(store).await);

    passes(races::one_of_many_creators_wins(store, other).await);
    passes(races::one_of_many_replacers_and_deleters_wins(store, other).await);
    passes(races::no_increment_is_lost(store, other).await);
    passes(races::a_blob_is_seen_whole_or_not_at_all(store, other).await);
}

#[track_caller]
fn passes(checked: Checked) {
    if let Err(error) = checked {
        panic!("the engine failed: {error}");
    }
}

#[cfg(test)]
#[tokio::test]
async fn the_memory_engine_keeps_the_contract() {
    let store = Store::in_memory();
    check(&store, &store).await;
}
