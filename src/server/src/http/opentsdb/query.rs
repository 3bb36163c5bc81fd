//! `/api/query`: from a URL or a JSON body to series expressions.

use std::collections::BTreeMap;

use axum::response::Response;
use chrono::Utc;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use skein_base::codec::Zone;
use skein_base::error::{Result, bail, error};
use skein_engine::series::{Counter, Expression, MetricQuery, Parser, instant};
use skein_functions::series::filter::{Selector, TagFilter};
use skein_functions::series::time::Range;
use skein_ingest::opentsdb::scalar_text;

use super::request::Supported;
use super::results::{self, ClientQuery, JsonOptions};
use super::unsupported;
use crate::http::error::ErrorResponse;
use crate::http::request::{ApiRequest, with_timeout};

const MAX_SUBQUERIES: usize = 256;

pub(super) async fn from_url(Supported(request): Supported) -> Result<Response, ErrorResponse> {
    if !request.body.is_empty() {
        bail!(InvalidParameterValue, "a query in the body needs POST");
    }
    let zone = zone(request.parameter("timezone").or(request.parameter("tz")))?;
    let range = range(request.parameter("start"), request.parameter("end"), zone)?;
    let texts = request.parameters.iter().filter(|(key, _)| key == "m" || key == "x");
    check_count(texts.clone().count())?;
    let mut subqueries = Vec::new();
    for (key, text) in texts {
        let parser = Parser::new(text, range, zone).with_calendar(uses_calendar(&request));
        let expression = parser.whole_expression()?;
        let mut echo = Map::from_iter([(key.clone(), text.as_str().into())]);
        if let Expression::Query(query) = &expression {
            echo.insert("metric".into(), query.metric().into());
            echo.insert("aggregator".into(), text.trim().split(':').next().into());
        }
        subqueries.push((expression, ClientQuery { echo, is_expression: key == "x" }));
    }
    let options = json_options(&request);
    answer(request, subqueries, options).await
}

pub(super) async fn from_body(Supported(request): Supported) -> Result<Response, ErrorResponse> {
    let body: Body = request.json()?;
    unsupported::check_fields(&request.json()?)?;
    let mut in_url = ["start", "end", "timezone", "tz", "m", "x"].into_iter();
    if let Some(name) = in_url.find(|name| request.parameter(name).is_some()) {
        bail!(
            InvalidParameterValue,
            "a POST takes its query from the body, and no {name} in the URL"
        );
    }
    let zone = zone(body.timezone.as_deref())?;
    let use_calendar = body.use_calendar == Some(true) || uses_calendar(&request);
    let (start, end) = (body.start.map(scalar_text), body.end.map(scalar_text));
    let range = range(start.as_deref(), end.as_deref(), zone)?;
    check_count(body.queries.len())?;
    let mut subqueries = Vec::new();
    for (index, echo) in body.queries.into_iter().enumerate() {
        let query = Subquery::parse(&echo)
            .and_then(|subquery| subquery.query(range, zone, use_calendar))
            .map_err(|error| error.at(format_args!("queries[{index}]")))?;
        subqueries
            .push((Expression::Query(query.into()), ClientQuery { echo, is_expression: false }));
    }
    let mut options = json_options(&request);
    options.milliseconds |= body.ms_resolution == Some(true) || body.ms == Some(true);
    options.arrays |= body.arrays == Some(true);
    options.show_query |= body.show_query == Some(true);
    answer(request, subqueries, options).await
}

async fn answer(
    mut request: ApiRequest,
    subqueries: Vec<(Expression, ClientQuery)>,
    options: JsonOptions,
) -> Result<Response, ErrorResponse> {
    let (expressions, client_queries): (Vec<_>, Vec<_>) = subqueries.into_iter().unzip();
    let found =
        with_timeout(request.session.statement_timeout(), request.session.series(&expressions))
            .await?;
    Ok(results::respond(&expressions, client_queries, &found, options))
}

fn uses_calendar(request: &ApiRequest) -> bool {
    request.flag("use_calendar") || request.flag("useCalendar")
}

fn json_options(request: &ApiRequest) -> JsonOptions {
    let milliseconds = request.flag("ms") || request.flag("msResolution");
    JsonOptions {
        milliseconds,
        arrays: request.flag("arrays"),
        show_query: request.flag("show_query"),
    }
}

