//! Parquet's lists, maps and structs as JSON, with values spelled as PostgreSQL's `to_jsonb` does.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MapArray, StringViewArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use skein_base::codec::{self, Zone};
use skein_base::error::Result;
use skein_base::types::PgType;

pub(super) fn as_json(field: &FieldRef, values: &ArrayRef) -> Result<ArrayRef> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let options = options.with_encoder_factory(Arc::new(PostgresSpelling));
    let mut encoder = make_encoder(field, values, &options)?;
    let texts = (0..values.len()).map(|row| {
        let mut json = Vec::new();
        values.is_valid(row).then(|| {
            encoder.encode(row, &mut json);
            String::from_utf8_lossy(&json).into_owned()
        })
    });
    Ok(Arc::new(texts.collect::<StringViewArray>()))
}

/// The text of floats, bytes and durations, which Arrow spells in its own way. `None` for other types.
pub(super) fn postgres_text(values: &dyn Array) -> Result<Option<StringViewArray>> {
    let ty = PgType::from_arrow(values.data_type());
    if !matches!(ty, PgType::Float4 | PgType::Float8 | PgType::Bytea | PgType::Interval) {
        return Ok(None);
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    codec::to_text(&cast_with_options(values, &ty.data_type(), &strict)?, ty, Zone::UTC).map(Some)
}

/// Arrow would write NaN and the infinities as null, and bytes as bare hexadecimal digits.
#[derive(Debug)]
struct PostgresSpelling;

impl EncoderFactory for PostgresSpelling {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        values: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if let Some(map) = values.as_map_opt().filter(|map| !map.key_type().is_string()) {
            let keys = cast(map.keys(), &DataType::Utf8View)?.as_string_view().clone();
            let entries =
                Entries { map, keys, values: make_encoder(field, map.values(), options)? };
            return Ok(Some(NullableEncoder::new(Box::new(entries), values.nulls().cloned())));
        }
        let texts = postgres_text(values).map_err(|error| ArrowError::JsonError(error.message))?;
        let encoder = |texts| NullableEncoder::new(Box::new(Texts(texts)), values.nulls().cloned());
        Ok(texts.map(encoder))
    }
}

/// A map whose keys are not text, which Arrow would refuse.
struct Entries<'a> {
    map: &'a MapArray,
    keys: StringViewArray,
    values: NullableEncoder<'a>,
}

impl Encoder for Entries<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let [start, end] = [row, row + 1].map(|at| self.map.value_offsets()[at] as usize);
        out.push(b'{');
        for entry in start..end {
            let key = serde_json::Value::from(self.keys.value(entry));
            out.extend(format!("{}{key}:", if entry > start { "," } else { "" }).as_bytes());
            match self.values.is_null(entry) {
                true => out.extend(b"null"),
                false => self.values.encode(entry, out),
            }
        }
        out.push(b'}');
    }
}

struct Texts(StringViewArray);

impl Encoder for Texts {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.0.value(row) {
            number if number.parse().is_ok_and(f64::is_finite) => out.extend(number.as_bytes()),
            text => out.extend(serde_json::Value::from(text).to_string().as_bytes()),
        }
    }
}
