//! The columns of the types and framings that the random schemas lack.

use wadi_schema::TopicSchema;

use super::*;

#[track_caller]
fn check(inputs: &[Input], columns: &str, shown: Value) {
    let file = round_trip(inputs);
    assert_eq!(columns_of(&file), columns);
    assert_eq!(Value::from(rows(&file.bytes)), shown);
    assert_eq!(file.raw_rows, 0);
}

fn proto(text: &str) -> Schema {
    schema(Format::Protobuf, &format!("syntax = 'proto3'; {text}"))
}

#[test]
fn avro_wide_decimals_and_uuids_are_text() {
    let (wide, id) = ("-1234567890123456789012345678901234567890.05", "123e4567-e89b-12d3-a456-426614174000");
    let schema = avro(json!({
        "a": {"type": "bytes", "logicalType": "decimal", "precision": 50, "scale": 2},
        "b": {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"},
        "c": {"type": "string", "logicalType": "uuid"},
        "d": "null",
        "e": {"type": "record", "name": "Nothing", "fields": []},
    }));
    let input = encoded(&schema, json!({"a": wide, "b": id, "c": id, "d": null, "e": {}}));
    check(&[input], "a: utf8, b: utf8, c: utf8, e: {_empty: boolean}", json!([{"a": wide, "b": id, "c": id, "e": {}}]));
}

#[test]
fn recursion_becomes_json_text() {
    let list = avro(json!({"n": "int", "next": ["null", "Top"]}));
    let input = encoded(&list, json!({"n": 1, "next": {"n": 2, "next": null}}));
    check(&[input], "n: int32, next: utf8", json!([{"n": 1, "next": r#"{"n":2,"next":null}"#}]));

    let tree = proto("message Tree { int32 n = 1; map<string, Tree> children = 2; }");
    let input = encoded(&tree, json!({"n": 1, "children": {"a": {"n": 2}}}));
    check(
        &[input],
        "n: int32, children: map{key: utf8, value: utf8}, kafka_value_bytes: binary",
        json!([{"n": 1, "children": {"a": r#"{"n":2}"#}}]),
    );

    let tree = schema(Format::Json, r##"{"properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}"##);
    check(&[plain(&tree, r#"{"kids":[{"kids":[]}]}"#)], "kids: list<utf8>", json!([{"kids": [r#"{"kids":[]}"#]}]));
}

#[test]
fn a_top_level_that_is_no_record_is_one_column() {
    let numbers = schema(Format::Avro, r#"{"type": "array", "items": "long"}"#);
    check(&[encoded(&numbers, json!([1, 2]))], "value: list<int64>", json!([{"value": [1, 2]}]));
    check(&[named(&schema(Format::Avro, "bytes"), *b"\0\0\0\0\x01ab")], "value: binary", json!([{"value": b"ab"}]));

    let events = r#"[{"type": "record", "name": "a.Sold", "fields": [{"name": "n", "type": "int"}]}, "string"]"#;
    let input = encoded(&schema(Format::Avro, events), json!({"n": 4}));
    check(&[input], "as_Sold: {n: int32}, as_string: utf8", json!([{"as_Sold": {"n": 4}}]));
}

#[test]
fn well_known_messages_are_single_columns() {
    let schema = proto(
        "import 'google/protobuf/duration.proto'; import 'google/protobuf/wrappers.proto';
         import 'google/protobuf/struct.proto'; import 'google/type/date.proto';
         import 'confluent/type/decimal.proto'; import 'confluent/meta.proto';
         message M { google.protobuf.Duration took = 1; google.protobuf.Int32Value count = 2;
           google.protobuf.Struct any = 3; google.type.Date day = 4; confluent.type.Decimal loose = 5;
           confluent.type.Decimal price = 6 [(confluent.field_meta) = {
             params: [{key: 'precision', value: '8'}, {key: 'scale', value: '2'}]}]; }",
    );
    let value = json!({"took": "-1.5s", "count": 0, "any": {"a": [true]}, "day": {"year": 1970, "month": 1, "day": 3},
        "loose": {"value": "/w==", "scale": 3}, "price": {"value": "DA==", "precision": 2, "scale": 1}});
    check(
        &[encoded(&schema, value), encoded(&schema, json!({"loose": {"value": "DA==", "scale": -2}}))],
        "took: decimal128(28, 9), count: int32, any: utf8, day: date32, loose: utf8, price: decimal128(8, 2), \
         kafka_value_bytes: binary",
        json!([{"took": "-1500000000", "count": 0, "any": r#"{"a":[true]}"#, "day": 2, "loose": "-0.001", "price": "120"},
            {"loose": "1200"}]),
    );
}

#[test]
fn a_message_that_its_columns_cannot_hold_is_also_kept_whole() {
    let schema = proto("import 'google/type/date.proto'; message M { int32 n = 1; google.type.Date day = 2; }");
    let (unknown_field, no_year) = ([8, 1, 24, 9], [18, 4, 16, 2, 24, 3]);
    check(
        &[plain(&schema, unknown_field), plain(&schema, no_year)],
        "n: int32, day: date32, kafka_value_bytes: binary",
        json!([{"n": 1, "kafka_value_bytes": unknown_field}, {"n": 0, "kafka_value_bytes": no_year}]),
    );
}

#[test]
fn proto2_groups_and_the_order_of_go_need_no_raw_copy() {
    let old =
        schema(Format::Protobuf, "message M { repeated group G = 1 { required int32 n = 2; } repeated int32 r = 3; }");
    check(
        &[plain(&old, [11, 16, 0, 12, 24, 1, 24, 2])],
        "g: list<{n: int32}>, r: list<int32>",
        json!([{"g": [{"n": 0}], "r": [1, 2]}]),
    );

    let schema = proto("message M { oneof o { int32 a = 1; int32 b = 2; } int32 c = 3; }");
    check(&[plain(&schema, [24, 1, 8, 2])], "a: int32, b: int32, c: int32", json!([{"a": 2, "c": 1}]));
    assert_eq!(rows(&round_trip(&[plain(&schema, [16, 1, 8, 2])]).bytes), [json!({"a": 2, "c": 0})]);
}

#[test]
fn frames_and_headers_name_a_message() {
    let schema = proto("message A { int32 a = 1; } message B { message C { string c = 1; } }");
    let mut headed = named(&schema, [10, 1, b'y']);
    let header = [&[1][..], &[9; 16], &[4, 2, 0]].concat();
    headed.0.headers.push(("__value_schema_id".into(), Some(header.into())));
    let framed = named(&schema, [0, 0, 0, 1, 2, 4, 2, 0, 10, 1, b'x']);
    assert_eq!(schema_name(&headed.0, Part::Value), Some(SchemaName::Guid([9; 16])));
    assert_eq!(schema_name(&framed.0, Part::Value), Some(SchemaName::Id(258)));
    let first = named(&schema, [0, 0, 0, 1, 2, 0, 8, 5]);
    check(&[framed, headed, first], "c: utf8, a: int32", json!([{"c": "x"}, {"c": "y"}, {"a": 5}]));
}

#[test]
fn json_that_fits_no_column_is_kept_as_text() {
    let text = json!({"$defs": {"kind": {"oneOf": [{"const": "a"}, {"const": "b"}]}}, "type": "object", "properties": {
        "n": {"type": "integer"}, "kind": {"$ref": "#/$defs/kind"}, "either": {"type": ["string", "number"]}}});
    let schema = schema(Format::Json, &text.to_string());
    check(
        &[
            plain(&schema, r#"{"n": 99999999999999999999, "kind": "a", "either": "x", "more": null}"#),
            plain(&schema, "[1]"),
        ],
        "either: utf8, kind: utf8, n: int64, _extra: map{key: utf8, value: utf8}, kafka_value: utf8",
        json!([{"either": "\"x\"", "kind": "a", "_extra": {"n": "99999999999999999999", "more": "null"}}, {"kafka_value": "[1]"}]),
    );
    let framed = *b"\0\0\0\0\x01{}";
    let open = super::schema(Format::Json, r#"{"type": "object"}"#);
    let shown = json!([{"kafka_value": "{}", "kafka_value_bytes": framed}]);
    check(&[named(&open, framed)], "kafka_value: utf8, kafka_value_bytes: binary", shown);
}

#[test]
fn records_without_a_schema_or_from_before_it_land_as_text_or_bytes() {
    let schema = avro(json!({"n": "int"}));
    let tombstone = (Record { value: None, ..record("") }, Schemas::default());
    let inputs = [plain(&schema, " {\"a\": 1}\n"), untyped("hello"), untyped(""), tombstone, plain(&schema, [2])];
    let shown = json!([{"kafka_value": " {\"a\": 1}\n"}, {"kafka_value_bytes": b"hello"}, {"kafka_value_bytes": []}, {}, {"n": 1}]);
    check(&inputs, "kafka_value: utf8, kafka_value_bytes: binary, n: int32", shown);
    let all = rows_without(&round_trip(&inputs).bytes, &[]);
    assert_eq!(
        all.iter().map(|row| row["kafka_tombstone"] == true).collect::<Vec<_>>(),
        [false, false, false, true, false]
    );
}

#[test]
fn kafkas_columns_hold_the_record() {
    let headers = vec![("h".into(), Some("1".into())), ("h".into(), None)];
    let input = (Record { offset: 7, key: Some("k".into()), headers, ..record("1") }, Schemas::default());
    let shown = json!({"kafka_value": "1", "kafka_partition": 3, "kafka_offset": 7, "kafka_timestamp": 1_700_000_000_000_000_i64,
        "kafka_key": b"k", "kafka_headers": [{"key": "h", "value": b"1"}, {"key": "h"}], "kafka_tombstone": false});
    assert_eq!(rows_without(&round_trip(&[input]).bytes, &[names::EXACT]), [shown]);
}

#[test]
fn parts_give_a_typed_key_and_containers_are_opened() {
    let value = json!({"type": "record", "name": "V", "fields": [{"name": "n", "type": "int"}]});
    let text = json!({"type": "record", "name": "Both", "fields": [{"name": "key", "type": "long"}, {"name": "value", "type": value}]});
    let topic = TopicSchema::parse(Format::Avro, &text.to_string(), &References::new()).unwrap();
    let part = |plain| PartSchemas { plain, named: None };
    let schemas = Schemas { key: part(topic.key), value: part(topic.value) };
    let input = |value: &[u8]| (Record { key: Some(vec![0x86, 0].into()), ..record(value) }, schemas.clone());
    check(&[input(&[4])], "n: int32, kafka_key_typed: int64", json!([{"n": 2, "kafka_key_typed": 3}]));

    let declared = value.to_string();
    let mut container = b"Obj\x01\x02\x16avro.schema".to_vec();
    codec::write_bytes(declared.as_bytes(), &mut container);
    container.extend([&[0][..], &[7; 16], &[2, 2, 4], &[7; 16]].concat());
    assert_eq!(rows(&round_trip(&[input(&container)]).bytes), [json!({"n": 2, "kafka_key_typed": 3})]);
}

#[test]
fn names_that_engines_cannot_take_or_tell_apart_are_changed() {
    let names = ["ID", "Kafka_Offset", "_deleted", "_extra", "a b", "a-b", "a_b", "id", "größe"];
    let properties = object(names.map(|name| (name.to_owned(), json!({"type": "integer"}))));
    let schema = schema(Format::Json, &json!({"properties": properties}).to_string());
    let value = object(names.into_iter().chain(["z"]).zip(1..).map(|(name, n)| (name.to_owned(), json!(n))));
    let file = round_trip(&[plain(&schema, value.to_string())]);
    let shown = json!({"ID": 1, "value_Kafka_Offset": 2, "value__deleted": 3, "_extra": 4, "a_b__long": 5, "a_b__long_2": 6,
        "a_b": 7, "id__long": 8, "größe": 9, "_extra__map_string": {"z": "10"}});
    assert_eq!((rows(&file.bytes), file.raw_rows), (vec![shown], 0));
}

#[test]
fn no_field_takes_the_name_of_a_partition_column() {
    let names = ["kafka_date", "KAFKA_HOUR", "kafka-month", "kafka_timestamp_day"];
    let properties = object(names.map(|name| (name.to_owned(), json!({"type": "boolean"}))));
    let file = round_trip(&[plain(&schema(Format::Json, &json!({"properties": properties}).to_string()), "{}")]);
    assert_eq!(
        columns_of(&file).replace(": boolean", ""),
        "value_KAFKA_HOUR, value_kafka_month, value_kafka_date, value_kafka_timestamp_day"
    );
}
