//! What the commands that keep running share: a log, signals and an address to listen on.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::net::SocketAddr;
use std::sync::Arc;

use skein_base::Resources;
use skein_base::admission::{Admission, cores};
use skein_base::error::{Error, Result, error};
use skein_base::memory::Budget;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
#[group(id = "daemon")]
pub(super) struct Args {
    /// How many heavy queries may run at once [default: one for each core, and at least 4]
    #[arg(long, env = "SKEIN_MAX_HEAVY_QUERIES", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_heavy_queries: Option<u16>,

    /// What to log to standard error, such as `debug` or `warn,skein=info`
    #[arg(long, env = "SKEIN_LOG", value_name = "FILTER", default_value = "warn,skein=info")]
    log: String,

    /// Log each event as a JSON object on one line
    #[arg(long, env = "SKEIN_LOG_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    log_json: bool,
}

impl Args {
    pub(super) fn start_log(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log)
            .map_err(|cause| error!(InvalidParameterValue, "--log: {cause}"))?;
        let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stderr());
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        match self.log_json {
            false => log.with_ansi(is_terminal).init(),
            true => log.json().flatten_event(true).init(),
        }
        std::panic::set_hook(Box::new(|panic| {
            let location = panic.location().map(ToString::to_string);
            let backtrace = Some(Backtrace::capture())
                .filter(|backtrace| backtrace.status() == BacktraceStatus::Captured)
                .map(tracing::field::display);
            tracing::error!(place = location, cause = panic.payload_as_str(), backtrace, "panic");
        }));
        Ok(())
    }

    pub(super) fn resources(&self, memory: Arc<Budget>) -> Result<Resources> {
        let slots = self.max_heavy_queries.map_or(cores().max(4), usize::from);
        Ok(Resources { admission: Some(Admission::start(slots, &memory)?), memory })
    }
}

/// Waits for SIGINT or SIGTERM. From the call on, neither ends the process by itself.
pub(super) fn stop_signal() -> Result<impl Future<Output = ()> + use<>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("shutting down");
    })
}

pub(super) async fn resolve(address: &str) -> Result<SocketAddr> {
    let context = format!("cannot listen on {address}");
    let found = tokio::net::lookup_host(address).await.map_err(|e| Error::from(e).at(&context))?;
    // Of the addresses of `localhost`, 127.0.0.1 is the one that clients are surest to try.
    found.min().ok_or_else(|| error!(InvalidParameterValue, "{context}: the name has no address"))
}
