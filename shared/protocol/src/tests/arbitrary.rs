//! Seeded messages that use only what one version can carry.

use bytes::Bytes;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use uuid::Uuid;

use crate::ErrorCode;
use crate::wire::Field;

pub(crate) trait Arbitrary {
    fn fill(&mut self, source: &mut Source);

    /// Becomes null, if the type can.
    fn clear(&mut self) {}
}

/// An even seed gives every field a value and every array an element. An odd one mixes in nulls and defaults.
pub(crate) struct Source {
    version: i16,
    sparse: bool,
    random: TestRng,
}

impl Source {
    pub fn new(version: i16, seed: u8) -> Self {
        Self { version, sparse: seed % 2 == 1, random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]) }
    }

    pub fn next<T: Arbitrary + Default>(&mut self) -> T {
        let mut value = T::default();
        value.fill(self);
        value
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    pub fn fields(&mut self, fields: &[Field], values: &mut [&mut dyn Arbitrary]) {
        assert!(fields.iter().filter_map(|field| field.tag).is_sorted(), "tags are written in the order declared");
        for (field, value) in fields.iter().zip(values) {
            match self.below(4) {
                _ if !field.versions.contains(self.version) => {}
                0 if self.sparse => {}
                1 if self.sparse && field.nullable.contains(self.version) => value.clear(),
                _ => value.fill(self),
            }
        }
    }

    /// Now and then long enough for a varint of two bytes.
    fn length(&mut self) -> usize {
        if self.below(8) == 0 { 126 + self.below(4) } else { 1 + self.below(6) }
    }
}

macro_rules! arbitrary {
    ($($type:ty = |$source:ident| $value:expr;)*) => {$(
        impl Arbitrary for $type {
            fn fill(&mut self, $source: &mut Source) {
                *self = $value;
            }
        }
    )*};
}

arbitrary! {
    i8 = |source| 2 + source.below(120) as i8;
    f64 = |source| source.below(1000) as f64 / 8.0;
    i16 = |source| source.random.next_u32() as i16;
    i32 = |source| source.random.next_u32() as i32;
    i64 = |source| source.random.next_u64() as i64;
    Uuid = |source| Uuid::from_u64_pair(source.random.next_u64(), source.random.next_u64());
    // These have no names, so they print as numbers.
    ErrorCode = |source| ErrorCode(1000 + source.below(1000) as i16);
    String = |source| (0..source.length()).map(|_| ['a', 'b', 'c', '-', 'é', '水'][source.below(6)]).collect();
    Bytes = |source| (0..source.length()).map(|_| source.random.next_u32() as u8).collect();
}

impl Arbitrary for bool {
    fn fill(&mut self, _: &mut Source) {
        *self = !*self;
    }
}

impl<T: Arbitrary + Default> Arbitrary for Vec<T> {
    fn fill(&mut self, source: &mut Source) {
        *self = (0..=source.below(2)).map(|_| source.next()).collect();
    }
}

impl<T: Arbitrary + Default> Arbitrary for Option<T> {
    fn fill(&mut self, source: &mut Source) {
        *self = Some(source.next());
    }

    fn clear(&mut self) {
        *self = None;
    }
}
