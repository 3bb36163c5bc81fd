//! `skein demo`: a made-up shop's last week, in a store that is deleted on exit.

mod hits;
mod metrics;

use std::net::SocketAddr;
use std::sync::Arc;

use chrono::Utc;
use datafusion::arrow::array::RecordBatch;
use skein_base::error::Result;
use skein_base::memory::Budget;
use skein_engine::environment::SUPERUSER;
use skein_engine::session::Engine;
use skein_storage::Location;
use tokio::task::spawn_blocking;

use super::{print, serve};

const DAY: i64 = 86_400;
const WEEK: i64 = 7 * DAY;

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many visits to generate. Each has about five hits
    #[arg(long, env = "SKEIN_VISITS", default_value_t = 60_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=2_000_000))]
    visits: u32,

    #[command(flatten)]
    serve: serve::Args,
}

pub(super) async fn run(mut args: Args, memory: Arc<Budget>) -> Result<()> {
    let store = tempfile::Builder::new().prefix("skein-demo-").tempdir()?;
    // Any free port, so that the demo starts beside whatever else is running.
    args.serve.http_listen.get_or_insert_with(|| "127.0.0.1:0".into());
    let (config, resources) = args.serve.prepare(memory)?;
    let catalog = Location::Directory(store.path().into()).open_catalog().await?;
    let engine = Engine::open(catalog, None, resources, config).await?;
    let now = Utc::now().timestamp();
    tokio::try_join!(
        fill(&engine, "hits", move || hits::generate(args.visits, now)),
        fill(&engine, "metrics", move || metrics::generate(now)),
    )?;
    let server = serve::start(engine, &args.serve).await?;
    print(welcome(server.address()))?;
    server.wait().await
}

/// Inserts generated columns into the table that has columns of those names.
async fn fill(
    engine: &Arc<Engine>,
    table: &'static str,
    generate: impl FnOnce() -> Result<RecordBatch> + Send + 'static,
) -> Result<()> {
    let rows = spawn_blocking(generate).await??;
    let names: Vec<_> = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
    let mut session = engine.session(SUPERUSER, &[]).await?;
    // A task of its own, so that the two tables compute their generated columns side by side.
    let insert =
        async move { session.insert_arrays(&["public", table], &names, rows.into_parts().1).await };
    tokio::spawn(insert).await?
}

/// How busy the shop is, from 0.1 on a weekend night to 1 on a weekday afternoon.
fn busyness(time: i64) -> f64 {
    let hour = (time % DAY) as f64 / 3600.0;
    let daily = 0.575 + 0.425 * ((hour - 15.0) / 24.0 * std::f64::consts::TAU).cos();
    // The epoch was a Thursday.
    let is_weekend = matches!(time / DAY % 7, 2 | 3);
    if is_weekend { daily * 0.7 } else { daily }
}

fn welcome(address: SocketAddr) -> String {
    let host =
        if address.ip().is_unspecified() { "localhost".into() } else { address.ip().to_string() };
    format!(
        "\
skein is serving a week of a made-up shop's hits and metrics. Connect with:

    psql -h {host} -p {port} -U skein skein

Then try:

    SELECT * FROM pageviews;
    SELECT * FROM top_pages(now() - interval '24 hours', now(), n => 5);
    SELECT * FROM top_pages_by_previous_top_pages;
    SELECT browser, count(*), sum(revenue) FROM hits GROUP BY 1 ORDER BY 2 DESC;
    SELECT tags->>'host' AS host, avg(value) FROM metrics WHERE metric = 'proc.loadavg' GROUP BY 1 ORDER BY 1;
    SELECT * FROM series('sum:1h-avg:rate:proc.stat.cpu{{dc=*}}', now() - interval '6 hours');
    EXPLAIN ANALYZE SELECT * FROM top_pages;  -- twice, to see the cache at work

Ctrl-C stops the server and deletes the data.
",
        port = address.port()
    )
}
