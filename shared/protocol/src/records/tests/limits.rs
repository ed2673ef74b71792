//! Compression bombs and the limits that stop them.

use super::*;

const TOO_LARGE: ErrorCode = ErrorCode::MESSAGE_TOO_LARGE;
const MIB: usize = 1024 * 1024;

fn zeros(bytes: usize) -> Record {
    Record { value: Some(vec![0; bytes].into()), ..Record::default() }
}

#[test]
fn a_bomb_of_many_records_is_refused_in_every_codec_and_format() {
    let record = build(&[zeros(MIB)], Compression::None);
    for &compression in &CODECS[1..] {
        let count = BATCH_DECOMPRESSED_BYTES_MAX / MIB;
        let bomb = compress(payload(&record), compression).repeat(count);
        assert_refused(offer(batch_around(&bomb, compression, count as i32), &rules()), TOO_LARGE, "for one batch");
        if compression != Compression::Zstd {
            let bomb = compress(&down(&record, 1, 0), compression).repeat(count);
            let outcome = offer(message(1, compression.attributes(), Some(&bomb)), &old_rules());
            assert_refused(outcome, TOO_LARGE, "for one batch");
        }
    }
}

#[test]
fn a_bomb_of_tiny_records_is_refused_before_any_is_parsed() {
    // Parsing would stop at the first record, which is empty.
    let bomb = compress(&vec![0; MIB], Compression::Zstd).repeat(1000);
    let mut budget = Budget::default();
    let mut offer = || accept(batch_around(&bomb, Compression::Zstd, 100_000_000).into(), &rules(), &mut budget);
    assert_refused(offer(), TOO_LARGE, "for one batch");
    assert_refused(offer(), TOO_LARGE, "for one batch");
    assert_refused(offer(), TOO_LARGE, "for one request");
}

#[test]
fn measuring_a_batch_of_many_records_is_not_charged() {
    let records = vec![Record::default(); 100_001];
    let mut budget = Budget::new(payload(&build(&records, Compression::None)).len());
    let batch = build(&records, Compression::Zstd);
    assert_eq!(accept(batch.bytes().clone(), &rules(), &mut budget), Ok(batch));
}

#[test]
fn a_bomb_of_one_record_is_refused_by_its_length_alone() {
    let mut start = Vec::new();
    scan::put_varint(&mut start, i32::MAX.into());
    start.resize(MIB, 0);
    let mut budget = Budget::default();
    for &compression in &CODECS[1..] {
        let bomb = Bytes::from(batch_around(&compress(&start, compression), compression, 1));
        assert_refused(accept(bomb.clone(), &rules(), &mut budget), TOO_LARGE, "for one batch");
        let read = Batch::parse(bomb).unwrap().records().map(|record| record.map_err(|error| error.code()));
        assert_eq!(read.collect::<Vec<_>>(), [Err(TOO_LARGE)]);
    }
}

#[test]
fn a_raw_snappy_bomb_is_refused_before_it_is_decompressed() {
    // 192 MiB: one literal, then copies of 64 bytes.
    let bomb = [&[0x81, 0x80, 0x80, 0x60, 0, 0][..], &[0xfe, 1, 0].repeat(3 * MIB)].concat();
    let mut budget = Budget::new(BATCH_DECOMPRESSED_BYTES_MAX);
    let outcome = accept(batch_around(&bomb, Compression::Snappy, 1).into(), &rules(), &mut budget);
    assert_refused(outcome, TOO_LARGE, "for one batch");
    assert_eq!(budget.charge(|allowance| allowance.check(BATCH_DECOMPRESSED_BYTES_MAX)), Ok(()));
}

#[test]
fn one_budget_covers_all_partitions_of_a_request() {
    let plain = build(&[zeros(100_000)], Compression::None);
    for &compression in &CODECS[1..] {
        let batch = build(&[zeros(100_000)], compression);
        let mut budget = Budget::new(3 * payload(&plain).len());
        let mut offer = |batch: &Batch, rules: &Rules| accept(batch.bytes().clone(), rules, &mut budget);
        offer(&batch, &rules()).unwrap();
        assert_refused(offer(&batch, &Rules { requires_key: true, ..rules() }), ErrorCode::INVALID_RECORD, "key");
        offer(&batch, &rules()).unwrap();
        assert_refused(offer(&batch, &rules()), TOO_LARGE, "for one request");
        offer(&plain, &rules()).unwrap();
    }
}

#[test]
fn the_number_of_headers_is_limited() {
    let with_headers = |count: usize| {
        let mut headers = Vec::new();
        scan::put_varint(&mut headers, count as i64);
        headers.resize(headers.len() + 2 * count, 0);
        let mut plain = Vec::new();
        record::RecordView { offset: 0, timestamp: 0, key: None, value: None, headers: &headers }
            .write(&Header::BLANK, &mut plain);
        offer(batch_around(&plain, Compression::None, 1), &rules())
    };
    with_headers(RECORD_HEADERS_MAX).unwrap();
    assert_refused(with_headers(RECORD_HEADERS_MAX + 1), TOO_LARGE, "headers");
}
