//! Turns a file's columns into whole rows of a table: matches them by name, converts their types,
//! and adds defaults and generated columns.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;
use parking_lot::Mutex;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::PgType;
use skein_catalog::TableDef;
use skein_files::ReadOptions;
use skein_files::content::{TableContent, adapt_columns};
use skein_files::options::DecimalMark;
use skein_files::read::{FileRows, RowError, Severity};
use skein_files::values::{
    ColumnFinder, ConstantSource, Conversion, Spelling, empty_as_null, is_json,
};
use skein_ingest::TrustedProxies;
use tokio::runtime::Handle;

use super::hits;
use super::page_views::{self, PageView};
use crate::resolve::{NullPolicy, RowBuilder};
use crate::session::Engine;

/// The good rows of a piece of a file, with its faults and warnings.
#[derive(Default)]
pub(super) struct ConvertedRows {
    pub(super) batches: Vec<RecordBatch>,
    pub(super) faults: Vec<(Severity, Error)>,
    pub(super) notes: Vec<String>,
    /// What a log gives a table of hits, and how many of its requests are no page views.
    pub(super) page_views: Vec<PageView>,
    pub(super) passed_over: u64,
}

pub(super) struct RowConverter {
    engine: Arc<Engine>,
    table: Arc<TableDef>,
    content: TableContent,
    options: Arc<ReadOptions>,
    proxies: TrustedProxies,
    mappings: Mutex<HashMap<SchemaRef, Arc<ColumnMapping>>>,
}

/// How one file schema maps to the table's columns.
struct ColumnMapping {
    /// Converts the matched columns, in the order that `row_builder` takes them.
    conversion: Conversion,
    left_out: Vec<String>,
    row_builder: RowBuilder,
}

impl RowConverter {
    pub(super) fn new(
        engine: Arc<Engine>,
        table: Arc<TableDef>,
        options: Arc<ReadOptions>,
        proxies: TrustedProxies,
    ) -> Self {
        Self {
            engine,
            content: TableContent::of(Some(&table)),
            table,
            options,
            proxies,
            mappings: Mutex::default(),
        }
    }

    /// Converts one piece of a file, blocking the thread. `spelling` is the whole file's, and the
    /// first piece of a text file decides it.
    pub(super) fn convert(
        &self,
        mut rows: FileRows,
        spelling: &OnceLock<Spelling>,
    ) -> Result<ConvertedRows> {
        let mut output = ConvertedRows::default();
        if rows.is_log && self.content == TableContent::Hits {
            output.page_views = page_views::of(&mut rows, &self.options, &self.proxies)?;
            output.passed_over =
                (rows.lines.len() - rows.faults.len() - output.page_views.len()) as u64;
        } else if rows.is_log && rows.lines.is_empty() {
            // A log of nothing but directives names no columns.
        } else if rows.batch.num_columns() > 0 {
            output.notes =
                adapt_columns(&mut rows, &self.table).map_err(|error| error.at(&rows.file))?;
            let mapping =
                self.mapping(rows.batch.schema_ref()).map_err(|error| error.at(&rows.file))?;
            let spelling =
                *spelling.get_or_init(|| self.detect_spelling(&rows, &mapping, &mut output.notes));
            let converted =
                self.convert_columns(&mut rows, &mapping, spelling, &mut output.notes)?;
            let mut builder = BatchBuilder {
                row_builder: &mapping.row_builder,
                faults: &mut rows.faults,
                batches: &mut output.batches,
                skip_bad_rows: self.options.skip_bad_rows,
            };
            builder.add(&converted, 0..converted.num_rows())?;
            if !mapping.left_out.is_empty() {
                let (table, columns) = (&self.table.name.name, mapping.left_out.join(", "));
                output.notes.push(format!(
                    "left out columns that {table} lacks or computes itself: {columns}"
                ));
            }
        } else {
            // No JSON object could be read, so there are no columns to match.
            for row in 0..rows.lines.len() {
                rows.faults.entry(row).or_insert(error!(UndefinedColumn, "has no keys").into());
            }
        }
        output.faults.extend(rows.located_errors());
        Ok(output)
    }

    fn mapping(&self, file: &SchemaRef) -> Result<Arc<ColumnMapping>> {
        let mut mappings = self.mappings.lock();
        if let Some(mapping) = mappings.get(file) {
            return Ok(Arc::clone(mapping));
        }
        let mapping = Arc::new(self.build_mapping(file)?);
        mappings.insert(Arc::clone(file), Arc::clone(&mapping));
        Ok(mapping)
    }

