//! The points of many series, gathered from rows that come in any order.
//!
//! Rows come in long runs of one series. So a batch is copied whole, and a series notes where its
//! pieces lie: growing a list for each series would copy every point several times.

use std::ops;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{Float64Type, TimestampMicrosecondType};
use hashbrown::HashMap;
use skein_base::error::{Result, bail};

use super::point::{Point, check_size, within};
use super::tags::Tags;
use super::time::{Range, check_horizon};

/// Some points of one block.
type Piece = (usize, ops::Range<usize>);

/// Series in the order of their metrics and tags.
#[derive(Default)]
pub struct PointSet {
    blocks: Vec<Vec<Point>>,
    series: Vec<(Arc<str>, Tags, Vec<Piece>)>,
}

impl PointSet {
    pub fn series_count(&self) -> usize {
        self.series.len()
    }

    pub fn point_count(&self) -> usize {
        self.blocks.iter().map(Vec::len).sum()
    }

    /// The metric and tags of one series.
    pub fn name(&self, series: usize) -> (&Arc<str>, &Tags) {
        (&self.series[series].0, &self.series[series].1)
    }

    /// Sets `points` to those of one series, in order of time.
    pub fn read(&self, series: usize, points: &mut Vec<Point>) -> Result<()> {
        points.clear();
        let mut is_sorted = true;
        for (block, rows) in &self.series[series].2 {
            let piece = &self.blocks[*block][rows.clone()];
            is_sorted &= points.last().is_none_or(|last| last.time < piece[0].time);
            points.extend_from_slice(piece);
        }
        if is_sorted {
            return Ok(());
        }
        points.sort_by_key(|point| point.time);
        if let Some([point, _]) = points.array_windows().find(|[a, b]| a.time == b.time) {
            let (metric, tags) = self.name(series);
            bail!(
                CardinalityViolation,
                "series {metric} {tags} has more than one value at {}: group its rows by time",
                chrono::DateTime::from_timestamp_micros(point.time).unwrap_or_default()
            );
        }
        Ok(())
    }
}

pub struct PointSetBuilder {
    /// The name of every series, unless the rows have names.
    name: Option<Arc<str>>,
    /// What a NULL value becomes.
    null: f64,
    /// If set, of the points beyond this range only the nearest are kept.
    near: Option<Range>,
    blocks: Vec<Vec<Point>>,
    pieces: HashMap<String, HashMap<String, Vec<Piece>>>,
    points: usize,
    other_bytes: usize,
}

impl PointSetBuilder {
    pub fn new(name: Option<&str>, null: f64, near: Option<Range>) -> Self {
        let (blocks, pieces, points, other_bytes) = Default::default();
        Self { name: name.map(Arc::from), null, near, blocks, pieces, points, other_bytes }
    }

    pub fn bytes(&self) -> usize {
        self.points * size_of::<Point>() + self.other_bytes
    }

    /// Adds rows of time, value, tags and, unless all have one name, name.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut block = self.points_of(batch)?;
        let tags = batch.column(2).as_string_view();
        let names = self.name.is_none().then(|| batch.column(3).as_string_view());
        let (mut start, mut kept, mut tags_end) = (0, 0, 0);
        while start < block.len() {
            let name_end = names.map_or(block.len(), |names| run_end(names, start));
            let name = names.and_then(|names| text(names, start)).unwrap_or_default();
            let by_tags = self.pieces.entry_ref(name).or_default();
            while start < name_end {
                if start == tags_end {
                    tags_end = run_end(tags, start);
                }
                let pairs = block[start..tags_end.min(name_end)].array_windows();
                let end = start + 1 + pairs.take_while(|[a, b]| a.time < b.time).count();
                let run = &block[start..end];
                let near = self.near.map_or(0..run.len(), |range| within(run, range, 2, 1));
                if kept != start + near.start {
                    block.copy_within(start + near.start..start + near.end, kept);
                }
                let tags = text(tags, start).unwrap_or("{}");
                let pieces = by_tags.entry_ref(tags).or_default();
                // A new series' text is held twice by the end, with its entries.
                self.other_bytes +=
                    size_of::<Piece>() + if pieces.is_empty() { 2 * tags.len() + 200 } else { 0 };
                pieces.push((self.blocks.len(), kept..kept + near.len()));
                (start, kept) = (end, kept + near.len());
            }
        }
        block.truncate(kept);
        block.shrink_to_fit();
        self.blocks.push(block);
        self.points += kept;
        check_size(self.points)
    }

    fn points_of(&self, batch: &RecordBatch) -> Result<Vec<Point>> {
        let times = batch.column(0).as_primitive::<TimestampMicrosecondType>();
        if times.null_count() > 0 {
            bail!(NullValueNotAllowed, "a point of a series must have a time");
        }
        // No time is further from 0 than all their bits together.
        let bits = times.values().iter().fold(0, |bits, time| bits | time.unsigned_abs());
        if i64::try_from(bits).map_or(true, |bits| check_horizon(bits).is_err()) {
            times.values().iter().try_for_each(|time| check_horizon(*time).map(drop))?;
        }
        let values = batch.column(1).as_primitive::<Float64Type>();
        let rows = times.values().iter().zip(values.values());
        let mut points: Vec<_> = rows.map(|(&time, &value)| Point { time, value }).collect();
        if let Some(nulls) = values.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| points[row].value = self.null);
        }
        Ok(points)
    }

    /// Series whose tags are equal once they are `normalized` become one.
    pub fn finish(self, normalized: impl Fn(Tags) -> Tags) -> Result<PointSet> {
        let mut series = Vec::new();
        for (name, by_tags) in self.pieces {
            let name = self.name.clone().unwrap_or_else(|| name.into());
            for (tags, pieces) in by_tags {
                series.push((name.clone(), normalized(Tags::parse(&tags)?), pieces));
            }
        }
        series.sort_unstable_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        series.dedup_by(|same, kept| {
            let is_same = (&same.0, &same.1) == (&kept.0, &kept.1);
            if is_same {
                kept.2.append(&mut same.2);
            }
            is_same
        });
        for (.., pieces) in &mut series {
            pieces.sort_by_key(|(block, rows)| self.blocks[*block][rows.start].time);
        }
        Ok(PointSet { blocks: self.blocks, series })
    }
}

fn text(texts: &StringViewArray, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.value(row))
}

/// The first row from `first` on that has another text, or the number of rows.
fn run_end(texts: &StringViewArray, first: usize) -> usize {
    let (views, mut end) = (texts.views(), first);
    while end < views.len() && text(texts, end) == text(texts, first) {
        let same = views[end..].iter().take_while(|view| **view == views[end]);
        end += if texts.null_count() > 0 { 1 } else { same.count() };
    }
    end
}
