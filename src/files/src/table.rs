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
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use itertools::Itertools;
use skein_base::error::{Error, Result, bail};
use skein_base::exec::{Leaf, LeafExec, projected};
use skein_base::types::{Column, PgType};
use skein_catalog::{ColumnType, Name, TableDef};

use super::find::{FileSource, Finder};
use super::options::FileFormat;
use super::pipeline::{PendingSource, Pipeline, ReadPlan};
use super::read::{FileReader, FileRows, Job, Purpose, Severity, text_schema};
use super::values::{ColumnFinder, Conversion, Spelling, TypeInference, folded};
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
    /// The columns' names, in the form that a file's names are matched against.
    names: Arc<TableDef>,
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
        let sample = Sample::of(&inputs, is_guessed)?;
        let estimated_rows = sample.estimate_rows(&inputs);
        let columns = match columns {
            Some(declared) => sample.check(&declared).map(|()| declared),
            None => sample.columns(),
        };
        let columns = columns.map_err(|error| error.at(&path))?;
        let fields = columns.iter().map(|column| column.ty.field(&column.name));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        Ok(Self { path, inputs, schema, names: names_of(&columns), is_guessed, estimated_rows })
    }
}

fn sources(path: &str, options: &ReadOptions, access: &FileAccess) -> Result<Vec<PendingSource>> {
    let paths = access.expand(path).map_err(|error| error.at(path))?;
    let is_pipe = |path: &std::path::Path| path.exists() && !path.is_file() && !path.is_dir();
    if path == "-" || paths.iter().any(|path| is_pipe(path)) {
        bail!(WrongObjectType, "{path}: is not a file or folder; skein load reads pipes");
    }
    let found = Finder::find(&paths, options.asked_format(), FileFormat::Csv, access)?;
    let pending = found.sources.into_iter().map(|mut source| {
        if let FileSource::Delivery(delivery) = &mut source {
            delivery.open(None)?;
        }
        Ok(PendingSource { source, constants: Vec::new(), extent: Extent::WHOLE })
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
    /// The folded names of the columns seen.
    names: Vec<String>,
    /// Whether a file may have further columns below its first rows.
    may_have_more_columns: bool,
    rows: u64,
    stored_bytes: u64,
}

impl Sample {
    fn of(inputs: &ReadPlan, wants_types: bool) -> Result<Self> {
        let mut sample = Self::default();
        let (all, skips) = (inputs.pending.len(), inputs.options.skip_bad_rows);
        let step = if inputs.size() <= SMALL_BYTES { 1 } else { all.div_ceil(SAMPLED_FILES) };
        for index in (0..all).filter(|index| index % step == 0 || index + 1 == all) {
            let (input, format) = match &inputs.pending[index].source {
                FileSource::File(input, format) => (input, *format),
                FileSource::Delivery(delivery) => {
                    let none = RecordBatch::new_empty(text_schema(&delivery.columns));
                    sample
                        .add(&FileRows::new(delivery.name.as_str().into(), none, Vec::new()), true);
                    continue;
                }
            };
            let progress = ProgressBar::hidden();
            let mut submit = |job: Job| {
                for rows in job()? {
                    rows.check(|severity| severity == Severity::Truncated || skips)?;
                    sample.add(&rows, wants_types);
                }
                Ok(())
            };
            FileReader { progress: &progress, ..inputs.reader(&mut submit, &mut Vec::new()) }
                .file(input, format, &Extent::WHOLE)?;
            sample.stored_bytes += progress.position();
            sample.may_have_more_columns |= format == FileFormat::Jsonl;
        }
        Ok(sample)
    }

    fn add(&mut self, rows: &FileRows, wants_types: bool) {
        self.rows += rows.lines.len() as u64;
        self.names.extend(rows.batch.schema_ref().fields().iter().map(|f| folded(f.name())));
        if wants_types {
            self.inference.merge(TypeInference::of(rows));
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

    fn columns(self) -> Result<Vec<Column>> {
        let mut table = TableDef::new(Name::new("", ""), "");
        self.inference.define(&mut table, &mut Vec::new());
        if table.columns.is_empty() {
            bail!(BadCopyFileFormat, "has no rows to tell its columns; {COLUMNS_HINT}");
        }
        let columns = table.columns.into_iter();
        Ok(columns.map(|c| Column { ty: PgType::from(&c.column_type), name: c.name }).collect())
    }

    /// Refuses a declared column that no sampled file has. A misspelt name would otherwise be NULL
    /// throughout.
    fn check(&self, declared: &[Column]) -> Result<()> {
        match declared.iter().find(|column| !self.names.contains(&folded(&column.name))) {
            Some(Column { name, .. }) if !self.may_have_more_columns && !self.names.is_empty() => {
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
        let FileTable { inputs: ReadPlan { options, .. }, schema, names, is_guessed, .. } =
            &self.table;
        let file = rows.batch.schema();
        let indexes =
            ColumnFinder::new(names).column_indexes(&file).map_err(|error| error.at(&rows.file))?;
        if let Some(new) = indexes.iter().position(Option::is_none).filter(|_| *is_guessed) {
            let (file, name) = (&rows.file, file.field(new).name());
            bail!(UndefinedColumn, "{file}: has \"{name}\", unlike the first rows; {COLUMNS_HINT}");
        }
        let known = || indexes.iter().enumerate().filter_map(|(from, to)| Some((from, (*to)?)));
        let typed = |(from, to)| (from, PgType::of(schema.field(to)));
        let conversion = |taken| Conversion { taken, is_guessed: *is_guessed };
        let spelling = *spelling.get_or_init(|| {
            conversion(known().map(typed).collect()).detect_spelling(&rows, options)
        });
        let taken = known().filter(|(_, to)| self.read.contains(to)).collect_vec();
        let converted = conversion(taken.iter().copied().map(typed).collect()).convert(
            &mut rows,
            spelling,
            options.time_zone,
        )?;
        rows.check(|severity| match severity {
            Severity::Truncated | Severity::Bad => options.skip_bad_rows,
            Severity::Ambiguous => false,
        })?;

        let mut columns = vec![None; schema.fields().len()];
        for ((_, to), values) in taken.into_iter().zip(converted) {
            columns[to] = Some(values);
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

    fn read(self: Arc<Self>, _: usize) -> BoxStream<'static, Result<RecordBatch>> {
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
