//! An insert that stores the rows which the table takes, and tells which it refused.
//!
//! A sender of metrics cannot mend a refused point, and must not lose the others for it. So a batch that
//! fails is halved until its parts pass: first against the constraints and policies, which writes
//! nothing, and then for what only a commit finds, such as a day that a view has kept.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{
    SortColumn, concat_batches, lexsort_to_indices, take_record_batch,
};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use skein_base::error::{Error, Result, SqlState};
use skein_base::memory::checkpoint;
use skein_catalog::Privilege;
use skein_functions::series::time::DAY;
use skein_planner::parser::build;

use super::Session;
use super::insert::copy_target;
use crate::resolve::RowCheck;

/// After so many splits in one round, a part that fails is refused whole.
const MAX_SPLITS: usize = 1 << 16;

impl Session {
    /// Like [`Self::insert_arrays`], in as many commits as it takes. Returns the rows that were refused,
    /// each part with its error. The first column is the time.
    pub async fn insert_valid(
        &mut self,
        table: &[&str],
        columns: &[&str],
        arrays: Vec<ArrayRef>,
    ) -> Result<Vec<(RecordBatch, Error)>> {
        match self.insert_arrays(table, columns, arrays.clone()).await {
            Err(error) if is_of_a_row(&error) => {}
            outcome => return outcome.map(|()| Vec::new()),
        }
        // An error from these is no row's fault.
        let names: Vec<_> = columns.iter().map(|name| build::ident(name)).collect();
        let environment = self.environment_for_write("COPY FROM").await?;
        let (def, builder) = copy_target(&environment, &build::object_name(table), &names).await?;
        let policies = RowCheck::new(&environment, &def, Privilege::Insert, false)?;
        let rows = sorted(&RecordBatch::try_new(builder.input_schema(), arrays)?)?;

        let mut checked = Halves::of(rows.clone());
        while let Some(part) = checked.pending.pop() {
            let outcome = match (builder.complete(part.clone()), &policies) {
                (Ok(whole), Some(policies)) => self.engine.check_rows(policies, &whole).await,
                (whole, _) => whole.map(drop),
            };
            checked.note(part, outcome)?;
            checkpoint().await;
        }
        let mut stored = Halves::of(concat_batches(&rows.schema(), &checked.passed)?);
        while let Some(part) = stored.pending.pop() {
            let outcome = self.insert_arrays(table, columns, part.columns().to_vec()).await;
            stored.note(part, outcome)?;
        }
        Ok(checked.refused.into_iter().chain(stored.refused).collect())
    }
}

#[derive(Default)]
struct Halves {
    /// The first part is on top.
    pending: Vec<RecordBatch>,
    passed: Vec<RecordBatch>,
    refused: Vec<(RecordBatch, Error)>,
    splits: usize,
}

impl Halves {
    fn of(rows: RecordBatch) -> Self {
        Self { pending: vec![rows], ..Self::default() }
    }

    fn note(&mut self, part: RecordBatch, outcome: Result<()>) -> Result<()> {
        let rows = part.num_rows();
        match outcome {
            Ok(()) => self.passed.push(part),
            Err(error) if !is_of_a_row(&error) => return Err(error),
            Err(error)
                if rows <= 1 || self.splits == MAX_SPLITS || is_one_expired_day(&error, &part) =>
            {
                self.refused.push((part, error))
            }
            Err(_) => {
                self.splits += 1;
                self.pending
                    .extend([part.slice(rows / 2, rows - rows / 2), part.slice(0, rows / 2)]);
            }
        }
        Ok(())
    }
}

fn is_of_a_row(error: &Error) -> bool {
    matches!(&error.state.code()[..2], "22" | "23")
        || matches!(
            error.state,
            SqlState::InsufficientPrivilege | SqlState::ObjectNotInPrerequisiteState
        )
}

/// A day is refused as a whole, so its rows need not be tried one by one.
fn is_one_expired_day(error: &Error, sorted: &RecordBatch) -> bool {
    let times =
        sorted.column(0).as_primitive_opt::<TimestampMicrosecondType>().map(|own| own.values());
    error.state == SqlState::ObjectNotInPrerequisiteState
        && times
            .is_some_and(|times| times[0].div_euclid(DAY) == times[times.len() - 1].div_euclid(DAY))
}

/// In order of the first column. Ties keep their order, so the same row still wins a key.
fn sorted(rows: &RecordBatch) -> Result<RecordBatch> {
    let positions = Arc::new(UInt32Array::from_iter_values(0..rows.num_rows() as u32));
    let keys =
        [rows.column(0).clone(), positions].map(|values| SortColumn { values, options: None });
    Ok(take_record_batch(rows, &lexsort_to_indices(&keys, None)?)?)
}
