//! The routes that fill a query editor's lists.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use datafusion::arrow::array::RecordBatch;
use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skein_base::error::{Result, bail, error};
use skein_engine::series::{Listed, Listing, Parser, listed_names, listed_series};
use skein_functions::series::Tags;
use skein_functions::series::aggregator::AGGREGATORS;
use skein_functions::series::filter::{FILTER_KINDS, Selector, TagFilter};
use skein_functions::series::time::Range;
use skein_ingest::opentsdb::scalar_text;
use xxhash_rust::xxh3::xxh3_128;

use super::request::Supported;
use crate::http::error::ErrorResponse;
use crate::http::request::{ApiRequest, with_timeout};

/// Clients compare `version` to tell which of OpenTSDB's features they may use.
pub(super) async fn version(_: Supported) -> Json<Value> {
    Json(
        json!({ "version": "2.4.0", "short_revision": concat!("skein-", env!("CARGO_PKG_VERSION")) }),
    )
}

pub(super) async fn aggregators(_: Supported) -> Json<Vec<&'static str>> {
    Json(AGGREGATORS.iter().map(|(name, _)| *name).chain(["none"]).collect())
}

pub(super) async fn filters(_: Supported) -> Json<Value> {
    let described = FILTER_KINDS.iter().map(|kind| {
        let examples = format!("host={}({})", kind.name, kind.example);
        (kind.name, json!({ "description": kind.description, "examples": examples }))
    });
    Json(described.collect())
}

pub(super) async fn suggest(
    Supported(mut request): Supported,
) -> Result<Json<Vec<String>>, ErrorResponse> {
    if !request.body.is_empty() {
        let fields: BTreeMap<String, Option<Box<RawValue>>> = request.json()?;
        let fields =
            fields.into_iter().filter_map(|(key, value)| Some((key, scalar_text(&value?))));
        request.parameters.extend(fields);
    }
    let max_results = limit(&request, "max")?;
    let what = match request.parameter("type").unwrap_or_default() {
        "metrics" => Listed::Metrics,
        "tagk" => Listed::TagKeys,
        "tagv" => Listed::TagValues(None),
        _ => bail!(InvalidParameterValue, "type must be metrics, tagk or tagv"),
    };
    let found = list(&mut request, what, Vec::new()).await?;
    let prefix = request.parameter("q").unwrap_or_default();
    let names = listed_names(&found).into_iter().filter(|name| name.starts_with(prefix));
    Ok(Json(names.take(max_results).map(String::from).collect()))
}

pub(super) async fn lookup(
    Supported(mut request): Supported,
) -> Result<Json<Value>, ErrorResponse> {
    let text =
        request.parameter("m").ok_or_else(|| error!(InvalidParameterValue, "lookup needs m"))?;
    let ((metric, filters), max_results) = (Parser::lookup(text)?, limit(&request, "limit")?);
    let counts = filters.iter().counts_by(|filter| &filter.key);
    let must_pass = filters.iter().filter(|filter| filter.key != "*" && counts[&filter.key] == 1);
    let mut selector = Selector::new(&metric, must_pass.cloned().map(Ok))?;
    selector.metric.retain(|_| !matches!(&*metric, "" | "*"));
    let listed = list(&mut request, Listed::Series, vec![selector]).await?;
    let mut found = listed_series(&listed)?;
    found.retain(|(_, tags)| is_looked_for(&filters, tags));
    let results = found.iter().take(max_results);
    let results = results.map(
        |(metric, tags)| json!({ "metric": metric, "tags": tags, "tsuid": tsuid(metric, tags) }),
    );
    let (results, total): (Value, _) = (results.collect(), found.len());
    Ok(Json(
        json!({ "type": "LOOKUP", "metric": metric, "totalResults": total, "results": results }),
    ))
}

/// Unlike in a query, one filter of each key must pass and not all, and the key `*` is any key.
fn is_looked_for(filters: &[TagFilter], tags: &Tags) -> bool {
    let passes = |filter: &&TagFilter| match filter.key.as_str() {
        "*" => tags.iter().any(|(_, value)| filter.accepts(Some(value))),
        key => filter.accepts(tags.get(key)),
    };
    let passed: BTreeSet<_> = filters.iter().filter(passes).map(|filter| &filter.key).collect();
    filters.iter().all(|filter| passed.contains(&filter.key))
}

fn limit(request: &ApiRequest, name: &str) -> Result<usize> {
    let given = request.parameter(name).map_or(Ok(25), str::parse);
    given.map_err(|_| error!(InvalidParameterValue, "{name} must be a count"))
}

pub(super) fn tsuid(metric: &str, tags: &Tags) -> String {
    format!("{:032X}", xxh3_128(format!("{metric} {tags}").as_bytes()))
}

async fn list(
    request: &mut ApiRequest,
    what: Listed,
    selectors: Vec<Selector>,
) -> Result<Vec<RecordBatch>> {
    let listing = Listing { what, selectors, range: Range::ALL };
    with_timeout(request.session.statement_timeout(), request.session.list(&listing)).await
}
