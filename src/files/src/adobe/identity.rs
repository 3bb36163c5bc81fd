//! Recognises a hit that Adobe sends in two periods, as when it merges an old day's hours into hour
//! 00, or when a day comes both whole and by the hour.

use super::Delivery;

const HIT_ID: [&str; 2] = ["hitid_high", "hitid_low"];
const VISITOR: [&str; 4] = ["post_visid_high", "post_visid_low", "visid_high", "visid_low"];
/// Different hits share an id now and then, but not these too.
const PLACE: [&str; 4] = ["hit_time_gmt", "date_time", "visit_num", "visit_page_num"];
/// What tells a visitor's hits of one second apart, if they have no id.
const CONTENT: [&str; 6] =
    ["post_pagename", "post_page_url", "post_purchaseid", "pagename", "page_url", "purchaseid"];

/// How the hits of one delivery are known in others.
pub struct HitIdentity<'a> {
    /// The columns in which two copies of a hit are equal, even if Adobe has corrected it.
    pub columns: Vec<&'a str>,
    pub has_hit_id: bool,
    period: Option<Period<'a>>,
}

#[derive(Clone, Copy)]
struct Period<'a> {
    suite: &'a str,
    /// `YYYY-mm-dd` or `YYYYmmdd`.
    day: &'a str,
    may_cover_day: bool,
}

impl<'a> Period<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (suite, start) = name.rsplit_once('_')?;
        Some(match start.split_once('-') {
            Some((day, time)) if day.len() == 8 => {
                Self { suite, day, may_cover_day: time == "000000" }
            }
            _ => Self { suite, day: start, may_cover_day: true },
        })
    }

    fn day_digits(self) -> impl Iterator<Item = u8> + 'a {
        self.day.bytes().filter(u8::is_ascii_digit)
    }
}

impl<'a> HitIdentity<'a> {
    pub fn of(delivery: &'a Delivery) -> Self {
        let all = || delivery.columns.iter().map(String::as_str);
        let has_hit_id = HIT_ID.iter().all(|name| all().any(|column| column == *name));
        let has_visitor = all().any(|column| VISITOR.contains(&column));
        let identifies = |column: &&str| match (has_hit_id, has_visitor) {
            (true, _) => [&HIT_ID[..], &VISITOR, &PLACE].concat().contains(column),
            (false, true) => [&VISITOR[..], &PLACE, &CONTENT].concat().contains(column),
            (false, false) => true,
        };
        let period = delivery.period.as_deref().and_then(Period::parse);
        Self { columns: all().filter(identifies).collect(), has_hit_id, period }
    }

    /// Whether the delivery named `other` is of the same suite, as far as the names tell.
    pub fn shares_suite(&self, other: &str) -> bool {
        self.period.zip(Period::parse(other)).is_none_or(|(own, other)| own.suite == other.suite)
    }

    /// Whether this delivery's period may include that of the delivery named `other`, or lie in it.
    pub fn overlaps(&self, other: &str) -> bool {
        self.period.zip(Period::parse(other)).is_some_and(|(own, other)| {
            own.suite == other.suite
                && (own.may_cover_day || other.may_cover_day)
                && own.day_digits().eq(other.day_digits())
        })
    }
}
