//! One table that a fragment reads, and the frames that its segments give.
//!
//! Where it can, an expression is made to read something cheaper than the stored column: a part of a
//! JSON value that was extracted before, or the minute or the day in place of the time.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, new_empty_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ident};
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;
use skein_base::error::{Result, error};
use skein_base::types::{data_type, field};
use skein_catalog::{ColumnDef, Segment, TableDef};
use skein_functions::{
    WHOLE_MINUTE_OFFSETS_SINCE, depends_only_on_minute, depends_only_on_utc_day,
};
use skein_storage::columnar::{Column, Frame, Positions, Selection};
use skein_storage::scan::{
    Condition, Derivation, RowsNeeded, ScanColumn, ScanFilter, SegmentTable, TimeRange,
};

use super::barrier::is_leakproof_call;
use super::ops::internal_name;
use super::thresholds;

#[derive(Clone)]
pub(super) struct Input {
    pub(super) source: SegmentTable,
    pub(super) filter: Arc<ScanFilter>,
    /// The segments that `filter` does not prune.
    pub(super) segments: Vec<Arc<Segment>>,
    /// The column by which the rows are partitioned, if the fragment is divided by key. Without one,
    /// an input on the right of a join is read whole, as a lookup table.
    pub(super) key: Option<ColumnDef>,
}

impl Input {
    /// An input whose segments are yet to be found.
    pub(super) fn new(source: SegmentTable, conjuncts: Vec<Expr>) -> Self {
        let filter = Arc::new(ScanFilter::new(&source.table.def, conjuncts));
        Self { source, filter, segments: Vec::new(), key: None }
    }

    pub(super) fn def(&self) -> &TableDef {
        &self.source.table.def
    }

    /// The times that a segment holds.
    pub(super) fn extent(&self, segment: &Segment) -> TimeRange {
        TimeRange::of(segment, self.def())
    }

    /// About how many rows are in range.
    pub(super) fn rows(&self) -> usize {
        self.segments.iter().map(|segment| self.filter.range.rows_of(segment, self.def())).sum()
    }
}

/// Where a column of an input's frames comes from.
#[derive(Clone, PartialEq)]
pub(super) enum Source {
    Segment(ScanColumn),
    /// The start of the segment's day, so that a function of the day is evaluated once.
    DayStart,
    /// Whether the time has reached the fragment's threshold at this position.
    Threshold(usize),
}

/// Rewrites expressions over a table to read derived columns, and keeps a list of those.
pub(super) struct Deriver<'a> {
    input: &'a Input,
    time: Option<(&'a ColumnDef, Expr)>,
    has_whole_minutes: bool,
    derived: RefCell<Vec<(Field, Source)>>,
}

impl<'a> Deriver<'a> {
    pub(super) fn new(input: &'a Input) -> Self {
        let first = input.segments.iter().map(|segment| input.extent(segment).start).min();
        Self {
            input,
            time: TimeRange::column(input.def()).map(|time| (time, ident(&time.name))),
            has_whole_minutes: first.is_none_or(|first| first >= WHOLE_MINUTE_OFFSETS_SINCE),
            derived: RefCell::default(),
        }
    }

    pub(super) fn rewrite(&self, expr: &Expr) -> Result<Expr> {
        let rewritten = expr.clone().transform_down(|part| {
            Ok(match self.cheaper(&part)? {
                Some(cheaper) => Transformed::new(cheaper, true, TreeNodeRecursion::Jump),
                None => Transformed::no(part),
            })
        });
        Ok(rewritten?.data)
    }

    fn cheaper(&self, expr: &Expr) -> Result<Option<Expr>> {
        let Expr::ScalarFunction(call) = expr else { return Ok(None) };
        if let Some((field, column)) = ScanColumn::of_json_path(expr, self.input.def())? {
            return Ok(Some(self.column(field, Source::Segment(column))));
        }
        let Some((stored, time)) = &self.time else { return Ok(None) };
        let source = if depends_only_on_utc_day(call) && call.args.contains(time) {
            Source::DayStart
        } else if self.has_whole_minutes && depends_only_on_minute(expr, time) {
            let derivation = Some(Derivation::Minute);
            Source::Segment(ScanColumn { stored: (*stored).clone(), derivation })
        } else {
            return Ok(None);
        };
        let coarse = self.column(field(stored), source);
        let replace = |part| {
            Ok(if part == *time { Transformed::yes(coarse.clone()) } else { Transformed::no(part) })
        };
        Ok(Some(expr.clone().transform_up(replace)?.data))
    }

    fn column(&self, like: Field, source: Source) -> Expr {
        let mut derived = self.derived.borrow_mut();
        let at = derived.iter().position(|(_, known)| *known == source).unwrap_or_else(|| {
            let name = internal_name(format_args!("derived{}", derived.len()));
            derived.push((like.with_name(name), source));
            derived.len() - 1
        });
        ident(derived[at].0.name())
    }

