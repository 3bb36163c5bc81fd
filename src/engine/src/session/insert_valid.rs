//! An insert that stores the rows which the table takes, and tells which it refused.
//!
//! A sender of metrics cannot mend a refused point, and must not lose the others for it. So a batch
//! that breaks a constraint or a policy is halved until its parts pass.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::{SortColumn, lexsort_to_indices, take_arrays};
use skein_base::error::{Error, Result, SqlState};
use skein_planner::parser::build;

use super::Session;

/// After so many failures a part that fails is refused whole.
const MAX_SPLITS: usize = 256;

impl Session {
    /// Like [`Self::insert_arrays`], in as many commits as it takes. Returns the rows that were refused,
    /// each part with its error. Rows that are refused together should be alike in the first columns.
    pub async fn insert_valid(
        &mut self,
        table: &[&str],
        columns: &[&str],
        arrays: Vec<ArrayRef>,
    ) -> Result<Vec<(Vec<ArrayRef>, Error)>> {
        // An error from this is no row's fault.
        let names: Vec<_> = columns.iter().map(|name| build::ident(name)).collect();
        let checked = self.insert_columns(&build::object_name(table), &names).await;
        checked.inspect_err(|_| self.fail())?;

        let (mut pending, mut refused, mut splits) = (vec![arrays], Vec::new(), 0);
        while let Some(mut part) = pending.pop() {
            let Err(error) = self.insert_arrays(table, columns, part.clone()).await else {
                continue;
            };
            let rows = part[0].len();
            if !is_of_a_row(&error) {
                return Err(error);
            } else if rows <= 1 || splits == MAX_SPLITS {
                refused.push((part, error));
                continue;
            } else if splits == 0 {
                part = sorted(&part)?;
            }
            splits += 1;
            for (start, length) in [(rows / 2, rows - rows / 2), (0, rows / 2)] {
                pending.push(part.iter().map(|column| column.slice(start, length)).collect());
            }
        }
        Ok(refused)
    }
}

fn is_of_a_row(error: &Error) -> bool {
    matches!(&error.state.code()[..2], "22" | "23")
        || matches!(
            error.state,
            SqlState::InsufficientPrivilege | SqlState::ObjectNotInPrerequisiteState
        )
}

/// In order of all columns but the last. Ties keep their order, so the same row still wins a key.
fn sorted(columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let positions =
        datafusion::arrow::array::UInt32Array::from_iter_values(0..columns[0].len() as u32);
    let keys =
        columns[..columns.len() - 1].iter().cloned().chain([std::sync::Arc::new(positions) as _]);
    let keys: Vec<_> = keys.map(|values| SortColumn { values, options: None }).collect();
    Ok(take_arrays(columns, &lexsort_to_indices(&keys, None)?, None)?)
}
