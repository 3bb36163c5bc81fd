//! A table as one snapshot sees it.
//!
//! Each segment is either in a [`Manifest`] or *logged*: listed by the log itself, and so in memory.
//! No two manifests share a day, and a day's logged segments came after those of its manifest. Only
//! logged segments change, so a manifest is removed before any of its own does, which makes them all
//! logged again.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use crate::batches::BatchNames;
use crate::snapshot::fresh_id;
use crate::{
    ALL_DAYS, ColumnId, Day, Days, DeletionVector, Entry, Load, Manifest, Result, Segment,
    SegmentId, TableDef, Totals,
};

/// Orders logged segments: by day, then the version that added them, then order of arrival.
/// Merged segments inherit these three, and the last number keeps their keys distinct.
type SortKey = (Day, u64, u64, u64);

/// A table's definition and contents. Cloning is cheap: successive snapshots share whatever did not
/// change between them.
#[derive(Clone, Debug)]
pub struct Table {
    pub def: Arc<TableDef>,
    /// By their last days.
    manifests: OrdMap<Day, Arc<Manifest>>,
    logged: OrdMap<SortKey, Entry>,
    sort_keys: OrdMap<SegmentId, SortKey>,
    totals: Totals,
    pub(crate) loads: OrdMap<String, Arc<Load>>,
    pub(crate) batches: BatchNames,
    data_id: u64,
    rows_id: u64,
}

/// What is known without reading a manifest.
impl Table {
    /// A table with no rows.
    pub fn new(def: Arc<TableDef>) -> Self {
        let (manifests, logged, sort_keys, totals, loads, batches) = Default::default();
        let (data_id, rows_id) = (fresh_id(), fresh_id());
        Self { def, manifests, logged, sort_keys, totals, loads, batches, data_id, rows_id }
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn is_empty(&self) -> bool {
        self.totals.segments == 0
    }

    /// From the first day that has a segment to the last.
    pub fn days(&self) -> Option<Days> {
        let logged = [self.logged.get_min(), self.logged.get_max()].into_iter().flatten();
        let first = self.manifests.get_min().map(|(_, manifest)| manifest.first_day);
        let last = self.manifests.get_max().map(|(day, _)| *day);
        let ends = logged.map(|(key, _)| key.0).chain(first).chain(last);
        ends.minmax().into_option().map(|(first, last)| first..=last)
    }

    /// Whether the bounds of every segment show that the column has no NULL.
    pub fn has_no_nulls(&self, column: ColumnId) -> bool {
        self.manifests.values().all(|manifest| manifest.without_nulls.contains(&column))
            && self.logged.values().all(|entry| entry.segment.has_no_nulls(column))
    }

    /// The manifests that reach into some days, in order.
    pub fn manifests(&self, days: Days) -> impl Iterator<Item = &Arc<Manifest>> {
        let later = self.manifests.range(*days.start()..).map(|(_, manifest)| manifest);
        later.take_while(move |manifest| !days.is_empty() && manifest.first_day <= *days.end())
    }

    /// The segments of some days that are in no manifest, in the table's order.
    pub fn logged(&self, days: Days) -> impl Iterator<Item = &Entry> {
        let later = self.logged.range((*days.start(), 0, 0, 0)..).map(|(_, entry)| entry);
        later.take_while(move |entry| entry.segment.day <= *days.end())
    }

    pub(crate) fn logged_entry(&self, id: SegmentId) -> Option<&Entry> {
        self.logged.get(self.sort_keys.get(&id)?)
    }

    /// The size of the largest segment.
    pub(crate) fn max_bytes(&self) -> u64 {
        let logged = self.logged.values().map(|entry| entry.segment.bytes);
        self.manifests.values().map(|own| own.max_bytes).chain(logged).max().unwrap_or(0)
    }

    /// An id that changes whenever the segments do, and never repeats within this process.
    pub fn data_id(&self) -> u64 {
        self.data_id
    }

    /// Like [`Self::data_id`], but a merge keeps it.
    pub fn rows_id(&self) -> u64 {
        self.rows_id
    }

    pub fn loads(&self) -> impl Iterator<Item = &Arc<Load>> {
        self.loads.values()
    }

    pub fn load(&self, key: &str) -> Option<&Arc<Load>> {
        self.loads.get(key)
    }

    /// Whether a transaction of this batch name has changed the table.
    pub fn has_batch(&self, name: &str) -> bool {
        self.batches.contains(name)
    }

    /// About how many lines the table's contents take in a checkpoint.
    pub(crate) fn size(&self) -> usize {
        let inline_lines = self.totals.inline_bytes as usize / 1000;
        let listed = self.manifests.len() + self.logged.len();
        listed + inline_lines + self.loads.len() + self.batches.oldest_first.len() / 20
    }
}

/// Finding segments. Each of these reads the manifests that it needs, and is ready at once if they
/// are cached. Segments come in the table's order: by day, and within a day by commit.
impl Table {
    pub async fn segments(&self, days: Days) -> Result<Vec<Arc<Segment>>> {
        self.segments_where(days, |_| true).await
    }

