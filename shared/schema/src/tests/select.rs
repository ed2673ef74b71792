use super::schema;
use crate::Presence::{Absent, Different, Equal};
use crate::{Format, Sought};

#[test]
fn a_value_is_found_by_its_path_and_by_nothing_like_it() {
    let json = r#"{"id":9007199254740993,"price":1.50,"ok":true,"none":null,"a.b":"dotted","tags":["x","y"],
                   "user":{"name":"Ann","zip":"042"},"lines":[{"who":"Bo"},{"who":"Cy"}],"pair":{"l":1,"r":"2"}}"#;
    for (path, text, presence) in [
        ("id", "9007199254740993", Equal),
        ("id", "9007199254740992", Different),
        ("price", "15e-1", Equal),
        ("ok", "true", Equal),
        ("none", "null", Different),
        ("a.b", "dotted", Equal),
        ("tags", "y", Equal),
        ("user.name", "Ann", Equal),
        ("user.name", "ann", Different),
        ("user.zip", "042", Equal),
        ("user.zip", "42", Different),
        ("user.nam", "Ann", Absent),
        ("name", "Ann", Absent),
        ("lines.who", "Cy", Equal),
        ("pair", r#"{"r":"2","l":1}"#, Equal),
        ("pair", r#"{"l":1}"#, Different),
    ] {
        assert_eq!(Sought::new(text).look_in(json, &[path.to_owned()]), Ok(presence), "{path}={text}");
    }
    assert_eq!(Sought::new("Ann").look_in(r#""Ann""#, &[String::new()]), Ok(Equal));
}

#[test]
fn every_format_knows_which_paths_it_has() {
    let avro = r#"{"type":"record","name":"R","fields":[
        {"name":"users","type":["null",{"type":"array","items":{"type":"record","name":"U","fields":[
            {"name":"email","type":"string"},{"name":"boss","type":["null","U"]}]}}]},
        {"name":"labels","type":{"type":"map","values":"string"}}]}"#;
    let json = r##"{"$defs":{"U":{"properties":{"email":{"type":"string"},"boss":{"$ref":"#/$defs/U"}}}},
        "properties":{"users":{"type":"array","items":{"$ref":"#/$defs/U"}},
                      "labels":{"additionalProperties":{"type":"string"}}}}"##;
    let proto = "syntax = 'proto3'; message R { repeated U users = 1; map<string, string> labels = 2; }
                 message U { string email = 1; U boss = 2; }";
    for schema in [schema(Format::Avro, avro), schema(Format::Json, json), schema(Format::Protobuf, proto)] {
        for path in ["users", "users.email", "users.boss.boss.email", "labels.any.key"] {
            assert_eq!(schema.spellings_of(path), [path], "{schema:?}");
        }
        for path in ["user", "email", "users.mail", "users.email.host"] {
            assert_eq!(schema.spellings_of(path), [""; 0], "{schema:?} {path}");
        }
    }
}

#[test]
fn an_avro_field_is_also_known_by_its_aliases() {
    let renamed = r#"{"type":"record","name":"R","fields":[{"name":"email","aliases":["mail"],"type":"string"}]}"#;

    assert_eq!(schema(Format::Avro, renamed).spellings_of("email"), ["email", "mail"]);
}
