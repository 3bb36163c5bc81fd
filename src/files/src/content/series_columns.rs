//! Metric files whose header names their series, as Grafana's and InfluxDB's exports do.
//!
//! ```text
//! time,host,cpu,mem     time,host,metric,value
//! 12:00,a,1.5,2.5    →  12:00,a,cpu,1.5
//!                       12:00,a,mem,2.5
//! ```

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use regex::Regex;
use skein_base::error::{Error, Result, error};
use skein_catalog::TableDef;

use crate::rows::FileRows;
use crate::values::{ColumnFinder, ConstantSource, is_no_value};

/// A number, perhaps with a unit. One with a unit is then refused, which is better than becoming a tag.
static MEASURED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"^(?:[-+]?[0-9]+(?:[, ][0-9]{3})*(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?(?: ?%| \S+)?|NaN)$";
    Regex::new(pattern).expect("the pattern is valid")
});

/// A label of a Prometheus series, as in the legend `up{job="node"}`.
static LABEL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([\w.]+)="((?:[^"\\]|\\.)*)""#).expect("the pattern is valid"));

/// The columns of InfluxDB's annotated CSV that are about the query, and not about a point.
const OF_QUERY: [&str; 4] = ["result", "table", "_start", "_stop"];

pub(super) fn is_gap(text: &str) -> bool {
    is_no_value(text) || text == "undefined"
}

/// Gives each point a row with a `metric` and a `value`. `is_data` tells the columns that say more than
/// the time does.
pub(super) fn unpivot(
    rows: &mut FileRows,
    table: &TableDef,
    is_data: fn(&Field) -> bool,
) -> Result<Vec<String>> {
    let given = rows.batch.schema();
    if ["_measurement", "_field", "_time"].iter().any(|name| given.index_of(name).is_ok()) {
        rows.remove_columns(OF_QUERY.iter().filter_map(|name| given.index_of(name).ok()));
    }
    let (finder, file) = (ColumnFinder::new(table), rows.batch.schema());
    let (indexes, named) = (finder.column_indexes(&file)?, |name| file.index_of(name).ok());
    let position = |name| indexes.iter().position(|index| *index == finder.find(name));
    let texts = |at| Ok(cast(rows.batch.column(at), &DataType::Utf8View)?.as_string_view().clone());
    let texts: &dyn Fn(usize) -> Result<StringViewArray> = &texts;

    let is_first_version = is_influx_1(rows);
    let measurement = named("_measurement").or(is_first_version.then_some(0));
    let is_file_name =
        |at: &usize| ConstantSource::of(file.field(*at)) == Some(ConstantSource::FileName);
    let prefix = measurement.or(position("metric").filter(|at| !is_file_name(at)));
    let prefixes = prefix.map(texts).transpose()?;
    let metric = |row, name: &str| match prefixes.as_ref().filter(|all| all.is_valid(row)) {
        Some(prefixes) => format!("{}_{name}", prefixes.value(row)),
        None => name.into(),
    };
    let replaced = prefix.into_iter().chain(position("metric"));

    if let Some(field) = named("_field") {
        let fields = texts(field)?;
        let metrics: StringViewArray =
            fields.iter().enumerate().map(|(row, name)| Some(metric(row, name?))).collect();
        rows.remove_columns(replaced.chain([field]));
        return rows.add_column("metric", Arc::new(metrics)).map(|()| Vec::new());
    }
    if position("value").is_some() && measurement.is_none() {
        return Ok(Vec::new());
    }
    let mut series = Vec::new();
    for (at, field) in file.fields().iter().enumerate() {
        let is_free =
            indexes[at].is_none() && Some(at) != prefix && ConstantSource::of(field).is_none();
        if Some(at) == position("value")
            || is_free && is_data(field) && !field.data_type().is_nested()
        {
            series.extend(Some((at, texts(at)?)).filter(|(_, values)| holds_values(values)));
        }
    }
    if series.is_empty() {
        return Ok(Vec::new());
    }
    let others = (0..indexes.len()).filter(|at| series.iter().all(|(own, _)| own != at));
    let others = others
        .filter(|at| !file.field(*at).data_type().is_nested())
        .map(texts)
        .collect::<Result<Vec<_>>>()?;
    if let Some((row, error)) = first_refusal(&file, &series, &others) {
        return Err(error.at(format!("line {}", rows.lines[row])));
    }
    let given_tags = position("tags").filter(|_| is_first_version);
    let tag_sets = given_tags.map(texts).transpose()?;
    let (mut kept, mut columns) = (Vec::new(), [const { Vec::new() }; 3]);
    for (at, values) in &series {
        let (name, labels) = split_legend(file.field(*at).name());
        for (row, value) in values.iter().enumerate() {
            if value.is_some_and(|value| !is_gap(value))
                || *at == series[0].0 && rows.faults.contains_key(&row)
            {
                let pairs = tag_sets.iter().flat_map(|sets| sets.value(row).split(','));
                let tags =
                    labels.iter().copied().chain(pairs.filter_map(|pair| pair.split_once('=')));
                let tags = serde_json::json!(tags.collect::<BTreeMap<_, _>>()).to_string();
                kept.push(row);
                let point = [metric(row, name), value.unwrap_or_default().into(), tags];
                columns.iter_mut().zip(point).for_each(|(column, text)| column.push(text));
            }
        }
    }
    rows.select(&kept)?;
    rows.remove_columns(series.iter().map(|(at, _)| *at).chain(replaced).chain(given_tags));
    let has_other_tags = position("tags") != given_tags;
    for (name, texts) in ["metric", "value", "tags"].into_iter().zip(columns) {
        if name != "tags" || !has_other_tags {
            rows.add_column(name, Arc::new(StringViewArray::from(texts)))?;
        }
    }
    let names = series.iter().map(|(at, _)| file.field(*at).name());
    Ok(vec![format!("took each of these columns as a series: {}", names.format(", "))])
}

