use wadi_schema::{Format, References, Schema, Strings};

use super::*;
use crate::access::Principal;
use crate::schemas::registry::{Draft, Registry};

const AVRO: &str = r#"{"type":"record","name":"R","fields":[
    {"name":"user","type":{"type":"record","name":"U","fields":[{"name":"email","type":"string"}]}}]}"#;
const JSON: &str = r#"{"properties":{"user":{"properties":{"email":{"type":"string"}}},"n":{"type":"integer"}}}"#;
const PROTO: &str = "syntax = 'proto3'; message R { U user = 1; } message U { string email = 1; }";

fn by_field(path: &str) -> Order {
    order(Criterion::Field { path: path.to_owned(), value: PERSON.to_owned() })
}

fn of_user(email: &str) -> String {
    format!(r#"{{"user":{{"email":"{email}"}}}}"#)
}

impl World {
    /// Gives an encoder of JSON.
    async fn register(&self, subject: &str, format: Format, text: &str) -> impl Fn(&str) -> Bytes + use<> {
        let mut cx = self.node.context();
        cx.principals = vec![Some(Principal::anonymous())];
        let draft = Draft { format, text: text.to_owned(), references: Vec::new(), id: None, version: None };
        Registry::new(cx, "127.0.0.1").register(subject, &draft).await.unwrap();
        let schema = Schema::parse(format, text, &References::new()).unwrap();
        move |json| schema.encode_framed(1, json, Strings::Exact).unwrap().into()
    }

    async fn write_keys(&self, keys: impl IntoIterator<Item = Bytes>) {
        let record = |key| Record { key: Some(key), ..record(None, None, self.cluster.now_ms()) };
        self.node.produce(TOPIC, batch_of(keys.into_iter().map(record), &BatchOptions::default())).await.unwrap();
    }

    async fn write_values(&self, values: impl IntoIterator<Item = Bytes>) {
        let record = |value| Record { value: Some(value), ..record(Some("k"), None, self.cluster.now_ms()) };
        self.node.produce(TOPIC, batch_of(values.into_iter().map(record), &BatchOptions::default())).await.unwrap();
    }
}

#[tokio::test]
async fn a_field_is_found_in_every_format_and_a_misspelt_one_is_refused() {
    for (format, text) in [(Format::Avro, AVRO), (Format::Json, JSON), (Format::Protobuf, PROTO)] {
        let world = World::new(&[]).await;
        world.write_values([of_user(PERSON).into()]).await;
        let encode = world.register("events-value", format, text).await;
        world.write_values([encode(&of_user("bo")), encode(&of_user(PERSON))]).await;

        let refusal = world.node.broker.erase(&by_field("user.mail"), &[]).await.unwrap_err();
        let report = world.erase(&by_field("user.email")).await;

        assert!(refusal.to_string().contains("no schema of events has a field \"user.mail\""));
        assert_eq!((erased(&report, TOPIC), report.causes), (2, vec![]));
        assert_eq!(world.keys().await, ["1 k"]);
        world.assert_gone().await;
    }
}

#[tokio::test]
async fn a_key_is_found_behind_confluents_frame() {
    let world = World::new(&[]).await;
    let encode = world.register("events-key", Format::Avro, r#""string""#).await;
    world.write_keys([PERSON, "bo"].map(|key| encode(&format!("{key:?}")))).await;

    let report = world.erase(&by_key()).await;

    assert_eq!((erased(&report, TOPIC), report.causes), (1, vec![]));
    assert_eq!(erased(&world.erase(&order(Criterion::KeyBytes("bo".into()))).await, TOPIC), 0);
    assert_eq!(erased(&world.erase(&order(Criterion::KeyBytes(encode("\"bo\"")))).await, TOPIC), 1);
    world.assert_gone().await;
}

#[tokio::test]
async fn keys_that_can_not_be_decoded_are_reported_kept_or_erased_as_ordered() {
    // Its length as Avro writes it is a comma.
    let person = "ann.erased@example.com";
    let world = World::new(&[]).await;
    let (plain_avro, unknown_frame) = (format!(",{person}"), format!("\0\0\0\0\x07,{person}"));
    let keys: [&[u8]; 6] =
        [b"bo", b"", "Zoë".as_bytes(), plain_avro.as_bytes(), unknown_frame.as_bytes(), &[0xff, 0xfe]];
    world.write_keys(keys.map(Bytes::copy_from_slice)).await;
    let headers = vec![(Bytes::from("__key_schema_id"), Some(Bytes::from("\0\0\0\0\x07")))];
    let headed = Record { headers, ..record(Some("T"), None, world.cluster.now_ms()) };
    world.node.produce(TOPIC, batch_of([headed], &BatchOptions::default())).await.unwrap();
    let by_text = order(Criterion::Key(person.to_owned()));

    let report = world.erase(&by_text).await;

    let tally = &report.places[&(TOPIC.to_owned(), "log")];
    assert_eq!((tally.erased, tally.kept, tally.undecodable), (0, 7, 4));
    let expected = "events, log: 4 keys could not be decoded, the first at partition 0, offset 3";
    assert!(matches!(&report.causes[..], [cause] if cause.starts_with(expected)), "{report:?}");
    assert_eq!(world.erase(&order(Criterion::KeyBytes("cy".into()))).await.causes, [""; 0]);
    for (undecodable, count) in [(Undecodable::Keep, 0), (Undecodable::Erase, 4)] {
        let report = world.erase(&Order { undecodable, ..by_text.clone() }).await;
        assert_eq!((erased(&report, TOPIC), report.causes), (count, vec![]));
    }
    assert_eq!(world.keys().await, ["0 bo", "1 ", "2 Zoë"]);
}

#[tokio::test]
async fn dead_letters_are_searched_although_they_do_not_fit_the_schema() {
    let world = World::new(&[("wadi.schema.on.invalid", "dlq")]).await;
    let encode = world.register("events-value", Format::Json, JSON).await;
    let invalid = |email| Bytes::from(format!("\0\0\0\0\x01{{\"n\":\"x\",\"user\":{{\"email\":\"{email}\"}}}}"));
    world.write_values([invalid(PERSON), invalid("bo"), encode(&of_user("bo"))]).await;

    let report = world.erase(&by_field("user.email")).await;

    assert_eq!((erased(&report, "events.dlq"), report.causes), (1, vec![]));
    assert_eq!(world.node.records_from("events.dlq", 0, 0).await.len(), 1);
    world.assert_gone().await;
}

#[tokio::test]
async fn what_can_not_be_decoded_is_reported_kept_or_erased_as_ordered() {
    let world = World::new(&[]).await;
    world.write_values([of_user("bo").into(), format!("not JSON: {PERSON}").into()]).await;
    let erase = async |undecodable| world.erase(&Order { undecodable, ..by_field("user.email") }).await.causes;

    let causes = erase(Undecodable::Report).await;
    assert!(matches!(&causes[..], [cause] if cause.contains("partition 0, offset 1") && !cause.contains(PERSON)));
    assert_eq!((erase(Undecodable::Keep).await, world.keys().await.len()), (vec![], 2));
    assert_eq!((erase(Undecodable::Erase).await, world.keys().await.len()), (vec![], 1));
}

#[tokio::test]
async fn without_a_schema_a_field_that_no_record_has_is_reported() {
    let world = World::new(&[]).await;
    world.write_values([of_user(PERSON).into()]).await;

    assert_eq!(
        world.erase(&by_field("email")).await.causes,
        ["no record has a field \"email\": check its spelling, and --schema-registry"]
    );
}
