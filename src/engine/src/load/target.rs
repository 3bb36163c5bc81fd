//! Makes the table ready for a load: creates it from the files, or adds the columns that feeds and
//! log formats bring.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;
use skein_catalog::{Change, ColumnType, Definition, Name, TableDef};
use skein_files::find::FileSource;
use skein_files::pipeline::{Pipeline, ReadPlan};
use skein_files::read::Severity;
use skein_files::values::{ColumnFinder, TypeInference};

use super::loader::Loader;
use crate::environment::SUPERUSER;

/// PostgreSQL's limit, which its clients count on.
const MAX_COLUMNS: usize = 1600;

pub(super) async fn prepare(
    loader: &mut Loader<'_>,
    name: Name,
    inputs: &ReadPlan,
) -> Result<Arc<TableDef>> {
    let mut table = match &inputs.table {
        Some(existing) => TableDef::clone(existing),
        None => infer_table(loader, name, inputs).await?,
    };
    add_source_columns(&mut table, inputs);
    check(&table, &loader.options.set)?;
    let table = Arc::new(table);
    let new = Definition::Table(Arc::clone(&table));
    let change = match &inputs.table {
        Some(old) if *old == table => return Ok(table),
        Some(old) => {
            loader.summary.added_columns = table.columns.len() - old.columns.len();
            Change::Alter { old: Definition::Table(Arc::clone(old)), new }
        }
        None => {
            let columns = table
                .columns
                .iter()
                .map(|c| format!("{} {}", c.name, PgType::from(&c.column_type)));
            loader.summary.created = Some(columns.format(", ").to_string());
            Change::Create(new)
        }
    };
    loader.stage(vec![change]).await?;
    Ok(table)
}

/// Reads the files once to learn their types. A feed's columns are all text.
async fn infer_table(loader: &mut Loader<'_>, name: Name, inputs: &ReadPlan) -> Result<TableDef> {
    loader.require_schema(&name.schema)?;
    let mut table = TableDef::new(name, SUPERUSER);
    if inputs.pending.iter().all(|pending| matches!(pending.source, FileSource::Delivery(_))) {
        for (column, _) in &loader.options.set {
            table.add_column(column, ColumnType::Text);
        }
        return Ok(table);
    }
    let options = Arc::clone(&inputs.options);
    let mut pipeline = Pipeline::start(inputs.clone(), move |rows, _| {
        rows.check(|severity| severity == Severity::Truncated || options.skip_bad_rows)
            .map(|()| TypeInference::of(&rows, &options))
    });
    let mut inference = TypeInference::default();
    while let Some((_, parts)) = pipeline.next().await? {
        parts.into_iter().for_each(|part| inference.merge(part));
    }
    let mut notes = pipeline.finish().await?.notes;
    inference.define(&mut table, &mut notes);
    notes.into_iter().for_each(|note| loader.summary.note(note));
    Ok(table)
}

fn add_source_columns(table: &mut TableDef, inputs: &ReadPlan) {
    let of_feeds = inputs.pending.iter().flat_map(|pending| match &pending.source {
        FileSource::Delivery(delivery) => delivery.columns.as_slice(),
        FileSource::File(..) => &[],
    });
    let of_logs = inputs.options.log_format.iter().flat_map(|format| format.columns());
    let mut known: HashSet<_> = table.columns.iter().map(|column| column.name.clone()).collect();
    for name in of_feeds.map(String::as_str).chain(of_logs).unique() {
        if known.insert(name.into()) {
            table.add_column(name, ColumnType::Text);
        }
    }
}

fn check(table: &TableDef, set: &[(String, String)]) -> Result<()> {
    let (name, width) = (&table.name.name, table.columns.len());
    if width == 0 {
        bail!(
            UndefinedTable,
            "there is no table {name}, and the files are empty: no columns to make it from"
        );
    } else if width > MAX_COLUMNS {
        bail!(
            ProgramLimitExceeded,
            "{name} would have {width} columns; a table may have {MAX_COLUMNS}"
        );
    }
    let finder = ColumnFinder::new(table);
    match set.iter().find(|(column, _)| finder.find(column).is_none()) {
        Some((column, _)) => {
            bail!(UndefinedColumn, "--set names {column}, which is no column of {name}")
        }
        None => Ok(()),
    }
}
