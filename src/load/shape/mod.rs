//! From the columns of a file to whole rows of a table: matched by name, converted, completed.

mod convert;
mod infer;
mod names;
mod spelling;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use parking_lot::Mutex;
use skein_catalog::TableDef;
use tokio::runtime::Handle;

pub(super) use infer::{Survey, looks_like_data};
pub(super) use names::ColumnFinder;
pub(super) use spelling::Spelling;

use super::options::{DecimalMark, Options};
use super::read::{Fault, Rows, Severity};
use crate::error::{Error, Result, bail, error};
use crate::pg_type::PgType;
use crate::plan::{Nulls, RowCompleter};
use crate::session::Engine;

/// A value that every row of a file gets.
#[derive(Clone, Debug)]
pub(super) struct Constant {
    pub(super) column: String,
    pub(super) value: String,
    /// Whether it also takes the place of a column that the file has.
    pub(super) overrides: bool,
}

impl Constant {
    pub(super) fn add_to(&self, rows: &mut Rows) -> Result<()> {
        let wanted = names::folded(&self.column);
        match rows
            .batch
            .schema_ref()
            .fields()
            .iter()
            .position(|field| names::folded(field.name()) == wanted)
        {
            Some(_) if !self.overrides => return Ok(()),
            Some(place) => drop(rows.batch.remove_column(place)),
            None => {}
        }
        let value = ScalarValue::Utf8View(Some(self.value.clone()));
        rows.add_column(&self.column, value.to_array_of_size(rows.lines.len())?)
    }
}

/// The good rows of a piece of a file, and what there is to say about it.
#[derive(Default)]
pub(super) struct Shaped {
    pub(super) batches: Vec<RecordBatch>,
    pub(super) faults: Vec<(Severity, Error)>,
    pub(super) notes: Vec<String>,
}

pub(super) struct Shaper {
    engine: Arc<Engine>,
    table: Arc<TableDef>,
    options: Arc<Options>,
    mappings: Mutex<HashMap<SchemaRef, Arc<Mapping>>>,
}

/// What becomes of one list of columns.
struct Mapping {
    /// The place in the file and the type in the table, in the completer's order.
    taken: Vec<(usize, PgType)>,
    left_out: Vec<String>,
    completer: RowCompleter,
}

impl Shaper {
    pub(super) fn new(engine: Arc<Engine>, table: Arc<TableDef>, options: Arc<Options>) -> Self {
        Self { engine, table, options, mappings: Mutex::default() }
    }

    /// Blocks. `spelling` is that of the file, which the first piece of a text file settles.
    pub(super) fn shape(&self, mut rows: Rows, spelling: &OnceLock<Spelling>) -> Result<Shaped> {
        let mut shaped = Shaped::default();
        // Where no JSON object could be read, there are no columns to match.
        if rows.batch.num_columns() > 0 {
            let mapping =
                self.mapping(rows.batch.schema_ref()).map_err(|error| error.at(&rows.file))?;
            let spelling =
                *spelling.get_or_init(|| self.settle(&rows, &mapping, &mut shaped.notes));
            let converted = self.convert(&mut rows, &mapping, spelling)?;
            let mut completion = Completion {
                completer: &mapping.completer,
                faults: &mut rows.faults,
                batches: &mut shaped.batches,
                goes_on: self.options.skip_bad_rows,
            };
            completion.add(&converted, 0..converted.num_rows())?;
            if !mapping.left_out.is_empty() {
                let (table, columns) = (&self.table.name.name, mapping.left_out.join(", "));
                shaped.notes.push(format!(
                    "left out columns that {table} lacks or computes itself: {columns}"
                ));
            }
        } else {
            for row in 0..rows.lines.len() {
                rows.faults.entry(row).or_insert(error!(UndefinedColumn, "has no keys").into());
            }
        }
        shaped.faults.extend(rows.located_faults());
        Ok(shaped)
    }

