//! Unique indexes.
//!
//! Unlike a primary key, such an index need not hold the partition column, so new rows are compared
//! with those of every day whose bounds allow a match. A repeated value is always an error.

use std::collections::HashMap;
use std::sync::Arc;

use object_store::ObjectStore;
use skein_base::error::Result;
use skein_catalog::{ALL_DAYS, Insert, OnConflict, Segment, Table, TableDef};

use super::keys;
use super::table_files::TableFiles;

/// Fails if an insert into `table` would break one of its unique indexes.
pub(super) async fn check(
    store: &Arc<dyn ObjectStore>,
    table: &Table,
    insert: &Insert,
) -> Result<()> {
    for index in Vec::from_iter(table.def.unique_indexes()) {
        let keyed = TableDef {
            primary_key: index.columns(),
            key_name: Some(index.name.clone()),
            on_conflict: OnConflict::Error,
            ..TableDef::clone(&table.def)
        };
        let (files, mut earlier) =
            (TableFiles::new(store, &keyed), remaining(table, insert).await?);
        for new in &insert.segments {
            let overlaps = |old: &&Arc<Segment>| old.overlaps(new, &keyed, &keyed.primary_key);
            let others = earlier.iter().filter(overlaps).cloned().collect();
            keys::require_distinct(&files, new, others, index.nulls_are_equal).await?;
            earlier.push(new.clone());
        }
    }
    Ok(())
}

/// The table's segments without the rows that the insert replaces.
async fn remaining(table: &Table, Insert { displaced, .. }: &Insert) -> Result<Vec<Arc<Segment>>> {
    let stored = table.segments(ALL_DAYS).await?;
    let deleted: HashMap<_, _> =
        displaced.delete.iter().map(|(old, rows)| (old.id, rows)).collect();
    let kept = stored.iter().filter(|old| displaced.remove.iter().all(|gone| gone.id != old.id));
    let kept = kept.map(|old| match deleted.get(&old.id) {
        Some(rows) => {
            let deleted = (old.deleted.rows() | rows.rows()).into();
            Arc::new(Segment { deleted, ..Segment::clone(old) })
        }
        None => old.clone(),
    });
    Ok(kept.chain(displaced.add.iter().cloned()).collect())
}