fn range(start: Option<&str>, end: Option<&str>, zone: Zone) -> Result<Range> {
    let now = Utc::now().timestamp_micros();
    let read = |name, text: &str| {
        instant(text.trim(), now, zone).ok_or_else(|| {
            error!(
                InvalidDatetimeFormat,
                "invalid {name} \"{text}\": expected Unix seconds or milliseconds, a time such as \
                 1h-ago, or yyyy/MM/dd[-HH:mm[:ss]]"
            )
        })
    };
    let start = start.ok_or_else(|| error!(InvalidParameterValue, "the request needs a start"))?;
    let end = end.filter(|end| !end.is_empty()).map_or(Ok(now), |end| read("end", end))?;
    Range::new(read("start", start)?, end)
}

fn zone(name: Option<&str>) -> Result<Zone> {
    name.filter(|name| !name.is_empty()).map_or(Ok(Zone::UTC), |name| {
        // Java, whose names OpenTSDB takes, counts `GMT+2` eastwards where POSIX counts westwards.
        let zone = Zone::parse(name)?;
        Ok(match zone {
            Zone::Fixed(west) if name.contains(['+', '-']) => Zone::fixed(-west),
            _ => zone,
        })
    })
}

pub(super) fn check_count(subqueries: usize) -> Result<()> {
    match subqueries {
        0 => {
            bail!(InvalidParameterValue, "the request needs a query: m or x, or queries in a body")
        }
        1..=MAX_SUBQUERIES => Ok(()),
        _ => bail!(ProgramLimitExceeded, "a request may have at most {MAX_SUBQUERIES} queries"),
    }
}

// Clients send null for what they leave unset, so nearly every field is an `Option`.

/// The JSON body of a `POST /api/query`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    #[serde(borrow)]
    start: Option<&'a RawValue>,
    #[serde(borrow)]
    end: Option<&'a RawValue>,
    timezone: Option<String>,
    use_calendar: Option<bool>,
    #[serde(default)]
    queries: Vec<Map<String, Value>>,
    ms_resolution: Option<bool>,
    ms: Option<bool>,
    arrays: Option<bool>,
    show_query: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subquery {
    metric: String,
    aggregator: String,
    downsample: Option<String>,
    rate: Option<bool>,
    rate_options: Option<RateOptions>,
    explicit_tags: Option<bool>,
    tags: Option<BTreeMap<String, String>>,
    filters: Option<Vec<FilterJson>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RateOptions {
    counter: Option<bool>,
    counter_max: Option<f64>,
    reset_value: Option<f64>,
    drop_resets: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FilterJson {
    r#type: String,
    tagk: String,
    #[serde(default)]
    filter: String,
    group_by: Option<bool>,
}

impl Subquery {
    fn parse(fields: &Map<String, Value>) -> Result<Self> {
        unsupported::check_fields(fields)?;
        Self::deserialize(fields).map_err(|cause| error!(InvalidParameterValue, "{cause}"))
    }

    fn query(self, range: Range, zone: Zone, use_calendar: bool) -> Result<MetricQuery> {
        let tags = self.tags.iter().flatten().map(|(key, text)| TagFilter::parse(key, text, true));
        let filters = self.filters.iter().flatten();
        let filters = filters
            .map(|f| TagFilter::new(&f.tagk, &f.r#type, &f.filter, f.group_by == Some(true)));
        let selector = Selector::new(&self.metric, tags.chain(filters))?;
        let downsample = self.downsample.as_deref().filter(|text| !text.is_empty());
        let counter = self.rate_options.filter(|options| options.counter == Some(true));
        Ok(MetricQuery {
            selector: Selector { explicit_tags: self.explicit_tags == Some(true), ..selector },
            range,
            downsample: downsample
                .map(|text| {
                    Parser::new(text, range, zone).with_calendar(use_calendar).whole_downsample()
                })
                .transpose()?,
            rate: self.rate == Some(true),
            counter: counter
                .map(|c| Counter::new(c.counter_max, c.reset_value, c.drop_resets == Some(true))),
            aggregator: Parser::new(&self.aggregator, range, zone).whole_aggregator()?,
        })
    }
}
