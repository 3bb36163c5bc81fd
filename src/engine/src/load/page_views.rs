//! An access log that is loaded into a table of hits: its page views become events, which get their
//! visits as the collector's do.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Int64Array};
use datafusion::arrow::datatypes::{Int32Type, TimestampMicrosecondType};
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_catalog::TableId;
use skein_files::ReadOptions;
use skein_files::read::FileRows;
use skein_files::values::{ConstantSource, Conversion};
use skein_functions::web::url;
use skein_ingest::{Action, Event, TrustedProxies};
use skein_storage::write::{MAX_INLINE_ROWS, TableWriter};

use super::loader::Loader;
use crate::hits::{self, FormedVisits, SiteEvent};
use crate::resolve::NullPolicy;
use crate::salts::{self, Salts};

/// So many are given their visits at once.
pub(super) const MAX_PENDING: usize = 200_000;

/// The start of the year 9999.
const MAX_TIME: i64 = 253_370_764_800_000_000;

/// A log must have one column of each list.
const REQUIRED: [&[&str]; 3] = [&["ts"], &["target"], &["client", "http_x_forwarded_for"]];
const OPTIONAL: [&str; 8] =
    ["status", "method", "referrer", "user_agent", "args", "query_string", "site", "server_name"];

pub(super) struct PageView {
    site: Option<Arc<str>>,
    event: Event,
    pub(super) load_id: Option<i64>,
}

/// The requests among the good `rows` that a `GET` of a page was answered in.
pub(super) fn of(
    rows: &mut FileRows,
    options: &ReadOptions,
    proxies: &TrustedProxies,
) -> Result<Vec<PageView>> {
    let file = rows.batch.schema();
    let is_set = |field: &&Arc<_>| ConstantSource::of(field) == Some(ConstantSource::Option);
    if let Some(other) = file.fields().iter().filter(is_set).find(|field| field.name() != "site") {
        bail!(
            InvalidParameterValue,
            "--set gives a log's hits their site, and not {}",
            other.name()
        );
    }
    let has = |name: &&str| file.index_of(name).is_ok();
    let absent = REQUIRED.iter().find(|names| !names.iter().any(has));
    if let Some(names) = absent.filter(|_| rows.faults.len() < rows.lines.len()) {
        bail!(UndefinedColumn, "{}: logs no {}, which hits need", rows.file, names[0]);
    }
    let names = REQUIRED.concat().into_iter().chain(OPTIONAL).filter(has).collect_vec();
    let type_of = |name| match name {
        "ts" => PgType::Timestamptz,
        "status" => PgType::Int4,
        _ => PgType::Text,
    };
    let taken =
        names.iter().filter_map(|name| Some((file.index_of(name).ok()?, type_of(name)))).collect();
    let conversion = Conversion { taken, is_guessed: false, exact: Vec::new() };
    let columns =
        conversion.convert(rows, conversion.detect_spelling(rows, options), options.time_zone)?;

    let (mut views, mut site) = (Vec::new(), None::<Arc<str>>);
    for row in 0..rows.lines.len() {
        let column = |name| {
            Some(&columns[names.iter().position(|own| *own == name)?])
                .filter(|own| own.is_valid(row))
        };
        let text = |name| column(name).map(|values| values.as_string_view().value(row));
        let status = column("status").map(|values| values.as_primitive::<Int32Type>().value(row));
        let is_answered = matches!(status, Some(200..300 | 304)) || !names.contains(&"status");
        let Some((time, target)) =
            column("ts").zip(text("target")).filter(|_| !rows.faults.contains_key(&row))
        else {
            continue;
        };
        if !is_answered
            || text("method").is_some_and(|method| method != "GET")
            || url::is_asset(url::path(target))
        {
            continue;
        }
        let time = time.as_primitive::<TimestampMicrosecondType>().value(row);
        if !(0..MAX_TIME).contains(&time) {
            let wild = error!(DatetimeFieldOverflow, "its time is not between 1970 and 9999");
            rows.faults.insert(row, wild.into());
            continue;
        }
        let hops = text("http_x_forwarded_for");
        let client =
            text("client").or_else(|| Some(hops?.rsplit(',').next()?.trim())).unwrap_or_default();
        let forwarded = client.parse().ok().zip(hops);
        let origin = text("server_name").map(|host| format!("https://{host}")).unwrap_or_default();
        let query = text("args")
            .or(text("query_string"))
            .map(|query| format!("?{}", query.trim_start_matches('?')));
        let campaign = url::campaign_query(query.as_deref().unwrap_or(target));
        if site.as_deref() != text("site") {
            site = text("site").map(Arc::from);
        }
        let event = Event {
            time,
            action: Action::Page(url::path(target).into()),
            url: Some(origin + url::path(target) + &campaign),
            referrer: text("referrer").and_then(|url| url.split(['?', '#']).next()).map(Into::into),
            client: forwarded
                .map_or(client.into(), |(peer, hops)| proxies.client(peer, hops).to_string()),
            user_agent: text("user_agent").map(Into::into),
            message_id: None,
            visitor: None,
            user_id: None,
            properties: None,
        };
        views.push(PageView { site: site.clone(), event, load_id: None });
    }
    Ok(views)
}

/// Stages page views as hits, with the changes that they make to the visits before them.
pub(super) async fn stage(
    loader: &mut Loader<'_>,
    table: TableId,
    views: Vec<PageView>,
) -> Result<()> {
    if views.is_empty() {
        return Ok(());
    }
    let (engine, table, options) = (loader.engine, loader.table(table)?, loader.options);
    let events = views
        .iter()
        .map(|view| SiteEvent { site: view.site.as_deref(), event: &view.event })
        .collect_vec();
    // A store that is only loaded has no upkeep.
    salts::delete_old(&**engine.store()).await?;
    let mut salts = Salts::new(engine.store().clone());
    let FormedVisits { hits, changed } =
        hits::form_visits(engine, &table, &mut salts, &events).await?;
    loader.stage(hits::rewrite(engine, (&loader.snapshot, &table), changed).await?).await?;

    let supplied = hits::columns(&table.def)?;
    let builder = engine
        .row_builder(&table.def, &supplied, options.reading.time_zone, NullPolicy::Kept)
        .await?;
    let rows = hits::new_rows(&hits, &builder, options.addresses.geoip.as_ref())?;
    let mut writer = TableWriter::new(engine.storage(), table.def.clone()).inline(MAX_INLINE_ROWS);
    writer
        .write_with_load_ids(
            rows,
            Int64Array::from_iter(hits.iter().map(|hit| views[hit.index].load_id)),
        )
        .await?;
    loader.stage_written(writer).await
}
