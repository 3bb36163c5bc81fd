//! The routes that fill a query editor's lists.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use datafusion::arrow::array::AsArray;
use datafusion::common::ScalarValue;
use futures::TryStreamExt;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_engine::series::Parser;
use skein_engine::session::{Outcome, Session};
use skein_functions::series::aggregator::AGGREGATORS;
use skein_functions::series::filter::{FILTER_KINDS, TagFilter};
use skein_functions::series::{Tags, parse_tags};
use skein_planner::parser;
use xxhash_rust::xxh3::xxh3_128;

use super::ErrorResponse;
use super::request::{ApiRequest, scalar_text, with_timeout};

const METRICS_SQL: &str = "SELECT metric FROM public.metrics GROUP BY 1";
const TAGS_SQL: &str = "SELECT tags FROM public.metrics GROUP BY 1";
const SERIES_SQL: &str =
    "SELECT metric, tags FROM public.metrics WHERE $1 IN ('', '*') OR metric = $1 GROUP BY 1, 2";

pub(super) async fn aggregators(_: ApiRequest) -> Json<Vec<&'static str>> {
    Json(AGGREGATORS.iter().map(|(name, _)| *name).chain(["none"]).collect())
}

pub(super) async fn filters(_: ApiRequest) -> Json<Value> {
    let described = FILTER_KINDS.iter().map(|kind| {
        let examples = format!("host={}({})", kind.name, kind.example);
        (kind.name, json!({ "description": kind.description, "examples": examples }))
    });
    Json(described.collect())
}

pub(super) async fn suggest(mut request: ApiRequest) -> Result<Json<Vec<String>>, ErrorResponse> {
    if !request.body.is_empty() {
        let fields: BTreeMap<String, Option<Box<RawValue>>> = request.json()?;
        let fields =
            fields.into_iter().filter_map(|(key, value)| Some((key, scalar_text(&value?))));
        request.parameters.extend(fields);
    }
    let (kind, max_results) =
        (request.parameter("type").unwrap_or_default().to_owned(), limit(&request, "max")?);
    let sql = match kind.as_str() {
        "metrics" => METRICS_SQL,
        "tagk" | "tagv" => TAGS_SQL,
        _ => bail!(InvalidParameterValue, "type must be metrics, tagk or tagv"),
    };
    let mut names = BTreeSet::new();
    for text in query_text_rows(&mut request.session, sql, None).await?.into_iter().flatten() {
        match kind.as_str() {
            "tagk" => names.extend(parse_tags(&text)?.into_keys()),
            "tagv" => names.extend(parse_tags(&text)?.into_values()),
            _ => names.extend([text]),
        }
    }
    let prefix = request.parameter("q").unwrap_or_default();
    Ok(Json(names.into_iter().filter(|name| name.starts_with(prefix)).take(max_results).collect()))
}

pub(super) async fn lookup(mut request: ApiRequest) -> Result<Json<Value>, ErrorResponse> {
    let text =
        request.parameter("m").ok_or_else(|| error!(InvalidParameterValue, "lookup needs m"))?;
    let ((metric, filters), max_results) = (Parser::lookup(text)?, limit(&request, "limit")?);
    let mut found = BTreeMap::new();
    for row in query_text_rows(&mut request.session, SERIES_SQL, Some(&metric)).await? {
        let tags = parse_tags(&row[1])?;
        if is_looked_for(&filters, &tags) {
            found.insert((row[0].clone(), tags), xxh3_128(row.join(" ").as_bytes()));
        }
    }
    let results = found.iter().take(max_results).map(|((metric, tags), id)| {
        json!({ "metric": metric, "tags": tags, "tsuid": format!("{id:032X}") })
    });
    let (results, total): (Value, _) = (results.collect(), found.len());
    Ok(Json(
        json!({ "type": "LOOKUP", "metric": metric, "totalResults": total, "results": results }),
    ))
}

/// Unlike in a query, one filter of each key must pass and not all, and the key `*` is any key.
fn is_looked_for(filters: &[TagFilter], tags: &Tags) -> bool {
    let passes = |filter: &&TagFilter| match filter.key.as_str() {
        "*" => tags.values().any(|value| filter.accepts(value)),
        key => tags.get(key).is_some_and(|value| filter.accepts(value)),
    };
    let passed: BTreeSet<_> = filters.iter().filter(passes).map(|filter| &filter.key).collect();
    filters.iter().all(|filter| passed.contains(&filter.key))
}

fn limit(request: &ApiRequest, name: &str) -> Result<usize> {
    let given = request.parameter(name).map_or(Ok(25), str::parse);
    given.map_err(|_| error!(InvalidParameterValue, "{name} must be a count"))
}

/// The rows of a query whose columns are all text.
async fn query_text_rows(
    session: &mut Session,
    sql: &str,
    parameter: Option<&str>,
) -> Result<Vec<Vec<String>>> {
    let values = Vec::from_iter(parameter.map(|text| ScalarValue::Utf8View(Some(text.into()))));
    let (statements, types) = (parser::parse(sql)?, vec![PgType::Text; values.len()]);
    let Outcome::Rows { stream, .. } = session.execute(&statements[0], &types, values).await?
    else {
        bail!(InternalError, "no rows from {sql}");
    };
    let mut rows = Vec::new();
    let batches: Vec<_> =
        with_timeout(session.statement_timeout(), stream.err_into().try_collect()).await?;
    for batch in batches {
        let columns = batch.columns().iter().map(|column| column.as_string_view_opt());
        let columns: Vec<_> = columns.collect::<Option<_>>().ok_or_else(|| {
            error!(
                DatatypeMismatch,
                "the columns metric and tags of metrics must be text and jsonb"
            )
        })?;
        let row = |row| columns.iter().map(|column| column.value(row).to_owned()).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    Ok(rows)
}