    fn mapping(&self, file: &SchemaRef) -> Result<Arc<Mapping>> {
        let mut mappings = self.mappings.lock();
        if let Some(mapping) = mappings.get(file) {
            return Ok(Arc::clone(mapping));
        }
        let mapping = Arc::new(self.map(file)?);
        mappings.insert(Arc::clone(file), Arc::clone(&mapping));
        Ok(mapping)
    }

    fn map(&self, file: &Schema) -> Result<Mapping> {
        let (table, name) = (&self.table, &self.table.name.name);
        let (mut taken, mut supplied, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for (source, place) in ColumnFinder::new(table).places(file)?.into_iter().enumerate() {
            match place
                .map(|place| &table.columns[place])
                .filter(|column| column.generated.is_none())
            {
                Some(column) => {
                    taken.push((source, PgType::from(&column.column_type)));
                    supplied.push(column.id);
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
        if taken.len() <= self.options.set.len() && !left_out.is_empty() {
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
        let nulls = if file.fields().iter().any(|field| convert::is_json(field)) {
            Nulls::TakeAnyDefault
        } else {
            Nulls::TakeDefault
        };
        let completer = self.engine.row_completer(table, &supplied, self.options.time_zone, nulls);
        Ok(Mapping { taken, left_out, completer: Handle::current().block_on(completer)? })
    }

    fn settle(&self, rows: &Rows, mapping: &Mapping, notes: &mut Vec<String>) -> Spelling {
        let texts = |wanted: fn(PgType) -> bool| {
            let columns = mapping.taken.iter().filter(move |(_, ty)| wanted(*ty) && !rows.typed);
            columns.flat_map(|&(place, _)| {
                convert::texts(rows.batch.schema_ref().field(place), rows.batch.column(place))
            })
        };
        let is_time = |ty| matches!(ty, PgType::Date | PgType::Timestamp | PgType::Timestamptz);
        let spelling = Spelling::settle(
            &self.options,
            rows.semicolons,
            texts(PgType::is_number),
            texts(is_time),
        );
        if spelling.mark == Some(DecimalMark::Comma) && self.options.decimal_mark.is_none() {
            notes.push(format!("{}: read commas as decimal marks", rows.file));
        }
        spelling
    }

    fn convert(
        &self,
        rows: &mut Rows,
        mapping: &Mapping,
        spelling: Spelling,
    ) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for &(place, ty) in &mapping.taken {
            let field = &rows.batch.schema_ref().fields()[place];
            let (values, faults) = convert::convert(
                field,
                rows.batch.column(place),
                ty,
                spelling,
                self.options.time_zone,
            )
            .map_err(|error| error.at(format!("{}, column {}", rows.file, field.name())))?;
            for (row, fault) in faults {
                rows.faults.entry(row).or_insert_with(|| fault.in_column(field.name()));
            }
            // Separated text has no empty strings to begin with, and `hits` wants none from anywhere.
            let may_be_empty = rows.typed || convert::is_json(field);
            columns.push(if may_be_empty && self.table.name.name == "hits" {
                convert::empty_as_null(values)?
            } else {
                values
            });
        }
        let size = RecordBatchOptions::new().with_row_count(Some(rows.lines.len()));
        Ok(RecordBatch::try_new_with_options(mapping.completer.input_schema(), columns, &size)?)
    }
}

/// Completes rows, halving any range that fails until the rows at fault stand alone.
struct Completion<'a> {
    completer: &'a RowCompleter,
    faults: &'a mut BTreeMap<usize, Fault>,
    batches: &'a mut Vec<RecordBatch>,
    /// Whether rows after a bad one are of any use.
    goes_on: bool,
}

impl Completion<'_> {
    /// Returns whether to go on.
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
        match self.completer.complete(good) {
            Ok(batch) => self.batches.push(batch),
            Err(error) if range.len() == 1 => {
                self.faults.insert(range.start, error.into());
                return Ok(self.goes_on);
            }
            Err(_) => {
                let middle = range.start + range.len() / 2;
                return Ok(self.add(all, range.start..middle)? && self.add(all, middle..range.end)?);
            }
        }
        Ok(true)
    }
}
