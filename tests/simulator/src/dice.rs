//! The run's only source of randomness: SplitMix64, which no upgrade of a library can change under a recorded seed.

use std::cell::Cell;

thread_local!(static STATE: Cell<u64> = const { Cell::new(0) });

pub fn seed(seed: u64) {
    STATE.set(seed);
}

pub fn next() -> u64 {
    let state = STATE.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
    STATE.set(state);
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

pub fn below(count: usize) -> usize {
    (next() % count.max(1) as u64) as usize
}

/// Both ends included.
pub fn between(least: i64, most: i64) -> i64 {
    least + below((most - least + 1) as usize) as i64
}

/// From 0 to `most`, with every order of magnitude as likely as any other.
pub fn any_size(most: i64) -> i64 {
    between(0, most >> below(most.max(1).ilog2() as usize))
}

pub fn one_in(count: usize) -> bool {
    below(count) == 0
}

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[below(choices.len())]
}
