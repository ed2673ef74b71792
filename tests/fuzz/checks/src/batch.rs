//! Record batches and the old message sets.

use bytes::Bytes;
use wadi_protocol::records::{Batch, Budget, Compression, Record, Rules, accept, convert_down, split};

const NOW_MS: i64 = 1_700_000_001_000;
/// Far below the broker's, so that a small input stays quick.
const BYTES_MAX: usize = 1 << 20;
const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

const LENGTH_AT: usize = 8;
const MAGIC_AT: usize = 16;
const BATCH_CHECKED_FROM: usize = 21;

/// A byte of options, and then a partition's records as a producer sends them.
pub fn batch(data: &[u8]) {
    let [options, sent @ ..] = data else { return };
    let is_set = |bit: u8| (options >> bit) & 1 == 1;
    let sent = Bytes::from(if is_set(3) { sent.to_vec() } else { sealed(sent) });
    let rules = Rules {
        produce_version: if is_set(4) { 2 } else { 9 },
        requires_key: is_set(5),
        log_append_time: is_set(6),
        compression: CODECS.get(usize::from(options & 7)).copied(),
        ..plain_rules()
    };
    if let Ok(stored) = accept(sent.clone(), &rules, &mut Budget::new(BYTES_MAX)) {
        use_accepted(&stored);
    }
    // A client reads other brokers' batches, and the log its own, without accepting them.
    for unchecked in split(sent).flatten() {
        drop((unchecked.marker_commits(), unchecked.retain(|record| record.offset % 2 == 0, Some(NOW_MS))));
        drop(convert_down(&unchecked, 1, 0, &mut Vec::new()));
    }
}

fn plain_rules() -> Rules {
    Rules {
        produce_version: 9,
        now_ms: NOW_MS,
        batch_bytes_max: 4 * BYTES_MAX,
        requires_key: false,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
        compression: None,
        compression_level: None,
    }
}

/// With the length and the checksum of one batch or message, which a fuzzer would never hit upon.
pub fn sealed(sent: &[u8]) -> Vec<u8> {
    let mut bytes = sent.to_vec();
    if bytes.len() >= BATCH_CHECKED_FROM {
        let length = (bytes.len() - LENGTH_AT - 4) as u32;
        bytes[LENGTH_AT..][..4].copy_from_slice(&length.to_be_bytes());
        let (from, checksum) = match bytes[MAGIC_AT] {
            2 => (BATCH_CHECKED_FROM, crc_fast::crc32_iscsi(&bytes[BATCH_CHECKED_FROM..])),
            _ => (MAGIC_AT, crc_fast::crc32_iso_hdlc(&bytes[MAGIC_AT..])),
        };
        bytes[from - 4..from].copy_from_slice(&checksum.to_be_bytes());
    }
    bytes
}

fn read(batch: &Batch) -> Vec<Record> {
    let parsed = Batch::parse(batch.bytes().clone()).unwrap();
    parsed.verify_checksum().unwrap();
    parsed.records().map(Result::unwrap).collect()
}

/// What has been acknowledged must serve every later fetch and compaction.
fn use_accepted(stored: &Batch) {
    let records = read(stored);
    assert!(records.iter().map(|record| record.offset).eq(0..stored.offset_count()));
    assert_eq!(read(&stored.retain(|record| record.offset > 0, Some(NOW_MS)).unwrap()), records[1..]);
    if stored.compression() == Compression::Zstd {
        return;
    }
    for magic in [0, 1] {
        let mut old = Vec::new();
        convert_down(stored, magic, 0, &mut old).unwrap();
        let rules = Rules { produce_version: 2, batch_bytes_max: usize::MAX, ..plain_rules() };
        let again = read(&accept(old.into(), &rules, &mut Budget::default()).unwrap());
        assert!(again.iter().map(|it| (&it.key, &it.value)).eq(records.iter().map(|it| (&it.key, &it.value))));
    }
}
