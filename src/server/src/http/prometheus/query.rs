//! `/api/v1/query` and `/api/v1/query_range`.

use std::fmt;

use axum::response::Response;
use chrono::Utc;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use skein_base::error::{Result, bail};
use skein_engine::series::{Evaluation, PromQlResult};
use skein_functions::series::point::Point;
use skein_promql::{Labels, ResultType, parse_duration};

use super::request::{Failure, Form, required, success_with};
use crate::http::request::with_timeout;

pub(super) async fn instant(form: Form) -> Result<Response, Failure> {
    let time = form.time("time")?.unwrap_or_else(|| Utc::now().timestamp_millis() * 1000);
    answer(form, Evaluation::Instant(time)).await
}

pub(super) async fn range(form: Form) -> Result<Response, Failure> {
    let (start, end) =
        (required("start", form.time("start")?)?, required("end", form.time("end")?)?);
    let step = required("step", form.optional("step", "duration", parse_duration)?)?;
    answer(form, Evaluation::Range { start, end, step }).await
}

async fn answer(mut form: Form, when: Evaluation) -> Result<Response, Failure> {
    let (text, timeout) =
        (required("query", form.0.parameter("query"))?.to_owned(), form.timeout()?);
    if form
        .optional("lookback_delta", "duration", parse_duration)?
        .is_some_and(|own| own != skein_promql::LOOKBACK)
    {
        bail!(FeatureNotSupported, "lookback_delta is not supported: it is always 5m");
    }
    // As in VictoriaMetrics.
    if form.0.parameter("nocache") == Some("1") {
        form.0.session.set_setting("skein.result_cache", "off").await?;
    }
    let evaluate = form.0.session.promql(&text, when, &form.0.memory);
    let mut result = with_timeout(timeout, evaluate).await?;
    let warning = form.limit(&mut result.series)?;
    let warnings = result.notes.warnings().into_iter().chain(warning).collect();
    Ok(success_with(Data(&result, when), warnings, result.notes.infos()))
}

struct Data<'a>(&'a PromQlResult, Evaluation);

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (Self(PromQlResult { result_type, series, .. }, when), mut data) =
            (self, to.serialize_map(None)?);
        let all = |is_range| {
            series.iter().map(move |(labels, points)| SeriesJson { labels, points, is_range })
        };
        match (result_type, when) {
            (ResultType::String(text), Evaluation::Instant(time)) => {
                data.serialize_entry("resultType", "string")?;
                data.serialize_entry("result", &(Seconds(*time), text))?;
            }
            (ResultType::Scalar, Evaluation::Instant(_)) => {
                data.serialize_entry("resultType", "scalar")?;
                data.serialize_entry(
                    "result",
                    &series.first().map(|(_, points)| pair(&points[0])),
                )?;
            }
            _ => {
                let is_range =
                    *result_type == ResultType::Matrix || matches!(when, Evaluation::Range { .. });
                data.serialize_entry("resultType", if is_range { "matrix" } else { "vector" })?;
                data.serialize_entry("result", &all(is_range).collect::<Vec<_>>())?;
            }
        }
        data.end()
    }
}

struct SeriesJson<'a> {
    labels: &'a Labels,
    points: &'a [Point],
    is_range: bool,
}

impl Serialize for SeriesJson<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut series = to.serialize_map(None)?;
        series.serialize_entry("metric", self.labels)?;
        match self.is_range {
            true => series
                .serialize_entry("values", &self.points.iter().map(pair).collect::<Vec<_>>())?,
            false => series.serialize_entry("value", &pair(&self.points[0]))?,
        }
        series.end()
    }
}

fn pair(point: &Point) -> (Seconds, Number) {
    (Seconds(point.time), Number(point.value))
}

/// A time in microseconds, which is written to the millisecond.
struct Seconds(i64);

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0.div_euclid(1000) {
            milliseconds if milliseconds % 1000 == 0 => to.serialize_i64(milliseconds / 1000),
            milliseconds => to.serialize_f64(milliseconds as f64 / 1000.0),
        }
    }
}

/// A value, which is written as a string.
struct Number(f64);

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            f64::INFINITY => f.write_str("+Inf"),
            f64::NEG_INFINITY => f.write_str("-Inf"),
            value if value != 0.0 && !(1e-6..1e21).contains(&value.abs()) => write!(f, "{value:e}"),
            value => write!(f, "{value}"),
        }
    }
}
