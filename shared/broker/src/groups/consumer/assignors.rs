//! Shares partitions out among the members that subscribe to them.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::partitions::Partitions;

pub struct Subscriber<'a> {
    /// Its instance id, which outlasts a restart, or else its member id.
    pub name: &'a str,
    /// Positions in the list of topics.
    pub topics: &'a BTreeSet<usize>,
    pub previous: Partitions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Evens out the members' totals, moving as little as it can.
    Uniform,
    /// Cuts each topic into ranges, so that topics of one size go to the members alike.
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// The one that most members ask for.
    pub fn elect<'a>(wishes: impl Iterator<Item = &'a str>) -> Self {
        let (range, uniform): (Vec<_>, Vec<_>) = wishes.filter_map(Self::named).partition(|wish| *wish == Self::Range);
        if range.len() > uniform.len() { Self::Range } else { Self::Uniform }
    }

    /// `topics` are ids and partition counts. Gives each subscriber's share, in their order.
    pub fn assign(self, topics: &[(Uuid, i32)], subscribers: &[Subscriber<'_>]) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform(topics, subscribers),
            Self::Range => range(topics, subscribers),
        }
    }
}

fn range(topics: &[(Uuid, i32)], subscribers: &[Subscriber<'_>]) -> Vec<Partitions> {
    let mut order: Vec<usize> = (0..subscribers.len()).collect();
    order.sort_by_key(|member| subscribers[*member].name);
    let mut readers = vec![Vec::new(); topics.len()];
    for member in order {
        subscribers[member].topics.iter().for_each(|topic| readers[*topic].push(member));
    }
    let mut shares = vec![Partitions::new(); subscribers.len()];
    for ((topic_id, count), readers) in topics.iter().zip(readers) {
        let mut numbers = 0..*count;
        for (served, member) in readers.iter().enumerate() {
            let quota = numbers.len().div_ceil(readers.len() - served);
            shares[*member].extend(numbers.by_ref().take(quota).map(|number| (*topic_id, number)));
        }
    }
    shares
}

fn uniform(topics: &[(Uuid, i32)], subscribers: &[Subscriber<'_>]) -> Vec<Partitions> {
    let positions: BTreeMap<Uuid, usize> =
        topics.iter().enumerate().map(|(position, (id, _))| (*id, position)).collect();
    let mut free: Vec<BTreeSet<i32>> = topics.iter().map(|(_, count)| (0..*count).collect()).collect();
    let mut deal = Deal::new(subscribers);
    let mut reader_counts = vec![0; topics.len()];
    for (member, subscriber) in subscribers.iter().enumerate() {
        subscriber.topics.iter().for_each(|topic| reader_counts[*topic] += 1);
        for (topic_id, number) in &subscriber.previous {
            if let Some(topic) = positions.get(topic_id).filter(|topic| subscriber.topics.contains(topic))
                && free[*topic].remove(number)
            {
                deal.give(member, *topic, *number);
            }
        }
    }
    // Topics with few readers leave the least choice, so they go first.
    let mut order: Vec<usize> = (0..topics.len()).collect();
    order.sort_by_key(|topic| reader_counts[*topic]);
    for topic in order {
        for number in &free[topic] {
            let mut members = deal.by_load.iter().map(|(_, member)| *member);
            if let Some(member) = members.find(|member| subscribers[*member].topics.contains(&topic)) {
                deal.give(member, topic, *number);
            }
        }
    }
    while deal.level() {}
    let share = |hand: Hand| {
        let runs = hand.into_iter().map(|(topic, numbers)| (topics[topic].0, numbers));
        runs.flat_map(|(topic_id, numbers)| numbers.into_iter().map(move |number| (topic_id, number))).collect()
    };
    deal.hands.into_iter().map(share).collect()
}

/// Partition numbers by topic, in the order they were given. No list is empty.
type Hand = BTreeMap<usize, Vec<i32>>;

struct Deal<'a> {
    subscribers: &'a [Subscriber<'a>],
    hands: Vec<Hand>,
    loads: Vec<usize>,
    by_load: BTreeSet<(usize, usize)>,
}

