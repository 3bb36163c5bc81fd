//! A fragment with its expressions made physical, once for all its pieces.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::logical_expr::execution_props::ExecutionProps;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::{ColumnDef, ColumnId};
use skein_storage::columnar::{Aggregation, Column, Frame, LookupTable, Positions, Selection};
use skein_storage::scan::{RowsNeeded, rows_read};
use tokio::sync::OnceCell;

use super::SpliceOptions;
use super::compiler::Compiler;
use super::fragment::Fragment;
use super::input::{CompiledInput, Part};
use super::key::{FragmentKey, LookupKey};
use super::pipeline::{LookupPipeline, LookupSource, Pipeline, PipelineBuilder};
use super::seams::KeyGroupSubset;
use super::slice::{Granularity, Slice, SliceBoundary};

/// With fewer chunks than this, a second core costs more in merging than it saves.
const MIN_CHUNKS_PER_CORE: usize = 64;

pub(super) struct CompiledFragment {
    pub(super) fragment: Fragment,
    pub(super) options: SpliceOptions,
    /// `None` if the cache is neither read nor written.
    pub(super) key: Option<FragmentKey>,
    pub(super) main: Pipeline,
    /// The right side of each input but the first, and its table once that has been read whole.
    lookups: Vec<(LookupPipeline, OnceCell<Arc<LookupTable>>)>,
    /// The stored columns that are read of the first input.
    pub(super) columns: Vec<ColumnDef>,
    /// Of those, the ones that only a seam has to decode. Elsewhere the segment's layout implies them.
    implied: Vec<ColumnId>,
    needed: RowsNeeded,
    pub(super) aggregation: Aggregation,
    /// The schema of a slice's states: the group keys, then each measure's state.
    pub(super) states: SchemaRef,
    /// The output fields of the aggregate that the fragment replaces.
    pub(super) output: Fields,
}

impl CompiledFragment {
    pub(super) fn new(
        fragment: Fragment,
        output: &Fields,
        options: SpliceOptions,
        props: &ExecutionProps,
    ) -> Result<Arc<Self>> {
        let mut builder = PipelineBuilder { fragment: &fragment, props, lookups: Vec::new() };
        let mut grouping = fragment.ops.grouping.clone();
        let main = builder.pipeline(
            0,
            &fragment.ops.steps,
            [&mut grouping.keys, &mut grouping.measures],
        )?;
        let lookups = builder.lookups.into_iter().sorted_by_key(|(input, _)| *input);
        let lookups = lookups.map(|(_, lookup)| (lookup, OnceCell::new())).collect_vec();

        let aggregation = Compiler::new(&main.schema, props)?.aggregation(&grouping, output)?;
        let mut states = output[..aggregation.keys.len()].to_vec();
        for measure in &aggregation.measures {
            states.extend(measure.function.state_fields()?);
        }
        let columns = main.input.stored_columns();
        let implied = columns.iter().filter(|column| fragment.is_implied_by_layout(column));
        let others = lookups.iter().map(|(lookup, _)| &lookup.rows.input).collect_vec();
        let key = options.use_cache.then(|| FragmentKey::new(&fragment.ops, &main.input, &others));
        Ok(Arc::new(Self {
            key: key.filter(|key| !(options.reads_clock && key.has_instant())),
            implied: implied.map(|column| column.id).collect(),
            needed: fragment.rows_needed(),
            states: Arc::new(Schema::new(states)),
            output: output.clone(),
            fragment,
            options,
            main,
            lookups,
            columns,
            aggregation,
        }))
    }

    pub(super) fn is_for_workers(&self) -> bool {
        self.options.distribution.is_some_and(|own| own.mode.sends(self.fragment.rows()))
    }

    /// How many partitions the fragment's leaf claims. One that workers will share claims two, so
    /// that DataFusion plans to bring its states together. The second is empty.
    pub(super) fn partitions(&self) -> usize {
        let main = self.fragment.main();
        let is_divisible = main.key.is_some() || main.segments.len() > 1;
        if is_divisible && self.is_for_workers() { 2 } else { 1 }
    }

    pub(super) fn right_side(&self, input: usize) -> &LookupPipeline {
        &self.lookups[input - 1].0
    }

    /// The pipeline that starts from the input at this position.
    pub(super) fn pipeline(&self, input: usize) -> &Pipeline {
        if input == 0 { &self.main } else { &self.right_side(input).rows }
    }

    /// Whether some join may find several rows for one, as far as the plan shows.
    pub(super) fn may_repeat(&self) -> bool {
        self.lookups.iter().any(|(lookup, _)| lookup.may_repeat)
    }

