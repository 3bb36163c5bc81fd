//! When it is safe to drop the days that a table's retention period has passed.
//!
//! A period is counted by the clock, which may be wrong, and a backup is opened for the very days
//! that its store has dropped. So the earliest of several clocks counts, and in a backup or after
//! the time has leapt, retention is *paused* until a table's owner sets it again.

use std::time::Instant;

use chrono::{DateTime, NaiveDate, TimeDelta, Utc};

use crate::action::Action;
use crate::{Catalog, Definition, Result, Retention, Snapshot, TableDef};

/// The longest time between two records that is believed. It lets a monthly job go on by itself.
const MAX_LEAP: TimeDelta = TimeDelta::days(40);

/// Follows the wall clock, but no faster than at twice the rate of time. So it ignores a clock that
/// is set forward for a while, and catches up after the machine has slept.
#[derive(Debug)]
pub(crate) struct SteadyClock(DateTime<Utc>, Instant);

impl SteadyClock {
    pub(crate) fn starting_at(time: DateTime<Utc>) -> Self {
        Self(time, Instant::now())
    }

    fn follow(&mut self, wall: DateTime<Utc>) -> DateTime<Utc> {
        let Self(time, then) = *self;
        *self = Self::starting_at(wall.clamp(time, time + then.elapsed() * 2));
        self.0
    }
}

impl Catalog {
    /// This machine's time, unless its clock has just been set forward.
    pub(crate) fn steady_time(&self) -> DateTime<Utc> {
        let now = Utc::now();
        self.steady_clock().follow(now).min(now)
    }

    /// The day from which retention counts: the earliest by this machine's clock, the store's and
    /// the log's. Read the tables afterwards, since a leap of the clock pauses their retention.
    pub async fn retention_day(&self) -> Result<NaiveDate> {
        let today = self.steady_time().date_naive();
        if self.snapshot().await?.time.is_some_and(|time| time.date_naive() < today) {
            self.make_durable().await?;
        }
        let others = [self.latest().time, self.store_time().await?].into_iter().flatten();
        Ok(others.map(|time| time.date_naive()).fold(today, Ord::min))
    }
}

impl Snapshot {
    /// Dates the record whose `actions` have led from `base` to this snapshot. If the time has leapt,
    /// it adds those that pause retention, except in tables whose retention the record itself sets.
    pub(crate) fn stamp(&mut self, base: &Self, now: DateTime<Utc>, actions: &mut Vec<Action>) {
        if self.time.replace(now).is_some_and(|before| now - before > MAX_LEAP) {
            let is_set = |table| {
                actions.iter().any(|action| match action {
                    Action::Define { oid, definition } if *oid == table => {
                        definition.stored_table().is_some_and(|new| {
                            base.table_by_id(new.id).is_none_or(|old| sets_retention(&old.def, new))
                        })
                    }
                    _ => false,
                })
            };
            let pauses = self.pause_retention(is_set);
            actions.extend(pauses);
        }
    }

    /// Pauses the retention of every table whose oid is not exempt, and returns the actions.
    pub(crate) fn pause_retention(&mut self, is_exempt: impl Fn(u32) -> bool) -> Vec<Action> {
        let pause = |(oid, definition): (u32, &Definition)| {
            let period = definition.stored_table()?.retention;
            let period = period.filter(|period| !period.paused && !is_exempt(oid))?;
            let paused = Some(Retention { paused: true, ..period });
            let definition = definition.with_table(|table| table.retention = paused);
            Some(Action::Define { oid, definition })
        };
        let actions: Vec<_> = self.definitions().filter_map(pause).collect();
        for action in &actions {
            self.replay(action.clone()).expect("a definition can always be replayed");
        }
        actions
    }
}

/// Whether a new definition sets the retention: to another period, or to the same and nothing else.
fn sets_retention(old: &TableDef, new: &TableDef) -> bool {
    old.retention != new.retention || old == new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steady_clock_ignores_a_step_and_catches_up_with_one_that_lasts() {
        let (start, hour) = (Utc::now(), TimeDelta::hours(1));
        let mut clock = SteadyClock::starting_at(start);
        assert!(clock.follow(start + hour * 240) < start + hour);
        assert!(clock.follow(start - hour * 240) >= start);

        let mut clock =
            SteadyClock(start - hour, Instant::now() - std::time::Duration::from_secs(1));
        assert!(clock.follow(start) >= start - hour + TimeDelta::seconds(2));
    }
}
