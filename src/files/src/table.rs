//! Files as a table, for `read_file` and `COPY FROM`.
//!
//! Planning reads only the first block of a few files, for the columns. Each execution then reads
//! the files once, in order, and keeps nothing. A later value that a guessed type would change is
//! an error, so a guess can fail a query but never alter its answer.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::datasource::TableType;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use itertools::Itertools;
use skein_base::codec::unify_nans;
use skein_base::error::{Error, Result, bail};
use skein_base::exec::{Leaf, LeafExec, projected};
use skein_base::types::{Column, PgType};
use skein_catalog::{ColumnDef, ColumnType, Name, TableDef};

use super::content::{TableContent, adapt_columns};
use super::find::{FileSource, Finder};
use super::input::InputFile;
use super::options::FileFormat;
use super::pipeline::{PendingSource, Pipeline, ReadPlan};
use super::read::{FileReader, FileRows, Job, Purpose, Severity, text_schema};
use super::values::{
    ColumnFinder, Constant, ConstantSource, Conversion, Spelling, TypeInference, folded,
    keeps_guessed_type,
};
use super::{Extent, FileAccess, ReadOptions};

/// How many files are sampled for the columns, unless all of them together are small.
const SAMPLED_FILES: usize = 8;
const SMALL_BYTES: u64 = 4 << 20;

const COLUMNS_HINT: &str = "give read_file columns => 'name type, ...'";

#[derive(Clone)]
pub struct FileTable {
    path: String,
    inputs: ReadPlan,
    schema: SchemaRef,
    /// The columns that a file's names are matched against. Only guessed ones have their types.
    names: Arc<TableDef>,
    /// The table that `COPY FROM` fills.
    target: Option<Arc<TableDef>>,
    /// Whether the columns come from the files' first rows, and not from the user.
    is_guessed: bool,
    estimated_rows: usize,
}

impl FileTable {
    /// Finds the files, and samples them to infer or check `columns`. With no path there are no
    /// rows.
    pub fn open(
        path: Option<&str>,
        columns: Option<Vec<Column>>,
        target: Option<Arc<TableDef>>,
        options: ReadOptions,
        access: &FileAccess,
    ) -> Result<Self> {
        let pending = path.map(|path| sources(path, &options, access)).transpose()?;
        let inputs = ReadPlan {
            pending: pending.unwrap_or_default().into(),
            options: Arc::new(options),
            table: columns.as_deref().map(names_of),
            purpose: Purpose::Sample,
            progress: ProgressBar::hidden(),
        };
        let (path, is_guessed) = (path.unwrap_or_default().to_owned(), columns.is_none());
        let sample = Sample::of(&inputs, target.as_deref())?;
        let estimated_rows = sample.estimate_rows(&inputs);
        let columns = match columns {
            Some(declared) => sample.check(&declared).map(|()| (names_of(&declared), declared)),
            None => sample.guess_columns(),
        };
        let (names, columns) = columns.map_err(|error| error.at(&path))?;
        let fields = columns.iter().map(|column| column.ty.field(&column.name));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        Ok(Self { path, inputs, schema, names, target, is_guessed, estimated_rows })
    }
}

fn sources(path: &str, options: &ReadOptions, access: &FileAccess) -> Result<Vec<PendingSource>> {
    let paths = InputFile::matching(path, access)?;
    if path == "-" || paths.iter().any(InputFile::is_special) {
        bail!(WrongObjectType, "{path}: is not a file or folder; skein load reads pipes");
    }
    let found = Finder::find(paths, options.asked_format(), TableContent::Other)?;
    let pending = found.sources.into_iter().map(|mut source| {
        let constants = match &mut source {
            FileSource::File(input, _) => Constant::of_folders(input),
            FileSource::Delivery(delivery) => delivery.open(None).map(|()| Vec::new())?,
        };
        Ok(PendingSource { source, constants, extent: Extent::WHOLE })
    });
    pending.collect()
}

fn names_of(columns: &[Column]) -> Arc<TableDef> {
    let mut table = TableDef::new(Name::new("", ""), "");
    for column in columns {
        table.add_column(&column.name, ColumnType::Text);
    }
    Arc::new(table)
}

/// What the first blocks of the sampled files show.
#[derive(Default)]
struct Sample {
    inference: TypeInference,
    /// The folded names of the columns seen, and of those among them that a file itself has.
    names: HashSet<String>,
    own: HashSet<String>,
    /// Whether a file may have further columns below its first rows.
    may_have_more_columns: bool,
    rows: u64,
    stored_bytes: u64,
}

