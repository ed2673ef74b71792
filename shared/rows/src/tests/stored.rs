//! A file that format version 1 wrote. For single-copy topics such files are the only copy, so it must always read.

use super::*;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/version-1.parquet");

fn inputs() -> Vec<Input> {
    let orders = avro(json!({
        "at": {"type": "long", "logicalType": "timestamp-nanos"},
        "either": ["null", "int", "string"],
        "kafka_price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "next": ["null", "Top"],
        "tags": {"type": "map", "values": "float"},
    }));
    let trips = schema(
        Format::Protobuf,
        "syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; enum E { A = 0; B = 1; }
         message M { oneof o { uint64 at = 1; } google.protobuf.Timestamp t = 2; repeated E e = 3; M next = 4; }",
    );
    let clicks = json!({"properties": {
        "a b": {"type": "array", "items": {"type": "number"}},
        "d": {"type": "string", "format": "date"},
        "s": {"type": "array", "items": {"type": "string"}},
        "w": {"type": "string", "format": "date-time"},
    }});
    let click = r#"{"w": "2024-05-01T10:00:00.1234567-03:30", "s": ["\u00e9\n", "é\u0001"], "d": "2024-02-29",
        "a b": [0.1, 1e-7, 2.0, 0.30000000000000004], "more": {"x": null}}"#;
    let odd = Record { timestamp: i64::MIN, headers: vec![(vec![0xff].into(), None)], value: None, ..record("") };
    numbered(
        10,
        [
            named(&orders, *b"\0\0\0\0\x01\xd3\x0f\x04\x02x\x02\xfb\x02\0\0\x02\x01\0\0\x02\x02k\0\0\xc0\x3f\0"),
            plain(&orders, *b"\x80\0\0\x02\x01\0\0"),
            plain(&trips, [18, 4, 8, 1, 16, 7, 26, 2, 1, 9, 34, 2, 8, 1, 8, 5]),
            plain(&schema(Format::Json, &clicks.to_string()), click),
            untyped("{}"),
            untyped("text"),
            (odd, Schemas::default()),
        ],
    )
}

#[test]
fn a_file_of_version_1_gives_its_records_back() {
    let (inputs, stored) = (inputs(), Bytes::from(std::fs::read(PATH).unwrap()));
    assert_eq!(read(&stored), records_of(&inputs));
    let fresh = round_trip(&inputs);
    assert_eq!((rows(&fresh.bytes), fresh.raw_rows), (rows(&stored), 1));
}
