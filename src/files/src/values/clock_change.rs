//! Local times at a change of the clocks, in a column that is part of a key.
//!
//! When the clocks go back, an hour comes twice. PostgreSQL takes the later one, so in a table that
//! replaces by key the second pass would overwrite the first. The order of a series' rows shows
//! where the second begins. Where it does not, and for a time that the clocks skip, the row is bad.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::ScalarValue;
use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::{Error, Result, error};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// A zone with an offset that no real one has. A time that reads the same in it names its own.
pub(super) fn probe_zone() -> Zone {
    Zone::fixed(1)
}

/// Whether any of `times` lies within a day after a change.
pub(super) fn is_near(times: &ArrayRef, zone: Zone) -> bool {
    let times = times.as_primitive::<TimestampMicrosecondType>().iter().flatten();
    times.dedup().any(|time| zone.offset_at(time.saturating_sub(DAY)) != zone.offset_at(time))
}

/// Moves the first pass through a repeated hour to its own instants, and lists the bad rows.
/// `probed` are the same times as read in the [`probe_zone`], and `series` is the rest of the key.
pub(super) fn resolve(
    times: &ArrayRef,
    probed: &ArrayRef,
    series: &[ArrayRef],
    zone: Zone,
) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
    let [times, probed] = [times, probed].map(|t| t.as_primitive::<TimestampMicrosecondType>());
    let (mut resolved, mut faults) = (times.values().to_vec(), Vec::new());
    let mut repeated = HashMap::<_, Vec<_>>::new();
    for (row, pair) in times.iter().zip(probed).enumerate() {
        let (Some(time), Some(probed)) = pair else { continue };
        if time == probed {
            continue;
        }
        let (local, before) = (probe_zone().to_local(probed), zone.offset_at(time - DAY));
        let earlier = local - i64::from(before) * SECOND;
        if zone.to_local(time) != local {
            faults.push((row, fault(local, "never comes, since the clocks go forward", zone)));
        } else if earlier < time && zone.offset_at(earlier) == before {
            let key = series.iter().map(|values| ScalarValue::try_from_array(values, row));
            let key = (key.collect::<Result<Vec<_>, _>>()?, local.div_euclid(DAY));
            repeated.entry(key).or_default().push((row, local, earlier));
        }
    }
    let mut known = times.iter().flatten();
    let is_newest_first = known.next().zip(known.next_back()).is_some_and(|(a, b)| a > b);
    for mut rows in repeated.into_values() {
        if is_newest_first {
            rows.reverse();
        }
        let steps_back = rows.array_windows().positions(|[above, below]| below.1 <= above.1);
        match steps_back.exactly_one().ok() {
            Some(last) => rows[..=last].iter().for_each(|(row, _, time)| resolved[*row] = *time),
            None => faults.extend(rows.iter().map(|(row, local, _)| {
                (
                    *row,
                    fault(*local, "comes twice, and the order of rows does not tell which", zone),
                )
            })),
        }
    }
    let resolved = TimestampMicrosecondArray::new(resolved.into(), times.nulls().cloned());
    Ok((Arc::new(resolved.with_data_type(times.data_type().clone())), faults))
}

fn fault(local: i64, why: &str, zone: Zone) -> Error {
    let local = DateTime::from_timestamp_micros(local).unwrap_or_default().naive_utc();
    error!(InvalidDatetimeFormat, "in {zone}, {local} {why}; write the time with its offset")
}
