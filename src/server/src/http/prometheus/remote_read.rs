//! Prometheus's remote read, which gives raw samples with their staleness markers.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_engine::series::Selection;
use skein_functions::series::PointSet;
use skein_functions::series::time::{HORIZON, Range};
use skein_ingest::prometheus::{self, Query, QueryResult, Sample, TimeSeries};
use skein_promql::matcher_selector;

use crate::http::error::ErrorResponse;
use crate::http::request::{ApiRequest, with_timeout};

const MAX_QUERIES: usize = 256;

pub(super) async fn read(request: ApiRequest) -> Result<Response, ErrorResponse> {
    let ApiRequest { mut session, body, memory, .. } = request;
    let queries = prometheus::decode_read(&body)?;
    if queries.len() > MAX_QUERIES {
        bail!(ProgramLimitExceeded, "a request may have at most {MAX_QUERIES} queries");
    }
    let selections: Vec<_> = queries.iter().map(selection).try_collect()?;
    let found =
        with_timeout(session.statement_timeout(), session.points(&selections, &memory)).await?;
    // The answer is held as messages, and then as bytes.
    memory.try_grow(2 * memory.size())?;
    let headers =
        [(header::CONTENT_TYPE, "application/x-protobuf"), (header::CONTENT_ENCODING, "snappy")];
    Ok((headers, prometheus::encode_read(found.into_iter().map(result).try_collect()?)?)
        .into_response())
}

fn selection(query: &Query) -> Result<Selection> {
    let [start, end] =
        [query.start, query.end].map(|time| time.saturating_mul(1000).clamp(-HORIZON, HORIZON));
    let matchers = query.matchers.iter().map(|own| (&*own.name, (own.operator(), &*own.value)));
    Ok(Selection { selector: matcher_selector(matchers)?, range: Range { start, end: end + 999 } })
}

/// Of the points within one millisecond, the last is given.
fn result(set: PointSet) -> Result<QueryResult> {
    let mut points = Vec::new();
    let series = |index| {
        set.read(index, &mut points)?;
        let samples = points
            .iter()
            .map(|own| Sample { timestamp: own.time.div_euclid(1000), value: own.value });
        let samples =
            samples.coalesce(|a, b| if a.timestamp == b.timestamp { Ok(b) } else { Err((a, b)) });
        let (metric, tags) = set.name(index);
        Ok(TimeSeries::new(metric, tags.iter(), samples.collect()))
    };
    let mut timeseries = (0..set.series_count()).map(series).collect::<Result<Vec<_>>>()?;
    timeseries.sort_by(|a, b| a.labels.cmp(&b.labels));
    Ok(QueryResult { timeseries })
}
