//! What changes in the definitions of a store of format 1 as its records are read.
//!
//! Nothing is written for it, so it also holds for a store that is read-only. The next checkpoint has
//! the changed definitions.

use std::sync::Arc;

use crate::action::Action;
use crate::{ColumnType, Definition};

/// What `hits` has gained for events.
const HIT_COLUMNS: [(&str, ColumnType); 6] = [
    ("site", ColumnType::Text),
    ("event_name", ColumnType::Text),
    ("properties", ColumnType::Jsonb),
    ("message_id", ColumnType::Text),
    ("user_id", ColumnType::Text),
    ("country_code", ColumnType::Text),
];

pub(crate) fn migrate(action: &mut Action) {
    if let Action::Define { definition: Definition::Table(table), .. } = action
        && (&*table.name.schema, &*table.name.name) == ("public", "hits")
        && table.column("reportable").is_some_and(|column| column.generated.is_some())
    {
        let table = Arc::make_mut(table);
        for (name, column_type) in HIT_COLUMNS {
            if table.column(name).is_none() {
                table.add_column(name, column_type);
            }
        }
    }
    // A new store's `metrics` then refused NaN, infinities and NULL, which is a staleness marker.
    if let Action::Define { definition: Definition::Table(table), .. } = action
        && (&*table.name.schema, &*table.name.name) == ("public", "metrics")
        && table.checks.iter().any(|check| check.name == "tags_are_string_pairs")
    {
        let table = Arc::make_mut(table);
        table.checks.retain(|check| {
            (&*check.name, &*check.sql) != ("value_is_finite", "abs(value) < 'Infinity'")
        });
        let is_value = |own: &&mut crate::ColumnDef| own.name == "value";
        table.columns.iter_mut().filter(is_value).for_each(|value| value.not_null = false);
    }
}
