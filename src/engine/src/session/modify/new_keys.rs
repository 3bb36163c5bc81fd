//! The unique keys that an `INSERT ... ON CONFLICT` has seen among its own rows.

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use skein_base::codec::normalize;
use skein_base::error::Result;
use skein_base::types::{self, PgType};
use skein_catalog::{Index, TableDef};

pub(super) struct NewKeys(Vec<KeyValues>);

/// The values of one unique index.
struct KeyValues {
    /// The index in a row, and the type, of each of the key's columns.
    columns: Vec<(usize, PgType)>,
    nulls_are_equal: bool,
    groups: Box<dyn GroupValues>,
    /// For each group, whether a row that was let through has it.
    is_taken: Vec<bool>,
}

impl NewKeys {
    pub(super) fn new(table: &TableDef, arbiters: &[Index]) -> Result<Self> {
        let values = |index: &Index| {
            let indices: Vec<_> =
                index.columns().iter().filter_map(|id| table.position(*id)).collect();
            let key = types::table_schema(table).project(&indices)?;
            Ok(KeyValues {
                columns: indices
                    .into_iter()
                    .zip(key.fields().iter().map(|own| PgType::of(own)))
                    .collect(),
                nulls_are_equal: index.nulls_are_equal,
                groups: new_group_values(key.into(), &GroupOrdering::None)?,
                is_taken: Vec::new(),
            })
        };
        arbiters.iter().map(values).collect::<Result<_>>().map(Self)
    }

    /// For each row, whether no earlier row that was let through has one of its keys.
    pub(super) fn first_occurrences(&mut self, rows: &RecordBatch) -> Result<BooleanArray> {
        let groups = self.0.iter_mut().map(|key| key.intern(rows)).collect::<Result<Vec<_>>>()?;
        let is_first = |row: usize| {
            let own = || groups.iter().enumerate().filter_map(|(key, all)| Some((key, all[row]?)));
            let is_first = own().all(|(key, group)| !self.0[key].is_taken[group]);
            own().for_each(|(key, group)| self.0[key].is_taken[group] |= is_first);
            is_first
        };
        Ok(Vec::from_iter((0..rows.num_rows()).map(is_first)).into())
    }
}

impl KeyValues {
    /// Each row's group, or `None` if its key has a NULL and so equals no other.
    fn intern(&mut self, rows: &RecordBatch) -> Result<Vec<Option<usize>>> {
        let key = self.columns.iter().map(|(index, ty)| normalize(rows.column(*index), *ty));
        let (key, mut groups) = (Vec::from_iter(key), Vec::new());
        self.groups.intern(&key, &mut groups)?;
        self.is_taken.resize(self.groups.len(), false);
        let counts = |row| self.nulls_are_equal || key.iter().all(|column| column.is_valid(row));
        Ok(groups.iter().enumerate().map(|(row, group)| counts(row).then_some(*group)).collect())
    }
}
