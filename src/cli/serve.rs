//! `skein serve`: the listeners around one engine, until a signal stops them.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::error::{Error, Result, error};
use crate::files::Access;
use crate::format::Zone;
use crate::session::{Config, Engine};
use crate::wire::{self, Logins, Tls};
use crate::{execute, http, memory};

/// It has no flag, because other users of a machine can read a process's arguments.
const PASSWORD_VARIABLE: &str = "SKEIN_PASSWORD";

#[derive(clap::Args)]
#[group(id = "serve")]
pub(super) struct Args {
    /// Where to listen. Any address but loopback needs the superuser's password in SKEIN_PASSWORD
    #[arg(long, env = "SKEIN_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:5532")]
    listen: String,

    /// Also serve OpenTSDB's HTTP API, /health and /metrics here, with the same logins and TLS
    #[arg(long, env = "SKEIN_HTTP_LISTEN", value_name = "HOST:PORT")]
    http_listen: Option<String>,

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

    /// A folder that superusers may read and write with read_file and COPY. May be repeated
    #[arg(long, env = "SKEIN_ALLOW_PATH", value_name = "DIR", value_delimiter = ':')]
    allow_path: Vec<PathBuf>,

    /// How many clients may be connected at once
    #[arg(long, env = "SKEIN_MAX_CONNECTIONS", value_name = "N", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,

    /// How many heavy queries may run at once [default: one for each core, and at least 4]
    #[arg(long, env = "SKEIN_MAX_HEAVY_QUERIES", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_heavy_queries: Option<u16>,

    /// How often to look for segments to merge and files to remove; 0 leaves that to VACUUM
    #[arg(long, env = "SKEIN_UPKEEP_INTERVAL", value_name = "SECONDS", default_value = "1")]
    #[arg(value_parser = seconds)]
    upkeep_interval: Duration,

    /// What to log to standard error, such as `debug` or `warn,skein=info`
    #[arg(long, env = "SKEIN_LOG", value_name = "FILTER", default_value = "warn,skein=info")]
    log: String,

    /// Log each event as a JSON object on one line
    #[arg(long, env = "SKEIN_LOG_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    log_json: bool,

    /// Log the statements that take this long; 0 logs all
    #[arg(long, env = "SKEIN_SLOW_QUERY_TIME", value_name = "SECONDS", default_value = "1")]
    #[arg(value_parser = seconds)]
    slow_query_time: Duration,
}

impl Args {
    fn start_log(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log)
            .map_err(|cause| error!(InvalidParameterValue, "--log: {cause}"))?;
        let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stderr());
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        match self.log_json {
            false => log.with_ansi(is_terminal).init(),
            true => log.json().flatten_event(true).init(),
        }
        std::panic::set_hook(Box::new(|panic| {
            let place = panic.location().map(ToString::to_string);
            let backtrace = Some(Backtrace::capture())
                .filter(|backtrace| backtrace.status() == BacktraceStatus::Captured)
                .map(tracing::field::display);
            tracing::error!(place, cause = panic.payload_as_str(), backtrace, "panic");
        }));
        Ok(())
    }

    pub(super) async fn open(&self, location: &str) -> Result<Arc<Engine>> {
        self.start_log()?;
        let files = Access::within(&self.allow_path).map_err(|error| error.at("--allow-path"))?;
        Engine::open(location, Config { time_zone: self.time_zone, files }).await
    }
}

pub(super) struct Server {
    wire: wire::Server,
    http: Option<http::Server>,
    interrupt: Signal,
    terminate: Signal,
    engine: Arc<Engine>,
    upkeep_interval: Duration,
}

pub(super) async fn run(location: &str, args: Args) -> Result<()> {
    let engine = args.open(location).await?;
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
    let (interrupt, terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let files = args.tls_cert.as_deref().zip(args.tls_key.as_deref());
    let config = wire::Config {
        address: resolve(&args.listen).await?,
        max_connections: args.max_connections.into(),
        logins: Arc::new(Logins::new(engine.clone(), password()?.as_deref())),
        tls: files.map(|(certificate, key)| Tls::load(certificate, key)).transpose()?,
        slow_query_time: args.slow_query_time,
        tally: Arc::default(),
    };
    execute::share_cores(args.max_heavy_queries.map_or(execute::cores().max(4), usize::from))?;
    let mut http = None;
    if let Some(address) = &args.http_listen {
        let config = wire::Config { address: resolve(address).await?, ..config.clone() };
        http = Some(http::Server::start(engine.clone(), config).await?);
    }
    let wire = wire::Server::start(engine.clone(), config).await?;
    tracing::info!(address = %wire.address(), memory_limit = memory::limit(), "listening");
    Ok(Server { wire, http, interrupt, terminate, engine, upkeep_interval: args.upkeep_interval })
}

impl Server {
    pub(super) fn address(&self) -> SocketAddr {
        self.wire.address()
    }

    /// Serves until SIGINT or SIGTERM, and then drains.
    pub(super) async fn wait(mut self) -> Result<()> {
        if let Some(http) = &self.http {
            super::print(format_args!("OpenTSDB's API is at {}\n", http.url()))?;
        }
        let _upkeep = self.engine.keep_up(self.upkeep_interval);
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
        tracing::info!("shutting down");
        tokio::join!(self.wire.stop(), OptionFuture::from(self.http.map(http::Server::stop)));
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

async fn resolve(address: &str) -> Result<SocketAddr> {
    let place = format!("cannot listen on {address}");
    let found = tokio::net::lookup_host(address).await.map_err(|e| Error::from(e).at(&place))?;
    // Of the addresses of `localhost`, clients try 127.0.0.1 most surely.
    found.min().ok_or_else(|| error!(InvalidParameterValue, "{place}: the name has no address"))
}
