//! Excel's workbooks. A sheet is written out as CSV, so that its titles, header and totals are found
//! as they are in a sheet that was saved that way.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::ops::Range;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use itertools::Itertools;
use skein_base::error::{Error, Result, bail, error};
use zip::ZipArchive;

use super::{FileReader, check_width, csv};
use crate::ReadOptions;
use crate::decompression_limit::{limit_error, max_unpacked_bytes};
use crate::input::{InputFile, Stored};
use crate::options::{DecimalMark, Quotes};

const MAX_ROWS: u32 = 1 << 20;

type Workbook = Xlsx<BufReader<Box<dyn Stored>>>;

pub(super) fn read(reader: &mut FileReader, input: &InputFile) -> Result<()> {
    let text = sheet_as_csv(reader, input).map_err(|error| input.add_context(error))?;
    reader.progress.inc(input.size());
    let options = ReadOptions {
        separator: Some(b','),
        quotes: Some(Quotes::Enclose),
        decimal_mark: reader.options.decimal_mark.or(Some(DecimalMark::Point)),
        escape_formulas: false,
        ..reader.options.clone()
    };
    let blocks = reader.blocks(input, text)?;
    let FileReader { table, purpose, progress, submit, notes, .. } = reader;
    let mut reader =
        FileReader { options: &options, table: *table, purpose, progress, submit, notes };
    csv::read(blocks, &mut reader, input, b',')
}

fn sheet_as_csv(reader: &mut FileReader, input: &InputFile) -> Result<File> {
    let limit = max_unpacked_bytes(input.size());
    let archive = ZipArchive::new(input.open()?).map_err(unreadable)?;
    if archive.decompressed_size().is_some_and(|size| size > limit.into()) {
        return Err(limit_error());
    }
    let mut workbook = Workbook::new(BufReader::new(input.open()?)).map_err(unreadable)?;
    let asked = reader.options.sheet.as_ref();
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| {
        sheet.typ == SheetType::WorkSheet
            && (sheet.visible == SheetVisible::Visible || asked.is_some())
    });
    let names = sheets.map(|sheet| sheet.name.clone()).collect_vec();
    let listed = names.iter().map(|name| format!("\"{name}\"")).join(", ");
    if let Some(asked) = asked.filter(|asked| !names.contains(asked)) {
        bail!(UndefinedObject, "has no sheet \"{asked}\", only {listed}");
    }
    for name in names.iter().filter(|name| asked.is_none_or(|asked| asked == *name)) {
        let mut columns: Option<Range<u32>> = None;
        each_cell(&mut workbook, name, |_, column, _| {
            let seen = columns.get_or_insert(column..column);
            *seen = seen.start.min(column)..seen.end.max(column.saturating_add(1));
            check_width(seen.len())
        })?;
        let Some(columns) = columns else { continue };
        if asked.is_none() && names.len() > 1 {
            let file = &input.name;
            reader.notes.push(format!(
                "{file}: took the sheet \"{name}\" of {listed}; --sheet names another"
            ));
        }
        return write_sheet(&mut workbook, name, columns, reader.options, limit);
    }
    bail!(BadCopyFileFormat, "is empty: not even a header names its columns")
}

/// Writes a line for each row, so that messages give the row's number.
fn write_sheet(
    workbook: &mut Workbook,
    name: &str,
    columns: Range<u32>,
    options: &ReadOptions,
    limit: u64,
) -> Result<File> {
    let mut out = BufWriter::new(tempfile::tempfile()?);
    let (mut fields, mut current, mut written) = (vec![String::new(); columns.len()], 0, 0);
    let mut end_row = |fields: &mut [String], lines: u32| {
        let line = fields.iter_mut().map(std::mem::take).join(",") + &"\n".repeat(lines as usize);
        written += line.len() as u64;
        if written > limit { Err(limit_error()) } else { Ok(out.write_all(line.as_bytes())?) }
    };
    each_cell(workbook, name, |row, column, value| {
        let text = text_of(value, options.decimal_mark);
        if !(current..MAX_ROWS).contains(&row) {
            return Err(unreadable(()));
        } else if row > current {
            end_row(&mut fields, row - std::mem::replace(&mut current, row))?;
        }
        let needs_quotes = text.contains([',', '"', '\n', '\r']);
        fields[(column - columns.start) as usize] =
            if needs_quotes { format!("\"{}\"", text.replace('"', "\"\"")) } else { text };
        Ok(())
    })?;
    end_row(&mut fields, 1)?;
    let mut file = out.into_inner().map_err(std::io::Error::from)?;
    file.rewind()?;
    Ok(file)
}

/// Visits the row, column and value of each cell that holds something.
fn each_cell(
    workbook: &mut Workbook,
    sheet: &str,
    mut visit: impl FnMut(u32, u32, &DataRef) -> Result<()>,
) -> Result<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
    while let Some(cell) = cells.next_cell_with_formula().map_err(unreadable)? {
        let (row, column) = cell.pos;
        match &cell.value {
            DataRef::Empty if cell.formula.is_some() => bail!(
                BadCopyFileFormat,
                "row {} has a formula without its result; open the workbook in a spreadsheet and save it",
                u64::from(row) + 1
            ),
            DataRef::Empty | DataRef::SharedString("") => {}
            DataRef::String(text) if text.is_empty() => {}
            value => visit(row, column, value)?,
        }
    }
    Ok(())
}

fn text_of(value: &DataRef, mark: Option<DecimalMark>) -> String {
    /// The serial number of the first day of the year 10000.
    const LAST_DAY: f64 = 2_958_466.0;
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) if mark == Some(DecimalMark::Comma) => {
            number.to_string().replace('.', ",")
        }
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::Error(error) => error.to_string(),
        DataRef::DateTime(time) if !(0.0..LAST_DAY).contains(&time.as_f64()) => {
            time.as_f64().to_string()
        }
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64() * 86_400.0).round() as u64;
            format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        DataRef::DateTime(time) => {
            time.as_datetime().unwrap_or_default().to_string().trim_end_matches(" 00:00:00").into()
        }
    }
}

fn unreadable<E>(_: E) -> Error {
    error!(
        BadCopyFileFormat,
        "is no .xlsx workbook: it is damaged, has a password, or is in Excel's older format"
    )
}
