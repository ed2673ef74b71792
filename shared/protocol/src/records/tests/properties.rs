//! Seeded properties over all codecs and formats.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use proptest::{option, prop_oneof};

use super::fixtures::{fixture, formats};
use super::*;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn field() -> impl Strategy<Value = Bytes> {
    // The long ones cross the codecs' blocks.
    prop_oneof![30 => vec(any::<u8>(), 0..20), 1 => (vec(any::<u8>(), 1..9), 0..15_000_usize).prop_map(|(part, times)| part.repeat(times))]
        .prop_map(Bytes::from)
}

fn records() -> impl Strategy<Value = Vec<Record>> {
    let timestamp = prop_oneof![4 => NOW - 1000..NOW, 1 => Just(-1), 1 => 0..=i64::MAX];
    let record = (timestamp, option::of(field()), option::of(field()), vec((field(), option::of(field())), 0..3));
    vec(record, 1..12).prop_map(|records| {
        let numbered = (0..).zip(records);
        numbered
            .map(|(offset, (timestamp, key, value, headers))| Record { offset, timestamp, key, value, headers })
            .collect()
    })
}

fn producer(compression: Compression) -> BatchOptions {
    BatchOptions { compression, producer_id: 7, producer_epoch: 3, base_sequence: 11, transactional: true }
}

fn producer_of(batch: &Batch) -> (i64, i16, i32, bool) {
    (batch.producer_id(), batch.producer_epoch(), batch.base_sequence(), batch.is_transactional())
}

fn mutate(bytes: &mut [u8], changes: &[(Index, u8)]) {
    for (at, byte) in changes {
        bytes[at.index(bytes.len())] = *byte;
    }
}

/// Whatever is accepted must be good for everything that happens to it later.
fn assert_usable(batch: &Batch) {
    let records = read(batch);
    assert!(records.iter().map(|record| record.offset).eq(0..batch.offset_count()));
    assert_eq!(records.iter().fold(-1, |max, record| record.timestamp.max(max)), batch.max_timestamp());
    assert_eq!(&offer(batch.bytes(), &rules()).unwrap(), batch);
    assert_eq!(read(&batch.retain(|record| record.offset > 0, Some(NOW)).unwrap()), records[1..]);
    if batch.compression() != Compression::Zstd {
        assert_eq!(consume(&down(batch, 1, 0)), as_of_magic(&records, 1));
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn records_survive_any_change_of_codec(records in records(), from in select(&CODECS), to in option::of(select(&CODECS))) {
        let sent = Batch::build(&records, &producer(from)).unwrap();
        let stored = offer(sent.bytes(), &Rules { compression: to, ..rules() }).unwrap();
        prop_assert_eq!(read(&stored), records);
        prop_assert_eq!(stored.compression(), to.unwrap_or(from));
        prop_assert_eq!(producer_of(&stored), (7, 3, 11, true));
        assert_usable(&stored);
    }

    #[test]
    fn records_survive_the_old_formats(records in records(), codec in select(&CODECS[..4]), magic in 0..2_i8) {
        let stored = offer(down(&build(&records, codec), magic, 0), &old_rules()).unwrap();
        prop_assert_eq!(read(&stored), as_of_magic(&records, magic));
        prop_assert_eq!(stored.compression(), codec);
    }

    #[test]
    fn compaction_keeps_offsets_for_new_and_old_consumers(
        records in records(),
        codec in select(&CODECS),
        mask: u16,
        horizon in option::of(0..=i64::MAX),
        (magic, from_offset) in (0..2_i8, 995..1012_i64),
    ) {
        let batch = Batch::build(&records, &producer(codec)).unwrap().at_offset(1000);
        let keep = |record: &Record| mask >> (record.offset - 1000) & 1 == 1;
        let compacted = batch.retain(keep, horizon).unwrap();
        let mut kept: Vec<_> = read(&batch).into_iter().filter(keep).collect();
        prop_assert_eq!(&read(&compacted), &kept);
        prop_assert_eq!((compacted.base_offset(), compacted.last_offset()), (1000, batch.last_offset()));
        prop_assert_eq!(producer_of(&compacted), (7, 3, 11, true));
        if let Some(latest) = kept.iter().map(|record| record.timestamp).max() {
            prop_assert_eq!((compacted.max_timestamp(), compacted.compression()), (latest, codec));
        }
        if codec != Compression::Zstd {
            kept.retain(|record| record.offset >= from_offset);
            prop_assert_eq!(consume(&down(&compacted, magic, from_offset)), as_of_magic(&kept, magic));
        }
    }
}

proptest! {
    #![proptest_config(config(5000))]

    /// The checksum is repaired, or nearly every change would stop there.
    #[test]
    fn changed_bytes_are_refused_or_usable((magic, codec) in select(formats()), changes in vec(any::<(Index, u8)>(), 1..4)) {
        let mut bytes = fixture(magic, codec);
        let first_size = header::entry_size(&bytes).unwrap();
        let first = &mut bytes[..first_size];
        mutate(first, &changes);
        let (at, checksum) = match magic {
            2 => (17, crc_fast::crc32_iscsi(&first[21..])),
            _ => (12, crc_fast::crc32_iso_hdlc(&first[16..])),
        };
        first[at..at + 4].copy_from_slice(&checksum.to_be_bytes());

        if let Ok(batch) = offer(&bytes, &if magic < 2 { old_rules() } else { rules() }) {
            assert_usable(&batch);
        }
        for batch in split(bytes.into()).flatten() {
            let is_readable = batch.records().all(|record| record.is_ok());
            prop_assert_eq!(batch.retain(|_| true, None).is_ok(), is_readable);
            let _ = (batch.last_offset(), batch.last_sequence(), batch.marker_commits());
            let _ = (batch.retain(|record| record.offset % 2 == 0, Some(NOW)), convert_down(&batch, 1, 0, &mut Vec::new()));
        }
    }

    #[test]
    fn changed_records_inside_a_sound_stream_are_refused_or_usable(
        codec in select(&CODECS),
        changes in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut plain = fixture(2, Compression::None).split_off(HEADER_BYTES);
        mutate(&mut plain, &changes);
        match offer(batch_around(&compress(&plain, codec), codec, 6), &rules()) {
            Ok(batch) => assert_usable(&batch),
            Err(rejection) => prop_assert_ne!(rejection.code, ErrorCode::CORRUPT_MESSAGE),
        }
    }

    #[test]
    fn varints_round_trip(value: i64, shift in 0..64) {
        let value = value >> shift;
        let mut bytes = Vec::new();
        scan::put_varint(&mut bytes, value);
        prop_assert_eq!(bytes.len(), scan::varint_size(value));
        prop_assert_eq!(scan::Scan(&bytes).varlong(), Ok(value));
        prop_assert_eq!(scan::Scan(&bytes).varint().ok(), i32::try_from(value).ok());
    }
}