    pub async fn segments_where(
        &self,
        days: Days,
        is_wanted: impl Fn(&Segment) -> bool,
    ) -> Result<Vec<Arc<Segment>>> {
        let entries = self.entries_where(days, |_| true, |entry| is_wanted(&entry.segment)).await?;
        Ok(segments_of(entries))
    }

    pub async fn entries(&self, days: Days) -> Result<Vec<Entry>> {
        self.entries_where(days, |_| true, |_| true).await
    }

    /// A manifest is read only if it `may_have` an entry that is wanted.
    pub async fn entries_where(
        &self,
        days: Days,
        may_have: impl Fn(&Manifest) -> bool,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<Entry>> {
        let manifests = self.manifests(days.clone()).filter(|own| may_have(own)).cloned().collect();
        let read = Manifest::entries_of(manifests).await?;
        let listed = read.iter().flat_map(|entries| within(entries, &days));
        let all = listed.merge_by(self.logged(days.clone()), |a, b| a.segment.day <= b.segment.day);
        Ok(all.filter(|entry| is_wanted(entry)).cloned().collect())
    }

    /// The segment of this day and id.
    pub async fn find(&self, day: Day, id: SegmentId) -> Result<Option<Entry>> {
        match self.logged_entry(id) {
            Some(entry) => Ok(Some(entry.clone())),
            None => {
                let is_it = |entry: &Entry| entry.segment.id == id;
                Ok(self.entries_where(day..=day, |_| true, is_it).await?.pop())
            }
        }
    }

    /// The segments that came from one delivery.
    pub async fn segments_from(&self, origin: &str) -> Result<Vec<Arc<Segment>>> {
        let is_from = |entry: &Entry| entry.segment.origin.as_deref() == Some(origin);
        let found = self.entries_where(ALL_DAYS, |own| own.may_have_origin(origin), is_from);
        Ok(segments_of(found.await?))
    }

    /// The totals of each day. No manifest is cached for them.
    pub async fn totals_by_day(&self) -> Result<BTreeMap<Day, Totals>> {
        let mut days = BTreeMap::<Day, Totals>::new();
        let add = |days: &mut BTreeMap<Day, Totals>, entry: &Entry| {
            *days.entry(entry.segment.day).or_default() += Totals::of(&entry.segment);
        };
        for manifest in self.manifests.values().collect_vec() {
            match manifest.first_day == manifest.last_day {
                true => drop(days.insert(manifest.last_day, manifest.totals)),
                false => manifest.entries_once().await?.iter().for_each(|own| add(&mut days, own)),
            }
        }
        self.logged.values().for_each(|entry| add(&mut days, entry));
        Ok(days)
    }

    /// The segments of some days that were added after `version`.
    pub(crate) async fn added_after(&self, days: Days, version: u64) -> Result<Vec<Arc<Segment>>> {
        let found = self.entries_where(days, |own| own.is_after(version), |e| e.added > version);
        Ok(segments_of(found.await?))
    }
}

fn segments_of(entries: Vec<Entry>) -> Vec<Arc<Segment>> {
    entries.into_iter().map(|entry| entry.segment).collect()
}

fn within<'a>(entries: &'a [Entry], days: &Days) -> &'a [Entry] {
    let later = &entries[entries.partition_point(|entry| entry.segment.day < *days.start())..];
    &later[..later.partition_point(|entry| entry.segment.day <= *days.end())]
}

