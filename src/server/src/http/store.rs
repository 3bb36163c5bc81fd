//! Stores an agent's points: all that `metrics` takes, and durably, before the agent is answered.

use datafusion::arrow::array::{ArrayRef, AsArray};
use itertools::Itertools;
use skein_base::error::Result;
use skein_engine::session::Session;
use skein_ingest::{Points, Refused};

pub(super) const TABLE: [&str; 2] = ["public", "metrics"];

pub(super) struct Stored {
    pub(super) count: usize,
    pub(super) refused: Refused,
}

impl Stored {
    /// `refused` are the points that did not get into the `columns`. After an error any of the points may
    /// be stored. Sending them again does no harm, since a point replaces its equal.
    pub(super) async fn insert(
        session: &mut Session,
        columns: Vec<ArrayRef>,
        mut refused: Refused,
    ) -> Result<Self> {
        let mut count = columns[0].len();
        for (rows, error) in session.insert_valid(&TABLE, &Points::COLUMNS, columns).await? {
            let text = |column: usize| {
                rows.column(column).as_string_view().iter().flatten().next().unwrap_or_default()
            };
            refused.add(rows.num_rows(), format_args!("{} {}", text(1), text(2)), error.message);
            count -= rows.num_rows();
        }
        session.engine().counters.lock().rows_refused += refused.count as u64;
        Ok(Self { count, refused })
    }

    /// What was refused and why, if anything was.
    pub(super) fn complaint(&self) -> Option<String> {
        let Self { count, refused: Refused { count: refused, reasons } } = self;
        (*refused > 0).then(|| {
            format!(
                "{count} points were stored and {refused} refused: {}",
                reasons.iter().join("; ")
            )
        })
    }
}
