use super::*;

fn decimal(precision: u8, scale: u8) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

/// The columns after a field changed its type. Records of both versions fit them, and the first file can be merged.
#[track_caller]
fn after_change(widening: Widening, old: (Value, Value), new: (Value, Value)) -> String {
    let version = |(declared, value)| encoded(&avro(json!({"x": declared})), json!({"x": value}));
    let inputs = numbered(0, [version(old), version(new)]);
    let first = evolved(None, widening, &inputs[..1]);
    let second = evolved(Some(&first), widening, &inputs[1..]);
    let (older, both) = (write(&first, exact(), &inputs[..1]), write(&second, exact(), &inputs));
    let merged = rewrite(&second, exact(), &[&older.bytes, &both.bytes], |_| true);
    assert_eq!(read(&merged.bytes), [records_of(&inputs[..1]), records_of(&inputs)].concat());
    assert_eq!(merged.raw_rows, 0);
    outline(&second.fields)
}

#[test]
fn a_changed_type_widens_its_column_or_gets_a_sibling() {
    let list = |item| json!({"type": "array", "items": item});
    let holder = |field: &str| json!({"type": "record", "name": "R", "fields": [{"name": field, "type": "int"}]});
    let cases = [
        ((json!("int"), json!(1)), (json!("long"), json!(2)), "x: int64", "x: int32, x__long: int64"),
        ((json!("long"), json!(1)), (json!("int"), json!(2)), "x: int64", ""),
        ((json!("float"), json!(0.1)), (json!("double"), json!(0.1)), "x: float64", "x: float32, x__double: float64"),
        ((json!("int"), json!(1)), (json!("double"), json!(0.5)), "x: int32, x__double: float64", ""),
        ((json!("string"), json!("a")), (json!("bytes"), json!("AA==")), "x: utf8, x__binary: binary", ""),
        ((json!("int"), json!(1)), (json!(["null", "int"]), json!(null)), "x: int32", ""),
        (
            (json!("int"), json!(1)),
            (json!(["int", "string"]), json!("a")),
            "x: int32, x__struct: {as_int: int32, as_string: utf8}",
            "",
        ),
        (
            (decimal(4, 2), json!("1.5")),
            (decimal(20, 2), json!("2")),
            "x: decimal128(20, 2)",
            "x: decimal128(4, 2), x__decimal_20_2: decimal128(20, 2)",
        ),
        (
            (decimal(4, 2), json!("1")),
            (decimal(4, 3), json!("2")),
            "x: decimal128(4, 2), x__decimal_4_3: decimal128(4, 3)",
            "",
        ),
        (
            (list(json!("int")), json!([1])),
            (list(json!("long")), json!([2])),
            "x: list<int64>",
            "x: list<int32>, x__list_long: list<int64>",
        ),
        (
            (list(holder("a")), json!([{"a": 1}])),
            (list(holder("b")), json!([{"b": 2}])),
            "x: list<{a: int32, b: int32}>",
            "",
        ),
    ];
    for (old, new, in_place, never) in cases {
        assert_eq!(after_change(Widening::InPlace, old.clone(), new.clone()), in_place);
        assert_eq!(after_change(Widening::Never, old, new), if never.is_empty() { in_place } else { never });
    }
}

#[test]
fn a_renamed_field_starts_a_column_and_case_counts() {
    let version =
        |name: &str| plain(&schema(Format::Protobuf, &format!("message M {{ optional int32 {name} = 1; }}")), [8, 1]);
    let file = round_trip(&[version("id"), version("key"), version("ID"), version("id")]);
    assert_eq!(rows(&file.bytes), [json!({"id": 1}), json!({"key": 1}), json!({"ID__int": 1}), json!({"id": 1})]);
}

#[test]
fn a_record_that_lacks_a_column_is_not_written() {
    let schema = schema(Format::Json, r#"{"properties": {"a": {"type": "integer"}}}"#);
    let known = [plain(&schema, r#"{"a": 1}"#)];
    let mut writer = FileWriter::new(evolved(None, Widening::Never, &known), exact()).unwrap();
    for (record, schemas) in
        [plain(&schema, r#"{"b": 1}"#), untyped("x"), encoded(&avro(json!({"a": "string"})), json!({"a": ""}))]
    {
        assert_eq!(writer.write(0, &record, &schemas).unwrap(), Outcome::NeedsColumns);
    }
    assert_eq!(writer.write(0, &known[0].0, &known[0].1).unwrap(), Outcome::Written);
    assert_eq!(read(&writer.finish().unwrap().bytes), records_of(&known));
}

#[test]
fn a_merge_stays_exact_after_an_outside_engine_changed_the_columns() {
    let inputs = [encoded(&avro(json!({"a": "int", "b": "int", "c": "int"})), json!({"a": 1, "b": 2, "c": 3}))];
    let table = evolved(None, Widening::InPlace, &inputs);
    let file = write(&table, exact(), &inputs);
    let changed = table.fields.iter().map(|field| match field.name().as_str() {
        "a" => Field::clone(field).with_name("b"),
        "b" => Field::clone(field).with_name("a"),
        _ => Field::clone(field),
    });
    let added = Field::new("small", DataType::Int8, true);
    let swapped = with_ids(&Table::new(changed.chain([added]).collect::<Fields>()));
    let merged = rewrite(&swapped, exact(), &[&file.bytes], |_| true);
    assert_eq!(
        (read(&merged.bytes), rows(&merged.bytes)),
        (records_of(&inputs), vec![json!({"a": 2, "b": 1, "c": 3})])
    );
    assert_eq!(read(&write(&swapped, exact(), &inputs).bytes), records_of(&inputs));

    let narrower = Arc::new(Table::new(table.fields[1..].to_vec()));
    assert_eq!(read(&rewrite(&narrower, exact(), &[&file.bytes], |_| true).bytes), records_of(&inputs));
}

#[test]
fn a_schema_may_follow_another_if_either_can_read_the_other() {
    let proto = |fields: &str| schema(Format::Protobuf, &format!("syntax = 'proto3'; message M {{ {fields} }}"));
    let json = |properties: Value| schema(Format::Json, &json!({"properties": properties}).to_string());
    let (int, text) = (json!({"type": "integer"}), json!({"type": "string"}));
    let compatible = [
        (avro(json!({"a": "int"})), avro(json!({"a": "int", "b": "int"}))),
        (avro(json!({"a": "int"})), avro(json!({"a": ["null", "long"]}))),
        (proto("int32 a = 1;"), proto("int64 a = 1; string b = 2;")),
        (json(json!({"a": int})), json(json!({"a": int, "b": text}))),
    ];
    let incompatible = [
        (avro(json!({"a": "int"})), avro(json!({"a": "string"})), "field a"),
        (avro(json!({"a": "int"})), avro(json!({"b": "int"})), "no default"),
        (avro(json!({"a": decimal(9, 2)})), avro(json!({"a": decimal(9, 3)})), "scale"),
        (proto("int32 a = 1;"), proto("string a = 1;"), "can't be read as"),
        (json(json!({"a": int})), json(json!({"a": text})), "refuses the type"),
        (avro(json!({"a": "int"})), proto("int32 a = 1;"), "can't read"),
    ];
    for (one, other, cause) in compatible.map(|(one, other)| (one, other, "")).into_iter().chain(incompatible) {
        for (latest, new) in [(&one, &other), (&other, &one)] {
            let found = new.obstacles_to_sharing_a_table(latest).join("; ");
            assert!(found.contains(cause) && found.is_empty() == cause.is_empty(), "{:?}: {found}", new.source());
        }
    }
}
