//! What fetches, transactions and compaction do with stored batches.

use super::*;

#[test]
fn stamping_sets_the_offset_and_leader_epoch_and_keeps_the_checksum() {
    let mut sent = build(&sample(3), Compression::Gzip).bytes().to_vec();
    sent[12..16].fill(0xff);
    let stamped = offer(sent, &rules()).unwrap().at_offset(40);
    assert_eq!(stamped.bytes()[12..16], [0; 4]);
    assert_eq!((stamped.base_offset(), stamped.last_offset(), stamped.offset_count()), (40, 42, 3));
    assert_eq!(read(&stamped).iter().map(|record| record.offset).collect::<Vec<_>>(), [40, 41, 42]);
}

#[test]
fn split_gives_whole_batches_and_then_one_error() {
    let batch = build(&sample(2), Compression::None);
    let mut log = Vec::new();
    for base_offset in [0, 2, 4] {
        batch.write_at(base_offset, &mut log);
    }
    let offsets = |log: &[u8]| -> Vec<_> { split(log.to_vec().into()).map(|batch| Ok(batch?.base_offset())).collect() };
    assert_eq!(offsets(&log), [Ok(0), Ok(2), Ok(4)]);
    let cut = BatchError::Truncated { needed: batch.size(), present: batch.size() - 1 };
    assert_eq!(offsets(&log[..log.len() - 1]), [Ok(0), Ok(2), Err(cut)]);
    assert!(Batch::parse(log.into()).is_err());
}

#[test]
fn sequences_wrap_to_zero() {
    for (base_sequence, last) in [(-1, -1), (0, 2), (i32::MAX - 2, i32::MAX), (i32::MAX - 1, 0), (i32::MAX, 1)] {
        let batch = Batch::build(&sample(3), &BatchOptions { base_sequence, ..BatchOptions::default() }).unwrap();
        assert_eq!(batch.last_sequence(), last);
    }
}

#[test]
fn building_numbers_unnumbered_records_and_refuses_disorder() {
    let offsets = |offsets: &[i64]| {
        let records: Vec<_> = offsets.iter().map(|&offset| Record { offset, ..Record::default() }).collect();
        let batch = Batch::build(&records, &BatchOptions::default()).ok()?;
        Some(read(&batch).iter().map(|record| record.offset).collect::<Vec<_>>())
    };
    assert_eq!(offsets(&[0, 0, 0]), Some(vec![0, 1, 2]));
    assert_eq!(offsets(&[5, 9]), Some(vec![5, 9]));
    for refused in [&[][..], &[5, 5], &[5, 4], &[0, 1 << 31]] {
        assert_eq!(offsets(refused), None);
    }
}

#[test]
fn a_marker_is_a_control_batch_that_old_clients_never_see() {
    for commit in [false, true] {
        let marker = Batch::marker(7, 3, commit, NOW);
        assert_eq!(marker.bytes()[21..23], [0, 0x30]);
        assert_eq!(payload(&marker), [32, 0, 0, 0, 8, 0, 0, 0, commit.into(), 12, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!((marker.producer_id(), marker.producer_epoch(), marker.base_sequence()), (7, 3, -1));
        assert_eq!(marker.marker_commits(), Some(commit));
        assert_eq!(build(&read(&marker), Compression::None).marker_commits(), None);
        assert!(down(&marker, 1, 0).is_empty());

        let expiring = marker.retain(|_| true, Some(NOW + 5)).unwrap();
        assert_eq!((expiring.delete_horizon(), expiring.marker_commits()), (Some(NOW + 5), Some(commit)));
    }
}

#[test]
fn a_delete_horizon_is_set_once_and_only_for_tombstones() {
    let mut records = sample(3);
    records[1].value = None;
    let batch = build(&records, Compression::Zstd);
    assert_eq!(batch.retain(|record| record.value.is_some(), Some(NOW)).unwrap().delete_horizon(), None);

    let stamped = batch.retain(|_| true, Some(NOW + 500)).unwrap();
    assert_eq!((stamped.delete_horizon(), read(&stamped)), (Some(NOW + 500), records.clone()));
    assert_eq!(stamped.retain(|_| true, Some(NOW + 900)).unwrap().bytes().as_ptr(), stamped.bytes().as_ptr());
    let thinned = stamped.retain(|record| record.offset > 0, Some(NOW + 900)).unwrap();
    assert_eq!((thinned.delete_horizon(), read(&thinned)), (Some(NOW + 500), records[1..].to_vec()));
}

#[test]
fn an_emptied_batch_is_a_bare_header() {
    let batch = build(&sample(3), Compression::Gzip);
    let empty = batch.retain(|_| false, Some(NOW)).unwrap();
    assert_eq!((empty.size(), empty.compression(), empty.offset_count()), (HEADER_BYTES, Compression::None, 3));
    assert_eq!((empty.max_timestamp(), read(&empty)), (batch.max_timestamp(), Vec::new()));
    assert!(down(&empty, 1, 0).is_empty());
}

#[test]
fn converting_down_keeps_a_large_batch_compressed() {
    let records: Vec<_> =
        (0..3000).map(|offset| Record { offset, value: Some(vec![7; 1000].into()), ..Record::default() }).collect();
    for &compression in &CODECS[1..4] {
        for magic in [0, 1] {
            let set = down(&build(&records, compression), magic, 0);
            assert!(set.len() < 300_000, "{compression} took {}", set.len());
            assert!(consume(&set) == as_of_magic(&records, magic));
        }
    }
}

#[test]
fn a_failed_conversion_writes_nothing() {
    let short =
        forge(&build(&sample(2), Compression::None), |header| (header.record_count, header.last_offset_delta) = (3, 2));
    for (batch, code) in [
        (build(&sample(1), Compression::Zstd), ErrorCode::UNSUPPORTED_COMPRESSION_TYPE),
        (Batch::parse(short.into()).unwrap(), ErrorCode::INVALID_RECORD),
    ] {
        let mut out = b"earlier".to_vec();
        assert_eq!(convert_down(&batch, 1, 0, &mut out).unwrap_err().code(), code);
        assert_eq!(out, b"earlier");
    }
}
