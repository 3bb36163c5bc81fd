//! Series as OpenTSDB's JSON.

use std::collections::BTreeSet;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use skein_engine::series::{Expression, MetricQuery, Series};
use skein_functions::series::Tags;

#[derive(Clone, Copy)]
pub(super) struct JsonOptions {
    pub(super) milliseconds: bool,
    pub(super) arrays: bool,
    pub(super) show_query: bool,
}

/// One of a request's queries, as the client wrote it, for `show_query` to echo.
pub(super) struct ClientQuery {
    pub(super) echo: Map<String, Value>,
    pub(super) is_expression: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SeriesJson<'a> {
    metric: &'a str,
    tags: &'a Tags,
    aggregate_tags: &'a BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expression: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<&'a Map<String, Value>>,
    dps: PointsJson<'a>,
}

pub(super) fn respond(
    expressions: &[Expression],
    mut client_queries: Vec<ClientQuery>,
    found: &[Vec<Series>],
    options: JsonOptions,
) -> Response {
    let mut entries = Vec::new();
    for (index, (client_query, all)) in client_queries.iter_mut().zip(found).enumerate() {
        client_query.echo.insert("index".into(), index.into());
        let (client_query, null_is_nan) =
            (&*client_query, expressions[index].has_query(MetricQuery::fills_with_nan));
        entries.extend(all.iter().map(|series| SeriesJson {
            metric: &series.metric,
            tags: &series.tags,
            aggregate_tags: &series.aggregate_tags,
            expression: client_query.is_expression.then_some(&series.metric),
            query: options.show_query.then_some(&client_query.echo),
            dps: PointsJson { series, options, null_is_nan },
        }));
    }
    Json(entries).into_response()
}

struct PointsJson<'a> {
    series: &'a Series,
    options: JsonOptions,
    null_is_nan: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum NumberJson {
    Finite(f64),
    Word(Option<&'static str>),
}

impl Serialize for PointsJson<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let tick =
            |time: i64| time.div_euclid(if self.options.milliseconds { 1000 } else { 1_000_000 });
        let number = |value: f64| match value {
            f64::INFINITY => NumberJson::Word(Some("Infinity")),
            f64::NEG_INFINITY => NumberJson::Word(Some("-Infinity")),
            _ if value.is_nan() => NumberJson::Word(self.null_is_nan.then_some("NaN")),
            _ => NumberJson::Finite(value),
        };
        let ticks = self.series.points.chunk_by(|a, b| tick(a.time) == tick(b.time));
        let points =
            ticks.filter_map(<[_]>::last).map(|last| (tick(last.time), number(last.value)));
        if self.options.arrays { to.collect_seq(points) } else { to.collect_map(points) }
    }
}
