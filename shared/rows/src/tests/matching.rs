use wadi_schema::{Presence, Sought};

use super::*;
use crate::codec::json::scan;

fn inexact(inputs: &[Input]) -> Bytes {
    write(&evolved(None, Widening::InPlace, inputs), Options::default(), inputs).bytes
}

/// The positions of the rows that match.
#[track_caller]
fn found(matcher: Matcher, inputs: &[Input]) -> Vec<usize> {
    let matches = each_row(&inexact(inputs), |row| matcher.matches_row(row));
    (0..inputs.len()).filter(|at| matches[*at]).collect()
}

/// The positions of the rows whose columns leave it open.
#[track_caller]
fn left_open(matcher: Matcher, inputs: &[Input]) -> Vec<usize> {
    let is_open = each_row(&inexact(inputs), |row| matcher.may_match_row(row) && !matcher.matches_row(row));
    (0..inputs.len()).filter(|at| is_open[*at]).collect()
}

/// Each path in a document, with what a person would type for the value there.
fn values_in(token: &str, path: &str, all: &mut Vec<(String, String)>) {
    if !path.is_empty() && token != "null" {
        all.push((path.to_owned(), scan::string(token).map_or(token.to_owned(), Into::into)));
    }
    if token.starts_with('[') {
        scan::items(token).for_each(|item| values_in(item, path, all));
    } else if token.starts_with('{') {
        for (name, member) in scan::members(token) {
            let Some(name) = scan::string(name).filter(|name| !name.is_empty()) else { continue };
            values_in(member, &if path.is_empty() { name.into_owned() } else { format!("{path}.{name}") }, all);
        }
    }
}

/// Seeks each value of each record among all the rows, as an erasure does. Gives the searches that found a record in
/// the log and not its row, and those that found only its row.
pub fn disagreements(schema: &Schema, values: &[Vec<u8>]) -> [Vec<(String, String)>; 2] {
    let printed = |value: &[u8]| match schema.format() {
        Format::Json => String::from_utf8(value.to_vec()).ok(),
        _ => schema.decode(value).ok(),
    };
    let file = inexact(&values.iter().map(|value| plain(schema, value.clone())).collect::<Vec<_>>());
    let in_log: Vec<_> = values.iter().map(|value| printed(value)).collect();
    let kept_whole = each_row(&file, |row| row.untyped_value().is_some());
    let mut sought = Vec::new();
    in_log.iter().flatten().for_each(|json| values_in(json.trim(), "", &mut sought));
    sought.sort();
    sought.dedup();

    let matchers: Vec<_> = sought.iter().map(|(path, text)| Matcher::field(path, text)).collect();
    let matches = each_row(&file, |row| matchers.iter().map(|it| it.matches_row(row)).collect::<Vec<_>>());
    let (mut missed, mut excess) = (Vec::new(), Vec::new());
    for ((json, matches), is_whole) in in_log.iter().zip(matches).zip(kept_whole) {
        for (search, is_match) in sought.iter().zip(matches) {
            let look = |json: &String| Sought::new(&search.1).look_in(json, std::slice::from_ref(&search.0)).ok();
            match json.as_ref().and_then(look) {
                Some(Presence::Equal) if !is_match && !is_whole => missed.push(search.clone()),
                // Columns don't tell an object's null member from an absent one.
                _ if schema.format() == Format::Json && search.1.contains('{') => {}
                Some(Presence::Absent | Presence::Different) if is_match => excess.push(search.clone()),
                _ => {}
            }
        }
    }
    [missed, excess]
}

#[track_caller]
fn check_agreement(schema: &Schema, documents: &[&str]) {
    let values: Vec<_> = documents.iter().map(|json| schema.encode(json, Strings::Exact).unwrap()).collect();
    assert_eq!(disagreements(schema, &values), <[Vec<(String, String)>; 2]>::default());
}

