//! Cuts one person's hits into visits.
//!
//! A hit's visit follows from the hit before it alone. Adding hits can join visits and move their starts,
//! but never splits one, so no stored hit needs a referrer other than its visit's.

use std::sync::Arc;

use itertools::{Either, Itertools};

use super::visitors::VisitorId;

const SECOND: i64 = 1_000_000;

/// A longer pause ends a visit.
const MAX_IDLE: i64 = 30 * 60 * SECOND;

/// What a hit says about its visit.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Visit {
    pub(super) visitor: VisitorId,
    pub(super) number: i64,
    /// In Unix seconds.
    pub(super) start: i64,
    /// The hit's place in the visit, from 1.
    pub(super) place: i64,
    pub(super) referrer: Option<Arc<str>>,
    /// The referrer of the visitor's first visit.
    pub(super) first_referrer: Option<Arc<str>>,
}

/// A stored hit: where it lies, its time and its visit.
pub(super) type Stored<Row> = (Row, i64, Visit);

/// The visits of `new` hits, each given by its time and referrer, and those of the `stored` ones that
/// change. Both are in order of time. `stored` has the last hit that is not after the first new one, and
/// all later ones. `visitor` gives the id for a visit that begins at some time.
pub(super) fn merge<Row>(
    stored: Vec<Stored<Row>>,
    new: &[(i64, Option<&str>)],
    visitor: impl Fn(i64) -> Option<VisitorId>,
) -> (Vec<Visit>, Vec<(Row, Visit)>) {
    let mut stored = stored.into_iter().peekable();
    let mut before =
        stored.next_if(|(_, time, _)| *time <= new[0].0).map(|(_, time, visit)| (time, visit));
    let (mut visits, mut changed) = (Vec::new(), Vec::new());
    for hit in stored.merge_join_by(new, |(_, stored, _), (new, _)| stored <= new) {
        let (time, referrer, own) = match &hit {
            Either::Left((_, time, visit)) => (*time, visit.referrer.clone(), visit.visitor),
            Either::Right((time, referrer)) => {
                (*time, referrer.map(Arc::from), VisitorId::default())
            }
        };
        let visit = match before {
            Some((last, visit)) if time - last <= MAX_IDLE => {
                Visit { place: visit.place + 1, ..visit }
            }
            _ => {
                let visitor = visitor(time).unwrap_or(own);
                let (number, first_referrer) =
                    match before.filter(|(_, last)| last.visitor == visitor) {
                        Some((_, last)) => (last.number + 1, last.first_referrer),
                        None => (1, referrer.clone()),
                    };
                Visit {
                    visitor,
                    number,
                    start: time.div_euclid(SECOND),
                    place: 1,
                    referrer,
                    first_referrer,
                }
            }
        };
        match hit {
            Either::Left((row, _, old)) => {
                changed.extend((old != visit).then(|| (row, visit.clone())))
            }
            Either::Right(_) => visits.push(visit.clone()),
        }
        before = Some((time, visit));
    }
    (visits, changed)
}
