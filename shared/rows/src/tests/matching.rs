use super::*;

/// The positions of the records that match, which are also those of the rows that do.
#[track_caller]
fn found(mut matcher: Matcher, inputs: &[Input]) -> Vec<usize> {
    let by_record: Vec<_> =
        inputs.iter().map(|(record, schemas)| matcher.matches_record(record, schemas).unwrap()).collect();
    let file = write(&evolved(None, Widening::InPlace, inputs), Options::default(), inputs);
    assert_eq!(each_row(&file.bytes, |row| matcher.matches_row(row)), by_record);
    (0..inputs.len()).filter(|at| by_record[*at]).collect()
}

#[test]
fn a_path_finds_a_value_in_every_format_and_version() {
    let user =
        |id: Value| avro(json!({"user": {"type": "record", "name": "U", "fields": [{"name": "id", "type": id}]}}));
    let typed = schema(Format::Json, r#"{"properties": {"user": {"properties": {"name": {"type": "string"}}}}}"#);
    let proto = schema(Format::Protobuf, "message M { repeated U user = 1; } message U { optional uint64 id = 1; }");
    let version = |id: i64| {
        [
            encoded(&user(json!("int")), json!({"user": {"id": id}})),
            encoded(&user(json!("string")), json!({"user": {"id": id.to_string()}})),
            encoded(&user(json!(["null", "boolean", "long"])), json!({"user": {"id": id}})),
            encoded(&avro(json!({"user": {"type": "map", "values": "double"}})), json!({"user": {"id": id, "n": 42}})),
            encoded(&proto, json!({"user": [{"id": 1}, {"id": id}]})),
            plain(&typed, format!(r#"{{"user": {{"id": {id}}}}}"#)),
            plain(&typed, format!(r#"{{"user.id": "{id}"}}"#)),
            untyped(format!(r#"{{"id": 42, "user": [{{"i\u0064": {id}.0}}]}}"#)),
        ]
    };
    let inputs = [version(42), version(420)].concat();
    assert_eq!(found(Matcher::field("user.id", "42"), &inputs), (0..8).collect::<Vec<_>>());
    assert_eq!(found(Matcher::field("user", "42"), &inputs), [0_usize; 0]);
}

#[test]
fn values_are_compared_by_their_types() {
    let schema = avro(json!({
        "code": "string", "ratio": "float", "wide": "double", "kafka_offset": "int", "ratio__of": "int",
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        "at": {"type": "long", "logicalType": "timestamp-millis"}, "day": {"type": "int", "logicalType": "date"},
    }));
    let value = json!({"code": "7", "ratio": 0.1, "wide": 16_777_216, "kafka_offset": 5, "ratio__of": 9, "price": "1.50", "at": 1500, "day": 1});
    let inputs = [encoded(&schema, value)];
    let matches = |(path, value): (&str, &str)| !found(Matcher::field(path, value), &inputs).is_empty();
    let same = [
        ("code", "7"),
        ("ratio", "0.1"),
        ("price", "1.5"),
        ("at", "1970-01-01T01:00:01.5+01:00"),
        ("day", "1970-01-02"),
        ("kafka_offset", "5"),
    ];
    let other = [
        ("code", "7.0"),
        ("code", "007"),
        ("ratio", "9"),
        ("wide", "16777217"),
        ("price", "150"),
        ("kafka_offset", "0"),
    ];
    assert_eq!((same.map(matches), other.map(matches)), ([true; 6], [false; 6]));
}

#[test]
fn a_key_is_found_raw_or_by_its_schema() {
    let keyed = |key: &[u8], named: Option<Schema>| {
        let schemas = Schemas { key: PartSchemas { plain: None, named }, ..Schemas::default() };
        (Record { key: Some(Bytes::copy_from_slice(key)), ..record("\"ada\"") }, schemas)
    };
    let inputs = [
        keyed(b"ada", None),
        keyed(b"adam", None),
        keyed(b"\0\0\0\0\x01\x06ada", Some(schema(Format::Avro, "string"))),
        keyed(b"\0\0\0\0\x02\x06ada", Some(avro(json!({"name": "string"})))),
        untyped("ada"),
    ];
    assert_eq!(found(Matcher::key("ada"), &inputs), [0, 2]);
    assert_eq!(found(Matcher::field("kafka_key_typed.name", "ada"), &inputs), [3]);
}
