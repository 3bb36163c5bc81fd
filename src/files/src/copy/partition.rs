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

use crate::hive::NULL;

/// The longest name that file systems allow.
const MAX_NAME_BYTES: usize = 255;
const MAX_FILES: usize = 10_000;

/// The index of a batch, and of a row in it.
pub(super) type RowIndex = (usize, usize);

pub(super) struct Partitioner {
    /// Each partition column's index and definition, and the `name=` prefix of its folders.
    columns: Vec<(usize, Column, String)>,
    zone: Zone,
}

impl Partitioner {
    pub(super) fn new(by: &[String], columns: &[Column], zone: Zone) -> Result<Self> {
        let find = |name: &String| {
            let column_index = match columns.iter().positions(|c| c.name == *name).at_most_one() {
                Ok(Some(column_index)) => column_index,
                Ok(None) => bail!(UndefinedColumn, "PARTITION_BY names no column: \"{name}\""),
                Err(_) => bail!(AmbiguousColumn, "PARTITION_BY \"{name}\" is ambiguous"),
            };
            let mut prefix = String::new();
            // Readers ignore names that start with a dot or an underscore, so those are escaped.
            let visible = name.trim_start_matches(['.', '_']);
            name[..name.len() - visible.len()].bytes().for_each(|byte| escape(byte, &mut prefix));
            encode(visible, &mut prefix);
            Ok((column_index, columns[column_index].clone(), prefix + "="))
        };
        Ok(Self { columns: by.iter().map(find).collect::<Result<_>>()?, zone })
    }

    /// Adds each row to the list of its folder.
    pub(super) fn partition(
        &self,
        batches: &[RecordBatch],
        folders: &mut HashMap<String, Vec<RowIndex>>,
    ) -> Result<()> {
        let mut folder = String::new();
        for (index, batch) in batches.iter().enumerate() {
            let text = |(column_index, column, _): &(usize, Column, String)| {
                codec::to_text(batch.column(*column_index), column.ty, self.zone)
            };
            let texts: Vec<_> = self.columns.iter().map(text).try_collect()?;
            let mut values = texts.iter().map(IntoIterator::into_iter).collect_vec();
            for row in 0..batch.num_rows() {
                folder.clear();
                for ((_, Column { name, .. }, prefix), values) in
                    self.columns.iter().zip(&mut values)
                {
                    let (from, value) = (folder.len(), values.next().flatten().unwrap_or(NULL));
                    folder.push_str(prefix);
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
