//! Values that every row of a file gets: from an option, or from the file's path.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use skein_base::error::Result;

use super::names::folded;
use crate::input::InputFile;
use crate::options::FileFormat;
use crate::rows::FileRows;

/// The key of the field metadata that marks a constant's column.
const SOURCE: &str = "skein.constant";

#[derive(Clone, Debug, PartialEq)]
pub struct Constant {
    pub column: String,
    pub value: Option<String>,
    pub source: ConstantSource,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConstantSource {
    /// `--set`, which alone also replaces a column of that name in the file.
    Option,
    /// A folder such as `day=2024-03-01`.
    Folder,
    FileName,
}

impl ConstantSource {
    /// Where a column's value came from. `None` if it is the file's own.
    pub fn of(field: &Field) -> Option<Self> {
        let name = field.metadata().get(SOURCE)?;
        [Self::Option, Self::Folder, Self::FileName]
            .into_iter()
            .find(|source| source.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Option => "option",
            Self::Folder => "folder",
            Self::FileName => "file name",
        }
    }
}

impl Constant {
    /// The values of the partition folders that `file` lies in.
    pub fn of_folders(file: &InputFile) -> Vec<Self> {
        let constant = |(column, value)| Self { column, value, source: ConstantSource::Folder };
        file.partitions().into_iter().map(constant).collect()
    }

    /// The metric of a series whose name is only in its file's.
    pub fn of_file_name(file: &InputFile, format: FileFormat) -> Option<Self> {
        let stem = file
            .stem()
            .filter(|_| matches!(format, FileFormat::Csv | FileFormat::Tsv | FileFormat::Xlsx))?;
        Some(Self { column: "metric".into(), value: Some(stem), source: ConstantSource::FileName })
    }

    pub(crate) fn add_to(&self, rows: &mut FileRows) -> Result<()> {
        let (wanted, schema) = (folded(&self.column), rows.batch.schema());
        match schema.fields().iter().position(|field| folded(field.name()) == wanted) {
            Some(_) if self.source != ConstantSource::Option => return Ok(()),
            Some(index) => drop(rows.batch.remove_column(index)),
            None => {}
        }
        let field = Field::new(&self.column, DataType::Utf8View, true)
            .with_metadata([(SOURCE.into(), self.source.name().into())].into());
        let value = ScalarValue::Utf8View(self.value.clone());
        rows.add_field(field, value.to_array_of_size(rows.lines.len())?)
    }
}

/// Whether a column is from a folder's name, which is plain text whatever the file's format and
/// spelling are.
pub(super) fn is_from_folder(field: &Field) -> bool {
    ConstantSource::of(field) == Some(ConstantSource::Folder)
}
