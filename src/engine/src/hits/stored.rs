//! What the table has that bears on new events. It is found by index, so the cost follows the events and
//! not the table.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use chrono::{Days, Utc};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::{ColumnDef, Day, Entry, Segment, SegmentId, Table};
use skein_ingest::Event;
use skein_storage::columnar::Positions;
use skein_storage::scan::{ScanColumn, SegmentReader, TextSet};

use super::rows::{VISIT_COLUMNS, column};
use super::visitors::{Timeline, VisitorId};
use super::visits::{Stored, Visit};
use super::{SiteEvent, day_of};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StoredRow(pub(super) (SegmentId, Day), pub(super) u32);

/// A stored hit's time and its place in its visit, by which a visitor's hits are in order.
type Position = (i64, i64);

pub(super) struct StoredHits<'a> {
    reader: &'a SegmentReader,
    table: &'a Table,
}

impl<'a> StoredHits<'a> {
    pub(super) fn new(reader: &'a SegmentReader, table: &'a Table) -> Result<Self> {
        super::columns(&table.def).map(|_| Self { reader, table })
    }

    /// The indexes of the events whose site has had their id: in an earlier one of them, or in this
    /// `column` of a hit within a day of the event or of now.
    pub(super) async fn repeated(
        &self,
        events: &[SiteEvent<'_>],
        (column, id): (&str, fn(&Event) -> Option<&str>),
    ) -> Result<HashSet<usize>> {
        let (mut repeated, mut seen, mut ids) = (HashSet::new(), HashSet::new(), Vec::new());
        for (index, SiteEvent { site, event }) in events.iter().enumerate() {
            match id(event) {
                Some(id) if seen.insert((site, id)) => ids.push((id, index)),
                Some(_) => drop(repeated.insert(index)),
                None => {}
            }
        }
        let days = ids
            .iter()
            .flat_map(|(_, index)| [day_of(events[*index].event.time), Utc::now().date_naive()]);
        let days: BTreeSet<_> =
            days.flat_map(|day| [day - Days::new(1), day, day + Days::new(1)]).map(Some).collect();
        let (wanted, column) = (TextSet::from_iter(ids), self.column(column)?);
        let mut segments = Vec::new();
        for day in days {
            segments.extend(self.table.segments(day..=day).await?);
        }
        for segment in &segments {
            let runs = self.reader.lookup(segment, column, &wanted).await?;
            let (indexes, rows) = live_rows(segment, runs);
            if let [sites] = &*self.read(segment, &["site"], rows).await? {
                let found = indexes.into_iter().zip(sites.as_string_view());
                repeated.extend(
                    found
                        .filter(|(index, site)| events[*index].site == *site)
                        .map(|(index, _)| index),
                );
            }
        }
        Ok(repeated)
    }

    /// For each timeline, the last stored hit that is not after its first, and all later ones, in order.
    pub(super) async fn neighbours(
        &self,
        timelines: &[Timeline],
    ) -> Result<Vec<Vec<Stored<StoredRow>>>> {
        let mut by_segment = BTreeMap::<_, Vec<_>>::new();
        for (timeline, (time, _), StoredRow(segment, row)) in self.locate(timelines).await? {
            by_segment.entry(segment).or_default().push((timeline, time, row));
        }
        let mut neighbours = vec![Vec::new(); timelines.len()];
        for ((id, day), found) in by_segment {
            let Some(Entry { segment, .. }) = &self.table.find(day, id).await? else { continue };
            let columns = self
                .read(segment, &VISIT_COLUMNS, found.iter().map(|(.., row)| *row).collect())
                .await?;
            for (at, (timeline, time, row)) in found.into_iter().enumerate() {
                let is_own = |visit: &Visit| {
                    timelines[timeline].ids.iter().any(|(id, _)| *id == visit.visitor)
                };
                neighbours[timeline].extend(
                    visit_at(&columns, at)
                        .filter(is_own)
                        .map(|visit| (StoredRow((id, day), row), time, visit)),
                );
            }
        }
        neighbours
            .iter_mut()
            .for_each(|hits| hits.sort_by_key(|(_, time, visit)| (*time, visit.place)));
        Ok(neighbours)
    }

    /// Goes back day by day, and looks for each person until a hit before the new ones turns up.
    async fn locate(&self, timelines: &[Timeline]) -> Result<Vec<(usize, Position, StoredRow)>> {
        let ids = timelines.iter().enumerate().flat_map(|(at, own)| {
            own.ids.iter().map(move |(id, days)| (id.1.to_string(), at, days))
        });
        let ids = ids.collect_vec();
        let span = ids.iter().map(|(.., days)| *days.start()).min()
            ..=ids.iter().map(|(.., days)| *days.end()).max();
        // Adobe's deliveries have an origin, and visitors of their own.
        let segments = self.table.segments_where(span, |segment| segment.origin.is_none()).await?;
        let (mut found, mut before) = (Vec::new(), HashMap::new());
        for segments in segments.chunk_by(|one, other| one.day == other.day).rev() {
            let is_sought = |(_, at, days): &&(_, _, &std::ops::RangeInclusive<_>)| {
                segments[0].day.is_some_and(|day| days.contains(&day)) && !before.contains_key(at)
            };
            let wanted: TextSet<_> =
                ids.iter().filter(is_sought).map(|(id, at, _)| (&**id, *at)).collect();
            for segment in segments {
                let runs =
                    self.reader.lookup(segment, self.column("post_visid_low")?, &wanted).await?;
                let (owners, rows) = live_rows(segment, runs);
                let [times, places] =
                    &*self.read(segment, &["ts", "visit_page_num"], rows.clone()).await?
                else {
                    continue;
                };
                let (times, places) = (
                    times.as_primitive::<TimestampMicrosecondType>(),
                    places.as_primitive::<Int64Type>(),
                );
                let hits = itertools::izip!(owners, times, places, rows);
                let hits = hits.filter_map(|(owner, time, place, row)| {
                    Some((owner, time.zip(place)?, StoredRow((segment.id, segment.day), row)))
                });
                for (owner, hits) in &hits.chunk_by(|(owner, ..)| *owner) {
                    let mut latest = before.get(&owner).copied();
                    for (_, position, row) in hits {
                        match position.0 <= timelines[owner].since {
                            true => latest = latest.max(Some((position, row))),
                            false => found.push((owner, position, row)),
                        }
                    }
                    before.extend(latest.map(|latest| (owner, latest)));
                }
            }
        }
        found.extend(before.into_iter().map(|(owner, (position, row))| (owner, position, row)));
        Ok(found)
    }

    fn column(&self, name: &str) -> Result<&'a ColumnDef> {
        column(&self.table.def, name)
    }

