//! `skein site`: a role that may add hits, its write key, and the script tag that sends them.

use std::sync::Arc;

use rand::distr::{Alphanumeric, SampleString};
use skein_base::error::{Result, bail};
use skein_base::memory::Budget;
use skein_engine::environment::SUPERUSER;
use skein_engine::session::Engine;
use skein_functions::quote_identifier;
use skein_planner::parser;
use url::Url;

use super::{StoreArgs, print};

const WRITE_KEY: &str = "skein.write_key";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    store: StoreArgs,

    /// The site, such as shop or example.com. One that exists keeps its key
    name: String,

    /// Where browsers reach --collect-listen
    #[arg(long, env = "SKEIN_COLLECT_URL", default_value = "http://localhost:5534", value_parser = web_address)]
    url: Url,
}

pub(super) async fn run(args: Args, memory: Arc<Budget>) -> Result<()> {
    let engine = args.store.open(memory).await?;
    let key = create(&engine, &args.name).await;
    engine.close().await;
    let script = format!("{}/skein.js", args.url.as_str().trim_end_matches('/'));
    let [script, key] =
        [script, key?].map(|text| text.replace('&', "&amp;").replace('"', "&quot;"));
    print(format_args!("<script defer src=\"{script}\" data-key=\"{key}\"></script>\n")).map(drop)
}

async fn create(engine: &Arc<Engine>, name: &str) -> Result<String> {
    let role = engine.catalog().snapshot().await?.role(name).cloned();
    let known =
        role.as_ref().and_then(|role| role.settings.get(WRITE_KEY)).filter(|key| !key.is_empty());
    if known.is_none() && role.as_ref().is_some_and(|role| role.superuser) {
        bail!(InvalidParameterValue, "{name} is a superuser; give the site another name");
    }
    let (quoted, key) = (quote_identifier(name), Alphanumeric.sample_string(&mut rand::rng(), 24));
    let statements = [
        role.is_none().then(|| format!("CREATE ROLE {quoted}")),
        Some(format!("GRANT INSERT ON public.hits TO {quoted}")),
        known.is_none().then(|| format!("ALTER ROLE {quoted} SET {WRITE_KEY} = '{key}'")),
    ];
    let mut session = engine.session(SUPERUSER, &[]).await?;
    session.begin_implicit();
    for statement in statements.iter().flatten() {
        session.execute(&parser::parse(statement)?[0], &[], Vec::new()).await?;
    }
    session.end_implicit().await?;
    Ok(known.cloned().unwrap_or(key))
}

fn web_address(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected an address such as https://stats.example.com")
}
