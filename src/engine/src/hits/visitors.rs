//! Who an event's visitor is.
//!
//! An id is a hash, of the site and either what the sender calls the visitor, or the address and user
//! agent under the day's [salt](crate::salts). A visit keeps the id of the day on which it began.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use chrono::{Days, NaiveDate};
use itertools::Itertools;
use ring::hmac;
use skein_base::error::Result;

use super::{Hit, day_of};
use crate::salts::Salts;

/// A visitor who stays away for longer starts again with visit 1.
const REMEMBERED_FOR: Days = Days::new(180);
const ONE_DAY: Days = Days::new(1);

/// `post_visid_high` and `post_visid_low`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct VisitorId(pub(super) u64, pub(super) u64);

/// The new, reportable hits of one person.
pub(super) struct Timeline {
    /// Their indexes, in order of time.
    pub(super) hits: Vec<usize>,
    /// The time of the first.
    pub(super) since: i64,
    /// Each id of the person, with the days on which it can have hits. It is given on the first of them.
    pub(super) ids: Vec<(VisitorId, RangeInclusive<NaiveDate>)>,
}

impl Timeline {
    /// The id of a visit that begins on `day`, if it is known.
    pub(super) fn visitor_on(&self, day: NaiveDate) -> Option<VisitorId> {
        let found =
            self.ids.iter().find(|(_, days)| *days.start() == day || *days.end() == NaiveDate::MAX);
        found.map(|(id, _)| *id)
    }
}

/// Gives each hit its visitor, and groups the reportable ones by person.
pub(super) async fn identify(hits: &mut [Hit<'_>], salts: &mut Salts) -> Result<Vec<Timeline>> {
    let people = (0..hits.len()).into_group_map_by(|at| {
        let (site, event) = (hits[*at].of.site.unwrap_or_default(), hits[*at].of.event);
        match &event.visitor {
            Some(id) => (site, &**id, None),
            None => (site, &*event.client, Some(event.user_agent.as_deref().unwrap_or_default())),
        }
    });
    let unsalted = hmac::Key::new(hmac::HMAC_SHA256, &[]);
    let (mut timelines, mut keys) = (Vec::new(), BTreeMap::new());
    for ((site, name, agent), mut own) in people {
        own.sort_by_key(|at| hits[*at].of.event.time);
        let days = own.iter().map(|at| day_of(hits[*at].of.event.time)).dedup().collect_vec();
        let (parts, mut ids) = ([site, name, agent.unwrap_or_default()], Vec::new());
        if agent.is_none() {
            ids.push((hash(&unsalted, parts), days[0] - REMEMBERED_FOR..=NaiveDate::MAX));
        } else {
            let near: BTreeSet<_> =
                days.iter().flat_map(|day| [*day - ONE_DAY, *day, *day + ONE_DAY]).collect();
            for day in near {
                if !keys.contains_key(&day) {
                    let salt = if days.contains(&day) {
                        Some(salts.get_or_create(day).await?)
                    } else {
                        salts.get(day).await?
                    };
                    keys.extend(salt.map(|salt| (day, hmac::Key::new(hmac::HMAC_SHA256, &salt))));
                }
                ids.extend(keys.get(&day).map(|key| (hash(key, parts), day..=day + ONE_DAY)));
            }
        }
        let mut timeline = Timeline { hits: Vec::new(), since: 0, ids };
        for at in own {
            hits[at].visitor =
                timeline.visitor_on(day_of(hits[at].of.event.time)).unwrap_or_default();
            timeline.hits.extend(hits[at].is_reportable().then_some(at));
        }
        if let Some(first) = timeline.hits.first() {
            timelines.push(Timeline { since: hits[*first].of.event.time, ..timeline });
        }
    }
    Ok(timelines)
}

fn hash(key: &hmac::Key, parts: [&str; 3]) -> VisitorId {
    let tag = hmac::sign(key, parts.join("\0").as_bytes());
    let (halves, _) = tag.as_ref().as_chunks();
    VisitorId(u64::from_be_bytes(halves[0]), u64::from_be_bytes(halves[1]))
}
