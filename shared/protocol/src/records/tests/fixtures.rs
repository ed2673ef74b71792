//! Bytes from a real client's encoder. `make_fixtures.py` says how they were made.

use super::*;

pub fn fixture(magic: i8, compression: Compression) -> Vec<u8> {
    let label = format!("{magic} {compression} ");
    let hex = include_str!("fixtures.txt").lines().find_map(|line| line.strip_prefix(&label)).unwrap();
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

pub fn formats() -> Vec<(i8, Compression)> {
    let all = (0..3).flat_map(|magic| CODECS.map(|compression| (magic, compression)));
    all.filter(|&(magic, compression)| magic == 2 || compression != Compression::Zstd).collect()
}

fn client_records() -> Vec<Record> {
    let headers = vec![("h".into(), Some("1".into())), ("h".into(), None), ("".into(), Some("".into()))];
    let value = Some("wadi ".repeat(12).into());
    let three = [
        Record { timestamp: 1_700_000_000_500, key: Some("key".into()), value, headers, ..Record::default() },
        Record { timestamp: 1_700_000_000_900, value: Some("".into()), ..Record::default() },
        Record { timestamp: 1_700_000_000_100, key: Some("".into()), ..Record::default() },
    ];
    (0..6).zip(three.iter().cycle()).map(|(offset, record)| Record { offset, ..record.clone() }).collect()
}

#[test]
fn every_format_and_codec_of_a_client_is_accepted() {
    for (magic, compression) in formats() {
        let batch = offer(fixture(magic, compression), &if magic < 2 { old_rules() } else { rules() }).unwrap();
        assert_eq!(read(&batch), as_of_magic(&client_records(), magic), "magic {magic}, {compression}");
        assert_eq!(batch.compression(), compression);
        assert_eq!(batch.max_timestamp(), if magic == 0 { -1 } else { 1_700_000_000_900 });
    }
}

#[test]
fn a_clients_batch_is_stored_without_a_copy() {
    for compression in CODECS {
        let sent = Bytes::from(fixture(2, compression));
        let batch = accept(sent.clone(), &rules(), &mut Budget::default()).unwrap();
        assert_eq!(batch.bytes().as_ptr(), sent.as_ptr(), "{compression}");
    }
}

#[test]
fn plain_output_equals_the_clients_byte_for_byte() {
    let batch = build(&client_records(), Compression::None);
    assert_eq!(batch.bytes(), &fixture(2, Compression::None));
    for magic in [0, 1] {
        assert_eq!(down(&batch, magic, 0), fixture(magic, Compression::None));
    }
}

#[test]
fn lz4_for_magic_0_has_the_header_checksum_that_its_clients_expect() {
    let frame_header = |set: &[u8]| legacy::Message::parse(set).unwrap().record.value.unwrap()[..7].to_vec();
    let batch = build(&client_records(), Compression::Lz4);
    assert_eq!(frame_header(&down(&batch, 0, 0)), frame_header(&fixture(0, Compression::Lz4)));
    assert_eq!(frame_header(&down(&batch, 1, 0)), b"\x04\x22\x4d\x18\x60\x40\x82");
}

#[test]
fn every_truncation_is_refused() {
    for (magic, compression) in formats() {
        let whole = fixture(magic, compression);
        let accepted = (0..whole.len())
            .filter(|&cut| offer(&whole[..cut], &if magic < 2 { old_rules() } else { rules() }).is_ok());
        // A plain message set that is cut between two messages is a shorter set.
        let boundaries = if magic < 2 && compression == Compression::None { 5 } else { 0 };
        assert_eq!(accepted.count(), boundaries, "magic {magic}, {compression}");
    }
}
