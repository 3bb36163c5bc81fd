//! What changes in the definitions of a store of format 1 as its records are read.
//!
//! Nothing is written for it, so it also holds for a store that is read-only. The next checkpoint has
//! the changed definitions.

use std::sync::Arc;

use crate::Definition;
use crate::action::Action;

pub(crate) fn migrate(action: &mut Action) {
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
