//! `skein serve`: the listeners around one engine, until a signal stops them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use skein_base::Resources;
use skein_base::codec::Zone;
use skein_base::error::{Result, error};
use skein_base::memory::Budget;
use skein_engine::session::{Engine, EngineConfig};
use skein_files::FileAccess;
use skein_query::cluster::{self, Cluster, TlsFiles};

use super::StoreArgs;
use super::daemon::{self, resolve};
use crate::listener::{self, ClientThreads, Logins, Tls};
use crate::{http, wire};

/// The password has no flag, because other users of a machine can read a process's arguments.
const PASSWORD_VARIABLE: &str = "SKEIN_PASSWORD";

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Longer on a remote store, because upkeep lists files and every request has a price.
const REMOTE_UPKEEP_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "serve")]
pub(super) struct Args {
    /// Where to listen. Any address but loopback needs the superuser's password in SKEIN_PASSWORD
    #[arg(long, env = "SKEIN_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:5532")]
    listen: String,

    /// Also serve the reports and SQL console, metric agents, Prometheus's and OpenTSDB's APIs,
    /// /health and /metrics here, with the same logins and TLS
    #[arg(long, env = "SKEIN_HTTP_LISTEN", value_name = "HOST:PORT")]
    pub(super) http_listen: Option<String>,

    /// Take OpenTSDB's put lines on that port, from anyone and without TLS, and write them as this role
    #[arg(long, env = "SKEIN_PUT_ROLE", value_name = "ROLE", requires = "http_listen")]
    put_role: Option<String>,

    /// Also take sites' events here, from anyone: /skein.js and Segment's tracking API
    #[arg(long, env = "SKEIN_COLLECT_LISTEN", value_name = "HOST:PORT")]
    collect_listen: Option<String>,

    #[command(flatten)]
    collect: http::collect::Options,

    /// The time zone of a session that sets none
    #[arg(long, env = "SKEIN_TIME_ZONE", value_name = "ZONE", default_value = "UTC")]
    #[arg(value_parser = Zone::parse_setting)]
    time_zone: Zone,

    /// The certificate chain for TLS, as PEM
    #[arg(long, env = "SKEIN_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM
    #[arg(long, env = "SKEIN_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// With a certificate, also take SQL connections without TLS from other machines
    #[arg(long, env = "SKEIN_ALLOW_PLAINTEXT")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    allow_plaintext: bool,

    /// A folder or URL that superusers may read and write with read_file and COPY. May be repeated
    #[arg(long, env = "SKEIN_ALLOW_PATH", value_name = "PATH")]
    allow_path: Vec<String>,

    /// How many clients may be connected at once
    #[arg(long, env = "SKEIN_MAX_CONNECTIONS", value_name = "N", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,

    /// How often to look for segments to merge and files to remove; 0 leaves that to VACUUM
    /// [default: 1, and 10 on a remote store]
    #[arg(long, env = "SKEIN_UPKEEP_INTERVAL", value_name = "SECONDS", value_parser = seconds)]
    upkeep_interval: Option<Duration>,

    /// Log the statements that take this long; 0 logs all
    #[arg(long, env = "SKEIN_SLOW_QUERY_TIME", value_name = "SECONDS", default_value = "1")]
    #[arg(value_parser = seconds)]
    slow_query_time: Duration,

    #[command(flatten)]
    daemon: daemon::Args,
}

#[derive(clap::Args)]
pub(super) struct Workers {
    /// The workers that share the reading of large tables. A name stands for all its addresses
    #[arg(long, env = "SKEIN_WORKERS", value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[arg(value_parser = cluster::worker_name)]
    workers: Vec<String>,

    #[command(flatten)]
    tls: TlsFiles,
}

impl Args {
    /// Starts the log, and returns the engine's configuration and resources.
    pub(super) fn prepare(&self, memory: Arc<Budget>) -> Result<(EngineConfig, Resources)> {
        self.daemon.start_log()?;
        let files =
            FileAccess::within(&self.allow_path).map_err(|error| error.at("--allow-path"))?;
        let config = EngineConfig { time_zone: self.time_zone, files, cluster: None };
        Ok((config, self.daemon.resources(memory)?))
    }
}

