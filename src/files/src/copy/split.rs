//! The folders of `PARTITION_BY`, named as Hive names them: `day=2024-03-01/country=US`.
//!
//! A value is percent-encoded and always follows `column=`, so it is one plain name in a path.

use std::collections::HashMap;
use std::fmt::Write;

use datafusion::arrow::array::RecordBatch;
use itertools::Itertools;
use skein_base::codec::{self, Zone};
use skein_base::error::{Result, bail};
use skein_base::types::Column;
use walkdir::DirEntry;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// What file systems allow.
const MAX_NAME_BYTES: usize = 255;
const MAX_FILES: usize = 10_000;

/// The place of a batch, and of a row in it.
pub(super) type Row = (usize, usize);

pub(super) struct Splitter {
    /// Each column's place, and how its folders' names begin.
    columns: Vec<(usize, Column, String)>,
    zone: Zone,
}

impl Splitter {
    pub(super) fn new(by: &[String], columns: &[Column], zone: Zone) -> Result<Self> {
        let find = |name: &String| {
            let place = match columns.iter().positions(|c| c.name == *name).at_most_one() {
                Ok(Some(place)) => place,
                Ok(None) => bail!(UndefinedColumn, "PARTITION_BY names no column: \"{name}\""),
                Err(_) => bail!(AmbiguousColumn, "PARTITION_BY \"{name}\" is ambiguous"),
            };
            let mut start = String::new();
            // Readers pass over names that start with these.
            let visible = name.trim_start_matches(['.', '_']);
            name[..name.len() - visible.len()].bytes().for_each(|byte| escape(byte, &mut start));
            encode(visible, &mut start);
            Ok((place, columns[place].clone(), start + "="))
        };
        Ok(Self { columns: by.iter().map(find).collect::<Result<_>>()?, zone })
    }

    /// Adds each row to the list of its folder.
    pub(super) fn split(
        &self,
        batches: &[RecordBatch],
        folders: &mut HashMap<String, Vec<Row>>,
    ) -> Result<()> {
        let mut folder = String::new();
        for (index, batch) in batches.iter().enumerate() {
            let text = |(place, column, _): &(usize, Column, String)| {
                codec::to_text(batch.column(*place), column.ty, self.zone)
            };
            let texts: Vec<_> = self.columns.iter().map(text).try_collect()?;
            let mut values = texts.iter().map(IntoIterator::into_iter).collect_vec();
            for row in 0..batch.num_rows() {
                folder.clear();
                for ((_, Column { name, .. }, start), values) in
                    self.columns.iter().zip(&mut values)
                {
                    let (from, value) = (folder.len(), values.next().flatten().unwrap_or(NULL));
                    folder.push_str(start);
                    encode(value, &mut folder);
                    if folder.len() - from > MAX_NAME_BYTES {
                        bail!(
                            ProgramLimitExceeded,
                            "the {name} \"{value:.40}...\" makes a folder's name longer than \
                             {MAX_NAME_BYTES} bytes"
                        );
                    }
                    folder.push('/');
                }
                if let Some(rows) = folders.get_mut(&folder) {
                    rows.push((index, row));
                } else if folders.len() < MAX_FILES {
                    folders.insert(folder.clone(), vec![(index, row)]);
                } else {
                    bail!(ProgramLimitExceeded, "PARTITION_BY makes more than {MAX_FILES} files");
                }
            }
        }
        Ok(())
    }
}

fn encode(text: &str, name: &mut String) {
    for character in text.chars() {
        if character.is_alphanumeric() || "-_.".contains(character) {
            name.push(character);
        } else {
            character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| escape(byte, name));
        }
    }
}

fn escape(byte: u8, name: &mut String) {
    write!(name, "%{byte:02X}").expect("a string takes any text");
}

/// Whether something below a folder looks like part of an export.
pub(super) fn is_exported(entry: &DirEntry) -> bool {
    let (name, kind) = (entry.file_name().to_string_lossy(), entry.file_type());
    kind.is_dir() && name.contains('=')
        || kind.is_file() && entry.depth() > 1 && name.starts_with("data.")
}
