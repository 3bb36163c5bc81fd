//! The columns of a metric file that its table lacks. They tell series apart, so without them one
//! series would overwrite another.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, StringViewBuilder};
use datafusion::arrow::datatypes::Field;
use itertools::Itertools;
use regex::Regex;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use skein_base::codec::Zone;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_catalog::TableDef;

use super::series_columns;
use crate::rows::FileRows;
use crate::values::{ColumnFinder, ConstantSource, Conversion, Spelling, folded};

/// What Grafana calls the metric, and Prometheus.
const METRIC_NAMES: [&str; 2] = ["series", "__name__"];
/// Folded names of what only restates the time or numbers the rows, as a data frame's index does.
/// As a tag it would cut a series into pieces.
const NO_TAGS: [&str; 9] =
    ["timestamp", "time", "datetime", "date", "dt", "day", "column1", "unnamed0", "indexlevel0"];
const CALENDAR_FOLDERS: [&str; 3] = ["year", "month", "hour"];

/// A tag's value that is no JSON string.
static BARE_VALUE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""\s*:\s*[-0-9tfn]"#).expect("the pattern is valid"));

pub(super) fn adapt(rows: &mut FileRows, table: &TableDef) -> Result<Vec<String>> {
    let is_own = |name| {
        rows.batch
            .schema_ref()
            .column_with_name(name)
            .is_some_and(|(_, field)| ConstantSource::of(field).is_none())
    };
    // In an export of the table itself, NULL is a staleness marker.
    let keeps_nulls = is_own("metric") && is_own("tags");
    name_metric(rows, table)?;
    let mut notes = series_columns::unpivot(rows, table, is_tag)?;
    drop_gaps(rows, table, keeps_nulls)?;
    notes.extend(gather_tags(rows, table)?);
    Ok(notes)
}

fn drop_gaps(rows: &mut FileRows, table: &TableDef, keeps_nulls: bool) -> Result<()> {
    let finder = ColumnFinder::new(table);
    let indexes = finder.column_indexes(rows.batch.schema_ref())?;
    let Some(at) = indexes.iter().position(|index| *index == finder.find("value")) else {
        let found = rows
            .batch
            .schema_ref()
            .fields()
            .iter()
            .filter(|field| ConstantSource::of(field).is_none());
        bail!(
            UndefinedColumn,
            "has {} but not value, nor a column of numbers",
            found.map(|field| field.name()).format(", ")
        );
    };
    if keeps_nulls {
        return Ok(());
    }
    let (values, count) = (rows.batch.column(at), rows.lines.len());
    let texts = values.as_string_view_opt();
    let is_gap = |row| {
        values.is_null(row) || texts.is_some_and(|texts| series_columns::is_gap(texts.value(row)))
    };
    let kept =
        (0..count).filter(|row| !is_gap(*row) || rows.faults.contains_key(row)).collect_vec();
    if kept.len() < count { rows.select(&kept) } else { Ok(()) }
}

/// Moves the columns that `table` lacks into `tags`.
fn gather_tags(rows: &mut FileRows, table: &TableDef) -> Result<Vec<String>> {
    let (finder, file) = (ColumnFinder::new(table), rows.batch.schema());
    let indexes = finder.column_indexes(&file)?;
    let position = |name| indexes.iter().position(|index| *index == finder.find(name));
    let further = (0..indexes.len()).filter(|&i| indexes[i].is_none() && is_tag(file.field(i)));
    let further = further.collect_vec();
    let (names, given) = (further.iter().map(|i| file.field(*i).name()), position("tags"));
    let texts = given.and_then(|at| rows.batch.column(at).as_string_view_opt());
    let has_bare_value =
        || texts.into_iter().flatten().flatten().dedup().any(|tags| BARE_VALUE.is_match(tags));
    if further.is_empty() && !has_bare_value() {
        return Ok(Vec::new());
    }
    let taken = further.iter().map(|index| (*index, PgType::Text));
    let taken = taken.chain(given.map(|index| (index, PgType::Jsonb))).collect();
    let columns = Conversion { taken, is_guessed: false, exact: Vec::new() }.convert(
        rows,
        Spelling::default(),
        Zone::UTC,
    )?;
    let columns = columns.iter().map(|values| values.as_string_view()).collect_vec();

    let (mut tags, mut known) = (StringViewBuilder::new(), HashMap::new());
    for row in 0..rows.lines.len() {
        let values = columns.iter().map(|texts| texts.is_valid(row).then(|| texts.value(row)));
        let merged = known.entry(values.collect_vec()).or_insert_with_key(|values| {
            let given = values.get(further.len()).copied().flatten();
            merge(given, names.clone().zip(values.iter().copied()))
        });
        tags.append_option(merged.as_deref().ok());
        if let Err(error) = merged {
            rows.faults.entry(row).or_insert_with(|| error.clone().into());
        }
    }
    rows.remove_columns(further.iter().copied().chain(given));
    rows.add_column("tags", Arc::new(tags.finish()))?;
    Ok(Vec::from_iter(
        (!further.is_empty())
            .then(|| format!("took further columns as tags: {}", names.format(", "))),
    ))
}

/// Takes a column such as `Series` for the metric, unless more than the file's name gives one.
fn name_metric(rows: &mut FileRows, table: &TableDef) -> Result<()> {
    let file = rows.batch.schema();
    let metric = file.fields().iter().position(|field| folded(field.name()) == "metric");
    let series = file.fields().iter().position(|field| {
        METRIC_NAMES.iter().any(|name| name.eq_ignore_ascii_case(field.name()))
            && ColumnFinder::new(table).find(field.name()).is_none()
    });
    let is_file_name = |at| ConstantSource::of(file.field(at)) == Some(ConstantSource::FileName);
    if let Some(series) = series.filter(|_| metric.is_none_or(is_file_name)) {
        let values = Arc::clone(rows.batch.column(series));
        rows.remove_columns(metric.into_iter().chain([series]));
        rows.add_field(file.field(series).clone().with_name("metric"), values)?;
    }
    Ok(())
}

fn is_tag(field: &Field) -> bool {
    let name = folded(field.name());
    let is_folder = ConstantSource::of(field) == Some(ConstantSource::Folder);
    !(NO_TAGS.contains(&&*name) || is_folder && CALENDAR_FOLDERS.contains(&&*name))
}

/// The JSON object `given` with the `further` tags that have a value.
fn merge<'a>(
    given: Option<&str>,
    further: impl Iterator<Item = (&'a String, Option<&'a str>)>,
) -> Result<String> {
    let given: HashMap<String, &RawValue> = serde_json::from_str(given.unwrap_or("{}"))
        .map_err(|_| error!(InvalidParameterValue, "its tags are no JSON object"))?;
    let as_text =
        |(key, value): (String, &RawValue)| match serde_json::from_str(value.get()).ok()? {
            Value::Null => None,
            Value::Number(_) | Value::Bool(_) => Some((key, value.get().into())),
            other => Some((key, other)),
        };
    let mut tags: Map<String, Value> = given.into_iter().filter_map(as_text).collect();
    for (key, value) in further {
        if let Some(value) = value.filter(|value| !value.is_empty())
            && tags.insert(key.clone(), value.into()).is_some_and(|earlier| earlier != value)
        {
            bail!(BadCopyFileFormat, "gives the tag \"{key}\" two values");
        }
    }
    Ok(Value::Object(tags).to_string())
}