    /// These columns of some rows, or no columns if there are no rows.
    async fn read(
        &self,
        segment: &Segment,
        names: &[&str],
        rows: Vec<u32>,
    ) -> Result<Vec<ArrayRef>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let wanted: Vec<_> = names
            .iter()
            .map(|name| self.column(name).cloned().map(ScanColumn::from))
            .try_collect()?;
        let rows = Positions::List(rows);
        self.reader
            .columns(segment, &wanted)
            .await?
            .iter()
            .map(|column| column.take(&rows))
            .collect()
    }
}

/// The rows of these runs that are not deleted, each with its run's tag.
fn live_rows(
    segment: &Segment,
    runs: Vec<(usize, std::ops::Range<usize>)>,
) -> (Vec<usize>, Vec<u32>) {
    let rows = runs.into_iter().flat_map(|(tag, rows)| rows.map(move |row| (tag, row as u32)));
    rows.filter(|(_, row)| !segment.deleted.rows().contains(*row)).unzip()
}

/// Reads one row of the [`VISIT_COLUMNS`].
fn visit_at(columns: &[ArrayRef], row: usize) -> Option<Visit> {
    let text =
        |at: usize| columns[at].is_valid(row).then(|| columns[at].as_string_view().value(row));
    let number = |at: usize| {
        columns[at].is_valid(row).then(|| columns[at].as_primitive::<Int64Type>().value(row))
    };
    Some(Visit {
        visitor: VisitorId(text(0)?.parse().ok()?, text(1)?.parse().ok()?),
        number: number(2)?,
        start: number(3)?,
        place: number(4)?,
        referrer: text(5).map(Arc::from),
        first_referrer: text(6).map(Arc::from),
    })
}
