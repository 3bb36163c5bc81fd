//! A result as JSON or as CSV.
//!
//! Many JSON readers hold every number in a double. So a value is written as a number only where that
//! loses nothing, and otherwise as a string of the text that psql would show.

use std::io;

use axum::http::StatusCode;
use datafusion::arrow::array::RecordBatch;
use serde::Serialize;
use serde_json::{Value, json};
use skein_base::codec::{ColumnWriter, Zone};
use skein_base::copy::{CopyOptions, CopySettings, Encoder};
use skein_base::error::{Error, Result};
use skein_base::types::{Column, PgType};

use super::PIECE_BYTES;
use super::statements::Summary;
use crate::http::error::ErrorResponse;

const MAX_EXACT_INTEGER: u64 = (1 << f64::MANTISSA_DIGITS) - 1;

pub(super) enum Format {
    Json,
    Csv(CopyOptions),
}

impl Format {
    pub(super) fn csv() -> Result<Self> {
        let settings = [("format", "csv"), ("header", "true"), ("escape_formulas", "true")];
        let settings = settings.map(|(name, value)| (name.into(), vec![value.into()]));
        let options = CopySettings::new(settings.into())?.into_options(false)?;
        Ok(Self::Csv(CopyOptions { is_portable_csv: true, ..options }))
    }

    pub(super) fn media_type(&self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Csv(_) => "text/csv; charset=utf-8",
        }
    }

    pub(super) fn start(&self, out: &mut Vec<u8>, columns: &[Column]) -> Result<()> {
        if let Self::Csv(options) = self {
            out.extend(Encoder::new(options, columns)?.header());
            return Ok(());
        }
        let names: Vec<_> = columns.iter().map(|column| &column.name).collect();
        let types: Vec<_> = columns.iter().map(|column| column.ty.to_string()).collect();
        let (names, types) = (json!(names), json!(types));
        out.extend(format!(r#"{{"columns":{names},"types":{types},"rows":["#).into_bytes());
        Ok(())
    }

    /// Writes rows until `out` holds a piece, and returns how many. `earlier` rows precede them.
    pub(super) fn rows(
        &self,
        out: &mut Vec<u8>,
        rows: &RecordBatch,
        columns: &[Column],
        zone: Zone,
        earlier: u64,
    ) -> Result<usize> {
        let writers = rows.columns().iter().zip(columns);
        let writers = writers.map(|(values, column)| ColumnWriter::text(values, column.ty, zone));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        let csv = match self {
            Self::Csv(options) => Some(Encoder::new(options, columns)?),
            Self::Json => None,
        };
        let (mut row, mut text) = (0, Vec::new());
        while row < rows.num_rows() && out.len() < PIECE_BYTES {
            if let Some(csv) = &csv {
                csv.put_row(out, &writers, row);
            } else {
                out.extend(if earlier == 0 && row == 0 { &b"\n["[..] } else { b",\n[" });
                for (index, (writer, column)) in writers.iter().zip(columns).enumerate() {
                    out.extend((index > 0).then_some(b','));
                    if writer.is_null(row) {
                        out.extend(b"null");
                    } else {
                        text.clear();
                        writer.write(row, &mut text);
                        put_value(out, &String::from_utf8_lossy(&text), column.ty)?;
                    }
                }
                out.push(b']');
            }
            row += 1;
        }
        Ok(row)
    }

    pub(super) fn end(&self, out: &mut Vec<u8>, summary: &Summary) -> Result<()> {
        if let Self::Json = self {
            out.extend(b"\n]");
            // The summary's members go on in the object that is open.
            let opening = out.len();
            put_json(out, summary)?;
            out[opening] = b',';
            out.push(b'\n');
        }
        Ok(())
    }

    /// What ends a body whose status has been sent. JSON is left unfinished, so that no reader takes
    /// it for whole. CSV has no way to say so, and its connection is broken instead.
    pub(super) fn interruption(&self, cause: Error) -> Result<String> {
        let Self::Json = self else { return Err(cause) };
        let failure = ErrorResponse::from(cause);
        Ok(format!("\n{}\n", error(&failure.error, failure.status)))
    }
}

pub(super) fn error(error: &Error, status: StatusCode) -> Value {
    let position = error.position.map(|at| json!({ "line": at.line, "column": at.column }));
    let (code, sqlstate, message) = (status.as_u16(), error.state.code(), &error.message);
    json!({ "error": { "code": code, "sqlstate": sqlstate, "message": message, "position": position } })
}

fn put_value(out: &mut Vec<u8>, text: &str, ty: PgType) -> Result<()> {
    let is_number = match ty {
        PgType::Bool => return put_json(out, &(text == "t")),
        PgType::Int2 | PgType::Int4 | PgType::Oid => true,
        PgType::Int8 => text.parse().is_ok_and(|own: i64| own.unsigned_abs() <= MAX_EXACT_INTEGER),
        PgType::Float4 | PgType::Float8 => text.ends_with(|last: char| last.is_ascii_digit()),
        _ => false,
    };
    if !is_number {
        return put_json(out, text);
    }
    out.extend(text.as_bytes());
    Ok(())
}

fn put_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) -> Result<()> {
    Ok(serde_json::to_writer(out, value).map_err(io::Error::from)?)
}
