//! Expressions bound to a frame: evaluated once per distinct value where that is possible and less
//! work.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column as ColumnRef;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use itertools::Itertools;
use skein_base::error::Result;

use super::codes::Codes;
use super::column::Column;
use super::frame::Frame;
use super::positions::Positions;

/// An expression bound to a frame. It must not be volatile.
pub(super) enum BoundExpr {
    /// One of the frame's own columns.
    Column(Column),
    /// The result for each of one column's codes. Unlike a column's values, results may repeat.
    PerCode {
        codes: Codes,
        results: ArrayRef,
    },
    PerRow {
        projected: ProjectedExpr,
        inputs: Vec<Column>,
    },
}

impl BoundExpr {
    /// `rows` is the total number of rows that will be evaluated.
    pub(super) fn new(expr: &PhysicalExprRef, frame: &Frame, rows: usize) -> Result<Self> {
        if let Some(column) = expr.downcast_ref::<ColumnRef>() {
            return Ok(Self::Column(frame.columns[column.index()].clone()));
        }
        let used: Vec<usize> = collect_columns(expr).iter().map(ColumnRef::index).collect();
        let inputs: Vec<Column> = used.iter().map(|&index| frame.columns[index].clone()).collect();
        let projected = ProjectedExpr::new(expr, frame.schema.project(&used)?)?;
        Ok(Self::per_code(&projected, &inputs, rows).unwrap_or(Self::PerRow { projected, inputs }))
    }

    /// Evaluates once per code, which is possible when all inputs but one are constant. An error
    /// gives `None` and does not fail the query: the value that caused it may belong to no row that
    /// the query reads.
    fn per_code(projected: &ProjectedExpr, inputs: &[Column], rows: usize) -> Option<Self> {
        let mut varying = inputs.iter().filter(|input| !input.is_constant());
        let (codes, distinct) = match (varying.next(), varying.next()) {
            (None, _) => (Codes::Same, 1),
            (Some(input), None) => (input.codes.clone()?, input.values.len()),
            _ => return None,
        };
        if distinct > rows {
            return None;
        }
        let values = inputs.iter().map(|input| match input.codes {
            Some(Codes::Same) => input.take(&Positions::Range(0..distinct)).ok(),
            _ => Some(input.values.clone()),
        });
        let results = projected.evaluate(values.collect::<Option<_>>()?, distinct).ok()?;
        Some(Self::PerCode { codes, results })
    }

    /// The codes and the result for each, unless this is evaluated row by row.
    pub(super) fn lookup(&self) -> Option<(&Codes, &ArrayRef)> {
        match self {
            Self::Column(column) => Some((column.codes.as_ref()?, &column.values)),
            Self::PerCode { codes, results } => Some((codes, results)),
            Self::PerRow { .. } => None,
        }
    }

    pub(super) fn evaluate(&self, rows: &Positions) -> Result<ArrayRef> {
        match self {
            Self::Column(column) => column.take(rows),
            Self::PerCode { codes, results } => {
                Column::plain(results.clone()).take(&Positions::List(codes.map(rows, |code| code)))
            }
            Self::PerRow { projected, inputs } => {
                let inputs = inputs.iter().map(|input| input.take(rows));
                projected.evaluate(inputs.collect::<Result<_>>()?, rows.len())
            }
        }
    }

    /// The results as a column, which has codes if the input had.
    pub(super) fn select(&self, rows: &Positions) -> Result<Column> {
        match self {
            Self::Column(column) => column.select(rows),
            Self::PerCode { codes, results } if results.len() < rows.len() => {
                Column::encode_all(results)?.select_by(codes, rows)
            }
            _ => self.evaluate(rows).map(Column::plain),
        }
    }
}

/// An expression over just the columns that it reads.
pub(super) struct ProjectedExpr {
    expr: PhysicalExprRef,
    schema: SchemaRef,
}

impl ProjectedExpr {
    fn new(expr: &PhysicalExprRef, schema: Schema) -> Result<Self> {
        Ok(Self { expr: reassign_expr_columns(expr.clone(), &schema)?, schema: Arc::new(schema) })
    }

    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), inputs, &options)?;
        Ok(self.expr.evaluate(&batch)?.into_array(rows)?)
    }
}

/// A condition bound to a frame. NULL does not pass.
pub(super) struct Predicate(PredicateTest);

enum PredicateTest {
    Always(bool),
    /// The `count` codes from `first` pass, or, unless `inside`, all the others. Comparing
    /// vectorises where looking up does not, and this covers one value, NULL, and a range of times
    /// that were stored in order.
    Between {
        codes: Codes,
        first: u32,
        count: u32,
        inside: bool,
    },
    Lookup {
        codes: Codes,
        passes: Vec<bool>,
    },
    PerRow(BoundExpr),
}

impl Predicate {
    pub(super) fn new(condition: &PhysicalExprRef, frame: &Frame, rows: usize) -> Result<Self> {
        let bound = BoundExpr::new(condition, frame, rows)?;
        let Some((codes, results)) = bound.lookup() else {
            return Ok(Self(PredicateTest::PerRow(bound)));
        };
        let passes = passing(results);
        let between = |bits: &BooleanBuffer, inside| {
            let (first, end) = bits.set_slices().exactly_one().ok()?;
            let (first, count) = (first as u32, (end - first) as u32);
            Some(PredicateTest::Between { codes: codes.clone(), first, count, inside })
        };
        Ok(Self(match passes.count_set_bits() {
            0 => PredicateTest::Always(false),
            all if all == passes.len() => PredicateTest::Always(true),
            _ => {
                between(&passes, true).or_else(|| between(&!&passes, false)).unwrap_or_else(|| {
                    PredicateTest::Lookup { codes: codes.clone(), passes: passes.iter().collect() }
                })
            }
        }))
    }

    pub(super) fn is_always_true(&self) -> bool {
        matches!(self.0, PredicateTest::Always(true))
    }

    /// Whether there is anything left to evaluate for a row.
    pub(super) fn may_fail(&self) -> bool {
        matches!(self.0, PredicateTest::PerRow(_))
    }

    pub(super) fn mask(&self, rows: &Positions) -> Result<BooleanBuffer> {
        Ok(match &self.0 {
            PredicateTest::Always(true) => BooleanBuffer::new_set(rows.len()),
            PredicateTest::Always(false) => BooleanBuffer::new_unset(rows.len()),
            &PredicateTest::Between { ref codes, first, count, inside } => {
                codes.mask(rows, move |code| (code.wrapping_sub(first) < count) == inside)
            }
            PredicateTest::Lookup { codes, passes } => {
                let passes = passes.as_slice();
                codes.mask(rows, move |code| passes[code as usize])
            }
            PredicateTest::PerRow(bound) => passing(&bound.evaluate(rows)?),
        })
    }

    pub(super) fn retain(&self, rows: &mut Positions) -> Result<()> {
        match self.0 {
            PredicateTest::Always(true) => {}
            PredicateTest::Always(false) => *rows = Positions::Range(0..0),
            _ => *rows = rows.filter(&self.mask(rows)?),
        }
        Ok(())
    }
}

fn passing(results: &ArrayRef) -> BooleanBuffer {
    match (results.as_boolean_opt(), results.nulls()) {
        (Some(results), Some(nulls)) => results.values() & nulls.inner(),
        (Some(results), None) => results.values().clone(),
        // The one other type that a condition can have is that of a bare NULL.
        (None, _) => BooleanBuffer::new_unset(results.len()),
    }
}
