//! A point for every bucket of a range, whether or not anything happened in it.

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use skein_base::codec::Zone;
use skein_base::error::{Result, bail, error};
use skein_functions::series::aggregator::Gap;
use skein_functions::series::buckets::{Buckets, local_day};
use skein_functions::series::point::{MAX_POINTS, NULL, Point, check_size};
use skein_functions::series::time::{DAY, HORIZON, MONTH, Range};

use super::combine::Cursor;
use super::points::Series;

/// Monday 3 January 2000, the day from which `time_bucket` counts.
const DEFAULT_ORIGIN_DAY: i64 = 10_959;

/// What an empty bucket holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fill {
    Zero,
    Null,
    /// Null, which JSON spells `"NaN"`.
    Nan,
    Previous,
    Linear,
}

/// Gives each series a point at the start of each bucket from `first` to `last`, and no others.
pub(super) fn fill(
    all: &mut [Series],
    buckets: Buckets,
    (first, last): (i64, i64),
    fill: Fill,
) -> Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    // Check an estimate first, since listing far too many buckets is slow.
    let bucket = buckets.around(first);
    let estimate = ((last - first) / (bucket.end - bucket.start)).max(0) as usize;
    check_size(estimate.saturating_mul(all.len()) / 2)?;
    let starts: Vec<i64> = buckets.starts(first, last).take(MAX_POINTS / all.len() + 1).collect();
    check_size(starts.len() * all.len())?;

    for series in all {
        let (mut cursor, latest) = (Cursor::new(&series.points), series.points.last());
        let value = |time: i64| match fill {
            Fill::Zero => cursor.value_at(time, Gap::Nothing).unwrap_or(0.0),
            Fill::Null | Fill::Nan => cursor.value_at(time, Gap::Nothing).unwrap_or(NULL),
            Fill::Linear => cursor.value_at(time, Gap::Interpolated).unwrap_or(NULL),
            Fill::Previous => match latest {
                Some(latest) if latest.time < time => latest.value,
                _ => cursor.value_at(time, Gap::Previous).unwrap_or(NULL),
            },
        };
        let values = starts.iter().copied().map(value);
        series.points =
            starts.iter().zip(values).map(|(&time, value)| Point { time, value }).collect();
    }
    Ok(())
}

/// The arguments of `fill_gaps`. The buckets have length `step`, and are aligned to the times that
/// the series already have.
#[derive(Clone, Copy, Debug)]
pub struct FillGaps {
    pub(super) step: IntervalMonthDayNano,
    /// The range to fill, without its end.
    pub(super) range: Range,
    pub(super) fill: Fill,
    pub(super) zone: Zone,
}

impl FillGaps {
    pub(super) fn apply(self, all: &mut [Series]) -> Result<()> {
        for series in all.iter_mut() {
            series.trim(0, 0);
            series.range = Range::ALL;
        }
        let times = || all.iter().flat_map(|series| &series.points).map(|point| point.time);
        let fits = |buckets: &Buckets| times().all(|time| buckets.around(time).start == time);
        let buckets = self.candidates(times().next())?.into_iter().find(fits).ok_or_else(|| {
            error!(
                InvalidParameterValue,
                "fill_gaps needs times that are whole steps apart: \
                 group the rows by time_bucket or date_trunc first"
            )
        })?;
        let first = buckets.around(self.range.start).start;
        fill(all, buckets, (first, self.range.end - 1), self.fill)
    }

    /// The bucket alignments to try, in order. Days and months are the session's if the times allow
    /// it, and otherwise UTC's.
    fn candidates(self, known: Option<i64>) -> Result<Vec<Buckets>> {
        let (IntervalMonthDayNano { months, days, nanoseconds }, zone) = (self.step, self.zone);
        let (months, days) = (i64::from(months), i64::from(days));
        let length = days.saturating_mul(DAY).saturating_add(nanoseconds / 1000);
        let fixed = Buckets::Fixed { length, origin: known.unwrap_or(DEFAULT_ORIGIN_DAY * DAY) };
        Ok(match (months, length) {
            (1.., 0) if months <= HORIZON / MONTH => {
                [zone, Zone::UTC].map(|zone| Buckets::Months { count: months, zone }).into()
            }
            (0, 1..=HORIZON) if nanoseconds == 0 => {
                let origin = known.map_or(DEFAULT_ORIGIN_DAY, |time| local_day(time, zone));
                vec![Buckets::Days { count: days, origin, zone }, fixed]
            }
            (0, 1..=HORIZON) => vec![fixed],
            _ => bail!(
                InvalidParameterValue,
                "a step must be positive, and months or else days and time"
            ),
        })
    }
}
