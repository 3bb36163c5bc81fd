//! The names of partition folders, as Hive, Spark, pandas and DuckDB write them: `day=2024-03-01`,
//! with key and value percent-encoded.

use percent_encoding::percent_decode_str;

pub(crate) const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The key and value of a partition folder. `None` for any other name.
pub(crate) fn parse(name: &str) -> Option<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().unwrap_or(text.into()).into();
    let (key, value) = name.split_once('=').filter(|(key, _)| !key.is_empty())?;
    Some((decode(key), (value != NULL).then(|| decode(value))))
}
