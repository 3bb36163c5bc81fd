//! What a fragment does to its rows: some steps, and then an aggregate.
//!
//! Projections are inlined and aliases dropped, so queries that differ only in such spelling have
//! equal operations and share their results. An expression names a stored column, or the output of an
//! earlier step. A step's outputs have [names of their own](internal_name), except that a plain column
//! keeps its name when it is a key of an aggregate.
//!
//! `E` is the form of expressions: logical, or serialized for a worker.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;
use skein_base::types::portable_fields;
use skein_storage::columnar::{JoinKind, WindowFunction};

/// A column name that SQL cannot spell.
pub(super) fn internal_name(name: impl std::fmt::Display) -> String {
    format!("\0{name}")
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FragmentOps<E = Expr> {
    pub(super) steps: Vec<Step<E>>,
    pub(super) grouping: Grouping<E>,
}

/// The group keys and aggregate calls of one aggregate.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Grouping<E = Expr> {
    pub(super) keys: Vec<E>,
    pub(super) measures: Vec<E>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Step<E = Expr> {
    pub(super) operation: Operation<E>,
    /// The step's outputs. Those of an aggregate replace all columns, and others are added to them.
    #[serde(with = "portable_fields")]
    pub(super) fields: Vec<FieldRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Operation<E = Expr> {
    Filter(E),
    Aggregate(Grouping<E>),
    Window { partition_by: Vec<E>, order_by: Vec<SortKey<E>>, functions: Vec<WindowFunction<E>> },
    Join { kind: JoinKind, keys: Vec<E>, right: Box<RightSide<E>> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct SortKey<E = Expr> {
    pub(super) expr: E,
    pub(super) descending: bool,
    pub(super) nulls_first: bool,
}

/// The side of a join in which rows are looked up. Its names have nothing to do with the left side's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct RightSide<E = Expr> {
    /// The position of its table among the fragment's inputs.
    pub(super) input: usize,
    pub(super) steps: Vec<Step<E>>,
    pub(super) keys: Vec<E>,
    /// One for each of the join's outputs.
    pub(super) values: Vec<E>,
    /// Whether a NULL key matches another.
    pub(super) matches_null: bool,
    /// Whether only the rows can tell that no key is repeated.
    pub(super) may_repeat: bool,
}

type MapExpr<'a, E, F> = &'a dyn Fn(&E) -> Result<F>;

fn map_all<E, F>(exprs: &[E], map: MapExpr<E, F>) -> Result<Vec<F>> {
    exprs.iter().map(map).collect()
}

impl<E> FragmentOps<E> {
    pub(super) fn map<F>(&self, map: MapExpr<E, F>) -> Result<FragmentOps<F>> {
        let steps = self.steps.iter().map(|step| step.map(map, map)).collect::<Result<_>>()?;
        Ok(FragmentOps { steps, grouping: self.grouping.map(map)? })
    }

    /// Every expression, including those on the right of joins.
    pub(super) fn all_exprs(&self) -> Vec<&E> {
        let right = right_sides(&self.steps).into_iter().flat_map(|right| {
            right.steps.iter().flat_map(Step::exprs).chain(&right.keys).chain(&right.values)
        });
        self.steps.iter().flat_map(Step::exprs).chain(self.grouping.exprs()).chain(right).collect()
    }
}

impl<E> Grouping<E> {
    pub(super) fn exprs(&self) -> impl Iterator<Item = &E> {
        self.keys.iter().chain(&self.measures)
    }

    fn map<F>(&self, map: MapExpr<E, F>) -> Result<Grouping<F>> {
        Ok(Grouping { keys: map_all(&self.keys, map)?, measures: map_all(&self.measures, map)? })
    }
}

impl<E> Step<E> {
    /// The expressions over the step's input.
    pub(super) fn exprs(&self) -> Vec<&E> {
        match &self.operation {
            Operation::Filter(condition) => vec![condition],
            Operation::Aggregate(grouping) => grouping.exprs().collect(),
            Operation::Window { partition_by, order_by, functions } => {
                let keys = partition_by.iter().chain(order_by.iter().map(|key| &key.expr));
                keys.chain(functions.iter().filter_map(WindowFunction::argument)).collect()
            }
            Operation::Join { keys, .. } => keys.iter().collect(),
        }
    }

    /// The keys whose groups must each lie in one frame, if the step has any such need.
    pub(super) fn group_keys(&self) -> Option<&[E]> {
        match &self.operation {
            Operation::Aggregate(Grouping { keys, .. }) => Some(keys),
            Operation::Window { partition_by, .. } => Some(partition_by),
            Operation::Filter(_) | Operation::Join { .. } => None,
        }
    }

    pub(super) fn is_aggregate(&self) -> bool {
        matches!(self.operation, Operation::Aggregate(_))
    }

    pub(super) fn right_side(&self) -> Option<&RightSide<E>> {
        match &self.operation {
            Operation::Join { right, .. } => Some(right),
            _ => None,
        }
    }

    /// Maps the expressions over the step's input by `own`, and those on the right of a join by
    /// `others`.
    fn map<F>(&self, own: MapExpr<E, F>, others: MapExpr<E, F>) -> Result<Step<F>> {
        let operation = match &self.operation {
            Operation::Filter(condition) => Operation::Filter(own(condition)?),
            Operation::Aggregate(grouping) => Operation::Aggregate(grouping.map(own)?),
            Operation::Window { partition_by, order_by, functions } => {
                let key = |&SortKey { ref expr, descending, nulls_first }| {
                    Ok(SortKey { expr: own(expr)?, descending, nulls_first })
                };
                let functions = functions.iter().map(|function| function.try_map(own, own));
                Operation::Window {
                    partition_by: map_all(partition_by, own)?,
                    order_by: order_by.iter().map(key).collect::<Result<_>>()?,
                    functions: functions.collect::<Result<_>>()?,
                }
            }
            Operation::Join { kind, keys, right } => {
                let steps = right.steps.iter().map(|step| step.map(others, others));
                let right = RightSide {
                    input: right.input,
                    steps: steps.collect::<Result<_>>()?,
                    keys: map_all(&right.keys, others)?,
                    values: map_all(&right.values, others)?,
                    matches_null: right.matches_null,
                    may_repeat: right.may_repeat,
                };
                Operation::Join { kind: *kind, keys: map_all(keys, own)?, right: right.into() }
            }
        };
        Ok(Step { operation, fields: self.fields.clone() })
    }
}

/// The right sides of the joins in `steps`, each before those of its own joins.
pub(super) fn right_sides<E>(steps: &[Step<E>]) -> Vec<&RightSide<E>> {
    let direct = steps.iter().filter_map(Step::right_side);
    direct.flat_map(|right| [right].into_iter().chain(right_sides(&right.steps))).collect()
}

/// Maps the expressions that see the table's own rows: those of `steps` up to and including the first
/// aggregate, and the `outputs` if there is none.
pub(super) fn map_row_exprs(
    steps: &mut [Step],
    outputs: [&mut Vec<Expr>; 2],
    map: MapExpr<Expr, Expr>,
) -> Result<()> {
    for step in steps {
        *step = step.map(map, &|expr| Ok(expr.clone()))?;
        if step.is_aggregate() {
            return Ok(());
        }
    }
    for exprs in outputs {
        *exprs = map_all(exprs, map)?;
    }
    Ok(())
}
