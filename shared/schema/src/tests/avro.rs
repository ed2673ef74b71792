use super::*;
use crate::Format::Avro;
use crate::Framed;

const ORDER: &str = r#"{"id":9007199254740993,"placed":"2024-12-31T23:59:00.5Z","status":"PAID","total":"-12.30","note":"é","items":[{"sku":"a","count":2},{"sku":"b","count":1}]}"#;

fn record(fields: &str) -> Schema {
    schema(Avro, &format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#))
}

fn library_reads(text: &str, mut bytes: &[u8]) -> Option<apache_avro::types::Value> {
    let schema = apache_avro::Schema::parse_str(text).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema).build().unwrap();
    reader.read_value(&mut bytes).ok().filter(|_| bytes.is_empty())
}

#[test]
fn json_survives_the_round_trip_and_the_library_reads_the_bytes() {
    let orders = schema(Avro, ORDERS);

    let read = library_reads(ORDERS, &orders.encode(ORDER, Strings::Exact).unwrap()).unwrap();

    assert_eq!(round_trip(&orders, ORDER, Strings::Exact), ORDER);
    assert!(format!("{read:?}").contains("TimestampMillis(1735689540500)"), "{read:?}");
}

#[test]
fn whatever_passes_the_walk_can_be_read_by_the_library() {
    let orders = schema(Avro, ORDERS);
    let passed: Vec<_> = mutations(orders.encode(ORDER, Strings::Exact).unwrap())
        .filter(|bytes| orders.validate(bytes).is_ok())
        .collect();

    assert!((500..4500).contains(&passed.len()), "{}", passed.len());
    for bytes in passed {
        assert!(library_reads(ORDERS, &bytes).is_some(), "{bytes:?}");
        serde_json::from_str::<serde_json::Value>(&orders.decode(&bytes).unwrap()).unwrap();
    }
}

