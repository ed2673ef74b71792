//! What a seed draws: the cluster, the clients and the faults. Each seed leaves many of them out, since a fault or a
//! client that is always there hides the states that only its absence leads to (swarm testing).

use std::iter::repeat_n;

use wadi_broker::lake::LakeFormat::{self, Delta, Iceberg, Parquet};

use crate::dice::{below, one_in, pick};
use crate::timeline::Ms;
use crate::weather::Fault;

/// What a topic allows, where the administrator flips its timestamps.
pub const RECORD_AGE_MS_MAX: Ms = 86_400_000;
/// The name by which a [`SlowSpot`] knows every file of the lake.
pub const LAKE_FILES: &str = "lake";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// Groups consume this one.
    Events,
    Audit,
    /// The only one that is ever deleted, and created again.
    Churn,
    /// What transactional groups write.
    Output,
}

impl Topic {
    pub const ALL: [Self; 4] = [Self::Events, Self::Audit, Self::Churn, Self::Output];

    pub fn name(self) -> &'static str {
        ["events", "audit", "churn", "output"][self as usize]
    }
}

#[derive(Debug)]
pub struct Mix {
    pub fronts: usize,
    pub processes: usize,
    pub is_lambda: bool,
    pub leases: bool,
    pub notices: bool,
    /// Whether heads are guessed and small batches always inline, as on S3 alone.
    pub is_on_s3: bool,
    pub settle_ms: Ms,
    pub upkeep_interval_ms: Ms,
    /// The most that a healthy storage request takes, each way.
    pub latency_ms: Ms,

    /// Those that producers write to. One that is listed twice gets twice as much.
    pub topics: Vec<Topic>,
    pub partitions: i32,
    /// The longest pause between two steps of a client.
    pub think_ms: Ms,
    /// How long a client waits for a response before it hangs up.
    pub patience_ms: Ms,
    pub session_ms: Ms,
    pub transaction_timeout_ms: Ms,
    /// Whether producers sometimes rest for long enough to be moved out of a head.
    pub naps: bool,
    /// How long all writers pause between their bursts, so that upkeep and triggers catch up, and must be woken again.
    pub lull_ms: Ms,
    pub plain_producers: usize,
    pub idempotent_producers: usize,
    pub transactional_producers: usize,
    /// Whether two producers share a transactional id.
    pub has_rival: bool,
    pub http_writers: usize,
    pub readers: usize,
    pub groups: Vec<GroupMix>,
    pub trigger: Option<Topic>,
    pub lake: Option<LakeMix>,
    /// A resume would hide that the trigger had missed its records.
    pub pauses_trigger: bool,
    pub alters_topics: bool,
    pub flips_timestamps: bool,
    pub deletes_records: bool,
    /// Whether the groups stay for a few sessions once they have caught up.
    pub idles: bool,

    /// Each with its chance in 10,000.
    pub faults: Vec<(Fault, usize)>,
    pub slow_spot: Option<SlowSpot>,
    pub has_storms: bool,
    pub stall_ms_max: Ms,
    /// How far any clock may be from the true time.
    pub skew_ms: Ms,
}

/// One kind of storage request that often stalls. Most races need one step to wait while all others go on, which
/// stalls that strike anywhere seldom bring about.
#[derive(Clone, Copy, Debug)]
pub struct SlowSpot {
    /// Of the partition keys or the objects' names.
    pub prefix: &'static str,
    pub leg: Leg,
    pub one_in: usize,
    pub ms_max: Ms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
    Write,
    WriteAnswer,
    ReadAnswer,
}

