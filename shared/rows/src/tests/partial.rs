//! Values that their columns hold only in part. In `sink` mode the row is the only copy.

use super::*;

/// Whether each row of a file that is not exact has the whole value. An exact file needs no such copy.
#[track_caller]
fn kept_whole(inputs: &[Input]) -> Vec<bool> {
    let whole = |file: Finished| each_row(&file.bytes, |row| row.untyped_value().map(Bytes::copy_from_slice));
    assert!(whole(round_trip(inputs)).iter().all(Option::is_none));
    let kept = whole(write(&evolved(None, Widening::InPlace, inputs), Options::default(), inputs));
    assert!(kept.iter().zip(inputs).all(|(kept, (record, _))| kept.is_none() || *kept == record.value));
    kept.iter().map(Option::is_some).collect()
}

#[test]
fn nanoseconds_are_kept() {
    let nanos = avro(json!({"at": {"type": "long", "logicalType": "timestamp-nanos"}}));
    let proto = schema(
        Format::Protobuf,
        "syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; message M { google.protobuf.Timestamp at = 1; }",
    );
    let json = schema(Format::Json, r#"{"properties": {"at": {"type": "string", "format": "date-time"}}}"#);
    for schema in [nanos, proto, json] {
        let at = |fraction| encoded(&schema, json!({"at": format!("2024-05-01T10:00:00.{fraction}Z")}));
        assert_eq!(kept_whole(&[at("123456000"), at("123456001")]), [false, true], "{schema:?}");
    }
}

#[test]
fn json_keeps_its_digits_offsets_and_leap_seconds() {
    let text = r#"{"properties": {"n": {"type": "number"}, "t": {"type": "string", "format": "date-time"}}}"#;
    let schema = schema(Format::Json, text);
    let number = |number| plain(&schema, format!(r#"{{"n": {number}}}"#));
    let held = ["0.1", "-0.0", "1.500000000000000000", "0.30000000000000004", "1E+23", "5e-324", "0e9"];
    assert_eq!(kept_whole(&held.map(number)), [false; 7]);
    assert_eq!(kept_whole(&["9007199254740993", "0.1000000000000000000001", "1e-999"].map(number)), [true; 3]);

    let time = |time| plain(&schema, format!(r#"{{"t": "2016-12-31T{time}"}}"#));
    assert_eq!(kept_whole(&["23:59:59+00:00", "23:59:59+02:00", "23:59:60Z"].map(time)), [false, true, true]);

    let framed = [named(&schema, *b"\0\0\0\0\x01{\"n\": 1e-999}")];
    let file = write(&evolved(None, Widening::InPlace, &framed), Options::default(), &framed);
    assert_eq!(rows(&file.bytes), [json!({"n": 0.0, "kafka_value": r#"{"n": 1e-999}"#})]);
}

#[test]
fn a_branch_that_json_text_would_hide_is_kept() {
    let schema = avro(json!({"n": ["null", "int", "long"], "next": ["null", "Top"]}));
    assert_eq!(kept_whole(&[plain(&schema, [4, 2, 2, 0, 0]), plain(&schema, [0, 2, 4, 2, 0])]), [false, true]);
}

#[test]
fn protobuf_that_its_columns_would_hide_from_an_erasure_is_kept() {
    let schema = schema(
        Format::Protobuf,
        "syntax = 'proto3'; import 'google/protobuf/field_mask.proto'; import 'google/protobuf/struct.proto';
         message M { int32 id = 1; optional float ratio = 2; M next = 3; google.protobuf.FieldMask mask = 4;
           google.protobuf.Value free = 5; }",
    );
    let shown = [json!({"id": 0, "ratio": 0.1}), json!({"next": {"id": 1}}), json!({"free": 1.5}), json!({"free": {}})];
    assert_eq!(kept_whole(&shown.map(|value| encoded(&schema, value))), [false; 4]);
    let hidden = [
        json!({"next": {"id": 0}}),
        json!({"next": {"id": 1, "ratio": 0.1}}),
        json!({"mask": "a,b"}),
        json!({"free": 42}),
    ];
    assert_eq!(kept_whole(&hidden.map(|value| encoded(&schema, value))), [true; 4]);
}

#[test]
fn a_decimal_whose_fields_do_not_follow_from_its_column_is_kept() {
    let schema = schema(Format::Protobuf, DECIMALS);
    let price = |(value, precision, scale): (&str, u32, i32)| {
        encoded(&schema, json!({"price": {"value": value, "precision": precision, "scale": scale}}))
    };
    let prices = [("DA==", 2, 2), ("DA==", 2, 1), ("DA==", 8, 2), ("AAw=", 2, 2)];
    assert_eq!(kept_whole(&prices.map(price)), [false, true, true, true]);
}

#[test]
fn a_time_outside_the_day_is_kept() {
    let schema = avro(json!({"at": {"type": "int", "logicalType": "time-millis"}}));
    let (one, minus_one) = (plain(&schema, [2]), plain(&schema, [1]));
    assert_eq!(kept_whole(&[one, minus_one]), [false, true]);
}

#[test]
fn a_container_files_own_schema_adds_no_column() {
    let declare = |count: &str, more: Option<String>| {
        let fields = std::iter::once(("count".to_owned(), count)).chain(more.map(|name| (name, "int")));
        let fields: Vec<_> = fields.map(|(name, declared)| json!({"name": name, "type": declared})).collect();
        let item = json!({"type": "record", "name": "Item", "fields": fields});
        let items = json!({"type": "map", "values": {"type": "array", "items": item}});
        json!({"type": "record", "name": "Top", "fields": [{"name": "items", "type": items}]}).to_string()
    };
    let topic = schema(Format::Avro, &declare("long", None));
    let contained = |number: i32| {
        let mut container = b"Obj\x01\x02\x16avro.schema".to_vec();
        codec::write_bytes(declare("int", Some(format!("junk{number}"))).as_bytes(), &mut container);
        container.extend([&[0][..], &[7; 16], &[2, 16, 2, 2, b'k', 2, 10, 12, 0, 0], &[7; 16]].concat());
        plain(&topic, container)
    };
    let inputs = [contained(1), contained(2)];
    let file = round_trip(&inputs);
    assert_eq!(columns_of(&file), "items: map{key: utf8, value: list<{count: int64}>}, kafka_value_bytes: binary");
    let shown = json!({"items": {"k": [{"count": 5}]}, "kafka_value_bytes": inputs[0].0.value.as_deref()});
    assert_eq!(rows(&file.bytes)[0], shown);
}
