//! Compiles a fragment to physical expressions, and computes the states of one slice with them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, NullArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_expr::{PhysicalExprRef, create_physical_exprs};
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::{data_type, field};
use skein_catalog::{ColumnDef, ColumnId, Segment, TableDef};
use skein_storage::columnar::{
    Aggregation, Column, Frame, Measure, Positions, Selection, Window, WindowOutput, arrange,
};
use skein_storage::scan::{KeyGroupStarts, TimeRange};

use super::barrier::{all_parts, is_leakproof};
use super::count_distinct;
use super::fragment::{DAY_START, Fragment, Grouping, Regrouping, RegroupingOp};
use super::seams::KeyGroupSubset;
use super::slice::{Granularity, Slice, SliceBoundary};

/// With fewer chunks than this, a second core costs more in merging than it saves.
const MIN_CHUNKS_PER_CORE: usize = 64;

/// A fragment with its expressions made physical, once for all its slices.
pub(super) struct CompiledFragment {
    pub(super) fragment: Fragment,
    /// The stored columns that the fragment reads.
    pub(super) columns: Vec<ColumnDef>,
    /// The columns that only a seam has to decode. In other slices the segment's layout implies
    /// them.
    implied: Vec<ColumnId>,
    input: SchemaRef,
    conditions: Vec<PhysicalExprRef>,
    regroup: Option<CompiledRegrouping>,
    pub(super) aggregation: Aggregation,
    /// The schema of the aggregation's input.
    pub(super) aggregation_input: SchemaRef,
    /// The schema of a slice's states: the group keys, then each measure's state.
    pub(super) states: SchemaRef,
    /// The output fields of the aggregate that the fragment replaces.
    pub(super) output: Fields,
}

struct CompiledRegrouping {
    operator: RegroupingOperator,
    schema: SchemaRef,
    conditions: Vec<PhysicalExprRef>,
}

enum RegroupingOperator {
    Aggregate(Aggregation),
    /// `is_stored_order` says that one segment's rows need no sorting.
    Window {
        window: Window,
        order_by: Vec<usize>,
        is_stored_order: bool,
    },
}

impl CompiledFragment {
    pub(super) fn new(fragment: Fragment, output: &Fields, props: &ExecutionProps) -> Result<Self> {
        let def = &fragment.source.table.def;
        let columns = fragment.columns();
        let input = input_schema(def, &columns);
        let over_table = Compiler::new(&input, props)?;
        let regroup = fragment
            .ops
            .regrouping
            .as_ref()
            .map(|regrouping| over_table.regroup(regrouping, fragment.is_in_stored_order()))
            .transpose()?;

        let aggregation_input = regroup.as_ref().map_or(&input, |regroup| &regroup.schema).clone();
        let aggregation = Compiler::new(&aggregation_input, props)?
            .aggregation(&fragment.ops.grouping, output)?;
        let mut states = output[..aggregation.keys.len()].to_vec();
        for measure in &aggregation.measures {
            states.extend(measure.function.state_fields()?);
        }
        let conditions = over_table.exprs(&fragment.filter.conditions)?;
        let implied = columns.iter().filter(|column| fragment.is_implied_by_layout(column));
        Ok(Self {
            implied: implied.map(|column| column.id).collect(),
            states: Arc::new(Schema::new(states)),
            output: output.clone(),
            fragment,
            columns,
            input,
            conditions,
            regroup,
            aggregation,
            aggregation_input,
        })
    }

    /// How finely to slice. An aggregate that reads the time column is assumed to group by it.
    pub(super) fn granularity(&self) -> Granularity {
        let time = self.fragment.source.table.def.partition_by;
        let reads_time = self.columns.iter().any(|column| Some(column.id) == time);
        if reads_time && matches!(self.fragment.boundary, SliceBoundary::Anywhere) {
            Granularity::Fine
        } else {
            Granularity::Coarse
        }
    }

