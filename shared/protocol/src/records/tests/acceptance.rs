//! Kafka's rules for produced records.

use super::*;

const INVALID: ErrorCode = ErrorCode::INVALID_RECORD;
const CORRUPT: ErrorCode = ErrorCode::CORRUPT_MESSAGE;

#[test]
fn a_header_that_lies_is_refused() {
    type Change = fn(&mut Header);
    let cases: [(Change, &str); 10] = [
        (|header| header.base_offset = 1, "base offset"),
        (|header| (header.record_count, header.last_offset_delta) = (0, -1), "no records"),
        (|header| header.record_count = i32::MIN, "no records"),
        (|header| header.last_offset_delta = 3, "offset range"),
        (|header| (header.record_count, header.last_offset_delta) = (2, 1), "more records"),
        (|header| (header.record_count, header.last_offset_delta) = (4, 3), "fewer records"),
        (|header| (header.record_count, header.last_offset_delta) = (i32::MAX, i32::MAX - 1), "fewer records"),
        (|header| header.control = true, "control records"),
        (|header| header.producer_id = 7, "negative sequence"),
        (|header| header.transactional = true, "no producer id"),
    ];
    for compression in CODECS {
        for (change, words) in cases {
            assert_refused(offer(forge(&build(&sample(3), compression), change), &rules()), INVALID, words);
        }
    }
    assert_refused(offer(Batch::marker(1, 0, true, NOW).bytes(), &rules()), INVALID, "control records");
}

#[test]
fn damaged_framing_is_refused() {
    let good = build(&sample(3), Compression::None).bytes().to_vec();
    let with = |at: usize, patch: &[u8]| {
        let mut bytes = good.clone();
        bytes[at..at + patch.len()].copy_from_slice(patch);
        offer(bytes, &rules())
    };
    assert_refused(with(good.len() - 2, b"!"), CORRUPT, "checksum");
    assert_refused(with(8, &(-1_i32).to_be_bytes()), CORRUPT, "length");
    assert_refused(with(8, &i32::MAX.to_be_bytes()), INVALID, "cut short");
    assert_refused(with(16, &[3]), CORRUPT, "magic");
    assert_refused(with(22, &[5]), ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "type 5");
    assert_refused(offer([], &rules()), INVALID, "empty");
    assert_refused(offer(good.repeat(2), &rules()), INVALID, "exactly one batch");
    assert_refused(offer([&good, &good[..20]].concat(), &rules()), INVALID, "exactly one batch");
}

#[test]
fn a_record_that_lies_is_refused() {
    // Length, attributes, timestamp, offset, key, value, headers. In zigzag, 1 is -1 and 2 is 1.
    let cases: [(&[u8], &str); 9] = [
        (&[1, 0, 0, 0, 1, 1, 0], "negative"),
        (&[14, 0, 0, 0, 1, 1, 0], "past the end"),
        (&[12, 0, 0, 0, 100, 1, 0], "past the end"),
        (&[12, 0, 0, 0, 1, 3, 0], "below -1"),
        (&[14, 0, 0, 0, 1, 1, 0, 0], "longer than its fields"),
        (&[12, 0, 0, 0, 1, 1, 1], "header count"),
        (&[20, 0, 0, 0, 1, 1, 0xfe, 0xff, 0xff, 0xff, 0x0f], "header count"),
        (&[16, 0, 0, 0, 1, 1, 2, 1, 1], "null key"),
        (&[0xff; 8], "does not end"),
    ];
    for compression in CODECS {
        let offer_record = |record| offer(batch_around(&compress(record, compression), compression, 1), &rules());
        offer_record(&[12, 0, 0, 0, 1, 1, 0]).unwrap();
        for (record, words) in cases {
            assert_refused(offer_record(record), INVALID, words);
        }
    }
}

#[test]
fn the_produce_version_limits_formats_and_codecs() {
    let at = |produce_version| Rules { produce_version, ..rules() };
    let unsupported = ErrorCode::UNSUPPORTED_COMPRESSION_TYPE;
    let zstd = build(&sample(1), Compression::Zstd);
    offer(zstd.bytes(), &at(7)).unwrap();
    assert_refused(offer(zstd.bytes(), &at(6)), unsupported, "zstd");
    assert_refused(offer(message(1, 4, Some(b"x")), &at(2)), unsupported, "zstd");
    assert_refused(offer(message(1, 0, Some(b"x")), &at(3)), INVALID, "only magic 2");
    offer(build(&sample(1), Compression::Gzip).bytes(), &at(0)).unwrap();
}

