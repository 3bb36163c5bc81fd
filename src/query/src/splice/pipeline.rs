//! A fragment's steps as physical operators, each of which takes a whole frame and gives another.
//!
//! An operator passes on only the columns that a later one reads. None can spill: `division` bounds
//! the rows of a frame, and no operator makes more rows than it is given.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::PhysicalExprRef;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use skein_base::error::Result;
use skein_storage::columnar::{
    Aggregation, Column, Frame, JoinKind, LookupTable, Positions, Selection, Window,
};

use super::barrier::is_leakproof_call;
use super::compiler::Compiler;
use super::fragment::Fragment;
use super::input::{CompiledInput, Deriver};
use super::ops::{Operation, RightSide, Step, map_row_exprs};

type Names = BTreeSet<String>;

/// One input and the steps on its rows.
pub(super) struct Pipeline {
    pub(super) input: CompiledInput,
    stages: Vec<Stage>,
    /// The schema of the rows that come out.
    pub(super) schema: SchemaRef,
    /// Whether what reads those rows must not see the values of others: see [`Stage::is_isolated`].
    is_output_isolated: bool,
    /// Whether the result is the same if rows that are equal in every column are given only once.
    pub(super) ignores_repeats: bool,
}

struct Stage {
    operator: Operator,
    /// The positions of the input's columns that are passed on, ahead of the operator's own.
    kept: Vec<usize>,
    schema: SchemaRef,
    /// Whether dictionaries are first cut down to the rows, as a security barrier requires before an
    /// expression that is not leakproof.
    is_isolated: bool,
}

enum Operator {
    Filter(PhysicalExprRef),
    Aggregate(Aggregation),
    Window {
        window: Window,
        is_stored_order: bool,
    },
    /// `right` is the position of the right side's input.
    Join {
        kind: JoinKind,
        keys: Vec<PhysicalExprRef>,
        right: usize,
    },
}

/// The right side of a join.
pub(super) struct LookupPipeline {
    pub(super) rows: Pipeline,
    keys: Vec<PhysicalExprRef>,
    values: Vec<PhysicalExprRef>,
    matches_null: bool,
    pub(super) may_repeat: bool,
}

/// Gives the joins of a pipeline their right sides.
pub(super) trait LookupSource: Sync {
    fn lookup(&self, input: usize) -> BoxFuture<'_, Result<Arc<LookupTable>>>;
}

/// Compiles the pipelines of one fragment.
pub(super) struct PipelineBuilder<'a> {
    pub(super) fragment: &'a Fragment,
    pub(super) props: &'a ExecutionProps,
    /// The right sides so far, each with the position of its input.
    pub(super) lookups: Vec<(usize, LookupPipeline)>,
}

fn names_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> impl Iterator<Item = String> {
    exprs.into_iter().flat_map(Expr::column_refs).map(|column| column.name.clone())
}