#[test]
fn logical_types_and_unions_are_plain_json() {
    for (declared, given, read) in [
        (r#"{"type":"int","logicalType":"date"}"#, r#""1969-12-31""#, r#""1969-12-31""#),
        (r#"{"type":"int","logicalType":"time-millis"}"#, "1500", r#""00:00:01.5""#),
        (
            r#"{"type":"long","logicalType":"timestamp-micros"}"#,
            r#""2024-01-01 02:00+02:00""#,
            r#""2024-01-01T00:00:00Z""#,
        ),
        (r#"{"type":"long","logicalType":"local-timestamp-nanos"}"#, "-1", r#""1969-12-31T23:59:59.999999999""#),
        (r#"{"type":"long","logicalType":"timestamp-millis"}"#, "9223372036854775807", "9223372036854775807"),
        (
            r#"{"type":"fixed","name":"F","size":20,"logicalType":"decimal","precision":45,"scale":3}"#,
            "-123456789012345678901234567890123456789012.5",
            r#""-123456789012345678901234567890123456789012.500""#,
        ),
        (r#"{"type":"bytes","logicalType":"decimal","precision":3,"scale":3}"#, "5e-3", r#""0.005""#),
        (r#"["float","double","long"]"#, "0.1234567890123", "0.1234567890123"),
        (r#"["double","long"]"#, "9007199254740993", "9007199254740993"),
        (r#"["null","string"]"#, r#"{"string":"a"}"#, r#""a""#),
        (r#"{"type":"map","values":"double"}"#, r#"{"a":"NaN","b":1e300}"#, r#"{"a":"NaN","b":1e300}"#),
    ] {
        assert_eq!(round_trip(&schema(Avro, declared), given, Strings::Exact), read);
    }
}

#[test]
fn cells_become_the_fields_types_and_faults_name_their_field() {
    let orders = schema(Avro, ORDERS);
    let row = r#"{"id":" 007","placed":"1000","status":"OPEN","total":"+.5","note":"","items":""}"#;
    let read = r#"{"id":7,"placed":"1970-01-01T00:00:01Z","status":"OPEN","total":"0.50","note":null,"items":[]}"#;
    assert_eq!(round_trip(&orders, row, Strings::Coerce), read);

    for (from, to, field) in [
        (r#""count":2"#, r#""count":2147483648"#, "items[0].count"),
        ("-12.30", "-12.301", "total"),
        (".5Z", ".5", "placed"),
        (".5Z", ".0005Z", "placed"),
        ("PAID", "LOST", "status"),
        (r#""note""#, r#""nose""#, "nose"),
        (r#""sku":"b","#, "", "items[1].sku"),
    ] {
        assert_eq!(orders.encode(&ORDER.replace(from, to), Strings::Exact).unwrap_err().field(), field);
    }
    let bytes = orders.encode(ORDER, Strings::Exact).unwrap();
    assert_eq!(orders.validate(&bytes[..bytes.len() - 2]).unwrap_err().field(), "items[1].count");
}

#[test]
fn a_decimal_fits_exactly_up_to_its_precision() {
    for precision in 1..60 {
        let declared = schema(Avro, &format!(r#"{{"type":"bytes","logicalType":"decimal","precision":{precision}}}"#));
        let limit = num_bigint::BigInt::from(10).pow(precision);
        let largest = &limit - 1_u8;
        for (value, fits) in [(-&largest, true), (largest, true), (-&limit, false), (limit, false)] {
            let bytes = value.to_signed_bytes_be();

            assert_eq!(declared.validate(&[&[bytes.len() as u8 * 2], &bytes[..]].concat()).is_ok(), fits, "{value}");
            // Without its length, unless it could be taken for a shorter value that has one.
            if declared.validate(&bytes).is_err() {
                assert_eq!(declared.validate_framed(&bytes).is_ok(), fits, "{value}");
            }
        }
    }
}

#[test]
fn bombs_are_settled_at_once() {
    let huge_count = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0];
    assert!(schema(Avro, r#"{"type":"array","items":"null"}"#).validate(&huge_count).is_ok());
    assert!(schema(Avro, r#"{"type":"array","items":"int"}"#).validate(&huge_count).is_err());
    assert!(record(r#"{"name":"r","type":"R"}"#).validate(&[]).unwrap_err().problem().contains("levels deep"));
    assert!(record(r#"{"name":"r","type":["null","R"]}"#).validate(&[2; 100_000]).is_err());
    assert!(record(r#"{"name":"r","type":"R","default":{}}"#).encode("{}", Strings::Exact).is_err());
}

#[test]
fn broken_schemas_are_refused_by_their_fault() {
    for (text, fault) in [
        ("", "empty"),
        ("{", "not JSON"),
        (r#"{"type":"record","name":"R","fields":[{"name":"a","type":"strng"}]}"#, r#"field a: the type "strng""#),
        (r#"{"type":"record","name":"R"}"#, "fields"),
        (r#"["int","int"]"#, "twice"),
        (r#"{"type":"enum","name":"E","symbols":["a b"]}"#, "not a valid symbol"),
    ] {
        assert!(refusal(Avro, text).contains(fault), "{}", refusal(Avro, text));
    }
}

#[test]
fn references_may_share_a_reference() {
    let holder = |name: &str| format!(r#"{{"type":"record","name":"n.{name}","fields":[{{"name":"e","type":"E"}}]}}"#);
    let given = [("a", &*holder("A")), ("b", &holder("B")), ("e", r#"{"type":"enum","name":"n.E","symbols":["X"]}"#)];

    let either = Schema::parse(Avro, r#"["n.A","n.B"]"#, &references(&given)).unwrap();

    assert_eq!(either.decode(&[2, 0]).unwrap(), r#"{"e":"X"}"#);
    let framed = either.encode_framed(258, r#"{"e":"X"}"#, Strings::Exact).unwrap();
    assert_eq!(Framed::split(&framed), Some(Framed { id: 258, body: &[0, 0] }));
}

#[test]
fn nisshis_parts_flat_fields_and_container_files_work() {
    let parts = topic(
        Avro,
        r#"{"type":"record","name":"reading","fields":[{"name":"key","type":"string","logicalType":"uuid"},
        {"name":"value","type":{"type":"record","name":"v","fields":[{"name":"scale","type":"enum","symbols":["K","C"]}]}}]}"#,
    );
    let written = apache_avro::Schema::parse_str(r#"{"type":"record","name":"v","fields":[{"name":"scale","type":{"type":"enum","name":"scale","symbols":["K","C"]}}]}"#).unwrap();
    let mut container = apache_avro::Writer::new(&written, Vec::new()).unwrap();
    use apache_avro::types::Value;
    container.append_value(Value::Record(vec![("scale".into(), Value::Enum(1, "C".into()))])).unwrap();

    assert!(parts.key.unwrap().validate(b"\x02a").unwrap_err().problem().contains("UUID"));
    assert_eq!(parts.value.unwrap().decode(&container.into_inner().unwrap()).unwrap(), r#"{"scale":"C"}"#);
    assert!(
        topic(Avro, r#"{"type":"record","name":"r","fields":[{"name":"key","type":"int"},{"name":"n","type":"int"}]}"#)
            .key
            .is_none()
    );
}

#[test]
fn names_written_two_ways_have_one_canonical_text() {
    let short = r#"{"type":"record","namespace":"n","name":"R","fields":[{"name":"a","type":["R",{"type":"int"}]}]}"#;
    let full = r#"{"name": "n.R", "type": "record", "fields": [{"name": "a", "type": ["n.R", "int"]}]}"#;

    assert_eq!(schema(Avro, short).canonical_text(), schema(Avro, full).canonical_text());
}

#[test]
fn changes_follow_avros_resolution() {
    let listed = |rest: &str| format!(r#"{{"name":"a","type":{{"type":"enum","name":"E",{rest}}}}}"#);
    let decimal = |scale| {
        format!(r#"{{"name":"a","type":{{"type":"bytes","logicalType":"decimal","precision":9,"scale":{scale}}}}}"#)
    };
    let int = r#"{"name":"a","type":"int"}"#;
    check_changes(
        record,
        &[
            (int, r#"{"name":"a","type":"double"}"#, ""),
            (r#"{"name":"a","type":"long"}"#, int, "field a: long can't be read as int"),
            ("", int, "no default"),
            ("", r#"{"name":"a","type":["null","R"],"default":null}"#, ""),
            (int, "", ""),
            (int, r#"{"name":"b","aliases":["a"],"type":["null","long"]}"#, ""),
            (r#"{"name":"a","type":["null","int"]}"#, int, "null can't be read"),
            (&listed(r#""symbols":["X","Y"]"#), &listed(r#""symbols":["X"]"#), "lacks the symbol Y"),
            (&listed(r#""symbols":["X","Y"]"#), &listed(r#""symbols":["X"],"default":"X""#), ""),
            (&decimal(2), &decimal(3), "scale"),
        ],
    );
}
