//! Readers, one to a format: from a file's bytes to named columns.
//!
//! A reader only cuts its file into pieces, on the one thread that reads. Parsing a piece is a
//! [`Job`] for any core. Text formats give text, since types are the table's to say. A record that
//! cannot be read stays among the rows, marked as a fault.

mod blocks;
mod cells;
mod csv;
mod json;
mod log;
mod opentsdb;
mod parquet;

use std::io::Read;
use std::sync::Arc;

use indicatif::ProgressBar;
use skein_catalog::TableDef;

pub(super) use blocks::{Block, Blocks};
pub(super) use cells::{Cells, Fault, Rows, Severity, text_schema};
pub(super) use log::LogFormat;

use super::identity::Extent;
use super::input::{Input, decode};
use super::options::{Format, Options};
use crate::error::{Result, bail};

pub(super) type Job = Box<dyn FnOnce() -> Result<Vec<Rows>> + Send>;

pub(super) struct Reader<'a> {
    pub(super) options: &'a Options,
    /// `None` while the table is being worked out from the files.
    pub(super) table: Option<&'a TableDef>,
    pub(super) progress: &'a ProgressBar,
    pub(super) submit: &'a mut dyn FnMut(Job) -> Result<()>,
    /// Choices made on the user's behalf.
    pub(super) notes: &'a mut Vec<String>,
}

impl Reader<'_> {
    pub(super) fn file(&mut self, input: &Input, format: Format, extent: Extent) -> Result<()> {
        let (encoding, progress) = (self.options.encoding, self.progress);
        let text = || {
            Ok::<_, crate::error::Error>(decode(
                input.content(progress)?.take(extent.end),
                encoding,
            ))
        };
        match format {
            Format::Parquet => parquet::read(self, input),
            Format::Csv => csv::read(self, input, text()?, b','),
            Format::Tsv => csv::read(self, input, text()?, b'\t'),
            Format::Jsonl => json::read(self, input, text()?),
            Format::Opentsdb => opentsdb::read(self, input, text()?),
            Format::Log => log::read(self, input, extent),
            Format::Adobe => bail!(
                BadCopyFileFormat,
                "{}: a delivery's hits are named like hit_data.tsv or 01-shop_2024-03-01.tsv.gz",
                input.name
            ),
        }
    }

    /// Submits a job for each block. `whole` says how many leading bytes are whole records.
    pub(super) fn each_block(
        &mut self,
        input: &Input,
        mut blocks: Blocks<impl Read>,
        whole: impl Fn(&[u8]) -> usize,
        parse: impl Fn(Block, Arc<str>) -> Result<Rows> + Send + Sync + 'static,
    ) -> Result<()> {
        let parse = Arc::new(parse);
        while let Some(block) = blocks.next(&whole).map_err(|error| input.blame(error))? {
            let (parse, name) = (Arc::clone(&parse), Arc::clone(&input.name));
            (self.submit)(Box::new(move || Ok(vec![parse(block, name)?])))?;
        }
        Ok(())
    }
}

#[cfg(test)]
pub(super) mod testing {
    use datafusion::arrow::array::AsArray;
    use proptest::test_runner::{Config, RngSeed};

    use super::Cells;

    pub(in crate::load) fn seeded() -> Config {
        Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
    }

    /// The good rows, with NULL as empty text, and the lines of the others.
    pub(in crate::load) fn table_of(cells: Cells) -> (Vec<Vec<String>>, Vec<u64>) {
        let rows = cells.finish("test".into()).unwrap();
        let good = (0..rows.lines.len()).filter(|row| !rows.faults.contains_key(row));
        let values = |row| {
            let columns = rows.batch.columns().iter();
            columns.map(|column| column.as_string_view().value(row).to_owned()).collect()
        };
        (good.map(values).collect(), rows.faults.keys().map(|row| rows.lines[*row]).collect())
    }
}