/// Carrying out actions.
impl Table {
    pub(crate) fn add(&mut self, entry: Entry) {
        (self.data_id, self.rows_id) = (fresh_id(), fresh_id());
        self.insert(entry, fresh_id());
    }

    /// Swaps merged segments in, and returns the removed ones. The rows keep their position among
    /// the day's others, and count as no newer than they were, so a merge makes no writer check its
    /// keys again.
    pub(crate) fn merge(
        &mut self,
        remove: &[SegmentId],
        add: Vec<Arc<Segment>>,
    ) -> Option<Vec<Arc<Segment>>> {
        let &(_, added, arrival, _) =
            remove.iter().filter_map(|id| self.sort_keys.get(id)).max()?;
        let since = remove.iter().filter_map(|id| Some(self.logged_entry(*id)?.since)).min()?;
        self.data_id = fresh_id();
        add.into_iter().for_each(|segment| self.insert(Entry { segment, since, added }, arrival));
        remove.iter().map(|id| Some(self.take_out(*id)?.segment)).collect()
    }

    /// Marks more of a segment's rows as deleted, and returns the segment as it was.
    pub(crate) fn delete_rows(
        &mut self,
        id: SegmentId,
        rows: &DeletionVector,
        version: u64,
    ) -> Option<Arc<Segment>> {
        let entry = self.logged.get_mut(self.sort_keys.get(&id)?)?;
        let deleted = (entry.segment.deleted.rows() | rows.rows()).into();
        let new = Arc::new(Segment { deleted, ..Segment::clone(&entry.segment) });
        self.totals.deleted += new.deleted.len() - entry.segment.deleted.len();
        (entry.since, self.data_id, self.rows_id) = (version, fresh_id(), fresh_id());
        Some(std::mem::replace(&mut entry.segment, new))
    }

    /// Takes a new definition. If earlier ones could not read what is merged under it, no segment
    /// reaches back past it.
    pub(crate) fn redefine(&mut self, def: Arc<TableDef>, version: u64) {
        if !self.def.can_read_merges_of(&def) {
            let dated =
                |(key, old): (&SortKey, &Entry)| (*key, Entry { since: version, ..old.clone() });
            self.logged = self.logged.iter().map(dated).collect();
        }
        self.def = def;
    }

    pub(crate) fn remove(&mut self, id: SegmentId) -> Option<Arc<Segment>> {
        (self.data_id, self.rows_id) = (fresh_id(), fresh_id());
        Some(self.take_out(id)?.segment)
    }

    /// Puts a manifest in the place of the logged segments that it lists. A checkpoint has none such.
    pub(crate) fn add_manifest(&mut self, manifest: Arc<Manifest>) -> Option<()> {
        let listed = self.logged(manifest.days()).filter(|own| own.added <= manifest.id.version);
        let listed: Arc<[Entry]> = listed.cloned().collect();
        if self.manifests(manifest.days()).next().is_some()
            || ![0, manifest.totals.segments].contains(&(listed.len() as u64))
        {
            return None;
        }
        if !listed.is_empty() {
            manifest.keep(listed).iter().for_each(|entry| drop(self.take_out(entry.segment.id)));
        }
        self.totals += manifest.totals;
        self.manifests.insert(manifest.last_day, manifest);
        Some(())
    }

    /// Logs the segments of the manifest that has this day. It must have been pinned.
    pub(crate) fn remove_manifest(&mut self, day: Day) -> Option<()> {
        let manifest = self.manifests(day..=day).next()?.clone();
        let entries = manifest.cached()?;
        self.manifests.remove(&manifest.last_day);
        self.totals -= manifest.totals;
        entries.iter().for_each(|entry| self.insert(entry.clone(), fresh_id()));
        Some(())
    }

    fn insert(&mut self, entry: Entry, arrival: u64) {
        let sort_key = (entry.segment.day, entry.added, arrival, fresh_id());
        self.totals += Totals::of(&entry.segment);
        self.sort_keys.insert(entry.segment.id, sort_key);
        self.logged.insert(sort_key, entry);
    }

    fn take_out(&mut self, id: SegmentId) -> Option<Entry> {
        let entry = self.logged.remove(&self.sort_keys.remove(&id)?)?;
        self.totals -= Totals::of(&entry.segment);
        Some(entry)
    }
}
