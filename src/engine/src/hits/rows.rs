//! Hits as the columns of their table.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::{Result, bail, error};
use skein_base::types::timestamptz;
use skein_catalog::{Change, ColumnDef, ColumnId, ColumnType, Snapshot, Table, TableDef};
use skein_ingest::{Action, Event};
use skein_storage::columnar::Positions;
use skein_storage::scan::{RowId, SegmentNumbers};
use skein_storage::write::TableEditor;

use super::stored::StoredRow;
use super::visitors::VisitorId;
use super::visits::Visit;
use super::{GeoIp, Hit};
use crate::resolve::{NullPolicy, RowBuilder};
use crate::session::Engine;

pub(super) const VISIT_COLUMNS: [&str; 7] = [
    "post_visid_high",
    "post_visid_low",
    "visit_num",
    "visit_start_time_gmt",
    "visit_page_num",
    "visit_referrer",
    "first_hit_referrer",
];

const EVENT_COLUMNS: [&str; 17] = [
    "ts",
    "hit_time_gmt",
    "site",
    "post_pagename",
    "post_page_url",
    "event_name",
    "properties",
    "post_event_list",
    "post_purchaseid",
    "post_product_list",
    "message_id",
    "user_id",
    "user_agent",
    "country_code",
    "duplicate_purchase",
    "exclude_hit",
    "hit_source",
];

/// Adobe's event for a purchase, and its source for data that no visitor has sent.
const PURCHASE: &str = "1";
const UPLOAD: i64 = 5;

/// The columns that [`new_rows`] supplies. Fails unless the table has them as `hits` is shipped.
pub(crate) fn columns(table: &TableDef) -> Result<Vec<ColumnId>> {
    let ids: Vec<_> = EVENT_COLUMNS
        .iter()
        .chain(&VISIT_COLUMNS)
        .map(|name| column(table, name).map(|own| own.id))
        .try_collect()?;
    if table.partition_by != Some(ids[0]) {
        bail!(InvalidTableDefinition, "{} must be partitioned by ts to take events", table.name);
    }
    Ok(ids)
}

pub(super) fn column<'a>(table: &'a TableDef, name: &str) -> Result<&'a ColumnDef> {
    let expected = match name {
        "ts" => ColumnType::Timestamptz,
        "properties" => ColumnType::Jsonb,
        "hit_time_gmt"
        | "duplicate_purchase"
        | "exclude_hit"
        | "hit_source"
        | "visit_num"
        | "visit_start_time_gmt"
        | "visit_page_num" => ColumnType::Bigint,
        _ => ColumnType::Text,
    };
    let found =
        table.column(name).filter(|own| own.column_type == expected && own.generated.is_none());
    let ty = || skein_base::types::PgType::from(&expected);
    found.ok_or_else(|| {
        error!(
            InvalidTableDefinition,
            "{} needs a column {name} of type {} to take events",
            table.name,
            ty()
        )
    })
}

/// Whole rows. The `builder` is for the [`columns`].
pub(crate) fn new_rows(
    hits: &[Hit],
    builder: &RowBuilder,
    geoip: Option<&GeoIp>,
) -> Result<RecordBatch> {
    let events = || hits.iter().map(|hit| hit.of.event);
    let text = |of: fn(&Event) -> Option<&str>| texts(events().map(of));
    let times = TimestampMicrosecondArray::from_iter_values(events().map(|event| event.time));
    let mut columns = vec![
        Arc::new(times.with_data_type(timestamptz())) as ArrayRef,
        numbers(events().map(|event| Some(event.time.div_euclid(1_000_000)))),
        texts(hits.iter().map(|hit| hit.of.site)),
        text(page),
        // A hit with a URL counts as a page view.
        text(|event| page(event).and(event.url.as_deref())),
        text(|event| match &event.action {
            Action::Page(_) => None,
            Action::Track(name, _) => Some(name),
            Action::Identify(name) => Some(name),
        }),
        text(|event| event.properties.as_deref()),
        text(|event| event.order().map(|_| PURCHASE)),
        text(|event| event.order()?.id.as_deref()),
        text(|event| event.order().map(|order| &*order.products).filter(|list| !list.is_empty())),
        text(|event| event.message_id.as_deref()),
        text(|event| event.user_id.as_deref()),
        text(|event| event.user_agent.as_deref()),
        texts(events().map(|event| geoip?.country(event.address()?))),
        numbers(hits.iter().map(|hit| hit.repeats_order.then_some(1))),
        numbers(hits.iter().map(|hit| hit.is_bot.then_some(1))),
        numbers(
            events().map(|event| matches!(event.action, Action::Identify(_)).then_some(UPLOAD)),
        ),
    ];
    columns.extend(visit_columns(
        &hits.iter().map(|hit| (hit.visitor, hit.visit.as_ref())).collect_vec(),
    ));
    builder.complete(RecordBatch::try_new(builder.input_schema(), columns)?)
}

