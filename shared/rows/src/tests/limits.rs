use wadi_schema::inside::write_signed;

use super::*;

fn block_of(count: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_signed(count, &mut bytes);
    [bytes, vec![0]].concat()
}

/// The refusal of `bad`, which leaves a file of `good` records whole, and which can still be kept without its schema.
#[track_caller]
fn refusal(good: Input, bad: Input) -> String {
    let as_bytes = (bad.0.clone(), Schemas::default());
    let kept = [good.clone(), as_bytes, good];
    let mut writer = FileWriter::new(evolved(None, Widening::InPlace, &kept), exact()).unwrap();
    let mut outcomes =
        [&kept[0], &bad, &kept[1], &kept[2]].map(|(record, schemas)| writer.write(0, record, schemas).unwrap());
    assert_eq!(read(&writer.finish().unwrap().bytes), records_of(&kept));
    let Outcome::Refused(reason) = std::mem::replace(&mut outcomes[1], Outcome::Written) else { panic!("not refused") };
    assert_eq!(Columns::new(None, Widening::InPlace).admit(&bad.0, &bad.1), Err(reason.clone()));
    reason.to_string()
}

#[test]
fn a_few_bytes_cannot_stand_for_endless_values() {
    let nulls = avro(json!({"a": {"type": "array", "items": "null"}}));
    let reason = refusal(plain(&nulls, block_of(3)), plain(&nulls, block_of(i64::MAX)));
    assert_eq!(reason, "the value can't be converted: field a: its row would have more than 1000000 values");

    let nested = avro(json!({"a": {"type": "array", "items": "null"}, "next": ["null", "Top"]}));
    let bomb = [&[0, 2][..], &block_of(1 << 40), &[0]].concat();
    assert!(refusal(plain(&nested, [0, 0]), plain(&nested, bomb)).contains("field next: its row would have more"));
}

#[test]
fn null_items_count_with_all_their_columns() {
    let fields: Vec<_> = (0..500).map(|at| json!({"name": format!("f{at}"), "type": "int"})).collect();
    let wide =
        avro(json!({"a": {"type": "array", "items": ["null", {"type": "record", "name": "R", "fields": fields}]}}));
    let nulls = [block_of(3000), vec![0; 3000]].concat();
    assert!(refusal(plain(&wide, [0]), plain(&wide, nulls)).contains("more than 1000000 values"));

    let fields: String = (1..=500).map(|at| format!("int32 f{at} = {at};")).collect();
    let wide = schema(
        Format::Protobuf,
        &format!("syntax = 'proto3'; message M {{ repeated R r = 1; }} message R {{ {fields} }}"),
    );
    assert!(refusal(plain(&wide, []), plain(&wide, [10, 0].repeat(3000))).contains("more than 1000000 values"));
}

#[test]
fn a_time_beyond_microseconds_is_refused_by_name() {
    let schema = avro(json!({"at": {"type": "long", "logicalType": "timestamp-millis"}}));
    let reason = refusal(encoded(&schema, json!({"at": 0})), encoded(&schema, json!({"at": i64::MAX})));
    assert_eq!(reason, "the value can't be converted: field at: the time does not fit 64 bits as microseconds");
}

#[test]
fn deep_records_do_not_exhaust_the_stack() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let json = schema(Format::Json, r#"{"properties": {"a": {"type": "array"}}}"#);
    let list = avro(json!({"next": ["null", "Top"]}));
    let tree = schema(Format::Protobuf, "message M { optional M next = 1; }");
    let nest = |levels| {
        (0..levels).fold(Vec::new(), |inner, _| {
            let mut outer = vec![10];
            prost::encoding::encode_varint(inner.len() as u64, &mut outer);
            [outer, inner].concat()
        })
    };
    let chain = |levels| [vec![2; levels], vec![0]].concat();
    let inputs = [
        untyped(deep.clone()),
        plain(&json, format!("{{\"a\": {deep}}}")),
        plain(&list, chain(99)),
        plain(&list, chain(100_000)),
        plain(&tree, nest(99)),
        plain(&tree, nest(2000)),
    ];
    let shown = rows(&round_trip(&inputs).bytes);
    let whole: Vec<_> = shown.iter().map(|row| row.get("kafka_value_bytes").is_some()).collect();
    assert_eq!(whole, [false, false, false, true, false, true]);
    let matcher = Matcher::field("a", "x");
    assert_eq!(each_row(&round_trip(&inputs[..2]).bytes, |row| matcher.matches_row(row)), [false; 2]);
}

#[test]
fn a_schema_that_doubles_at_each_level_is_cut_short() {
    let messages: String =
        (0..30).map(|at| format!("message M{at} {{ optional M{0} a = 1; optional M{0} b = 2; }}", at + 1)).collect();
    let inputs = [plain(&schema(Format::Protobuf, &format!("{messages} message M30 {{}}")), [10, 0])];
    let table = evolved(None, Widening::InPlace, &inputs);
    assert_eq!(table.fields.iter().map(|field| evolve::leaves(field.data_type())).sum::<usize>(), 512 + 7);
    assert_eq!(read(&write(&table, exact(), &inputs).bytes), records_of(&inputs));
}

#[test]
fn too_many_columns_are_refused() {
    let wide = |prefix: &str, count| {
        plain(&avro(object((0..count).map(|at| (format!("{prefix}{at}"), json!("int"))))), vec![0; count])
    };
    let mut columns = Columns::new(None, Widening::InPlace);
    let mut admit =
        |(record, schemas): Input| columns.admit(&record, &schemas).map_err(|reason| reason.invalid.to_string());
    assert_eq!(admit(wide("a", 2001)), Err("its schema has more than 2000 fields".to_owned()));
    assert_eq!(admit(wide("a", 2000)), Ok(true));
    for _ in 0..2 {
        assert_eq!(admit(wide("b", 2000)), Err("the table would have more than 4000 columns".to_owned()));
    }
    assert_eq!(admit(wide("a", 2000)), Ok(false));
    assert_eq!(admit(wide("b", 3)), Ok(true));
}