    /// The positions of the filter's conditions that some row of the slice may fail.
    pub(super) fn undecided_conditions<'a>(
        &'a self,
        slice: &'a Slice,
    ) -> impl Iterator<Item = usize> + 'a {
        let holds = |index| {
            slice.parts.iter().all(|(segment, _)| self.fragment.filter.holds(index, segment))
        };
        (0..self.conditions.len()).filter(move |&index| !holds(index))
    }

    /// The slice's states, computed on up to `cores` cores.
    pub(super) async fn compute(
        self: &Arc<Self>,
        slice: &Slice,
        cores: usize,
    ) -> Result<Vec<RecordBatch>> {
        let mut parts = Vec::new();
        for (segment, subset) in &slice.parts {
            parts.push(self.read(segment, subset, slice.range).await?);
        }
        if let Some(regroup) = &self.regroup {
            let is_contiguous = matches!(slice.parts[..], [(_, ref subset)] if !matches!(subset, KeyGroupSubset::Listed(_)));
            let rows = match is_contiguous {
                true => parts.swap_remove(0),
                false => Selection::all(Selection::concat(&parts, self.input.clone())?),
            };
            let mut rows = regroup.apply(rows, is_contiguous).await?;
            let ops = &self.fragment.ops;
            let conditions = ops.regrouping.iter().flat_map(|regrouping| &regrouping.conditions);
            for (condition, compiled) in conditions.zip(&regroup.conditions) {
                // With no rows, the frame may lack the regrouping's columns.
                if rows.chunks.is_empty() {
                    break;
                }
                rows = self.shown_to([condition], rows)?;
                rows.filter(compiled).await?;
            }
            let rows = self.shown_to(ops.grouping.exprs(), rows)?;
            return Ok(Vec::from_iter(self.aggregate(&rows).await?));
        }

        let mut tasks = Vec::new();
        for Selection { frame, chunks } in parts {
            let chunks_per_task = chunks.len().div_ceil(cores).max(MIN_CHUNKS_PER_CORE);
            for chunks in &chunks.into_iter().chunks(chunks_per_task) {
                let (compiled, rows) =
                    (self.clone(), Selection { frame: frame.clone(), chunks: chunks.collect() });
                tasks.push(SpawnedTask::spawn(async move { compiled.aggregate(&rows).await }));
            }
        }
        let mut states = Vec::new();
        for task in tasks {
            states.extend(task.await??);
        }
        Ok(states)
    }

    /// The rows of one segment that are in the slice and pass the filter.
    async fn read(
        &self,
        segment: &Segment,
        subset: &KeyGroupSubset,
        range: TimeRange,
    ) -> Result<Selection> {
        let Fragment { source, filter, boundary, .. } = &self.fragment;
        let (reader, def) = (&source.reader, &source.table.def);
        let within = |rows| reader.restrict(def, segment, rows, range);
        let mut rows = match boundary {
            SliceBoundary::BetweenKeyGroups(time) => {
                let starts = reader.key_group_starts(def, segment).await?;
                let selected =
                    subset.rows(&starts, reader.key_groups(def, time, segment), range).await?;
                let chunks = within(selected).await?;
                match subset {
                    KeyGroupSubset::Listed(_) => Selection::all(
                        reader.excerpt(segment, &self.columns, Positions::concat(&chunks)).await?,
                    ),
                    _ => self.read_key_groups(segment, &starts, chunks).await?,
                }
            }
            _ => {
                let frame = reader.frame(segment, &self.columns).await?;
                Selection {
                    chunks: within(Positions::chunks(0..frame.len).collect()).await?,
                    frame,
                }
            }
        };
        rows.frame.columns.push(Column::constant(day_start(def, segment)?));
        rows.frame.schema = self.input.clone();
        for (index, condition) in self.conditions.iter().enumerate() {
            if !filter.holds(index, segment) {
                rows = self.shown_to([&filter.conditions[index]], rows)?;
                rows.filter(condition).await?;
            }
        }
        self.shown_to(self.fragment.ops.inputs(), rows)
    }

    /// `rows` as `exprs` may see them. Behind a security barrier, only a leakproof expression may
    /// be evaluated for the values of other rows: the running time of another could tell of them.
    fn shown_to<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
        rows: Selection,
    ) -> Result<Selection> {
        let is_harmless =
            |part: &Expr| is_leakproof(part) || matches!(part, Expr::AggregateFunction(_));
        let is_harmless = |expr| all_parts(expr, is_harmless);
        if !self.fragment.has_barrier || exprs.into_iter().all(is_harmless) {
            return Ok(rows);
        }
        rows.isolated()
    }

    /// Reads whole key groups of one segment, with labels in place of the columns that the layout
    /// implies. A visitor's id costs more to decode than everything else that counting visits
    /// needs.
    async fn read_key_groups(
        &self,
        segment: &Segment,
        starts: &KeyGroupStarts,
        chunks: Vec<Positions>,
    ) -> Result<Selection> {
        let source = &self.fragment.source;
        let read = self.columns.iter().filter(|column| !self.implied.contains(&column.id));
        let mut frame = source.reader.frame(segment, &read.cloned().collect_vec()).await?;
        let span = chunks.first().zip(chunks.last());
        let mut span = span.map(|(first, last)| first.span().start..last.span().end);
        for (position, column) in self.columns.iter().enumerate() {
            if self.implied.contains(&column.id) {
                // Labels for one column of the cluster key are enough to distinguish key groups.
                let span = span.take_if(|_| source.table.def.cluster_by.contains(&column.id));
                let blank = || Column::constant(Arc::new(NullArray::new(1)));
                frame.columns.insert(position, span.map_or_else(blank, |span| starts.labels(span)));
            }
        }
        Ok(Selection { frame, chunks })
    }

    async fn aggregate(&self, rows: &Selection) -> Result<Option<RecordBatch>> {
        if rows.chunks.is_empty() {
            return Ok(None);
        }
        let (columns, len) = self.aggregation.states(rows).await?;
        Frame { schema: self.states.clone(), columns, len }
            .batch(&Positions::Range(0..len))
            .map(Some)
    }
}