impl PipelineBuilder<'_> {
    /// `outputs` are the expressions over the pipeline's rows, and are rewritten to fit them.
    pub(super) fn pipeline(
        &mut self,
        input: usize,
        steps: &[Step],
        [keys, others]: [&mut Vec<Expr>; 2],
    ) -> Result<Pipeline> {
        let (fragment, original) = (self.fragment, steps);
        let (deriver, mut steps) = (Deriver::new(&fragment.inputs[input]), steps.to_vec());
        map_row_exprs(&mut steps, [&mut *keys, &mut *others], &|expr| deriver.rewrite(expr))?;

        // The names that are read after each step, found from the last one backwards.
        let mut live: Names = names_in(keys.iter().chain(&*others)).collect();
        let mut live_after = Vec::new();
        for step in steps.iter().rev() {
            live_after.push(live.clone());
            live.retain(|name| {
                !step.is_aggregate() && step.fields.iter().all(|field| field.name() != name)
            });
            live.extend(names_in(step.exprs()));
        }
        live.extend(fragment.inputs[input].key.iter().map(|key| key.name.clone()));
        let names = live.into_iter().collect_vec();
        let compiled = CompiledInput::new(&deriver, &names, fragment.has_barrier, self.props)?;

        let (mut stages, mut schema) = (Vec::new(), compiled.output.clone());
        for ((step, original), live) in steps.iter().zip(original).zip(live_after.iter().rev()) {
            let is_stored_order = input == 0 && fragment.is_in_stored_order(original);
            schema =
                stages.push_mut(self.stage(step, &schema, live, is_stored_order)?).schema.clone();
        }
        let is_extreme = |call: &Expr| matches!(call, Expr::AggregateFunction(call) if matches!(call.func.name(), "min" | "max"));
        let ignores_repeats = matches!(steps.first().map(|step| &step.operation),
            Some(Operation::Aggregate(first)) if first.measures.iter().all(is_extreme));
        let is_output_isolated = self.is_isolated(keys.iter().chain(&*others));
        Ok(Pipeline { input: compiled, stages, schema, is_output_isolated, ignores_repeats })
    }

    fn stage(
        &mut self,
        step: &Step,
        input: &SchemaRef,
        live: &Names,
        is_stored_order: bool,
    ) -> Result<Stage> {
        let compiler = Compiler::new(input, self.props)?;
        let is_live = |field: &FieldRef| live.contains(field.name());
        let mut kept = input.fields().iter().positions(is_live).collect_vec();
        let mut fields = step.fields.clone();
        let operator = match &step.operation {
            Operation::Filter(condition) => Operator::Filter(compiler.expr(condition)?),
            Operation::Aggregate(grouping) => {
                kept.clear();
                Operator::Aggregate(compiler.aggregation(grouping, &fields)?)
            }
            Operation::Window { partition_by, order_by, functions } => {
                let functions = functions.iter().map(|function| {
                    function.try_map(
                        |value| compiler.expr(value),
                        |call| compiler.measure(call, "total"),
                    )
                });
                let window = Window {
                    partition_by: compiler.exprs(partition_by)?,
                    order_by: order_by.iter().map(|key| compiler.sort_key(key)).try_collect()?,
                    functions: functions.try_collect()?,
                };
                Operator::Window { window, is_stored_order }
            }
            Operation::Join { kind, keys, right } => {
                let values;
                (fields, values) = step
                    .fields
                    .iter()
                    .cloned()
                    .zip(right.values.clone())
                    .filter(|(field, _)| is_live(field))
                    .unzip();
                self.add_lookup(right, values)?;
                Operator::Join { kind: *kind, keys: compiler.exprs(keys)?, right: right.input }
            }
        };
        let fields = kept.iter().map(|&at| input.fields()[at].clone()).chain(fields).collect_vec();
        let is_isolated = self.is_isolated(step.exprs());
        Ok(Stage { operator, kept, schema: Arc::new(Schema::new(fields)), is_isolated })
    }

    fn add_lookup(&mut self, right: &RightSide, mut values: Vec<Expr>) -> Result<()> {
        let mut keys = right.keys.clone();
        let rows = self.pipeline(right.input, &right.steps, [&mut keys, &mut values])?;
        let compiler = Compiler::new(&rows.schema, self.props)?;
        let (keys, values) = (compiler.exprs(&keys)?, compiler.exprs(&values)?);
        let &RightSide { input, matches_null, may_repeat, .. } = right;
        self.lookups.push((input, LookupPipeline { rows, keys, values, matches_null, may_repeat }));
        Ok(())
    }

    fn is_isolated<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> bool {
        self.fragment.has_barrier && !exprs.into_iter().all(is_leakproof_call)
    }
}

impl Pipeline {
    /// Applies the steps to rows of the input. `is_stored_order` says that they are whole key groups
    /// of one segment.
    pub(super) async fn run(
        &self,
        mut rows: Selection,
        is_stored_order: bool,
        lookups: &dyn LookupSource,
    ) -> Result<Selection> {
        for stage in &self.stages {
            if rows.is_empty() {
                break;
            }
            rows = if stage.is_isolated { rows.isolated()? } else { rows };
            rows = stage.run(rows, is_stored_order, lookups).await?;
        }
        match rows.is_empty() {
            true => Ok(no_rows(&self.schema)),
            false if self.is_output_isolated => rows.isolated(),
            false => Ok(rows),
        }
    }
}

fn no_rows(schema: &SchemaRef) -> Selection {
    let columns =
        schema.fields().iter().map(|field| Column::plain(new_empty_array(field.data_type())));
    Selection::all(Frame { schema: schema.clone(), columns: columns.collect(), len: 0 })
}

impl Stage {
    async fn run(
        &self,
        mut rows: Selection,
        is_stored_order: bool,
        lookups: &dyn LookupSource,
    ) -> Result<Selection> {
        let (positions, own) = match &self.operator {
            Operator::Filter(condition) => {
                rows.filter(condition).await?;
                return Ok(Selection {
                    frame: rows.frame.project(&self.kept, &self.schema),
                    ..rows
                });
            }
            Operator::Aggregate(aggregation) => {
                let (columns, len) = aggregation.values(&rows).await?;
                (Positions::Range(0..len), columns)
            }
            Operator::Window { window, is_stored_order: suits } => {
                window.evaluate(&rows, is_stored_order && *suits).await?
            }
            Operator::Join { kind, keys, right } => {
                lookups.lookup(*right).await?.join(&rows, keys, *kind).await?
            }
        };
        let kept = self.kept.iter().map(|&at| rows.frame.columns[at].select(&positions));
        let columns = kept.chain(own.into_iter().map(Ok)).collect::<Result<_>>()?;
        Ok(Selection::all(Frame { schema: self.schema.clone(), columns, len: positions.len() }))
    }
}

impl LookupPipeline {
    /// The table that these rows of the input make.
    pub(super) fn table<'a>(
        &'a self,
        rows: Selection,
        lookups: &'a dyn LookupSource,
    ) -> BoxFuture<'a, Result<LookupTable>> {
        let build = async move {
            let rows = self.rows.run(rows, false, lookups).await?;
            LookupTable::new(
                rows.evaluate(&self.keys)?,
                rows.evaluate(&self.values)?,
                rows.len(),
                self.matches_null,
            )
        };
        build.boxed()
    }
}
