//! Makes the table ready for a load: creates it from the files, or adds the columns that feeds, logs
//! and JSON bring.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::{PgType, field};
use skein_catalog::{Change, ColumnType, Definition, Name, TableDef};
use skein_files::content::TableContent;
use skein_files::find::FileSource;
use skein_files::options::FileFormat;
use skein_files::pipeline::{PendingSource, Pipeline, ReadPlan};
use skein_files::read::{Purpose, Severity};
use skein_files::values::{ColumnFinder, TypeInference};

use super::loader::Loader;
use crate::environment::SUPERUSER;

/// PostgreSQL's limit, which its clients count on.
const MAX_COLUMNS: usize = 1600;

/// The columns that `access_log` is shipped with. One that has been dropped stays so.
const USUAL_FIELDS: [&str; 11] = [
    "ts",
    "client",
    "remote_user",
    "request",
    "method",
    "target",
    "protocol",
    "status",
    "bytes",
    "referrer",
    "user_agent",
];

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
    if inputs.table.is_some() {
        add_found_columns(loader, &mut table, inputs).await?;
    }
    if let Some(column) = &loader.options.partition_by {
        partition(&mut table, column, inputs.table.is_none())?;
    }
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
    infer_columns(loader, &mut table, inputs).await?;
    Ok(table)
}

async fn infer_columns(
    loader: &mut Loader<'_>,
    table: &mut TableDef,
    inputs: &ReadPlan,
) -> Result<()> {
    let (options, is_new) = (Arc::clone(&inputs.options), inputs.table.is_none());
    let mut pipeline = Pipeline::start(inputs.clone(), move |rows, _| {
        rows.check(|severity| severity == Severity::Truncated || options.skip_bad_rows || !is_new)
            .map(|()| TypeInference::of(&rows, &options))
    });
    let mut inference = TypeInference::default();
    while let Some((_, parts)) = pipeline.next().await? {
        parts.into_iter().for_each(|part| inference.merge(part));
    }
    let mut notes = pipeline.finish().await?.notes;
    inference.define(table, &mut notes);
    notes.into_iter().filter(|_| is_new).for_each(|note| loader.summary.note(note));
    Ok(())
}

/// A table that a load has made gains the keys of JSON. `access_log` gains the further fields of logs,
/// which their beginnings show.
async fn add_found_columns(
    loader: &mut Loader<'_>,
    table: &mut TableDef,
    inputs: &ReadPlan,
) -> Result<()> {
    let (format, purpose) = match TableContent::of(Some(table)) {
        TableContent::AccessLog => (FileFormat::Log, Purpose::Sample),
        _ if table.columns.iter().any(|column| column.is_guessed) => {
            (FileFormat::Jsonl, Purpose::Load)
        }
        _ => return Ok(()),
    };
    let pending =
        inputs.pending.iter().filter_map(|PendingSource { source, extent, .. }| match source {
            FileSource::File(input, own) if *own == format => Some(PendingSource {
                source: FileSource::File(input.clone(), format),
                constants: Vec::new(),
                extent: extent.clone(),
            }),
            _ => None,
        });
    let mut found = TableDef::new(table.name.clone(), SUPERUSER);
    infer_columns(
        loader,
        &mut found,
        &ReadPlan { pending: pending.collect(), purpose, ..inputs.clone() },
    )
    .await?;
    let indexes = ColumnFinder::new(table)
        .column_indexes(&Schema::new(found.columns.iter().map(field).collect_vec()))?;
    for (column, _) in found.columns.into_iter().zip(indexes).filter(|(_, index)| index.is_none()) {
        match format {
            FileFormat::Log if USUAL_FIELDS.contains(&&*column.name) => {}
            FileFormat::Log => drop(table.add_column(column.name, ColumnType::Text)),
            _ => table.add_column(column.name, column.column_type).is_guessed = column.is_guessed,
        }
    }
    Ok(())
}

fn partition(table: &mut TableDef, name: &str, is_new: bool) -> Result<()> {
    let Some(column) = ColumnFinder::new(table).find(name).map(|index| &mut table.columns[index])
    else {
        bail!(
            UndefinedColumn,
            "--partition-by names {name}, which is no column of {}",
            table.name.name
        );
    };
    match column.column_type {
        _ if table.partition_by == Some(column.id) => return Ok(()),
        _ if !is_new => bail!(
            ObjectNotInPrerequisiteState,
            "{} exists and is not partitioned by {name}; --partition-by is for a new table",
            table.name.name
        ),
        ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz => {}
        // Unix times, or times beside a few other values, which are then bad rows.
        ColumnType::Bigint
        | ColumnType::Double
        | ColumnType::UnconstrainedNumeric
        | ColumnType::Text => column.column_type = ColumnType::Timestamptz,
        _ => bail!(DatatypeMismatch, "--partition-by names {name}, which holds no dates or times"),
    }
    (column.not_null, table.partition_by) = (true, Some(column.id));
    Ok(())
}

fn add_source_columns(table: &mut TableDef, inputs: &ReadPlan) {
    let of_feeds = inputs.pending.iter().flat_map(|pending| match &pending.source {
        FileSource::Delivery(delivery) => delivery.columns.as_slice(),
        FileSource::File(..) => &[],
    });
    let keeps_fields = TableContent::of(Some(table)) != TableContent::Hits;
    let of_logs = inputs
        .options
        .log_format
        .iter()
        .filter(|_| keeps_fields)
        .flat_map(|format| format.columns());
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
