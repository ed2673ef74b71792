use arrow_array::{ArrayRef, BinaryArray, Int16Array, Int32Array, Int64Array, RecordBatch, TimestampNanosecondArray};
use parquet::arrow::ArrowWriter;

use super::*;

fn people(count: i64) -> Vec<Input> {
    let schema = avro(json!({"id": "long", "name": "string"}));
    let person = |id: i64| {
        let (record, schemas) = encoded(&schema, json!({"id": id, "name": format!("person-{id:05}")}));
        (Record { offset: id * 2, timestamp: 1000 - id, ..record }, schemas)
    };
    (0..count).map(person).collect()
}

#[test]
fn one_row_group_is_read_from_the_footer_and_its_own_bytes() {
    let inputs = people(2000);
    let options = Options { exact: true, row_group_bytes: 16 * 1024 };
    let mut writer = FileWriter::new(evolved(None, Widening::InPlace, &inputs), options).unwrap();
    for (record, schemas) in &inputs {
        writer.write(0, record, schemas).unwrap();
    }
    let finished = writer.finish().unwrap();
    let file = finished.bytes.clone();
    assert_eq!(finished.rows, 2000);
    assert_eq!(finished.bounds, Some(Bounds { offsets: 0..=3998, timestamps: -999..=1000 }));

    let length = Footer::length(&file[file.len() - 8..]).unwrap() as usize;
    assert!(Footer::parse(&file[file.len() - length + 1..]).is_err());
    let tail = &file[file.len() - length..];
    assert!(!tail.windows(7).any(|bytes| bytes == b"person-"), "the footer holds a value");
    let footer = Footer::parse(tail).unwrap();
    assert!(footer.groups().len() > 3 && footer.groups().iter().all(|group| group.rows < 1000));
    let at = footer.groups().iter().position(|group| group.bounds.as_ref().unwrap().offsets.contains(&3000)).unwrap();
    let bytes = groups(&file, &footer).remove(at).1;
    let last = *footer.groups()[at].bounds.as_ref().unwrap().offsets.end() as usize / 2;
    let records: Vec<_> = footer.records(at, bytes.clone(), 2999).unwrap().map(Result::unwrap).collect();
    assert_eq!(records, records_of(&inputs[1500..=last]));
    assert!(footer.records(at, bytes.slice(1..), 0).is_err());
}

#[test]
fn a_file_that_is_not_exact_has_no_notes_and_can_be_merged_and_filtered() {
    let inputs = people(4);
    let table = evolved(None, Widening::InPlace, &inputs);
    let (loose, strict) = (write(&table, Options::default(), &inputs[..2]), write(&table, exact(), &inputs[2..]));
    let footer = Footer::parse(&loose.bytes).unwrap();
    assert!(!footer.is_exact() && footer.columns.len() == table.fields.len());

    let merged = rewrite(&table, exact(), &[&loose.bytes, &strict.bytes], |row| row.offset() != Some(0));
    assert_eq!(rows(&merged.bytes).iter().map(|row| row["id"].clone()).collect::<Vec<_>>(), [1, 2, 3]);
    let footer = Footer::parse(&merged.bytes).unwrap();
    let records: Vec<_> = footer.records(0, groups(&merged.bytes, &footer).remove(0).1, 0).unwrap().collect();
    assert_eq!(records, [Err(Error::NotExact), Ok(inputs[2].0.clone()), Ok(inputs[3].0.clone())]);

    let emptied = rewrite(&table, Options::default(), &[&merged.bytes], |_| false);
    assert_eq!((emptied.rows, emptied.bounds, rows(&emptied.bytes)), (0, None, vec![]));
}

#[test]
fn a_file_of_another_program_can_be_filtered() {
    let columns: [(&str, ArrayRef); 5] = [
        ("kafka_key", Arc::new(BinaryArray::from_iter_values(["a", "b"]))),
        ("id", Arc::new(Int16Array::from(vec![1, 2]))),
        ("kafka_offset", Arc::new(Int64Array::from(vec![5, 6]))),
        ("kafka_partition", Arc::new(Int32Array::from(vec![0, 1]))),
        ("kafka_timestamp", Arc::new(TimestampNanosecondArray::from(vec![7_000_000, 8_000_000]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let foreign = Bytes::from(writer.into_inner().unwrap());

    let matcher = Matcher::field("id", "1");
    let table = evolved(None, Widening::InPlace, &people(1));
    let kept = rewrite(&table, Options::default(), &[&foreign], |row| !matcher.matches_row(row));
    assert_eq!(rows(&kept.bytes), [json!({"id": 2})]);
    let seen =
        each_row(&kept.bytes, |row| (row.partition(), row.offset(), row.timestamp(), row.key().map(<[u8]>::to_vec)));
    assert_eq!(seen, [(Some(1), Some(6), Some(8), Some(b"b".to_vec()))]);
}

#[test]
fn a_newer_format_is_refused() {
    let mut file = round_trip(&people(1)).bytes.to_vec();
    let at = file.windows(11).position(|bytes| bytes == b"\"version\":1").unwrap();
    file[at + 10] = b'2';
    assert_eq!(Footer::parse(&file).err(), Some(Error::Newer(2)));
}

#[test]
fn one_producers_json_shares_a_template_that_holds_no_value() {
    let text = r#"{"properties": {"s": {"type": "string"}, "n": {"type": "number"}, "t": {"type": "string", "format": "date-time"}}}"#;
    let schema = schema(Format::Json, text);
    let line =
        |n: i32| format!(r#"{{"t": "2024-05-0{n}T10:00:00.12{n}+02:00", "s": "\u00e9{n}", "n": {n}.0, "more": {n}}}"#);
    let file = round_trip(&(1..9).map(|n| plain(&schema, line(n))).collect::<Vec<_>>());
    let notes: Vec<_> = rows_without(&file.bytes, &[]).iter().map(|row| row[names::EXACT].clone()).collect();
    assert!(file.raw_rows == 0 && notes.iter().all(|note| *note == notes[0]), "{notes:?}");
}
