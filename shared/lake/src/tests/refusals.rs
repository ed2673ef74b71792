//! What is refused around a table.

use wadi_broker::lake::LakeFormat;
use wadi_broker::{NewTrigger, Start, TriggerSettings};
use wadi_protocol::messages::{delete_topics, incremental_alter_configs};

use super::rig::{Rig, TOPIC, create_topic};

async fn create_trigger(rig: &Rig) -> Result<(), wadi_broker::Error> {
    let settings = TriggerSettings::new("hook", "target".to_owned());
    let new = NewTrigger { name: "hook", topic: TOPIC, start: Start::Latest, is_paused: true, settings };
    rig.broker.operator().create_trigger("default", new).await.map(drop)
}

#[tokio::test]
async fn a_sink_and_a_trigger_exclude_each_other_whichever_comes_first() {
    let rig = Rig::new(LakeFormat::Delta).await;
    rig.configure(TOPIC, "wadi.lake", "sink").await;
    assert!(create_trigger(&rig).await.unwrap_err().to_string().contains("wadi.lake=sink"));
    rig.configure(TOPIC, "wadi.lake", "copy").await;
    create_trigger(&rig).await.unwrap();

    let session = rig.session().await;
    for validate_only in [true, false] {
        use incremental_alter_configs::{AlterConfigsResource, AlterableConfig, Request};
        let configs =
            vec![AlterableConfig { name: "wadi.lake".into(), config_operation: 0, value: Some("sink".into()) }];
        let resources = vec![AlterConfigsResource { resource_type: 2, resource_name: TOPIC.into(), configs }];
        let response = session.request(Request { resources, validate_only }, 1).await.unwrap();
        assert!(format!("{response:?}").contains("the trigger hook"), "{response:?}");
    }

    session.request(delete_topics::Request { topic_names: vec![TOPIC.into()], ..Default::default() }, 5).await.unwrap();
    let response = create_topic(&session, "sink").await;
    assert!(format!("{response:?}").contains("the trigger hook"), "{response:?}");
}
