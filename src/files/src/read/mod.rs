//! One reader for each format, from a file's bytes to named columns.
//!
//! A reader only cuts its file into blocks, on the one thread that reads. Parsing a block is a
//! [`Job`] for any core. Text formats give text columns, since the table decides the types. A
//! record that cannot be read stays among the rows, marked with a [`RowError`].

mod blocks;
mod cells;
mod csv;
mod influx;
mod json;
mod log;
mod opentsdb;
mod parquet;
mod xlsx;

use std::collections::HashSet;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use indicatif::ProgressBar;
use skein_base::error::{Result, bail};
use skein_catalog::TableDef;

pub(crate) use blocks::Block;
pub use blocks::{Blocks, MAX_RECORD_BYTES};
pub(crate) use cells::{TextRowsBuilder, check_width, text_schema};
pub(crate) use influx::is_line_protocol;
pub(crate) use log::is_log;
pub use log::{LastLine, W3C_FIELDS, time_and_rest};

pub use super::log_format::LogFormat;
pub use super::rows::{FileRows, RowError, Severity};

use super::input::{InputFile, decode};
use super::options::{FileFormat, ReadOptions};
use super::values::folded;

/// Parses one block or row group. It may run on any thread.
pub type Job = Box<dyn FnOnce() -> Result<Vec<FileRows>> + Send>;

/// The part of a file to read.
#[derive(Clone, Debug)]
pub struct Extent {
    /// How many bytes of the file's content to read. What is appended meanwhile is left for the
    /// next load.
    pub length: u64,
    /// The lines to leave out, because an earlier load took them.
    pub loaded: Vec<Range<u64>>,
}

impl Extent {
    pub const WHOLE: Self = Self { length: u64::MAX, loaded: Vec::new() };
}

/// Why a file is read, which decides the block size and how much of it is parsed.
#[derive(Clone)]
pub enum Purpose {
    Load,
    /// Only a file's first block, to learn its columns.
    Sample,
    /// A reader may leave out the columns with these folded names, or leave them NULL.
    Query {
        unread: Arc<HashSet<String>>,
    },
}

impl Purpose {
    /// A table's writer does best with large batches, and a query with small ones.
    fn block_bytes(&self) -> usize {
        if matches!(self, Self::Load) { 8 << 20 } else { 1 << 20 }
    }

    fn reads(&self, column: &str) -> bool {
        !matches!(self, Self::Query { unread } if unread.contains(&folded(column)))
    }
}

/// Cuts files into jobs, and passes each to `submit`.
pub struct FileReader<'a> {
    pub options: &'a ReadOptions,
    /// The target table. `None` while its columns are being inferred from the files.
    pub table: Option<&'a TableDef>,
    pub purpose: &'a Purpose,
    pub progress: &'a ProgressBar,
    pub submit: &'a mut dyn FnMut(Job) -> Result<()>,
    /// Messages about the choices made on the user's behalf.
    pub notes: &'a mut Vec<String>,
}

impl FileReader<'_> {
    /// Submits the jobs that read `extent` of one file.
    pub fn file(&mut self, input: &InputFile, format: FileFormat, extent: &Extent) -> Result<()> {
        let text = || {
            let text =
                decode(input.content(self.progress)?.take(extent.length), self.options.encoding);
            let mut blocks = self.blocks(input, text)?.without(extent.loaded.clone());
            if format != FileFormat::Log {
                blocks.accept_cr_line_ends();
            }
            Ok::<_, skein_base::error::Error>(blocks)
        };
        match format {
            FileFormat::Parquet => parquet::read(self, input),
            FileFormat::Csv => csv::read(text()?, self, input, b','),
            FileFormat::Tsv => csv::read(text()?, self, input, b'\t'),
            FileFormat::Jsonl => json::read(text()?, self, input),
            FileFormat::Opentsdb => opentsdb::read(text()?, self, input),
            FileFormat::Influx => influx::read(text()?, self, input),
            FileFormat::Xlsx => xlsx::read(self, input),
            FileFormat::Log => log::read(text()?, self, input),
            FileFormat::Adobe => bail!(
                BadCopyFileFormat,
                "{}: a delivery's hits are named like hit_data.tsv or 01-shop_2024-03-01.tsv.gz",
                input.name
            ),
        }
    }

    pub fn blocks<R: Read>(&self, input: &InputFile, text: R) -> Result<Blocks<R>> {
        Blocks::new(text, self.purpose.block_bytes()).map_err(|error| input.damaged(error))
    }

    /// Submits a job for each block. `whole` says how many leading bytes are whole records.
    pub(crate) fn each_block(
        &mut self,
        input: &InputFile,
        mut blocks: Blocks<impl Read>,
        whole: impl Fn(&[u8]) -> usize,
        parse: impl Fn(Block, Arc<str>) -> Result<FileRows> + Send + Sync + 'static,
    ) -> Result<()> {
        let parse = Arc::new(parse);
        while let Some(block) = blocks.next(&whole).map_err(|error| input.add_context(error))? {
            let (parse, name) = (Arc::clone(&parse), Arc::clone(&input.name));
            let loaded = Arc::clone(&block.loaded);
            (self.submit)(Box::new(move || Ok(vec![parse(block, name)?.without(&loaded)?])))?;
            if matches!(self.purpose, Purpose::Sample) {
                break;
            }
        }
        Ok(())
    }
}

/// Counts the lines in the first `length` bytes of a text file, including a last one without a line
/// end.
pub fn count_lines(input: &InputFile, length: u64, options: &ReadOptions) -> Result<u64> {
    let text = decode(input.content(&ProgressBar::hidden())?.take(length), options.encoding);
    let mut blocks = Blocks::new(text, Purpose::Load.block_bytes())?;
    blocks.accept_cr_line_ends();
    let mut lines = 0;
    while let Some(block) =
        blocks.next(blocks::whole_lines).map_err(|error| input.add_context(error))?
    {
        lines += block.bytes.split_inclusive(|byte| *byte == b'\n').count() as u64;
    }
    Ok(lines)
}

#[cfg(test)]
pub(crate) mod testing {
    use datafusion::arrow::array::AsArray;
    use proptest::test_runner::{Config, RngSeed};

    use super::TextRowsBuilder;

    pub(crate) fn seeded() -> Config {
        Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
    }

    /// The good rows, with NULL as empty text, and the lines of the others.
    pub(crate) fn table_of(cells: TextRowsBuilder) -> (Vec<Vec<String>>, Vec<u64>) {
        let rows = cells.finish("test".into()).unwrap();
        let good = (0..rows.lines.len()).filter(|row| !rows.faults.contains_key(row));
        let values = |row| {
            let columns = rows.batch.columns().iter();
            columns.map(|column| column.as_string_view().value(row).to_owned()).collect()
        };
        (good.map(values).collect(), rows.faults.keys().map(|row| rows.lines[*row]).collect())
    }
}