    /// The column that a rewritten expression names.
    pub(super) fn resolve(&self, name: &str) -> Result<(Field, Source)> {
        let derived =
            || self.derived.borrow().iter().find(|(field, _)| field.name() == name).cloned();
        let stored = self.input.def().column(name);
        let stored = stored.map(|column| (field(column), Source::Segment(column.clone().into())));
        let threshold = || {
            let at = thresholds::position_of(name)?;
            Some((Field::new(name, DataType::Boolean, false), Source::Threshold(at)))
        };
        stored
            .or_else(derived)
            .or_else(threshold)
            .ok_or_else(|| error!(InternalError, "no column {name}"))
    }
}

/// An input with its conditions made physical.
pub(super) struct CompiledInput {
    pub(super) input: Input,
    /// The columns that the steps read, and then those that only conditions do.
    sources: Vec<Source>,
    schema: SchemaRef,
    /// The schema of the columns that the steps read.
    pub(super) output: SchemaRef,
    /// One for each of the filter's.
    conditions: Vec<Condition>,
}

/// Which rows of a segment are read.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) segment: &'a Segment,
    pub(super) range: TimeRange,
    pub(super) thresholds: &'a [i64],
}

/// What must be read of a segment to make its frame.
pub(super) struct FrameRecipe {
    pub(super) reads: Vec<ScanColumn>,
    columns: Vec<ColumnRecipe>,
}

enum ColumnRecipe {
    Ready(Column),
    /// By its position among the reads.
    Read(usize),
    TimeSince(usize, i64),
}

impl CompiledInput {
    /// `outputs` are the names that the steps read, after `deriver` has rewritten them.
    pub(super) fn new(
        deriver: &Deriver,
        outputs: &[String],
        has_barrier: bool,
        props: &ExecutionProps,
    ) -> Result<Self> {
        let input = deriver.input.clone();
        let conditions = input.filter.conditions.iter().map(|condition| deriver.rewrite(condition));
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        let tested =
            conditions.iter().flat_map(Expr::column_refs).map(|column| &column.name).sorted();
        let columns = outputs.iter().chain(tested).unique().map(|name| deriver.resolve(name));
        let (fields, sources): (Vec<_>, Vec<_>) = columns.process_results(|all| all.unzip())?;
        let schema = Arc::new(Schema::new(Fields::from(fields)));
        let planned = DFSchema::try_from(schema.clone())?;
        let compile = |condition: &Expr| {
            let expr = create_physical_expr(condition, &planned, props, &Default::default())?;
            Ok(Condition::new(expr, has_barrier && !is_leakproof_call(condition)))
        };
        let conditions = conditions.iter().map(compile).collect::<Result<_>>()?;
        let output = Arc::new(Schema::new(&schema.fields()[..outputs.len()]));
        Ok(Self { input, sources, schema, output, conditions })
    }

    /// The stored columns that may be read, in the table's order.
    pub(super) fn stored_columns(&self) -> Vec<ColumnDef> {
        let ids = self.sources.iter().filter_map(|source| match source {
            Source::Segment(column) => Some(column.stored.id),
            Source::DayStart | Source::Threshold(_) => None,
        });
        let ids: hashbrown::HashSet<_> = ids.collect();
        self.input.def().columns.iter().filter(|column| ids.contains(&column.id)).cloned().collect()
    }

    /// The conditions that some row of the segment may fail.
    fn undecided(&self, segment: &Segment) -> Vec<&Condition> {
        self.input.filter.undecided(&self.conditions, segment)
    }

    /// `known` may give a column that then need not be read. It is told whether a condition reads it.
    pub(super) fn recipe(
        &self,
        part: Part,
        known: impl FnMut(&ScanColumn, bool) -> Option<Column>,
    ) -> Result<FrameRecipe> {
        self.recipe_for(&self.undecided(part.segment), part, known)
    }

    fn recipe_for(
        &self,
        conditions: &[&Condition],
        Part { segment, range, thresholds }: Part,
        mut known: impl FnMut(&ScanColumn, bool) -> Option<Column>,
    ) -> Result<FrameRecipe> {
        let tested = conditions.iter().flat_map(|condition| &condition.columns).collect_vec();
        let (extent, def) = (range.intersection(self.input.extent(segment)), self.input.def());
        let mut recipe = FrameRecipe { reads: Vec::new(), columns: Vec::new() };
        for (at, source) in self.sources.iter().enumerate() {
            let is_tested = tested.contains(&&at);
            let column = match source {
                _ if at >= self.output.fields().len() && !is_tested => {
                    ColumnRecipe::Ready(Column::blank())
                }
                Source::Segment(column) => match known(column, is_tested) {
                    Some(known) => ColumnRecipe::Ready(known),
                    None => ColumnRecipe::Read(recipe.read(column)),
                },
                Source::DayStart => ColumnRecipe::Ready(Column::constant(day_start(def, segment)?)),
                &Source::Threshold(at) => {
                    match (thresholds::within(thresholds[at], extent), TimeRange::column(def)) {
                        (since @ (i64::MIN | i64::MAX), _) | (since, None) => {
                            let is_reached = BooleanArray::from(vec![since == i64::MIN]);
                            ColumnRecipe::Ready(Column::constant(Arc::new(is_reached)))
                        }
                        (since, Some(time)) => {
                            ColumnRecipe::TimeSince(recipe.read(&time.clone().into()), since)
                        }
                    }
                }
            };
            recipe.columns.push(column);
        }
        Ok(recipe)
    }