impl Sample {
    fn of(inputs: &ReadPlan, target: Option<&TableDef>) -> Result<Self> {
        let mut sample = Self::default();
        let (all, skips) = (inputs.pending.len(), inputs.options.skip_bad_rows);
        let step = if inputs.size() <= SMALL_BYTES { 1 } else { all.div_ceil(SAMPLED_FILES) };
        for index in (0..all).filter(|index| index % step == 0 || index + 1 == all) {
            let (input, format) = match &inputs.pending[index].source {
                FileSource::File(input, format) => (input, *format),
                FileSource::Delivery(delivery) => {
                    let none = RecordBatch::new_empty(text_schema(&delivery.columns));
                    sample.add(
                        &FileRows::new(delivery.name.as_str().into(), none, Vec::new()),
                        inputs,
                    );
                    continue;
                }
            };
            let progress = ProgressBar::hidden();
            let mut submit = |job: Job| {
                for mut rows in job()? {
                    rows.check(|severity| severity == Severity::Truncated || skips)?;
                    inputs.pending[index].constants.iter().try_for_each(|c| c.add_to(&mut rows))?;
                    target.map(|table| adapt_columns(&mut rows, table)).transpose()?;
                    sample.rows += rows.lines.len() as u64;
                    sample.add(&rows, inputs);
                }
                Ok(())
            };
            FileReader { progress: &progress, ..inputs.reader(&mut submit, &mut Vec::new()) }
                .file(input, format, &Extent::WHOLE)?;
            sample.stored_bytes += progress.position();
            sample.may_have_more_columns |= format == FileFormat::Jsonl;
        }
        // The values of all folders count, since no file need be read for them.
        for PendingSource { source, constants, .. } in inputs.pending.iter() {
            let Some(input) = source.inputs().first().filter(|_| !constants.is_empty()) else {
                continue;
            };
            let one_row = RecordBatchOptions::new().with_row_count(Some(1));
            let row = RecordBatch::try_new_with_options(Schema::empty().into(), vec![], &one_row)?;
            let mut row = FileRows::new(Arc::clone(&input.name), row, vec![1]);
            let is_from_folder =
                |constant: &&Constant| !sample.own.contains(&folded(&constant.column));
            constants.iter().filter(is_from_folder).try_for_each(|c| c.add_to(&mut row))?;
            sample.add(&row, inputs);
        }
        Ok(sample)
    }

    fn add(&mut self, rows: &FileRows, inputs: &ReadPlan) {
        for field in rows.batch.schema_ref().fields() {
            self.own.extend(ConstantSource::of(field).is_none().then(|| folded(field.name())));
            self.names.insert(folded(field.name()));
        }
        if inputs.table.is_none() {
            self.inference.merge(TypeInference::of(rows, &inputs.options));
        }
    }

    fn estimate_rows(&self, inputs: &ReadPlan) -> usize {
        const USUAL_ROW_BYTES: f64 = 32.0;
        let row_bytes = match self.rows {
            0 => USUAL_ROW_BYTES,
            rows => self.stored_bytes as f64 / rows as f64,
        };
        (inputs.size() as f64 / row_bytes) as usize
    }

    fn guess_columns(self) -> Result<(Arc<TableDef>, Vec<Column>)> {
        let mut table = TableDef::new(Name::new("", ""), "");
        self.inference.define(&mut table, &mut Vec::new());
        if table.columns.is_empty() {
            bail!(BadCopyFileFormat, "has no rows to tell its columns; {COLUMNS_HINT}");
        }
        let typed =
            |c: &ColumnDef| Column { ty: PgType::from(&c.column_type), name: c.name.clone() };
        let columns = table.columns.iter().map(typed).collect();
        Ok((Arc::new(table), columns))
    }

    /// Refuses a declared column that no sampled file has. A misspelt name would otherwise be NULL
    /// throughout.
    fn check(&self, declared: &[Column]) -> Result<()> {
        match declared.iter().find(|column| !self.names.contains(&folded(&column.name))) {
            Some(Column { name, .. }) if !self.may_have_more_columns && !self.own.is_empty() => {
                bail!(UndefinedColumn, "has no column \"{name}\"")
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let wanted = projected(projection, &self.schema);
        // Which rows are skipped must not depend on which columns a query uses.
        let read =
            projected(projection.filter(|_| !self.inputs.options.skip_bad_rows), &self.schema);
        let schema = Arc::new(self.schema.project(&wanted)?);
        let read = read.into_iter().collect();
        Ok(LeafExec::plan(FileScan { table: self.clone(), wanted, read, schema }))
    }
}

impl fmt::Debug for FileTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("FileTable").field(&self.path).finish()
    }
}

struct FileScan {
    table: FileTable,
    /// The indexes of the columns that the scan yields.
    wanted: Vec<usize>,
    /// The indexes of the columns that are converted, which include the `wanted` ones.
    read: HashSet<usize>,
    schema: SchemaRef,
}

