//! One file of an export.
//!
//! Between appends an [`OutputFile`] holds no file handle and no rows, so an export can have
//! thousands. Each append writes whole gzip members or whole row groups.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::file::properties::WriterProperties;
use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;
use rayon::prelude::*;
use skein_base::codec::{ColumnWriter, Zone};
use skein_base::copy::{CopyOptions, Encoder, value_format};
use skein_base::error::{Result, bail};
use skein_base::types::{Column, PgType};

use super::ExportEncoding;

/// The format and columns that all files of an export share.
pub(super) struct OutputFormat {
    encoding: ExportEncoding,
    columns: Vec<Column>,
    schema: SchemaRef,
    zone: Zone,
}

impl OutputFormat {
    pub(super) fn new(
        encoding: ExportEncoding,
        columns: Vec<Column>,
        input: &Schema,
        zone: Zone,
    ) -> Result<Self> {
        let twice = columns.iter().map(|column| &column.name).duplicates().next();
        match (&encoding, twice) {
            _ if columns.is_empty() => bail!(FeatureNotSupported, "a file needs a column"),
            (ExportEncoding::Parquet(_), Some(name)) => {
                bail!(DuplicateColumn, "column \"{name}\" specified more than once")
            }
            (ExportEncoding::Parquet(_), None) => {}
            (ExportEncoding::Rows { options, .. }, _) => drop(Encoder::new(options, &columns)?),
        }
        let field = |(Column { name, ty }, input): (&Column, &FieldRef)| match ty
            .element()
            .unwrap_or(*ty)
        {
            // Its precision and scale have been chosen from its values.
            PgType::Numeric(None) => Field::new(name, input.data_type().clone(), true),
            _ => ty.field(name),
        };
        let fields = columns.iter().zip(input.fields()).map(field).collect_vec();
        Ok(Self { encoding, columns, schema: Arc::new(Schema::new(fields)), zone })
    }

    fn encode_rows(&self, batch: &RecordBatch, options: &CopyOptions) -> Result<Vec<u8>> {
        let (encoder, format) = (Encoder::new(options, &self.columns)?, value_format(options));
        let columns = batch.columns().iter().zip(&self.columns);
        let writers: Vec<_> = columns
            .map(|(values, column)| ColumnWriter::new(values, column.ty, format, self.zone))
            .try_collect()?;
        let mut bytes = Vec::new();
        (0..batch.num_rows()).for_each(|row| encoder.put_row(&mut bytes, &writers, row));
        self.compress(bytes)
    }

    fn compress(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        if !matches!(self.encoding, ExportEncoding::Rows { gzip: true, .. }) {
            return Ok(bytes);
        }
        let mut member = GzEncoder::new(Vec::new(), Compression::default());
        member.write_all(&bytes)?;
        Ok(member.finish()?)
    }

    fn cast_to_schema(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns =
            columns.map(|(values, field)| cast_with_options(values, field.data_type(), &exact));
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns.try_collect()?)?)
    }
}

pub(super) struct OutputFile {
    path: PathBuf,
    file_writer: FileWriter,
}

enum FileWriter {
    Parquet(Box<ArrowWriter<Vec<u8>>>),
    Rows { options: Box<CopyOptions>, closing: &'static [u8] },
}

impl OutputFile {
    pub(super) fn create(path: PathBuf, output_format: &OutputFormat) -> Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::create_new(&path)?;
        let file_writer = match &output_format.encoding {
            ExportEncoding::Parquet(compression) => {
                let properties = WriterProperties::builder().set_compression(*compression).build();
                // Arrow's own schema would name types that older readers lack.
                let options = ArrowWriterOptions::new()
                    .with_properties(properties)
                    .with_skip_arrow_metadata(true);
                let schema = Arc::clone(&output_format.schema);
                FileWriter::Parquet(
                    ArrowWriter::try_new_with_options(Vec::new(), schema, options)?.into(),
                )
            }
            ExportEncoding::Rows { options, .. } => {
                let encoder = Encoder::new(options, &output_format.columns)?;
                file.write_all(&output_format.compress(encoder.header())?)?;
                FileWriter::Rows { options: options.clone().into(), closing: encoder.trailer() }
            }
        };
        Ok(Self { path, file_writer })
    }

    pub(super) fn append(
        &mut self,
        batches: &[RecordBatch],
        output_format: &OutputFormat,
    ) -> Result<()> {
        let pieces = match &mut self.file_writer {
            FileWriter::Parquet(writer) => {
                for batch in batches {
                    writer.write(&output_format.cast_to_schema(batch)?)?;
                }
                writer.flush()?;
                vec![std::mem::take(writer.inner_mut())]
            }
            FileWriter::Rows { options, .. } => batches
                .par_iter()
                .map(|batch| output_format.encode_rows(batch, options))
                .collect::<Result<_>>()?,
        };
        let mut file = File::options().append(true).open(&self.path)?;
        Ok(pieces.iter().try_for_each(|piece| file.write_all(piece))?)
    }

    pub(super) fn close(self, output_format: &OutputFormat) -> Result<()> {
        let rest = match self.file_writer {
            FileWriter::Parquet(writer) => writer.into_inner()?,
            FileWriter::Rows { closing: [], .. } => return Ok(()),
            FileWriter::Rows { closing, .. } => output_format.compress(closing.into())?,
        };
        Ok(File::options().append(true).open(&self.path)?.write_all(&rest)?)
    }
}