/// The changes that give stored hits their new visits.
pub(crate) async fn rewrite(
    engine: &Arc<Engine>,
    (snapshot, table): (&Snapshot, &Table),
    mut changed: Vec<(StoredRow, Visit)>,
) -> Result<Vec<Change>> {
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let supplied =
        table.def.columns.iter().filter(|column| column.generated.is_none()).cloned().collect_vec();
    let ids = supplied.iter().map(|column| column.id).collect_vec();
    let builder = engine.row_builder(&table.def, &ids, Zone::UTC, NullPolicy::Kept).await?;
    changed.sort_by_key(|(row, _)| *row);
    let changed = changed.into_iter().into_group_map_by(|(StoredRow(segment, _), _)| *segment);
    let mut editor = TableEditor::new(engine.storage().clone(), table);
    let (numbers, mut segments) = (SegmentNumbers::new(table), Vec::new());
    for day in changed.keys().map(|(_, day)| *day).sorted().dedup().collect_vec() {
        segments.extend(numbers.within(day..=day).await?);
    }
    for &(index, ref segment) in &segments {
        let Some(changed) = changed.get(&(segment.id, segment.day)) else { continue };
        let rows = Positions::List(changed.iter().map(|(StoredRow(_, row), _)| *row).collect());
        let old = engine.reader().frame(segment, &supplied).await?;
        let mut columns: Vec<_> =
            old.columns.iter().map(|column| column.take(&rows)).try_collect()?;
        let visits = changed.iter().map(|(_, visit)| (visit.visitor, Some(visit))).collect_vec();
        for (name, values) in VISIT_COLUMNS.into_iter().zip(visit_columns(&visits)) {
            columns[old.schema.index_of(name)?] = values;
        }
        let new = builder.complete(RecordBatch::try_new(builder.input_schema(), columns)?)?;
        editor
            .replace(
                &rows.iter().map(|row| RowId { segment: index, row }.into()).collect_vec(),
                new,
            )
            .await?;
    }
    editor.finish(snapshot, &[]).await
}

/// The [`VISIT_COLUMNS`].
fn visit_columns(hits: &[(VisitorId, Option<&Visit>)]) -> [ArrayRef; 7] {
    let visits = || hits.iter().map(|(_, visit)| *visit);
    [
        texts(hits.iter().map(|(id, _)| Some(id.0.to_string()))),
        texts(hits.iter().map(|(id, _)| Some(id.1.to_string()))),
        numbers(visits().map(|visit| Some(visit?.number))),
        numbers(visits().map(|visit| Some(visit?.start))),
        numbers(visits().map(|visit| Some(visit?.place))),
        texts(visits().map(|visit| visit?.referrer.as_deref())),
        texts(visits().map(|visit| visit?.first_referrer.as_deref())),
    ]
}

fn page(event: &Event) -> Option<&str> {
    if let Action::Page(name) = &event.action { Some(name) } else { None }
}

fn texts(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter(values))
}

fn numbers(values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}
