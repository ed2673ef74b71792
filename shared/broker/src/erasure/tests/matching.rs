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
    let keyed =
        |key: &str| Record { key: Some(encode(&format!("{key:?}"))), ..record(None, None, world.cluster.now_ms()) };
    world.node.produce(TOPIC, batch_of([keyed(PERSON), keyed("bo")], &BatchOptions::default())).await.unwrap();

    assert_eq!(erased(&world.erase(&by_key()).await, TOPIC), 1);
    assert_eq!(erased(&world.erase(&order(Criterion::KeyBytes("bo".into()))).await, TOPIC), 0);
    assert_eq!(erased(&world.erase(&order(Criterion::KeyBytes(encode("\"bo\"")))).await, TOPIC), 1);
    world.assert_gone().await;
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