#[test]
fn well_known_messages_are_found_as_the_log_finds_them() {
    let proto = schema(
        Format::Protobuf,
        "syntax = 'proto3'; import 'google/protobuf/duration.proto'; import 'google/protobuf/any.proto';
         import 'google/protobuf/struct.proto'; import 'google/type/date.proto';
         message M { google.protobuf.Duration took = 1; google.protobuf.Any detail = 2; google.type.Date born = 3;
           google.protobuf.Struct free = 4; map<int32, bool> flags = 5; }
         message Person { string email = 1; }",
    );
    check_agreement(
        &proto,
        &[
            r#"{"took": "1.5s", "born": {"year": 1990, "month": 2, "day": 3}, "flags": {"7": true}}"#,
            r#"{"took": "2s", "born": {"year": 1990, "month": 2, "day": 4}, "free": {"a": {"b": [1, "x"]}}}"#,
            r#"{"detail": {"@type": "type.googleapis.com/Person", "email": "ann@example.com"}}"#,
        ],
    );
}

#[test]
fn decimals_are_found_by_their_fields() {
    let proto = schema(Format::Protobuf, DECIMALS);
    let documents = [
        r#"{"price": {"value": "DA==", "precision": 2, "scale": 2}}"#,
        r#"{"price": {"value": "AQA=", "precision": 3, "scale": 2}}"#,
        r#"{"loose": {"value": "/w==", "precision": 1, "scale": 3}}"#,
    ];
    check_agreement(&proto, &documents);
    let inputs = documents.map(|json| plain(&proto, proto.encode(json, Strings::Exact).unwrap()));
    assert_eq!(found(Matcher::field("price.value", "AQA="), &inputs), [1]);
    assert_eq!(found(Matcher::field("loose", r#"{"value": "/w==", "precision": 1, "scale": 3}"#), &inputs), [2]);
}

#[test]
fn what_json_text_or_the_calendar_would_hide_is_found() {
    let tree = schema(Format::Protobuf, "syntax = 'proto3'; message M { int32 id = 1; float ratio = 2; M next = 3; }");
    check_agreement(&tree, &[r#"{"next": {"id": 0}}"#, r#"{"next": {"id": 1, "ratio": 0.1}}"#]);

    let lasting = avro(json!({"until": {"type": "long", "logicalType": "timestamp-millis"}}));
    check_agreement(&lasting, &[r#"{"until": 253402300799000}"#, r#"{"until": 253402300799001}"#, r#"{"until": 1}"#]);
}

#[test]
fn a_column_that_two_schemas_give_to_different_fields_settles_nothing() {
    let version = |name: &str| {
        let properties = json!({name: {"type": "integer"}, "n": {"type": "integer"}});
        schema(Format::Json, &json!({"properties": {"user": {"properties": properties}}}).to_string())
    };
    let schemas = [version("own-id"), version("own_id")];
    let inputs = [
        encoded(&schemas[0], json!({"user": {"own-id": 1, "n": 1}})),
        encoded(&schemas[1], json!({"user": {"own_id": 1}})),
        encoded(&schemas[1], json!({"user": {"own_id": 2}})),
    ];
    for path in ["user.own-id", "user.own_id"] {
        assert_eq!(left_open(Matcher::field(path, "1").among(&schemas), &inputs), [0, 1], "{path}");
    }
    assert_eq!(found(Matcher::field("user.n", "1").among(&schemas), &inputs), [0]);
    assert_eq!(found(Matcher::field("user.own-id", "1").among(&schemas[..1]), &inputs[..1]), [0]);
}

#[test]
fn text_that_may_be_the_number_in_another_spelling_is_left_open() {
    let loose = schema(Format::Json, r#"{"properties": {"id": {"type": ["string", "number"]}}}"#);
    let inputs = ["1.5", "1.50", "1.6"].map(|id| plain(&loose, format!(r#"{{"id": {id}}}"#)));
    assert_eq!(found(Matcher::field("id", "1.5"), &inputs), [0]);
    assert_eq!(left_open(Matcher::field("id", "1.5"), &inputs), [1]);
}

#[test]
fn a_value_that_is_no_record_is_searched_without_its_columns_name() {
    let person = json!({"type": "record", "name": "P", "fields": [{"name": "id", "type": "int"}]});
    let of = |declared: Value| schema(Format::Avro, &declared.to_string());
    check_agreement(&of(json!({"type": "array", "items": person})), &[r#"[{"id": 1}, {"id": 2}]"#, r#"[{"id": 3}]"#]);
    check_agreement(&of(json!({"type": "map", "values": "int"})), &[r#"{"id": 1}"#, r#"{"id": 2}"#]);
    check_agreement(&of(json!([person, "string"])), &[r#"{"id": 1}"#, r#"{"id": 2}"#]);
}

#[test]
fn another_persons_row_is_not_taken() {
    let person = json!({"type": "record", "name": "P", "fields": [{"name": "id", "type": "int"}]});
    let lookalikes = avro(json!({"as_agent": person, "id": "int", "value": {"type": "array", "items": "P"}}));
    let inputs = [encoded(&lookalikes, json!({"as_agent": {"id": 1}, "id": 2, "value": [{"id": 1}]}))];
    assert_eq!(["1", "2"].map(|id| found(Matcher::field("id", id), &inputs).len()), [0, 1]);

    let doubles = schema(Format::Json, r#"{"properties": {"id": {"type": "number"}}}"#);
    let neighbours = ["9007199254740992", "9007199254740993"];
    let inputs = neighbours.map(|id| plain(&doubles, format!(r#"{{"id": {id}}}"#)));
    assert_eq!(neighbours.map(|id| found(Matcher::field("id", id), &inputs)), [[0], [1]]);
}

#[test]
fn names_that_make_one_column_are_told_apart() {
    let user = json!({"type": "record", "name": "U", "fields": [{"name": "id", "type": "int"}]});
    let nested = avro(json!({"user": user, "user_id": "int"}));
    let inputs = [(1, 2), (2, 1)].map(|(id, other)| encoded(&nested, json!({"user": {"id": id}, "user_id": other})));
    assert_eq!(["user.id", "user_id"].map(|path| found(Matcher::field(path, "1"), &inputs)), [[0], [1]]);

    for name in ["user.id", "user-id"] {
        let properties = json!({name: {"type": "integer"}, "user_id": {"type": "integer"}});
        let flat = schema(Format::Json, &json!({"properties": properties}).to_string());
        let inputs = [(1, 2), (2, 1)].map(|(id, other)| plain(&flat, json!({name: id, "user_id": other}).to_string()));
        assert_eq!([name, "user_id"].map(|path| found(Matcher::field(path, "1"), &inputs)), [[0], [1]], "{name}");
    }

    let dotted = schema(Format::Json, r#"{"properties": {"user.id": {"type": "integer"}}}"#);
    let inputs = [plain(&dotted, r#"{"user.id": 1}"#), named(&dotted, *b"\0\0\0\0\x01{\"user.id\": 1}")];
    assert_eq!(["user.id", "user_id"].map(|path| found(Matcher::field(path, "1"), &inputs).len()), [2, 0]);
}

#[test]
fn a_whole_number_in_json_text_is_found_however_it_was_written() {
    let loose = schema(Format::Json, r#"{"properties": {"id": {"type": ["string", "number"]}}}"#);
    let inputs = ["42", "42.0", "4.2e1", "\"42\"", "43"].map(|id| plain(&loose, format!(r#"{{"id": {id}}}"#)));
    assert_eq!(found(Matcher::field("id", "42"), &inputs), [0, 1, 2, 3]);
    let inputs = ["42.0", "null"].map(|more| plain(&loose, format!(r#"{{"more": {more}}}"#)));
    assert_eq!(["42", "null"].map(|more| found(Matcher::field("more", more), &inputs).len()), [1, 0]);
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
    assert_eq!(found(Matcher::key(r#"{"name": "ada"}"#), &inputs), [3]);
}