impl FileScan {
    fn start(self: Arc<Self>) -> Pipeline<RecordBatch> {
        let columns = self.table.names.columns.iter().map(|column| folded(&column.name));
        let (read, unread): (Vec<_>, Vec<_>) =
            columns.enumerate().partition(|(index, _)| self.read.contains(index));
        let mut unread: HashSet<_> = unread.into_iter().map(|(_, name)| name).collect();
        read.iter().for_each(|(_, name)| _ = unread.remove(name));
        let purpose = Purpose::Query { unread: Arc::new(unread) };
        let inputs = ReadPlan { purpose, ..self.table.inputs.clone() };
        Pipeline::start(inputs, move |rows, spelling| self.conform(rows, spelling))
    }

    /// Converts a file's rows to the scan's schema, without the bad rows that may be skipped.
    fn conform(&self, mut rows: FileRows, spelling: &OnceLock<Spelling>) -> Result<RecordBatch> {
        let FileTable {
            inputs: ReadPlan { options, .. }, schema, names, target, is_guessed, ..
        } = &self.table;
        target.as_deref().map(|table| adapt_columns(&mut rows, table)).transpose()?;
        let file = rows.batch.schema();
        let indexes =
            ColumnFinder::new(names).column_indexes(&file).map_err(|error| error.at(&rows.file))?;
        if let Some(new) = indexes.iter().position(Option::is_none).filter(|_| *is_guessed) {
            let (file, name) = (&rows.file, file.field(new).name());
            bail!(UndefinedColumn, "{file}: has \"{name}\", unlike the first rows; {COLUMNS_HINT}");
        }
        let known = || indexes.iter().enumerate().filter_map(|(from, to)| Some((from, (*to)?)));
        let typed = |(from, to)| (from, PgType::of(schema.field(to)));
        let conversion = |taken| Conversion { taken, is_guessed: *is_guessed, exact: Vec::new() };
        let spelling = *spelling.get_or_init(|| {
            conversion(known().map(typed).collect()).detect_spelling(&rows, options)
        });
        let taken = known().filter(|(_, to)| self.read.contains(to)).collect_vec();
        let is_unlike = |&&(from, to): &&(usize, usize)| {
            *is_guessed
                && !keeps_guessed_type(&rows, from, &names.columns[to].column_type, spelling)
        };
        if let Some(&(from, to)) = taken.iter().find(is_unlike) {
            let (name, ty) = (file.field(from).name(), PgType::of(schema.field(to)));
            bail!(
                DatatypeMismatch,
                "{}, column {name}: would lose digits as {ty}, which the first rows are; {COLUMNS_HINT}",
                rows.file
            );
        }
        let conversion = conversion(taken.iter().copied().map(typed).collect());
        let mut converted = conversion.convert(&mut rows, spelling, options.time_zone)?;
        if let Some(table) = target {
            let fields = schema.project(&taken.iter().map(|(_, to)| *to).collect_vec())?;
            let columns = (&fields, &mut *converted);
            conversion.resolve_clock_changes(
                table,
                columns,
                &mut rows,
                spelling,
                options.time_zone,
            )?;
        }
        rows.check(|severity| match severity {
            Severity::Truncated | Severity::Bad => options.skip_bad_rows,
            Severity::Ambiguous => false,
        })?;

        let mut columns = vec![None; schema.fields().len()];
        for ((_, to), values) in taken.into_iter().zip(converted) {
            columns[to] = Some(unify_nans(values));
        }
        let count = rows.lines.len();
        let absent = |index: usize| new_null_array(schema.field(index).data_type(), count);
        let columns = self
            .wanted
            .iter()
            .map(|&index| columns[index].clone().unwrap_or_else(|| absent(index)));
        let size = RecordBatchOptions::new().with_row_count(Some(count));
        let batch = RecordBatch::try_new_with_options(self.schema(), columns.collect(), &size)?;
        if rows.faults.is_empty() {
            return Ok(batch);
        }
        let good: BooleanArray = (0..count).map(|row| !rows.faults.contains_key(&row)).collect();
        Ok(filter_record_batch(&batch, &good)?)
    }
}

/// The scan has one partition, so that rows keep their order. The pipeline itself uses every core.
impl Leaf for FileScan {
    const NAME: &str = "ReadFileExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn rows(&self) -> usize {
        self.table.estimated_rows
    }

    fn read(self: Arc<Self>, _: usize, _: &TaskContext) -> BoxStream<'static, Result<RecordBatch>> {
        let next = |mut pipeline: Pipeline<RecordBatch>| async {
            Ok::<_, Error>(match pipeline.next().await? {
                Some((_, batches)) => Some((stream::iter(batches).map(Ok), pipeline)),
                None => pipeline.finish().await.map(|_| None)?,
            })
        };
        let started = stream::once(async { self.start() });
        started.flat_map(move |pipeline| stream::try_unfold(pipeline, next)).try_flatten().boxed()
    }
}

impl fmt::Display for FileScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (path, files) = (&self.table.path, self.table.inputs.pending.len());
        let columns = self.schema.fields().iter().map(|field| field.name()).join(", ");
        write!(f, "path={path}, files={files}, columns=[{columns}]")
    }
}