impl<'a> Deal<'a> {
    fn new(subscribers: &'a [Subscriber<'a>]) -> Self {
        let count = subscribers.len();
        let by_load = (0..count).map(|member| (0, member)).collect();
        Self { subscribers, hands: vec![Hand::new(); count], loads: vec![0; count], by_load }
    }

    fn set_load(&mut self, member: usize, load: usize) {
        self.by_load.remove(&(self.loads[member], member));
        self.by_load.insert((load, member));
        self.loads[member] = load;
    }

    fn give(&mut self, member: usize, topic: usize, number: i32) {
        self.hands[member].entry(topic).or_default().push(number);
        self.set_load(member, self.loads[member] + 1);
    }

    /// Passes partitions down from the most loaded members. True if any moved, since that may allow more.
    fn level(&mut self) -> bool {
        let mut givers = self.by_load.clone();
        let mut has_moved = false;
        while let Some((_, giver)) = givers.pop_last() {
            if let Some(taker) = self.pass_one(giver) {
                has_moved = true;
                givers.remove(&(self.loads[taker] - 1, taker));
                givers.extend([giver, taker].map(|member| (self.loads[member], member)));
            }
        }
        has_moved
    }

    /// To the least loaded member that can take one, if that narrows the gap between the two.
    fn pass_one(&mut self, giver: usize) -> Option<usize> {
        let mut takers = self.by_load.iter().take_while(|(load, _)| load + 1 < self.loads[giver]);
        let (taker, topic) = takers.find_map(|(_, taker)| {
            let topic = self.hands[giver].keys().find(|topic| self.subscribers[*taker].topics.contains(topic))?;
            Some((*taker, *topic))
        })?;
        let numbers = self.hands[giver].get_mut(&topic)?;
        let number = numbers.pop()?;
        if numbers.is_empty() {
            self.hands[giver].remove(&topic);
        }
        self.set_load(giver, self.loads[giver] - 1);
        self.give(taker, topic, number);
        Some(taker)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    type Topics = Vec<(Uuid, i32)>;

    fn random_topics(random: &mut ChaCha8Rng) -> Topics {
        (0..random.random_range(1..6)).map(|id| (Uuid::from_u128(id), random.random_range(1..20))).collect()
    }

    fn run(
        assignor: Assignor,
        topics: &Topics,
        wishes: &[BTreeSet<usize>],
        previous: &[Partitions],
    ) -> Vec<Partitions> {
        let names: Vec<String> = (0..wishes.len()).map(|member| format!("{member:04}")).collect();
        let subscriber = |member: usize| Subscriber {
            name: &names[member],
            topics: &wishes[member],
            previous: previous.get(member).cloned().unwrap_or_default(),
        };
        let shares = assignor.assign(topics, &(0..wishes.len()).map(subscriber).collect::<Vec<_>>());

        let wanted: BTreeSet<usize> = wishes.iter().flatten().copied().collect();
        let all = wanted.iter().flat_map(|topic| (0..topics[*topic].1).map(|number| (topics[*topic].0, number)));
        let mut given: Vec<_> = shares.iter().flatten().copied().collect();
        given.sort();
        assert_eq!(given, all.collect::<Vec<_>>(), "each partition goes to exactly one member");
        for (share, wish) in shares.iter().zip(wishes) {
            assert!(share.iter().all(|(id, _)| wish.contains(&(id.as_u128() as usize))), "only to a subscriber");
        }
        shares
    }

    #[test]
    fn uniform_leaves_no_move_that_would_even_things_out_and_then_moves_nothing() {
        for seed in 0..200 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let mut shares = Vec::new();
            for _ in 0..4 {
                let topics = random_topics(&mut random);
                let wishes: Vec<BTreeSet<usize>> = (0..random.random_range(1..9))
                    .map(|_| (0..topics.len()).filter(|_| random.random_bool(0.6)).collect())
                    .collect();

                shares = run(Assignor::Uniform, &topics, &wishes, &shares);

                for (taker, wish) in shares.iter().zip(&wishes) {
                    let mut surplus = shares.iter().filter(|giver| giver.len() > taker.len() + 1).flatten();
                    assert!(!surplus.any(|(id, _)| wish.contains(&(id.as_u128() as usize))), "seed {seed}");
                }
                assert_eq!(run(Assignor::Uniform, &topics, &wishes, &shares), shares, "seed {seed}");
            }
        }
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_gets_or_a_leaver_had() {
        for seed in 0..200 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let topics = random_topics(&mut random);
            let wishes = vec![(0..topics.len()).collect(); random.random_range(3..12)];
            let first = run(Assignor::Uniform, &topics, &wishes[1..], &[]);

            let grown = run(Assignor::Uniform, &topics, &wishes, &first);
            let shrunk = run(Assignor::Uniform, &topics, &wishes[1..], &grown[1..]);

            assert!(first.iter().zip(&grown).all(|(before, after)| after.is_subset(before)), "seed {seed}");
            assert!(grown[1..].iter().zip(&shrunk).all(|(before, after)| before.is_subset(after)), "seed {seed}");
        }
    }

    #[test]
    fn uniform_spreads_ten_thousand_partitions_from_one_member_to_a_thousand() {
        let topics: Topics = (0..10).map(|id| (Uuid::from_u128(id), 1000)).collect();
        let wishes = vec![(0..10).collect(); 1000];
        let alone = run(Assignor::Uniform, &topics, &wishes[..1], &[]);

        assert!(run(Assignor::Uniform, &topics, &wishes, &alone).iter().all(|share| share.len() == 10));
    }

    #[test]
    fn range_gives_a_member_the_same_numbers_of_topics_of_one_size() {
        let topics: Topics = (0..2).map(|id| (Uuid::from_u128(id), 7)).collect();

        let shares = run(Assignor::Range, &topics, &vec![BTreeSet::from([0, 1]); 3], &[]);

        let numbers: Vec<Vec<i32>> = shares.iter().map(|share| share.iter().map(|(_, n)| *n).collect()).collect();
        assert_eq!(numbers, [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4], vec![5, 6, 5, 6]]);
    }
}