    /// Whether some join does find several rows for one, which a fragment cannot compute.
    pub(super) async fn repeats(&self) -> Result<bool> {
        for input in 1..self.fragment.inputs.len() {
            if self.right_side(input).may_repeat && !self.lookup(input).await?.is_unique()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How finely to slice. An aggregate that reads the time column is assumed to group by it.
    pub(super) fn granularity(&self) -> Granularity {
        let time = self.fragment.main().def().partition_by;
        let reads_time = self.columns.iter().any(|column| Some(column.id) == time);
        if reads_time && matches!(self.fragment.boundary, SliceBoundary::Anywhere) {
            Granularity::Fine
        } else {
            Granularity::Coarse
        }
    }

    /// Estimates the rows that computing a slice works on.
    pub(super) fn rows_read(&self, slice: &Slice) -> usize {
        /// About the fewest rows of a series in a large segment.
        const SERIES_ROWS: usize = 32;
        let (main, rows) = (self.fragment.main(), slice.rows(self.fragment.main().def()));
        let rows = rows_read(rows, main.def(), &main.filter);
        if self.needed == RowsNeeded::All { rows } else { rows / SERIES_ROWS }
    }

    /// The slice's states, computed on up to `cores` cores.
    pub(super) async fn compute(
        self: &Arc<Self>,
        slice: &Slice,
        cores: usize,
    ) -> Result<Vec<RecordBatch>> {
        let mut parts = Vec::new();
        for (segment, subset) in &slice.parts {
            let part = Part { segment, range: slice.range, thresholds: &self.fragment.thresholds };
            parts.push(match &self.fragment.boundary {
                SliceBoundary::BetweenKeyGroups(time) => {
                    self.read_key_groups(part, subset, time).await?
                }
                _ => self.main.input.read(part, self.needed).await?,
            });
        }
        let is_seam = matches!(slice.parts[0].1, KeyGroupSubset::Listed(_));
        let Selection { frame, chunks } = Selection::concat(parts, &self.main.input.output)?;
        let chunks_per_task = match self.fragment.boundary {
            SliceBoundary::Anywhere => chunks.len().div_ceil(cores).max(MIN_CHUNKS_PER_CORE),
            _ => usize::MAX,
        };
        let mut tasks = Vec::new();
        for chunks in &chunks.into_iter().chunks(chunks_per_task) {
            let (compiled, rows) =
                (self.clone(), Selection { frame: frame.clone(), chunks: chunks.collect() });
            tasks.push(async move {
                let rows = compiled.main.run(rows, !is_seam, &*compiled).await?;
                compiled
                    .aggregation
                    .states(&rows, &compiled.states)
                    .await?
                    .map(Frame::into_batch)
                    .transpose()
            });
        }
        let own = tasks.pop();
        let others = tasks.into_iter().map(SpawnedTask::spawn).collect_vec();
        let last = if let Some(own) = own { own.await? } else { None };
        let mut states = Vec::new();
        for task in others {
            states.extend(task.await??);
        }
        states.extend(last);
        Ok(states)
    }

    /// Reads whole key groups of one segment, with labels in place of the columns that the layout
    /// implies. A visitor's id costs more to decode than everything else that counting visits needs.
    async fn read_key_groups(
        &self,
        part: Part<'_>,
        subset: &KeyGroupSubset,
        time: &ColumnDef,
    ) -> Result<Selection> {
        let (input, Part { segment, range, .. }) = (&self.main.input, part);
        let (reader, def) = (&input.input.source.reader, input.input.def());
        let starts = reader.key_group_starts(def, segment).await?;
        let selected = subset.rows(&starts, reader.key_groups(def, time, segment), range).await?;
        let chunks = reader.restrict(def, segment, selected, range).await?;
        if let KeyGroupSubset::Listed(_) = subset {
            let (recipe, rows) = (input.recipe(part, |_, _| None)?, Positions::concat(&chunks));
            let (len, reads) = (rows.len(), reader.excerpt(segment, &recipe.reads, rows).await?);
            return input.filter(segment, Selection::all(input.frame(recipe, &reads, len))).await;
        }

        let span = chunks.first().zip(chunks.last());
        let mut span = span.map(|(first, last)| first.span().start..last.span().end);
        let recipe = input.recipe(part, |column, _| {
            self.implied.contains(&column.stored.id).then(|| {
                // Labels for one column of the cluster key are enough to distinguish key groups.
                let span = span.take_if(|_| def.cluster_by.contains(&column.stored.id));
                span.map_or_else(Column::blank, |span| starts.labels(span))
            })
        })?;
        let reads = reader.columns(segment, &recipe.reads).await?;
        input
            .filter(
                segment,
                Selection { frame: input.frame(recipe, &reads, segment.rows as usize), chunks },
            )
            .await
    }

    async fn read_whole(input: &CompiledInput) -> Result<Selection> {
        let mut parts = Vec::new();
        for segment in &input.input.segments {
            let part = Part { segment, range: input.input.filter.range, thresholds: &[] };
            parts.push(input.read(part, RowsNeeded::All).await?);
        }
        Selection::concat(parts, &input.output)
    }
}

impl LookupSource for CompiledFragment {
    /// The table of all the input's rows.
    fn lookup(&self, input: usize) -> BoxFuture<'_, Result<Arc<LookupTable>>> {
        let (lookup, table) = &self.lookups[input - 1];
        let find = move || async move {
            let build =
                async { lookup.table(Self::read_whole(&lookup.rows.input).await?, self).await };
            let cache = &self.fragment.main().source.reader.cache;
            match &self.key {
                Some(key) => cache.get_or_compute(LookupKey::new(key, input), build).await,
                None => build.await.map(Arc::new),
            }
        };
        async move { table.get_or_try_init(find).await.cloned() }.boxed()
    }
}

/// What `EXPLAIN` shows.
impl fmt::Display for CompiledFragment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (at, input) in self.fragment.inputs.iter().enumerate() {
            f.write_str(if at > 0 { "; joined to " } else { "" })?;
            input.source.describe(&input.filter, input.segments.len(), f)?;
            let columns = self.pipeline(at).input.stored_columns();
            write!(f, ", columns=[{}]", columns.iter().map(|column| &column.name).join(", "))?;
            match (&input.key, &self.fragment.boundary) {
                (Some(key), _) => write!(f, ", key={}", key.name)?,
                (_, SliceBoundary::BetweenDays) if at == 0 => write!(f, ", regrouped within days")?,
                (_, SliceBoundary::BetweenKeyGroups(_)) if at == 0 => {
                    write!(f, ", regrouped within key groups")?
                }
                _ => {}
            }
        }
        Ok(())
    }
}
