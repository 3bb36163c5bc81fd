//! Turns events, from the collector or from a log, into rows of `hits` with their visitors and visits.
//!
//! ```text
//! events ─stored─► new ones ─visitors─► timelines ─stored─► with their neighbours ─visits─► rows
//! ```
//!
//! The table is the only state. New events are merged with the stored hits of their visitors, and a stored
//! hit whose visit changes by that is rewritten in the same commit. So the visits depend neither on the
//! order of arrival, nor on restarts, nor on which process took an event.

mod collector;
mod geoip;
mod rows;
mod stored;
mod visitors;
mod visits;

use std::sync::Arc;

use chrono::{DateTime, NaiveDate};
use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::Table;
use skein_functions::web::{is_bot, url};
use skein_ingest::{Action, Event, TrustedProxies};

pub use collector::Collector;
pub use geoip::GeoIp;
pub(crate) use rows::{columns, new_rows, rewrite};

use crate::salts::Salts;
use crate::session::Engine;
use stored::{StoredHits, StoredRow};
use visitors::VisitorId;
use visits::Visit;

/// What is made of a visitor's address, which is itself never stored.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "addresses")]
pub struct AddressOptions {
    /// An MMDB file, by which hits get their country
    #[arg(long, env = "SKEIN_GEOIP", value_name = "FILE", value_parser = GeoIp::open)]
    pub geoip: Option<GeoIp>,

    /// The proxies whose X-Forwarded-For gives a visitor's address, such as 127.0.0.1,10.0.0.0/8
    #[arg(
        long,
        env = "SKEIN_TRUSTED_PROXY",
        value_name = "NETWORKS",
        default_value = "",
        hide_default_value = true
    )]
    pub trusted_proxy: TrustedProxies,
}

/// An event, with the site that it belongs to.
#[derive(Clone, Copy)]
pub(crate) struct SiteEvent<'a> {
    pub(crate) site: Option<&'a str>,
    pub(crate) event: &'a Event,
}

/// An event that is to be stored.
pub(crate) struct Hit<'a> {
    /// Its index among the events that were given.
    pub(crate) index: usize,
    of: SiteEvent<'a>,
    is_bot: bool,
    /// As when a page that thanks for an order is loaded again.
    repeats_order: bool,
    visitor: VisitorId,
    /// `None` unless it is reportable.
    visit: Option<Visit>,
}

pub(crate) struct FormedVisits<'a> {
    /// In the order of their events.
    pub(crate) hits: Vec<Hit<'a>>,
    pub(crate) changed: Vec<(StoredRow, Visit)>,
}

/// Places events in the visits that `table` has. Those that it has already are left out.
pub(crate) async fn form_visits<'a>(
    engine: &Arc<Engine>,
    table: &Table,
    salts: &mut Salts,
    events: &[SiteEvent<'a>],
) -> Result<FormedVisits<'a>> {
    let stored = StoredHits::new(engine.reader(), table)?;
    let repeated =
        stored.repeated(events, ("message_id", |event| event.message_id.as_deref())).await?;
    let repeated_orders =
        stored.repeated(events, ("post_purchaseid", |event| event.order()?.id.as_deref())).await?;
    let (mut hits, mut bots) = (Vec::new(), hashbrown::HashMap::new());
    for (index, &of) in events.iter().enumerate().filter(|(index, _)| !repeated.contains(index)) {
        let is_bot = of
            .event
            .user_agent
            .as_deref()
            .is_some_and(|agent| *bots.entry(agent).or_insert_with(|| is_bot(agent)));
        let repeats_order = repeated_orders.contains(&index);
        hits.push(Hit {
            index,
            of,
            is_bot,
            repeats_order,
            visitor: VisitorId::default(),
            visit: None,
        });
    }
    let timelines = visitors::identify(&mut hits, salts).await?;
    let mut changed = Vec::new();
    for (timeline, neighbours) in timelines.iter().zip(stored.neighbours(&timelines).await?) {
        let steps = timeline
            .hits
            .iter()
            .map(|at| (hits[*at].of.event.time, hits[*at].of.referrer()))
            .collect_vec();
        let (visits, moved) =
            visits::merge(neighbours, &steps, |time| timeline.visitor_on(day_of(time)));
        for (at, visit) in timeline.hits.iter().zip(visits) {
            (hits[*at].visitor, hits[*at].visit) = (visit.visitor, Some(visit));
        }
        changed.extend(moved);
    }
    Ok(FormedVisits { hits, changed })
}

impl<'a> SiteEvent<'a> {
    /// The referrer, unless that is the site itself.
    fn referrer(self) -> Option<&'a str> {
        let referrer = self.event.referrer.as_deref()?;
        let domain = |url| url::domain(url).or_else(|| url::host(url));
        let (from, mut own) =
            (domain(referrer), self.event.url.as_deref().into_iter().chain(self.site));
        (from.is_none() || own.all(|own| domain(own) != from)).then_some(referrer)
    }
}

impl Hit<'_> {
    fn is_reportable(&self) -> bool {
        !self.is_bot && !matches!(self.of.event.action, Action::Identify(_))
    }
}

fn day_of(time: i64) -> NaiveDate {
    DateTime::from_timestamp_micros(time).unwrap_or_default().date_naive()
}
