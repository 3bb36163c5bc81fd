//! Which file each loaded row came from, so that a corrected file can replace its own rows.
//!
//! Rows of many files share a segment, so the id is a column. No table lists that column and no
//! query sees it, but every rewrite of a segment carries it along. A segment without loaded rows
//! does not store it.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use skein_base::error::{Error, Result};
use skein_catalog::{Bound, Bounds, ColumnDef, ColumnId, Segment};
use tokio::task::spawn_blocking;

use super::table_files::{TableFiles, hidden_column};

/// The ids of a table's own columns start at 1.
pub(super) const COLUMN_ID: ColumnId = ColumnId(0);

pub(super) fn column() -> ColumnDef {
    hidden_column(COLUMN_ID, "skein.load_id")
}

/// False only if no row of `segment` has this load id.
pub(super) fn may_hold(segment: &Segment, id: i64) -> bool {
    let range = segment.range(COLUMN_ID);
    range.is_some_and(|(least, greatest)| (least..=greatest).contains(&&Bound::Integer(id)))
}

/// The load ids of one segment: each run of equal ids, with the row at which it ends.
pub(super) struct LoadIds(Vec<(u32, Option<i64>)>);

impl LoadIds {
    /// Opens the segment only if its bounds do not tell.
    pub(super) async fn read(files: &TableFiles, segment: &Segment) -> Result<Self> {
        let uniform = |id| Ok(Self(vec![(segment.rows as u32, id)]));
        match segment.bounds.get(&COLUMN_ID) {
            None | Some(Bounds { range: None, .. }) => return uniform(None),
            Some(Bounds { range: Some((Bound::Integer(a), Bound::Integer(b))), nulls: 0 })
                if a == b =>
            {
                return uniform(Some(*a));
            }
            Some(_) => {}
        }
        let batches = files.read(segment, vec![column()]).await?;
        let gather = move || {
            let (mut runs, mut end) = (Vec::new(), 0);
            for batch in batches {
                for id in batch?[0].as_primitive::<Int64Type>() {
                    end += 1;
                    runs.pop_if(|(_, last)| *last == id);
                    runs.push((end, id));
                }
            }
            Ok::<_, Error>(Self(runs))
        };
        spawn_blocking(gather).await?
    }

    pub(super) fn of_row(&self, row: u32) -> Option<i64> {
        self.0[self.0.partition_point(|(end, _)| *end <= row)].1
    }
}
