//! `skein worker`: reads a store's segments for front ends, until a signal stops it.

use std::sync::Arc;

use skein_base::error::Result;
use skein_base::memory::Budget;
use skein_query::cluster::{TlsFiles, Worker};

use super::{StoreArgs, daemon, print};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    store: StoreArgs,

    /// Where to listen. Any address but loopback needs the cluster's certificates
    #[arg(long, env = "SKEIN_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:5533")]
    listen: String,

    #[command(flatten)]
    daemon: daemon::Args,

    #[command(flatten)]
    tls: TlsFiles,
}

pub(super) async fn run(args: Args, memory: Arc<Budget>) -> Result<()> {
    args.daemon.start_log()?;
    let resources = args.daemon.resources(memory)?;
    let stop = daemon::stop_signal()?;
    let worker = Worker::bind(daemon::resolve(&args.listen).await?, &args.tls)?;
    args.store.data.require_reachable().await?;
    let (reader, address) = (args.store.reader(resources).await?, worker.address()?);
    tracing::info!(%address, memory_limit = reader.memory().limit(), "listening");
    print(format_args!("skein worker is listening on {address}\n"))?;
    // Nothing is drained: front ends retry this worker's tasks on other workers.
    tokio::select! {
        served = worker.serve(reader) => served,
        () = stop => Ok(()),
    }
}
