//! Series as OpenTSDB's JSON.

use std::collections::BTreeSet;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use skein_engine::series::{Expression, MetricQuery, Series};
use skein_functions::series::Tags;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) milliseconds: bool,
    pub(super) arrays: bool,
    pub(super) show_query: bool,
}

/// One of a request's queries, as the client put it.
pub(super) struct Asked {
    pub(super) echo: Map<String, Value>,
    pub(super) is_expression: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    metric: &'a str,
    tags: &'a Tags,
    aggregate_tags: &'a BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expression: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<&'a Map<String, Value>>,
    dps: Points<'a>,
}

pub(super) fn respond(
    expressions: &[Expression],
    mut asked: Vec<Asked>,
    found: &[Vec<Series>],
    layout: Layout,
) -> Response {
    let mut entries = Vec::new();
    for (index, (asked, all)) in asked.iter_mut().zip(found).enumerate() {
        asked.echo.insert("index".into(), index.into());
        let (asked, null_is_nan) =
            (&*asked, expressions[index].has_query(MetricQuery::fills_with_nan));
        entries.extend(all.iter().map(|series| Entry {
            metric: &series.metric,
            tags: &series.tags,
            aggregate_tags: &series.aggregate_tags,
            expression: asked.is_expression.then_some(&series.metric),
            query: layout.show_query.then_some(&asked.echo),
            dps: Points { series, layout, null_is_nan },
        }));
    }
    Json(entries).into_response()
}

struct Points<'a> {
    series: &'a Series,
    layout: Layout,
    null_is_nan: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Number {
    Finite(f64),
    Word(Option<&'static str>),
}

impl Serialize for Points<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let tick =
            |time: i64| time.div_euclid(if self.layout.milliseconds { 1000 } else { 1_000_000 });
        let number = |value: f64| match value {
            f64::INFINITY => Number::Word(Some("Infinity")),
            f64::NEG_INFINITY => Number::Word(Some("-Infinity")),
            _ if value.is_nan() => Number::Word(self.null_is_nan.then_some("NaN")),
            _ => Number::Finite(value),
        };
        let ticks = self.series.points.chunk_by(|a, b| tick(a.time) == tick(b.time));
        let points =
            ticks.filter_map(<[_]>::last).map(|last| (tick(last.time), number(last.value)));
        if self.layout.arrays { to.collect_seq(points) } else { to.collect_map(points) }
    }
}