#[test]
fn a_malformed_message_set_is_refused() {
    let wrap = |inner: &[u8]| message(1, 1, Some(&compress(inner, Compression::Gzip)));
    let good = message(1, 0, Some(b"value"));
    let mut damaged = good.clone();
    *damaged.last_mut().unwrap() ^= 1;
    let batch = build(&sample(1), Compression::None);
    let cases = [
        (damaged.clone(), CORRUPT, "checksum"),
        (wrap(&damaged), CORRUPT, "checksum"),
        ([good.clone(), message(0, 0, None)].concat(), INVALID, "mixes"),
        ([&good[..], batch.bytes()].concat(), INVALID, "mixes"),
        ([good.clone(), wrap(&good)].concat(), INVALID, "only one"),
        (wrap(&good).repeat(2), INVALID, "only one"),
        (wrap(&wrap(&good)), INVALID, "another compressed"),
        (wrap(&message(0, 0, None)), INVALID, "another magic"),
        (wrap(&[]), INVALID, "no messages"),
        (wrap(&good[..30]), INVALID, "past the end"),
        (message(1, 1, None), INVALID, "null value"),
    ];
    offer(wrap(&good), &old_rules()).unwrap();
    for (set, code, words) in cases {
        assert_refused(offer(set, &old_rules()), code, words);
    }
}

#[test]
fn max_message_bytes_holds_before_and_after_conversion() {
    let up_to = |batch_bytes_max| Rules { batch_bytes_max, ..old_rules() };
    let refuse = |outcome| assert_refused(outcome, ErrorCode::MESSAGE_TOO_LARGE, "max.message.bytes");
    let batch = build(&sample(100), Compression::Gzip);
    offer(batch.bytes(), &up_to(batch.size())).unwrap();
    refuse(offer(batch.bytes(), &up_to(batch.size() - 1)));
    for target in [Compression::None, Compression::Snappy] {
        refuse(offer(batch.bytes(), &Rules { compression: Some(target), ..up_to(batch.size()) }));
    }
    let old = message(0, 0, Some(b"value"));
    refuse(offer(&old, &up_to(old.len() - 1)));
    refuse(offer(&old, &up_to(old.len())));
}

#[test]
fn records_that_break_the_topics_rules_are_named() {
    let strict = Rules { requires_key: true, timestamp_before_max_ms: 100, timestamp_after_max_ms: 10, ..rules() };
    let blame = |records: &[Record]| {
        let rejection = offer(build(records, Compression::Lz4).bytes(), &strict).unwrap_err();
        (rejection.code, rejection.record_errors.iter().map(|(index, _)| *index).collect::<Vec<_>>())
    };
    let mut records = sample(6);
    (records[1].timestamp, records[2].timestamp) = (NOW + 10, -1);
    offer(build(&records, Compression::None).bytes(), &strict).unwrap();

    records[3].key = None;
    assert_eq!(blame(&records), (INVALID, vec![3]));
    (records[0].timestamp, records[1].timestamp, records[5].timestamp) = (NOW - 101, NOW + 11, i64::MIN);
    assert_eq!(blame(&records), (ErrorCode::INVALID_TIMESTAMP, vec![0, 1, 3, 5]));
    assert_eq!(blame(&vec![Record::default(); 1000]).1.len(), RECORD_ERRORS_MAX);
    assert_refused(offer(message(0, 0, None), &Rules { produce_version: 0, ..strict }), INVALID, "without key");
}

#[test]
fn log_append_time_is_the_brokers_to_set() {
    let stamping = Rules { log_append_time: true, timestamp_before_max_ms: 0, ..old_rules() };
    let batch = build(&sample(3), Compression::Snappy);
    for sent in [batch.bytes().to_vec(), down(&batch, 0, 0), down(&batch, 1, 0)] {
        let stored = offer(sent, &stamping).unwrap();
        assert!(stored.is_log_append_time());
        for records in [read(&stored), consume(&down(&stored, 1, 0))] {
            assert_eq!(records.iter().map(|record| record.timestamp).collect::<Vec<_>>(), [NOW; 3]);
        }
    }

    let claiming = forge(&batch, |header| header.log_append_time = true);
    assert_refused(offer(&claiming, &stamping), ErrorCode::INVALID_TIMESTAMP, "LogAppendTime");
    let stored = offer(&claiming, &rules()).unwrap();
    assert!(!stored.is_log_append_time());
    assert!(read(&stored).iter().all(|record| record.timestamp == batch.max_timestamp()));
}

#[test]
fn what_a_producer_may_not_decide_is_corrected() {
    for compression in CODECS {
        let batch = build(&sample(3), compression);
        for sent in [
            forge(&batch, |header| header.max_timestamp = -1),
            forge(&batch, |header| header.max_timestamp = i64::MAX),
            forge(&batch, |header| header.has_delete_horizon = true),
        ] {
            assert_eq!(offer(sent, &rules()).unwrap(), batch);
        }
        let mut gapped = sample(3);
        gapped[2].offset = 9;
        let sent = forge(&build(&gapped, compression), |header| header.last_offset_delta = 2);
        assert_eq!(offer(sent, &rules()).unwrap(), batch);
    }
}

#[test]
fn the_topics_level_applies_when_recompressing() {
    let sent = build(&sample(2000), Compression::None);
    for (compression, low, high) in [(Compression::Gzip, 1, 9), (Compression::Zstd, -100, 3)] {
        let size = |level| {
            let rules = Rules { compression: Some(compression), compression_level: Some(level), ..rules() };
            offer(sent.bytes(), &rules).unwrap().size()
        };
        assert!(size(high) < size(low), "{compression}");
    }
}
