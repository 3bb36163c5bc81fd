//! The columns of a metric file that its table lacks. They tell series apart, so without them one
//! series would overwrite another.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, StringViewBuilder};
use datafusion::arrow::datatypes::Field;
use itertools::Itertools;
use serde_json::{Map, Value};
use skein_base::codec::Zone;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_catalog::TableDef;

use crate::rows::FileRows;
use crate::values::{ColumnFinder, ConstantSource, Conversion, Spelling, folded};

/// What Grafana calls the metric, and Prometheus.
const METRIC_NAMES: [&str; 2] = ["series", "__name__"];
/// Folded names of what only restates the time or numbers the rows, as a data frame's index does.
/// As a tag it would cut a series into pieces.
const NO_TAGS: [&str; 9] =
    ["timestamp", "time", "datetime", "date", "dt", "day", "column1", "unnamed0", "indexlevel0"];
const CALENDAR_FOLDERS: [&str; 3] = ["year", "month", "hour"];

/// Moves the columns that `table` lacks into `tags`.
pub(super) fn gather_tags(rows: &mut FileRows, table: &TableDef) -> Result<Vec<String>> {
    name_metric(rows, table)?;
    let (finder, file) = (ColumnFinder::new(table), rows.batch.schema());
    let indexes = finder.column_indexes(&file)?;
    let position = |name| indexes.iter().position(|index| *index == finder.find(name));
    let further = (0..indexes.len()).filter(|&i| indexes[i].is_none() && is_tag(file.field(i)));
    let further = further.collect_vec();
    if further.is_empty() || position("value").is_none() {
        return Ok(Vec::new());
    }
    let (names, given) = (further.iter().map(|i| file.field(*i).name()), position("tags"));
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
    for index in further.iter().copied().chain(given).sorted().rev() {
        rows.batch.remove_column(index);
    }
    rows.add_column("tags", Arc::new(tags.finish()))?;
    Ok(vec![format!("took further columns as tags: {}", names.format(", "))])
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
        for index in metric.into_iter().chain([series]).sorted().rev() {
            rows.batch.remove_column(index);
        }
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
    let mut tags: Map<String, Value> = serde_json::from_str(given.unwrap_or("{}"))
        .map_err(|_| error!(InvalidParameterValue, "its tags are no JSON object"))?;
    for (key, value) in further {
        if let Some(value) = value.filter(|value| !value.is_empty())
            && tags.insert(key.clone(), value.into()).is_some_and(|earlier| earlier != value)
        {
            bail!(BadCopyFileFormat, "gives the tag \"{key}\" two values");
        }
    }
    Ok(Value::Object(tags).to_string())
}
