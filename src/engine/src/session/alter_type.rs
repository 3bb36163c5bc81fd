//! `ALTER COLUMN ... TYPE`.
//!
//! A segment's column has one type for good. So the new values are computed into a new column, which
//! then takes the old one's place. All the clauses of one statement see the old row.

use std::sync::Arc;

use skein_base::error::{Result, SqlState, bail};
use skein_catalog::{Change, ColumnDef, Definition, SequenceDef, TableDef};
use skein_planner::binder::AssignedValue;
use skein_planner::parser::build::column;
use skein_planner::parser::{Alteration, SequenceOption};

use super::Session;
use super::alter_table::{require_no_archive, sequences};
use crate::resolve::{self, column_index};

impl Session {
    pub(super) async fn set_types(
        &mut self,
        old: &Arc<TableDef>,
        clauses: &[&Alteration],
    ) -> Result<Arc<TableDef>> {
        self.transaction().altered_table = Some(old.id);
        let before = self.environment().await?;
        let (mut new, mut both, mut values, mut moved) =
            (TableDef::clone(old), TableDef::clone(old), Vec::new(), Vec::new());
        for clause in clauses {
            let Alteration::SetType { name, ty, using } = clause else { continue };
            let at = column_index(old, name)?;
            if new.columns[at] != old.columns[at] {
                bail!(FeatureNotSupported, "cannot alter type of column \"{name}\" twice");
            }
            new = resolve::changed_type(&before, &new, at, ty, using.is_some())?;
            let ColumnDef { id, column_type, precision, identity, .. } = new.columns[at].clone();
            if id == old.columns[at].id {
                continue;
            }
            let spare = format!("new {name} {}", id.0);
            both.add_column(&spare, column_type).precision = precision;
            values.push((spare, using.as_deref().cloned().unwrap_or_else(|| column(name))));
            for (sequence, _) in sequences(&before, old).into_iter().filter(|own| own.1 == at) {
                let options = Vec::from_iter(identity.map(|_| SequenceOption::Type(ty.clone())));
                let changed = resolve::alter_sequence(&before, &sequence, &options)?;
                let changed = SequenceDef { owned_by: Some((old.id, id)), ..changed }.into();
                moved.push(Change::Alter {
                    old: Definition::Sequence(sequence),
                    new: Definition::Sequence(changed),
                });
            }
        }
        let (new, both, mut filled) = (Arc::new(new), Arc::new(both), old.clone());
        if !values.is_empty() {
            require_no_archive(&before, old)?;
            filled = unchecked(old, &new).into();
            self.exclude_writers(old).await?;
            self.stage(vec![alter_change(old, &both)]).await?;
            let values =
                values.iter().map(|(name, value)| (name.clone(), AssignedValue::Expression(value)));
            self.update_all(&both, values.collect()).await?;
            self.stage([alter_change(&both, &filled)].into_iter().chain(moved).collect()).await?;
        }
        self.redefine(&filled, &new).await?;
        self.transaction().altered_table = None;
        let checked = self.check_dependents(&before, &Definition::Table(new.clone()), false).await;
        checked.map(|()| new).map_err(|mut error| {
            // PostgreSQL has this state for a type that a view depends on.
            if error.state == SqlState::DependentObjectsStillExist {
                error.state = SqlState::FeatureNotSupported;
            }
            error
        })
    }
}

/// The `new` definition without what is not yet known of the new values: constraints and order.
fn unchecked(old: &TableDef, new: &TableDef) -> TableDef {
    let is_new = |id: &_| old.position(*id).is_none();
    let mut table = TableDef { checks: Vec::new(), ..new.clone() };
    table.columns.iter_mut().for_each(|column| column.not_null &= !is_new(&column.id));
    table.indexes.retain(|index| !index.columns().iter().any(is_new));
    if new.layout().concat().iter().chain(&new.primary_key).any(is_new) {
        (table.partition_by, table.retention) = (None, None);
        (table.cluster_by, table.order_by, table.primary_key) = Default::default();
    }
    table
}

fn alter_change(old: &Arc<TableDef>, new: &Arc<TableDef>) -> Change {
    Change::Alter { old: Definition::Table(old.clone()), new: Definition::Table(new.clone()) }
}
