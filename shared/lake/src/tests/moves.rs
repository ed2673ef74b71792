//! The engine and the lake part company: a copy, a restore, another namespace, a deleted tenant.

use std::sync::Arc;
use std::time::Duration;

use wadi_broker::lake::LakeFormat;
use wadi_broker::{Credential, NewUser, Publication, Role, Secret, Session, copy_cluster};
use wadi_protocol::records::Record;
use wadi_store::Store;
use wadi_tables::read_data;

use super::rig::{FORMATS, HOUR_MS, NAMESPACE, Rig, TOPIC, create_topic, dense};
use super::single_copy::{assert_served, single_copy, value};

async fn backup(rig: &Rig) -> Store {
    let copy = Store::in_memory();
    copy_cluster(rig.store.clone(), copy.clone(), Arc::new(|_| {})).await.unwrap();
    copy
}

#[tokio::test]
async fn a_copied_engine_serves_from_the_same_table_and_goes_on_writing_it() {
    for format in FORMATS {
        let rig = single_copy(format).await;
        rig.produce(0, &value(0)).await;
        rig.let_hours_pass(2).await;
        assert_eq!(rig.objects().await, 0);
        rig.produce(0, &value(1)).await;

        let copy = rig.restarted(backup(&rig).await, NAMESPACE).await;
        copy.let_hours_pass(2).await;

        assert_eq!((copy.rows().await, copy.status().await.problem), (dense([2, 0]), None), "{format:?}");
        assert_served(&copy, 2, "from the copy").await;
    }
}

#[tokio::test]
async fn after_a_restore_no_record_is_skipped_although_the_log_has_passed_the_table() {
    for (format, has_table_at_backup) in FORMATS.into_iter().flat_map(|format| [(format, false), (format, true)]) {
        let (rig, place) = (single_copy(format).await, format!("{format:?}, {has_table_at_backup}"));
        rig.produce(0, &value(0)).await;
        if has_table_at_backup {
            rig.let_hours_pass(2).await;
        }
        let store = backup(&rig).await;
        rig.produce(0, b"after the backup").await;
        rig.catch_up().await;

        let restored = rig.restarted(store.clone(), NAMESPACE).await;
        for offset in 1..4 {
            restored.produce(0, &value(offset)).await;
            if offset > 1 {
                restored.advance(HOUR_MS);
                restored.lake.work(&restored.due().await[0], Duration::MAX).await.unwrap();
                assert!(restored.status().await.problem.expect(&place).contains("put back in time"), "{place}");
            }
        }
        assert_eq!(rig.rows().await, dense([2, 0]), "{place}");

        let mended = rig.restarted(store, "second").await;
        mended.let_hours_pass(3).await;
        assert_eq!((mended.rows().await, mended.status().await.problem), (dense([4, 0]), None), "{place}");
        assert_served(&mended, 4, &place).await;
    }
}

#[tokio::test]
async fn a_restored_index_finds_the_rows_of_files_that_have_since_been_merged_and_deleted() {
    for format in FORMATS {
        let rig = single_copy(format).await;
        rig.produce(0, &value(0)).await;
        rig.let_hours_pass(2).await;
        let (store, path) = (backup(&rig).await, rig.data_files().await.remove(0).path);
        for _ in 0..16 {
            rig.produce(0, b"{}").await;
            rig.catch_up().await;
        }
        rig.let_hours_pass(3).await;
        assert!(read_data(&*rig.files, &path, None).await.unwrap().is_none(), "{format:?}");

        let restored = rig.restarted(store, NAMESPACE).await;
        restored.produce(0, &value(1)).await;
        restored.lake.work(&restored.due().await[0], Duration::MAX).await.unwrap();

        assert_served(&restored, 2, &format!("{format:?}")).await;
    }
}

#[tokio::test]
async fn a_new_table_takes_in_quiet_partitions_although_its_first_record_is_in_a_fresh_one() {
    let rig = Rig::new(LakeFormat::Delta).await;
    rig.produce(0, b"{}").await;
    rig.catch_up().await;

    let moved = rig.restarted(rig.store.clone(), "second").await;
    moved.produce(1, b"{}").await;
    moved.catch_up().await;

    assert_eq!(moved.rows().await, dense([1, 1]));
}

async fn new_tenant(rig: &Rig) -> Session {
    let (operator, password) = (rig.broker.operator(), "a password that is long enough");
    operator.create_tenant("acme", Default::default(), None).await.unwrap();
    let user = NewUser { tenant: "acme", name: "admin", role: Role::Admin, password: Some(Secret::new(password)) };
    operator.create_user(user).await.unwrap();
    let credential = Credential::Password { name: "acme/admin", password };
    rig.broker.log_in(credential, "127.0.0.1", Duration::from_secs(3600)).await.unwrap()
}

#[tokio::test]
async fn a_deleted_tenant_leaves_its_files_and_no_work_and_the_next_of_its_name_gets_no_table() {
    let rig = Rig::new(LakeFormat::Iceberg).await;
    let session = new_tenant(&rig).await;
    create_topic(&session, "sink").await;
    let records = vec![Record { value: Some("{}".into()), ..Record::default() }];
    let publication = Publication { topic: TOPIC.into(), records, partition: Some(0), idempotency_key: None };
    session.publish(&publication).await.unwrap();
    rig.catch_up().await;
    assert_eq!(session.lake_tables().await.unwrap(), [TOPIC]);
    let namespace = session.lake_namespace();
    session.publish(&publication).await.unwrap();

    rig.broker.operator().delete_tenant("acme").await.unwrap();
    rig.let_hours_pass(2).await;

    assert_eq!((rig.stored_files().await, rig.due().await.len()), (1, 0));
    let keys = rig.store.table.keys("", None).await.unwrap().keys;
    assert!(!keys.iter().any(|key| key.partition.contains("/lake-")), "{keys:?}");
    let next = new_tenant(&rig).await;
    assert!(next.lake_tables().await.unwrap().is_empty() && next.lake_namespace() != namespace);
}
