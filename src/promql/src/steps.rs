//! The times at which an expression is evaluated, in microseconds.

use std::ops;

use skein_base::error::{Result, bail};
use skein_functions::series::time::{HORIZON, check_horizon};

/// As in Prometheus.
const MAX_STEPS: i64 = 11_000;
const MAX_SUBQUERY_STEPS: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Steps {
    pub start: i64,
    pub step: i64,
    pub count: usize,
}

impl Steps {
    pub fn instant(time: i64) -> Result<Self> {
        Self::range(time, time, 1)
    }

    pub fn range(start: i64, end: i64, step: i64) -> Result<Self> {
        if check_horizon(end)? < check_horizon(start)? {
            bail!(InvalidParameterValue, "the end of the range must not be before its start");
        } else if !(1..=HORIZON).contains(&step) {
            bail!(InvalidParameterValue, "a step must be positive, and under 10,000 years");
        } else if (end - start) / step > MAX_STEPS {
            bail!(
                ProgramLimitExceeded,
                "a range may have at most {MAX_STEPS} steps: use a longer step"
            );
        }
        Ok(Self { start, step, count: ((end - start) / step + 1) as usize })
    }

    /// The multiples of `step` that are `after` one time and up to another.
    pub(crate) fn of_subquery(after: i64, until: i64, step: i64) -> Result<Self> {
        let (first, last) = (after.div_euclid(step) + 1, until.div_euclid(step));
        if last - first >= MAX_SUBQUERY_STEPS {
            bail!(
                ProgramLimitExceeded,
                "a subquery may have at most {MAX_SUBQUERY_STEPS} steps: use a longer step"
            );
        }
        Ok(Self { start: first * step, step, count: (last - first + 1) as usize })
    }

    #[inline]
    pub fn time(self, index: usize) -> i64 {
        self.start + index as i64 * self.step
    }

    pub fn end(self) -> i64 {
        self.time(self.count.saturating_sub(1))
    }

    /// The indexes of the steps from `since` up to and with `until`.
    pub fn between(self, since: i64, until: i64) -> ops::Range<usize> {
        let count_to = |time: i64| {
            let last = time.saturating_sub(self.start).div_euclid(self.step);
            last.saturating_add(1).clamp(0, self.count as i64) as usize
        };
        let start = count_to(since.saturating_sub(1));
        start..count_to(until).max(start)
    }

    pub fn part(self, indexes: ops::Range<usize>) -> Self {
        Self { start: self.time(indexes.start), count: indexes.len(), ..self }
    }
}

/// A number of seconds, or a duration such as `1h30m`.
pub fn parse_duration(text: &str) -> Option<i64> {
    match text.parse::<f64>() {
        Ok(seconds) => seconds.is_finite().then(|| ((seconds * 1e3).round() * 1e3) as i64),
        Err(_) => promql_parser::util::parse_duration(text).ok()?.as_micros().try_into().ok(),
    }
}