impl CompiledRegrouping {
    async fn apply(&self, mut rows: Selection, is_contiguous: bool) -> Result<Selection> {
        if rows.chunks.is_empty() {
            return Ok(rows);
        }
        let (columns, len) = match &self.operator {
            RegroupingOperator::Aggregate(aggregation) => aggregation.values(&rows).await?,
            RegroupingOperator::Window { window, order_by, is_stored_order } => {
                if !(is_contiguous && *is_stored_order) {
                    let frame = rows.frame.select(&Positions::concat(&rows.chunks))?;
                    let columns = |indexes: &[usize]| {
                        indexes.iter().map(|&i| frame.columns[i].clone()).collect_vec()
                    };
                    let order = arrange(
                        frame.len,
                        &columns(&window.partition_by),
                        &columns(order_by),
                        None,
                    )?;
                    rows = Selection { frame, chunks: vec![Positions::List(order)] };
                }
                window.evaluate(&rows)?
            }
        };
        Ok(Selection::all(Frame { schema: self.schema.clone(), columns, len }))
    }
}

/// The schema of a fragment's input: the stored `columns`, then [`DAY_START`].
pub(super) fn input_schema(table: &TableDef, columns: &[ColumnDef]) -> SchemaRef {
    let day_start = Field::new(DAY_START, time_type(table), false);
    Arc::new(Schema::new(columns.iter().map(field).chain([day_start]).collect::<Fields>()))
}

/// The value of [`DAY_START`] in a segment.
pub(super) fn day_start(table: &TableDef, segment: &Segment) -> Result<ArrayRef> {
    let micros =
        segment.day.unwrap_or_default().and_time(Default::default()).and_utc().timestamp_micros();
    Ok(cast(&Int64Array::from(vec![micros]), &time_type(table))?)
}

fn time_type(table: &TableDef) -> DataType {
    TimeRange::column(table).map_or(DataType::Int64, |time| data_type(&time.column_type))
}

/// Makes expressions over one schema physical.
struct Compiler<'a> {
    schema: DFSchema,
    props: &'a ExecutionProps,
}

impl<'a> Compiler<'a> {
    fn new(schema: &SchemaRef, props: &'a ExecutionProps) -> Result<Self> {
        Ok(Self { schema: DFSchema::try_from(schema.clone())?, props })
    }

    fn exprs(&self, exprs: &[Expr]) -> Result<Vec<PhysicalExprRef>> {
        Ok(create_physical_exprs(exprs, &self.schema, self.props, &Default::default())?)
    }

    fn aggregation(&self, grouping: &Grouping, output: &[Arc<Field>]) -> Result<Aggregation> {
        let context = Default::default();
        let measures =
            grouping.measures.iter().zip(&output[grouping.keys.len()..]).map(|(measure, field)| {
                let measure = count_distinct::substitute(measure.clone())?.data;
                let builder = LoweredAggregateBuilder::new(
                    &measure,
                    &self.schema,
                    self.schema.as_arrow(),
                    self.props,
                    &context,
                );
                let lowered = builder.with_name(field.name()).build()?;
                Ok(Measure { function: lowered.aggregate, filter: lowered.filter })
            });
        Ok(Aggregation {
            keys: self.exprs(&grouping.keys)?,
            measures: measures.collect::<Result<_>>()?,
        })
    }

    fn regroup(
        &self,
        regrouping: &Regrouping,
        is_stored_order: bool,
    ) -> Result<CompiledRegrouping> {
        let operator = match &regrouping.operation {
            RegroupingOp::Aggregate(grouping) => {
                RegroupingOperator::Aggregate(self.aggregation(grouping, &regrouping.fields)?)
            }
            RegroupingOp::Window { partition_by, order_by, outputs } => {
                let outputs = outputs.iter().map(|output| match output {
                    WindowOutput::Shifted(value, by) => Ok(WindowOutput::Shifted(
                        self.exprs(std::slice::from_ref(value))?.swap_remove(0),
                        *by,
                    )),
                    WindowOutput::RowNumber => Ok(WindowOutput::RowNumber),
                });
                let window = Window {
                    partition_by: self.positions(partition_by)?,
                    outputs: outputs.collect::<Result<_>>()?,
                };
                RegroupingOperator::Window {
                    window,
                    order_by: self.positions(order_by)?,
                    is_stored_order,
                }
            }
        };
        let schema = Arc::new(Schema::new(regrouping.fields.clone()));
        Ok(CompiledRegrouping {
            operator,
            conditions: Self::new(&schema, self.props)?.exprs(&regrouping.conditions)?,
            schema,
        })
    }

    fn positions(&self, columns: &[Expr]) -> Result<Vec<usize>> {
        let columns = columns.iter().filter_map(Expr::try_as_col);
        Ok(columns.map(|column| self.schema.index_of_column(column)).try_collect()?)
    }
}
