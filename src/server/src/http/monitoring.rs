//! `/health` for supervisors and `/metrics` for Prometheus.

use std::fmt::Display;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use skein_base::cache::CacheUsage;
use skein_base::error::{Error, Result, SqlState};
use skein_engine::counters::{Histogram, WriteCounters};

use super::ServerState;
use super::error::ErrorResponse;
use super::request::ApiRequest;
use crate::listener::Counters;

/// Reports whether the store can be read and has room. The route needs no login, so it reveals
/// nothing more.
pub(super) async fn health(State(state): State<ServerState>) -> Response {
    let catalog = state.engine.catalog();
    let unavailable = |message| {
        let error = Error::new(SqlState::IoError, message);
        ErrorResponse { status: StatusCode::SERVICE_UNAVAILABLE, error }.into_response()
    };
    match catalog.probe().await {
        Ok(()) if catalog.is_disk_full().await => unavailable("the store's disk is full"),
        Ok(()) => Json(json!({ "status": "ok" })).into_response(),
        Err(error) => {
            tracing::warn!(%error, "the health check failed");
            unavailable("the store cannot be read")
        }
    }
}

pub(super) async fn metrics(
    State(state): State<ServerState>,
    mut request: ApiRequest,
) -> Result<Response, ErrorResponse> {
    let (engine, mut page) = (&state.engine, MetricsPage::default());
    let counters = state.config.counters.lock().clone();
    page.add_counters(&counters);
    page.add_writes(&engine.counters.lock());
    page.gauge("connections", "Clients on the wire", engine.activity().backends().len());

    let admission = engine.resources().admission.as_ref();
    let (running, queued) = admission.map_or((0, 0), |admission| admission.heavy_queries());
    page.gauge("heavy_queries_running", "Heavy queries that have a slot", running);
    page.gauge("heavy_queries_queued", "Heavy queries that wait for a slot", queued);
    if let Some(cluster) = engine.cluster() {
        page.gauge("workers", "Workers that answer", cluster.live_workers());
    }

    let memory = engine.memory().usage();
    page.gauge("memory_limit_bytes", "The memory limit", engine.memory().limit());
    page.gauge("memory_resident_bytes", "Resident memory", memory.resident);
    page.gauge("memory_reserved_bytes", "Memory that queries and writes hold", memory.reserved);
    page.gauge("spill_bytes", "Spill space in use", memory.spilled);
    page.add_cache(&request.session.environment().await?.cache_usage());

    let snapshot = engine.catalog().snapshot().await?;
    let totals = snapshot.totals();
    page.gauge("store_version", "The number of the latest commit record", snapshot.version());
    page.gauge("store_segments", "Segments of all tables", totals.segments);
    page.gauge("store_rows", "Rows of all tables", totals.live_rows());
    page.gauge("store_bytes", "Bytes of all segments", totals.bytes);
    if let Some(disk) = engine.catalog().disk_space() {
        page.gauge("disk_free_bytes", "Free space on the store's disk", disk.free);
    }

    let format = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((format, page.0).into_response())
}

/// A page in Prometheus's text format. No label holds user text, so none needs escaping.
#[derive(Default)]
struct MetricsPage(String);

impl MetricsPage {
    fn add_counters(&mut self, counters: &Counters) {
        self.histogram(
            "statement_seconds",
            "How long statements took, rows sent",
            &counters.statements,
        );
        self.family("errors_total", "counter", "Errors that clients on the wire were sent");
        self.labelled("errors_total", "sqlstate", &counters.errors);
        self.family("http_requests_total", "counter", "HTTP requests that were answered");
        self.labelled("http_requests_total", "status", &counters.http_requests);
    }

    fn add_writes(&mut self, counters: &WriteCounters) {
        self.counter("rows_taken_total", "Inserted rows that were committed", counters.rows_taken);
        self.counter("rows_refused_total", "Inserted rows that failed", counters.rows_refused);
        self.histogram("commit_seconds", "How long commits took", &counters.commits);
        self.family("upkeep_failures_total", "counter", "Steps of upkeep that failed");
        self.labelled("upkeep_failures_total", "step", &counters.upkeep_failures);
    }

    fn add_cache(&mut self, kinds: &[CacheUsage]) {
        let mut add = |name, kind, help, value: fn(&CacheUsage) -> u64| {
            self.family(name, kind, help);
            self.labelled(name, "kind", kinds.iter().map(|usage| (usage.kind, value(usage))));
        };
        add("cache_entries", "gauge", "Entries in the cache", |usage| usage.entries);
        add("cache_bytes", "gauge", "Bytes in the cache", |usage| usage.bytes);
        add("cache_hits_total", "counter", "Look-ups that found an entry", |usage| usage.hits);
        add("cache_misses_total", "counter", "Look-ups that found none", |usage| usage.misses);
    }

    fn histogram(&mut self, name: &str, help: &str, times: &Histogram) {
        self.family(name, "histogram", help);
        let buckets =
            Histogram::BUCKET_SECONDS.iter().map(f64::to_string).zip(times.cumulative_buckets);
        self.labelled(
            &format!("{name}_bucket"),
            "le",
            buckets.chain([("+Inf".into(), times.count)]),
        );
        self.sample(&format!("{name}_sum"), times.sum.as_secs_f64());
        self.sample(&format!("{name}_count"), times.count);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, "counter", help);
        self.sample(name, value);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(name, value);
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP skein_{name} {help}.\n# TYPE skein_{name} {kind}\n");
    }

    fn labelled(
        &mut self,
        name: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        for (labelled, value) in samples {
            self.sample(&format!("{name}{{{label}=\"{labelled}\"}}"), value);
        }
    }

    fn sample(&mut self, series: &str, value: impl Display) {
        self.0 += &format!("skein_{series} {value}\n");
    }
}