pub(super) struct Server {
    wire: wire::Server,
    http: Option<http::Server>,
    collector: Option<http::Server>,
    stop: BoxFuture<'static, ()>,
    engine: Arc<Engine>,
    upkeep_interval: Duration,
}

pub(super) async fn run(
    store: StoreArgs,
    mut args: Args,
    mut workers: Workers,
    memory: Arc<Budget>,
) -> Result<()> {
    let (mut config, resources) = args.prepare(memory)?;
    workers.workers.retain(|name| !name.is_empty());
    if !workers.workers.is_empty() {
        config.cluster = Some(Cluster::join(&workers.workers, &workers.tls, &resources).await?);
    }
    if store.data.is_remote() {
        args.upkeep_interval.get_or_insert(REMOTE_UPKEEP_INTERVAL);
    }
    let engine = store.open_with(config, resources).await?;
    let serve = async {
        let server = start(engine.clone(), &args).await?;
        super::print(format_args!("skein is listening on {}\n", server.address()))?;
        server.wait().await
    };
    let outcome = serve.await;
    engine.close().await;
    outcome
}

pub(super) async fn start(engine: Arc<Engine>, args: &Args) -> Result<Server> {
    let stop = Box::pin(daemon::stop_signal()?);
    let files = args.tls_cert.as_deref().zip(args.tls_key.as_deref());
    let config = listener::ListenerConfig {
        address: resolve(&args.listen).await?,
        max_connections: args.max_connections.into(),
        logins: Arc::new(Logins::new(engine.clone(), password()?.as_deref())),
        tls: files.map(|(certificate, key)| Tls::load(certificate, key)).transpose()?,
        allow_plaintext: args.allow_plaintext,
        slow_query_time: args.slow_query_time,
        threads: ClientThreads::new(engine.memory().clone()),
        counters: Arc::default(),
    };
    let mut http = None;
    if let Some(address) = &args.http_listen {
        let config =
            listener::ListenerConfig { address: resolve(address).await?, ..config.clone() };
        http = Some(http::Server::start(engine.clone(), config, args.put_role.as_deref()).await?);
    }
    let mut collector = None;
    if let Some(address) = &args.collect_listen {
        let config =
            listener::ListenerConfig { address: resolve(address).await?, ..config.clone() };
        collector =
            Some(http::Server::start_collector(engine.clone(), config, &args.collect).await?);
    }
    let wire = wire::Server::start(engine.clone(), config).await?;
    tracing::info!(address = %wire.address(), memory_limit = engine.memory().limit(), "listening");
    let upkeep_interval = args.upkeep_interval.unwrap_or(UPKEEP_INTERVAL);
    Ok(Server { wire, http, collector, stop, engine, upkeep_interval })
}

impl Server {
    pub(super) fn address(&self) -> SocketAddr {
        self.wire.address()
    }

    /// Serves until SIGINT or SIGTERM, and then drains.
    pub(super) async fn wait(self) -> Result<()> {
        if let Some(http) = &self.http {
            super::print(format_args!(
                "Reports, a SQL console and the HTTP APIs are at {}\n",
                http.url()
            ))?;
        }
        if let Some(collector) = &self.collector {
            super::print(format_args!("Events are collected at {}\n", collector.url()))?;
        }
        let _upkeep = self.engine.start_upkeep(self.upkeep_interval);
        self.stop.await;
        let stop = |server: Option<_>| OptionFuture::from(server.map(http::Server::stop));
        tokio::join!(self.wire.stop(), stop(self.http), stop(self.collector));
        Ok(())
    }
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("not a number of seconds")
}

fn password() -> Result<Option<String>> {
    let Some(password) = std::env::var_os(PASSWORD_VARIABLE) else { return Ok(None) };
    let password = password.into_string().ok().filter(|password| !password.is_empty());
    let unusable = || error!(InvalidPassword, "{PASSWORD_VARIABLE} is empty or is not UTF-8");
    password.map(Some).ok_or_else(unusable)
}