    /// The frame of `len` rows that a recipe's `reads` make.
    pub(super) fn frame(&self, recipe: FrameRecipe, reads: &[Column], len: usize) -> Frame {
        let columns = recipe.columns.into_iter().map(|column| match column {
            ColumnRecipe::Ready(column) => column,
            ColumnRecipe::Read(at) => reads[at].clone(),
            ColumnRecipe::TimeSince(at, since) => {
                let is_reached = reads[at].is_between(&Positions::Range(0..len), since, i64::MAX);
                Column::plain(Arc::new(BooleanArray::from(is_reached)))
            }
        });
        Frame { schema: self.schema.clone(), columns: columns.collect(), len }
    }

    /// Keeps the `rows` of a segment's frame that pass the conditions, and the columns that the steps
    /// read.
    pub(super) async fn filter(&self, segment: &Segment, rows: Selection) -> Result<Selection> {
        self.filter_by(self.undecided(segment), rows).await
    }

    async fn filter_by(
        &self,
        conditions: Vec<&Condition>,
        mut rows: Selection,
    ) -> Result<Selection> {
        for condition in conditions {
            match condition.is_isolated {
                true => rows.filter_isolated(&condition.expr).await?,
                false => rows.filter(&condition.expr).await?,
            }
        }
        rows.frame.columns.truncate(self.output.fields().len());
        rows.frame.schema = self.output.clone();
        Ok(rows)
    }

    /// The rows of a part that pass the conditions, in stored order. It has at least those that are
    /// `needed`.
    pub(super) async fn read(&self, part: Part<'_>, mut needed: RowsNeeded) -> Result<Selection> {
        let (reader, def, Part { segment, range, .. }) =
            (&self.input.source.reader, self.input.def(), part);
        let (mut conditions, len) = (self.undecided(segment), segment.rows as usize);
        let column = |at: usize| match &self.sources[at] {
            Source::Segment(column) => Some(column),
            Source::DayStart | Source::Threshold(_) => None,
        };
        let found = reader
            .find_series(def, segment, &mut conditions, (&self.schema, column), needed)
            .await?;
        if !conditions.is_empty() {
            needed = RowsNeeded::All;
        }
        let recipe = self.recipe_for(&conditions, part, |_, _| None)?;
        let chunks = match found {
            Some(series) if needed == RowsNeeded::Any => {
                let (chunks, mut reads) = (series.present(range).await?, Vec::new());
                for column in &recipe.reads {
                    reads.push(series.column(column).await?);
                }
                let frame = self.frame(recipe, &reads, series.column_len());
                return self.filter_by(conditions, Selection { frame, chunks }).await;
            }
            Some(series) => series.rows(range, needed).await?,
            None => {
                reader.restrict(def, segment, Positions::chunks(0..len).collect(), range).await?
            }
        };
        if chunks.is_empty() {
            let nothing = |field: &FieldRef| Column::plain(new_empty_array(field.data_type()));
            let columns = self.output.fields().iter().map(nothing).collect();
            return Ok(Selection::all(Frame { schema: self.output.clone(), columns, len: 0 }));
        }
        let reads = reader.columns(segment, &recipe.reads).await?;
        self.filter_by(conditions, Selection { frame: self.frame(recipe, &reads, len), chunks })
            .await
    }
}

impl FrameRecipe {
    /// Adds a column to be read, and returns its position.
    pub(super) fn read(&mut self, column: &ScanColumn) -> usize {
        self.reads.iter().position(|known| known == column).unwrap_or_else(|| {
            self.reads.push(column.clone());
            self.reads.len() - 1
        })
    }
}

/// The value of [`Source::DayStart`] in a segment.
pub(super) fn day_start(table: &TableDef, segment: &Segment) -> Result<ArrayRef> {
    let micros =
        segment.day.unwrap_or_default().and_time(Default::default()).and_utc().timestamp_micros();
    let time_type =
        TimeRange::column(table).map_or(DataType::Int64, |time| data_type(&time.column_type));
    Ok(cast(&Int64Array::from(vec![micros]), &time_type)?)
}