/// The first row that shows that the `series` cannot be taken as they are. The `others` are the time and tags.
fn first_refusal(
    file: &Schema,
    series: &[(usize, StringViewArray)],
    others: &[StringViewArray],
) -> Option<(usize, Error)> {
    let mut earlier = HashMap::new();
    (0..series[0].1.len()).find_map(|row| {
        let first = *earlier.entry(others.iter().map(|texts| texts.value(row)).collect_vec()).or_insert(row);
        let error = series.iter().find_map(|(at, values)| {
            let (name, value, before) = (file.field(*at).name(), values.value(row), values.value(first));
            if value.ends_with(|c: char| !c.is_ascii_digit()) && value != "NaN" && MEASURED.is_match(value) {
                Some(error!(InvalidTextRepresentation, "{name} has a unit in \"{value}\"; export it without Grafana's \"Formatted data\""))
            } else if value != before && !is_gap(value) && !is_gap(before) {
                Some(error!(
                    UniqueViolation,
                    "repeats the time and tags of an earlier line with another {name}; if that is a tag, insert the points from read_file"
                ))
            } else {
                None
            }
        })?;
        Some((row, error))
    })
}

/// Whether the file is from `influx -format csv`, which begins with the measurement and gives
/// nanoseconds.
fn is_influx_1(rows: &FileRows) -> bool {
    let names = rows.batch.schema_ref().fields().iter().map(|field| &**field.name()).collect_vec();
    let is_nanoseconds = |time: &str| time.len() == 19 && time.parse::<i64>().is_ok();
    match names[..] {
        ["name", "tags", "time", ..] => true,
        ["name", "time", ..] => rows
            .batch
            .column(1)
            .as_string_view_opt()
            .is_some_and(|times| times.iter().flatten().next().is_some_and(is_nanoseconds)),
        _ => false,
    }
}

/// Whether most of a column is numbers. Any other is a tag.
fn holds_values(texts: &StringViewArray) -> bool {
    let sample = texts.iter().flatten().filter(|text| !is_gap(text)).take(1000).collect_vec();
    2 * sample.iter().filter(|text| MEASURED.is_match(text)).count() >= sample.len()
}

/// The metric and labels of a legend such as `up{job="node"}` or `{__name__="up", job="node"}`.
fn split_legend(legend: &str) -> (&str, Vec<(&str, &str)>) {
    let Some((name, labels)) = legend.strip_suffix('}').and_then(|rest| rest.split_once('{'))
    else {
        return (legend, Vec::new());
    };
    let labels = LABEL.captures_iter(labels).map(|label| label.extract().1.into());
    let (names, labels): (Vec<(_, _)>, _) = labels.partition(|(key, _)| *key == "__name__");
    match names.first().map_or(name, |(_, name)| name) {
        // The name of an expression's result is no metric's.
        name if name.is_empty() || labels.is_empty() && names.is_empty() => (legend, Vec::new()),
        name => (name, labels),
    }
}