    fn build_mapping(&self, file: &Schema) -> Result<ColumnMapping> {
        let (table, name) = (&self.table, &self.table.name.name);
        let (mut taken, mut supplied, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        let mut exact = Vec::new();
        for (source, index) in
            ColumnFinder::new(table).column_indexes(file)?.into_iter().enumerate()
        {
            match index
                .map(|index| &table.columns[index])
                .filter(|column| column.generated.is_none())
            {
                Some(column) => {
                    taken.push((source, PgType::from(&column.column_type)));
                    supplied.push(column.id);
                    // The zero of a folder such as `month=01` is padding.
                    let is_folder =
                        ConstantSource::of(file.field(source)) == Some(ConstantSource::Folder);
                    let is_padded = is_folder && PgType::from(&column.column_type).is_integer();
                    exact.extend((column.is_guessed && !is_padded).then_some(source));
                }
                None => left_out.push(file.field(source).name().clone()),
            }
        }
        let found = file
            .fields()
            .iter()
            .take(8)
            .map(|field| format!("\"{:.40}\"", field.name()))
            .join(", ");
        let is_constant =
            |(index, _): &(usize, _)| ConstantSource::of(file.field(*index)).is_some();
        if taken.iter().all(is_constant) && !left_out.is_empty() {
            bail!(UndefinedColumn, "its header names no column of {name}: it has {found}");
        }
        let mut required = table
            .columns
            .iter()
            .filter(|c| c.not_null && c.default.is_none() && c.generated.is_none());
        if let Some(absent) = required.find(|column| !supplied.contains(&column.id)) {
            let column = &absent.name;
            bail!(
                UndefinedColumn,
                "has {found} but not {column}, which {name} needs; --set {column}=… gives it a value"
            );
        }
        let nulls = if file.fields().iter().any(|field| is_json(field)) {
            NullPolicy::TakeAnyDefault
        } else {
            NullPolicy::TakeDefault
        };
        let row_builder = self.engine.row_builder(table, &supplied, self.options.time_zone, nulls);
        let conversion = Conversion { taken, is_guessed: false, exact };
        Ok(ColumnMapping {
            conversion,
            left_out,
            row_builder: Handle::current().block_on(row_builder)?,
        })
    }

    fn detect_spelling(
        &self,
        rows: &FileRows,
        mapping: &ColumnMapping,
        notes: &mut Vec<String>,
    ) -> Spelling {
        let spelling = mapping.conversion.detect_spelling(rows, &self.options);
        if spelling.mark == Some(DecimalMark::Comma) && self.options.decimal_mark.is_none() {
            notes.push(format!("{}: read commas as decimal marks", rows.file));
        }
        spelling
    }

    fn convert_columns(
        &self,
        rows: &mut FileRows,
        mapping: &ColumnMapping,
        spelling: Spelling,
        notes: &mut Vec<String>,
    ) -> Result<RecordBatch> {
        let (schema, zone) = (mapping.row_builder.input_schema(), self.options.time_zone);
        let mut columns = mapping.conversion.convert(rows, spelling, zone)?;
        let named = (&*schema, &mut *columns);
        mapping.conversion.resolve_clock_changes(&self.table, named, rows, spelling, zone)?;
        for (values, (index, _)) in columns.iter_mut().zip(&mapping.conversion.taken) {
            let field = Arc::clone(&rows.batch.schema_ref().fields()[*index]);
            notes.extend(hits::check(field.name(), values, rows));
            // A table of hits takes no empty strings. The readers of other formats give it none.
            let may_be_empty = rows.typed || is_json(&field);
            if may_be_empty && self.content == TableContent::Hits {
                *values = empty_as_null(Arc::clone(values))?;
            }
        }
        let size = RecordBatchOptions::new().with_row_count(Some(rows.lines.len()));
        Ok(RecordBatch::try_new_with_options(schema, columns, &size)?)
    }
}

/// Builds whole rows, halving any range that fails until the bad rows are isolated.
struct BatchBuilder<'a> {
    row_builder: &'a RowBuilder,
    faults: &'a mut BTreeMap<usize, RowError>,
    batches: &'a mut Vec<RecordBatch>,
    /// Whether to continue after a bad row.
    skip_bad_rows: bool,
}

impl BatchBuilder<'_> {
    /// Builds the rows of `all` in `range`, and returns whether to continue.
    fn add(&mut self, all: &RecordBatch, range: Range<usize>) -> Result<bool> {
        let mut good = if range.len() == all.num_rows() {
            all.clone()
        } else {
            all.slice(range.start, range.len())
        };
        if self.faults.range(range.clone()).next().is_some() {
            let keep: BooleanArray =
                range.clone().map(|row| Some(!self.faults.contains_key(&row))).collect();
            good = filter_record_batch(&good, &keep)?;
        }
        if good.num_rows() == 0 {
            return Ok(true);
        }
        match self.row_builder.complete(good) {
            Ok(batch) => self.batches.push(batch),
            Err(error) if range.len() == 1 => {
                self.faults.insert(range.start, error.into());
                return Ok(self.skip_bad_rows);
            }
            Err(_) => {
                let middle = range.start + range.len() / 2;
                return Ok(self.add(all, range.start..middle)? && self.add(all, middle..range.end)?);
            }
        }
        Ok(true)
    }
}
