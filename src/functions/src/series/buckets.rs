//! Ways of dividing time into buckets. A bucket is identified by its start.

use std::ops;

use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};
use skein_base::codec::Zone;

use super::time::{DAY, MONTH, WEEK, YEAR};

/// 4 January 1970, in days since the epoch.
const FIRST_SUNDAY: i64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Buckets {
    /// A single bucket for all time.
    All,
    /// Buckets of one length, of which one starts at `origin`.
    Fixed {
        length: i64,
        origin: i64,
    },
    /// Buckets of one length, counted afresh from each local midnight.
    WithinDays {
        length: i64,
        zone: Zone,
    },
    /// Buckets of whole local days, of which one starts on day number `origin`.
    Days {
        count: i64,
        origin: i64,
        zone: Zone,
    },
    Months {
        count: i64,
        zone: Zone,
    },
}

impl Buckets {
    /// Calendar buckets of `count` times `unit`. `None` if they are longer than a day but not whole
    /// days.
    pub fn calendar(count: i64, unit: i64, zone: Zone) -> Option<Self> {
        let length = count * unit;
        Some(match unit {
            YEAR => Self::Months { count: 12 * count, zone },
            MONTH => Self::Months { count, zone },
            WEEK => Self::Days { count: 7 * count, origin: FIRST_SUNDAY, zone },
            _ if length < DAY => Self::WithinDays { length, zone },
            _ if length % DAY == 0 => Self::Days { count: length / DAY, origin: 0, zone },
            _ => return None,
        })
    }

    /// The bucket that contains `time`.
    pub fn around(self, time: i64) -> ops::Range<i64> {
        match self {
            Self::All => i64::MIN..i64::MAX,
            Self::Fixed { length, origin } => {
                let start = time - (time - origin).rem_euclid(length);
                start..start + length
            }
            Self::WithinDays { length, zone } => {
                let day = Self::Days { count: 1, origin: 0, zone }.around(time);
                let bucket = Self::Fixed { length, origin: day.start }.around(time);
                bucket.start..bucket.end.min(day.end)
            }
            Self::Days { count, origin, zone } => {
                let guess = (local_day(time, zone) - origin).div_euclid(count);
                bucket_containing(time, guess, |index| zone.to_utc((index * count + origin) * DAY))
            }
            Self::Months { count, zone } => {
                let guess = month_of(local_day(time, zone)).div_euclid(count);
                bucket_containing(time, guess, |index| {
                    zone.to_utc(first_day_of(index * count) * DAY)
                })
            }
        }
    }

    /// Like [`Self::around`], and spares a division if `time` lies in the bucket after `last`.
    #[inline]
    pub(super) fn following(self, last: ops::Range<i64>, time: i64) -> ops::Range<i64> {
        match self {
            Self::Fixed { length, .. }
                if !last.is_empty() && (last.end..last.end + length).contains(&time) =>
            {
                last.end..last.end + length
            }
            _ => self.around(time),
        }
    }

    /// The start of the first bucket that does not begin before `time`.
    pub fn next_start(self, time: i64) -> i64 {
        let bucket = self.around(time);
        if bucket.start == time { time } else { bucket.end }
    }

    /// The starts of the buckets from the one that begins at `first` up to `last`.
    pub fn starts(self, first: i64, last: i64) -> impl Iterator<Item = i64> {
        std::iter::successors(Some(first), move |start| Some(self.around(*start).end))
            .take_while(move |start| *start <= last)
    }
}

/// The local date of `time`, in days since the epoch.
pub fn local_day(time: i64, zone: Zone) -> i64 {
    zone.to_local(time).div_euclid(DAY)
}

/// The bucket that contains `time`, searched from a guess at its `index`. The guess is off where
/// clocks change at midnight.
fn bucket_containing(time: i64, mut index: i64, start: impl Fn(i64) -> i64) -> ops::Range<i64> {
    while start(index) > time {
        index -= 1;
    }
    while start(index + 1) <= time {
        index += 1;
    }
    start(index)..start(index + 1)
}

/// Months since January of the year 0. Times within the horizon are all on the calendar.
fn month_of(day: i64) -> i64 {
    let date = NaiveDate::from_epoch_days(day as i32).unwrap_or_default();
    i64::from(date.year()) * 12 + i64::from(date.month0())
}

fn first_day_of(month: i64) -> i64 {
    let (year, month) = (month.div_euclid(12) as i32, month.rem_euclid(12) as u32 + 1);
    NaiveDate::from_ymd_opt(year, month, 1).unwrap_or_default().to_epoch_days().into()
}
