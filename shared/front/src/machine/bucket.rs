//! A token bucket that can be overdrawn.

use crate::limits::Ms;

/// The balance is kept in thousandths, so that every millisecond adds a whole number.
const SCALE: i128 = 1_000;

pub struct Bucket {
    per_second: i128,
    capacity: i128,
    balance: i128,
    counted_at: Ms,
}

impl Bucket {
    pub fn full(per_second: u64, capacity: u64, now: Ms) -> Self {
        let capacity = i128::from(capacity) * SCALE;
        Self { per_second: per_second.max(1).into(), capacity, balance: capacity, counted_at: now }
    }

    /// A debt is kept, and is paid off at the new rate.
    pub fn resize(&mut self, per_second: u64, capacity: u64, now: Ms) {
        *self = Self { balance: self.balance_at(now), ..Self::full(per_second, capacity, now) };
    }

    pub fn take(&mut self, amount: usize, now: Ms) {
        self.balance = self.balance_at(now) - amount as i128 * SCALE;
        self.counted_at = now;
    }

    pub fn give_back_one(&mut self, now: Ms) {
        self.balance = self.balance_at(now) + SCALE;
        self.counted_at = now;
    }

    /// The first time, from `now` on, at which it holds this much.
    pub fn holds_at(&self, amount: u64, now: Ms) -> Ms {
        self.reaches(i128::from(amount) * SCALE, now)
    }

    /// From then on it is as good as new.
    pub fn full_at(&self, now: Ms) -> Ms {
        self.reaches(self.capacity, now)
    }

    fn reaches(&self, balance: i128, now: Ms) -> Ms {
        let missing = (balance - self.balance_at(now)).max(0);
        now.saturating_add(Ms::try_from((missing + self.per_second - 1) / self.per_second).unwrap_or(Ms::MAX))
    }

    fn balance_at(&self, now: Ms) -> i128 {
        (self.balance + self.per_second * i128::from(now - self.counted_at)).min(self.capacity)
    }
}
