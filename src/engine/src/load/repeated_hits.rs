//! Keeps one copy of a hit that Adobe has sent in two deliveries: that of the later one.

use std::collections::BTreeSet;

use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::{Change, TableId};
use skein_files::adobe::{Delivery, HitIdentity};

use super::loader::Loader;

/// Removes the hits of `delivery`, whose rows have this `origin`, from the table's other deliveries.
pub(super) async fn remove(
    loader: &mut Loader<'_>,
    table: TableId,
    delivery: &Delivery,
    origin: &str,
) -> Result<()> {
    let (table, identity) = (loader.table(table)?, HitIdentity::of(delivery));
    // Without a partition column, every segment of the suite would have to be read.
    let is_sought_anywhere = identity.has_hit_id && table.def.partition_by.is_some();
    let may_repeat = |other: &str| {
        other != origin
            && (identity.overlaps(other) || is_sought_anywhere && identity.shares_suite(other))
    };
    let (own, mut others) = (table.segments_from(origin).await?, Vec::new());
    for day in own.iter().map(|segment| segment.day).dedup().collect_vec() {
        others.extend(table.segments(day..=day).await?);
    }
    others.retain(|segment| segment.origin.as_deref().is_some_and(may_repeat));
    let key = identity.columns.iter().filter_map(|name| Some(table.def.column(name)?.id));
    let key = key.chain(table.def.partition_by).unique().collect();

    let (rewrite, count) = loader.storage().remove_repeated(&table, key, &own, &others).await?;
    loader.summary.resent_rows += count;
    let marked = rewrite.delete.iter().map(|(segment, _)| segment);
    let origins = marked.chain(&rewrite.remove).filter_map(|segment| segment.origin.as_ref());
    for other in origins.collect::<BTreeSet<_>>() {
        loader.summary.note(format!(
            "the deliveries {origin} and {other} cover the same time; a hit of both is kept once"
        ));
    }
    loader.stage(vec![Change::Rewrite(rewrite)]).await
}