#[derive(Clone, Copy, Debug)]
pub struct GroupMix {
    pub name: &'static str,
    pub classic_members: usize,
    /// Of KIP-848's protocol.
    pub modern_members: usize,
    /// Whether it copies what it reads to [`Topic::Output`], and commits its offsets in the same transaction.
    pub is_transactional: bool,
    pub subscription_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct LakeMix {
    pub topic: Topic,
    pub format: LakeFormat,
    pub is_single_copy: bool,
    pub interval_ms: Ms,
}

impl Mix {
    pub fn draw() -> Self {
        let some = |most: usize| if one_in(2) { 0 } else { 1 + below(most) };
        let is_healthy = one_in(16);
        let settle_ms = pick(&[1_500, 1_500, 5_000, 20_000, 120_000]);
        let mut topics = vec![Topic::Events; 2];
        topics.extend([Topic::Audit, Topic::Churn].into_iter().filter(|_| one_in(3)));
        let rarity = pick(&[2, 2, 6]);
        let faults = Fault::ALL.into_iter().filter(|_| !is_healthy && one_in(rarity));
        let faults = faults.map(|(fault, usual)| (fault, usual * pick(&[1, 4, 12]) / 4)).collect();
        let mut mix = Self {
            fronts: 1 + below(3),
            processes: 1 + below(4),
            is_lambda: !one_in(4),
            leases: !one_in(4),
            notices: !one_in(3),
            is_on_s3: one_in(4),
            settle_ms,
            upkeep_interval_ms: pick(&[settle_ms.min(20_000), 6_000]),
            latency_ms: pick(&[2, 10, 30]),
            trigger: one_in(3).then(|| pick(&topics)),
            lake: one_in(32).then(|| LakeMix {
                topic: pick(&topics),
                format: pick(&[Iceberg, Delta, Delta, Parquet, Parquet]),
                is_single_copy: one_in(2),
                interval_ms: pick(&[1_000, 5_000, 20_000]),
            }),
            topics,
            partitions: pick(&[1, 1, 2, 3]),
            think_ms: pick(&[30, 300, 1_500, 5_000]),
            patience_ms: pick(&[1_000, 4_000, 30_000]),
            session_ms: pick(&[10_000, 30_000]),
            transaction_timeout_ms: pick(&[5_000, 30_000]),
            naps: one_in(3),
            lull_ms: pick(&[0, 0, 6_000, 6_000, 35_000]),
            plain_producers: some(3),
            idempotent_producers: some(7),
            transactional_producers: some(3),
            has_rival: one_in(4),
            http_writers: some(2),
            readers: some(3),
            groups: ["red", "blue"].into_iter().filter(|_| one_in(3)).map(GroupMix::draw).collect(),
            pauses_trigger: one_in(4),
            alters_topics: one_in(2),
            flips_timestamps: one_in(4),
            deletes_records: one_in(4),
            idles: one_in(4),
            faults,
            slow_spot: None,
            has_storms: one_in(3),
            stall_ms_max: pick(&[1_500, 8_000, 60_000, 300_000]),
            skew_ms: if is_healthy { 0 } else { pick(&[0, 0, 0, 500, 3_000, 20_000]) },
        };
        if mix.plain_producers + mix.idempotent_producers + mix.transactional_producers + mix.http_writers == 0 {
            mix.idempotent_producers = 2;
        }
        mix.slow_spot = (!is_healthy && !one_in(3)).then(|| mix.draw_slow_spot());
        mix
    }

    /// Among what this mix uses.
    fn draw_slow_spot(&self) -> SlowSpot {
        let (has_groups, has_trigger) = (!self.groups.is_empty(), self.trigger.is_some());
        let weights = [
            ("default/log/", 4),
            ("default/uploads/", 2 * usize::from(!self.is_on_s3)),
            ("default/dirty", 1),
            ("default/cluster", 1),
            ("default/topics", 1),
            ("_global/due", 1),
            ("_global/due-triggers", 3 * usize::from(has_trigger)),
            ("default/offsets/", 5 * usize::from(has_groups) + usize::from(has_trigger)),
            ("default/groups", usize::from(has_groups)),
            ("default/transactions", usize::from(self.transactional_producers > 0)),
            (LAKE_FILES, 4 * usize::from(self.lake.is_some())),
        ];
        let prefixes: Vec<_> = weights.into_iter().flat_map(|(prefix, weight)| repeat_n(prefix, weight)).collect();
        SlowSpot {
            prefix: pick(&prefixes),
            leg: pick(&[Leg::Write, Leg::Write, Leg::Write, Leg::WriteAnswer, Leg::ReadAnswer]),
            one_in: pick(&[2, 4, 12]),
            ms_max: pick(&[500, 4_000, 4_000, 12_000]),
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.faults.is_empty() && self.slow_spot.is_none() && self.skew_ms == 0
    }
}

impl GroupMix {
    fn draw(name: &'static str) -> Self {
        let (classic_members, modern_members) = pick(&[(1, 0), (2, 0), (3, 0), (0, 1), (0, 2), (0, 3), (1, 1), (2, 1)]);
        let subscription_bytes = if one_in(24) { 200_000 } else { pick(&[0, 0, 5_000]) };
        Self { name, classic_members, modern_members, is_transactional: one_in(2), subscription_bytes }
    }
}
