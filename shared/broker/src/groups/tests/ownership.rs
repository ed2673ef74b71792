//! Consumers come, go, change their minds and lose responses, through two fronts, as a seed decides.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::topics::testing::create;

const TOPICS: [(&str, i32); 3] = [("a", 7), ("b", 3), ("c", 12)];

fn new_consumer(random: &mut ChaCha8Rng, slot: usize) -> Consumer {
    let mut consumer = Consumer::new(&random.random::<u64>().to_string(), &[]);
    consumer.full.instance_id = (slot < 2).then(|| format!("pod-{slot}"));
    // Large enough that values move to packs now and then.
    consumer.full.rack_id = Some("r".repeat(random.random_range(1..3_000)));
    change_mind(random, &mut consumer);
    consumer
}

fn change_mind(random: &mut ChaCha8Rng, consumer: &mut Consumer) {
    let topics = TOPICS.iter().filter(|_| random.random_bool(0.7)).map(|(name, _)| name.to_string());
    consumer.full.subscribed_topic_names = Some(topics.collect());
    consumer.full.server_assignor = Some(if random.random_bool(0.4) { "range" } else { "uniform" }.to_owned());
    consumer.sends_everything = true;
}

async fn step(random: &mut ChaCha8Rng, node: &Node, consumer: &mut Consumer, slot: usize) {
    match random.random_range(0..20) {
        0 => {
            consumer.leave(node, if slot < 2 && random.random_bool(0.7) { -2 } else { -1 }).await;
            *consumer = new_consumer(random, slot);
        }
        1 => change_mind(random, consumer),
        2 | 3 => {
            send(node, consumer.request()).await;
            consumer.sends_everything |= random.random_bool(0.5);
        }
        4 => (consumer.epoch, consumer.owned, consumer.sends_everything) = (0, BTreeSet::new(), true),
        _ => {
            let code = consumer.beat(node).await;
            assert!([ErrorCode::NONE, ErrorCode::FENCED_MEMBER_EPOCH].contains(&code), "{code:?}");
        }
    }
}

#[tokio::test]
async fn no_partition_ever_has_two_owners_and_in_the_end_each_has_one() {
    for seed in 0..40 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let cluster = Cluster::new();
        let nodes = [cluster.node().await, cluster.node().await];
        for (name, partitions) in TOPICS {
            create(&nodes[0], name, partitions, &[]).await;
        }
        let mut consumers: Vec<Consumer> = (0..5).map(|slot| new_consumer(&mut random, slot)).collect();

        for turn in 0..200 {
            let (node, slot) = (&nodes[random.random_range(0..2)], random.random_range(0..consumers.len()));
            step(&mut random, node, &mut consumers[slot], slot).await;
            let owned: Vec<_> = consumers.iter().flat_map(|consumer| &consumer.owned).collect();
            assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len(), "seed {seed}, turn {turn}");
        }

        for consumer in &mut consumers {
            consumer.beat(&nodes[0]).await;
        }
        settle(&nodes[0], &mut consumers).await;
        let is_wanted = |name: &str| {
            consumers.iter().flat_map(|c| c.full.subscribed_topic_names.iter().flatten()).any(|n| n == name)
        };
        let wanted: i32 = TOPICS.iter().filter(|(name, _)| is_wanted(name)).map(|(_, partitions)| partitions).sum();
        let owned: BTreeSet<_> = consumers.iter().flat_map(|consumer| &consumer.owned).collect();
        assert_eq!(owned.len(), wanted as usize, "seed {seed}");
        assert_eq!(listed(&nodes[0]).await, ["consumer Stable"], "seed {seed}");
    }
}
