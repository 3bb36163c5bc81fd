//! Small tables and segments.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use skein_catalog::{
    ALL_DAYS, Bound, Bounds, Catalog, Change, ColumnId, ColumnType, Definition, Insert, Name,
    Priority, SchemaDef, Segment, SegmentId, SegmentLocation, Snapshot, TableDef,
};

pub(crate) const KEY: ColumnId = ColumnId(1);

pub(crate) fn record(version: u64) -> Path {
    format!("log/{version:020}.jsonl").into()
}

pub(crate) fn table(name: &str) -> TableDef {
    let mut def = TableDef::new(Name::new("public", name), "skein");
    def.add_column("id", ColumnType::Bigint);
    def
}

/// A new store that keeps no history, and whose first commit makes `def`.
pub(crate) async fn create(store: Arc<dyn ObjectStore>, def: &TableDef) -> Catalog {
    let catalog = Catalog::open(store).await.unwrap();
    let schema = SchemaDef::new("public", "skein");
    let definitions = [Definition::Schema(schema.into()), Definition::Table(def.clone().into())];
    let changes = definitions.map(Change::Create).into_iter();
    catalog.commit(changes.chain([Change::KeepHistory { seconds: 0 }]).collect()).await.unwrap();
    catalog
}

/// A segment of one row.
pub(crate) fn segment(id: i64) -> Segment {
    let bounds = Bounds { range: Some((Bound::Integer(id), Bound::Integer(id))), nulls: 0 };
    Segment {
        id: SegmentId::fresh(),
        file: SegmentLocation::Path(format!("data/{id}.parquet").into()),
        deleted: Default::default(),
        day: None,
        rows: 1,
        bytes: 100,
        checksum: 0,
        footer_checksum: None,
        text_bytes: 0,
        origin: None,
        bounds: BTreeMap::from([(KEY, bounds)]),
    }
}

/// A segment whose file, which is empty, is in the store.
pub(crate) async fn put_segment(catalog: &Catalog, def: &TableDef) -> Segment {
    let id = SegmentId::fresh();
    let segment = Segment { id, file: SegmentLocation::Path(id.path(def.id, None)), ..segment(1) };
    segment.put(&**catalog.store(), Bytes::new(), Priority::Normal).await.unwrap();
    segment
}

pub(crate) fn adding(def: &TableDef, segment: &Segment) -> Vec<Change> {
    vec![Change::Insert(Insert::new(def.id, vec![segment.clone().into()], 1))]
}

pub(crate) fn insert(def: &TableDef, id: i64) -> Vec<Change> {
    adding(def, &segment(id))
}

/// The row of each segment, in the table's order.
pub(crate) async fn ids(snapshot: &Snapshot, def: &TableDef) -> Vec<i64> {
    let id = |segment: &Arc<Segment>| match segment.range(KEY) {
        Some((Bound::Integer(id), _)) => *id,
        other => panic!("unexpected bounds {other:?}"),
    };
    snapshot.table_by_id(def.id).unwrap().segments(ALL_DAYS).await.unwrap().iter().map(id).collect()
}

/// Writes a record or checkpoint again, under another format number and with its header changed.
pub(crate) async fn reseal(
    store: &dyn ObjectStore,
    path: &Path,
    format: u32,
    change: impl FnOnce(&mut serde_json::Value),
) {
    let old = store.get(path).await.unwrap().bytes().await.unwrap();
    let lines: Vec<_> = str::from_utf8(&old).unwrap().splitn(3, '\n').collect();
    let mut header = serde_json::from_str(lines[1]).unwrap();
    change(&mut header);
    let body = format!("{header}\n{}", lines[2]);
    let seal = serde_json::json!({ "format": format, "crc32": crc32fast::hash(body.as_bytes()) });
    store.put(path, format!("{seal}\n{body}").into()).await.unwrap();
}

pub(crate) async fn reopened(store: Arc<dyn ObjectStore>) -> Arc<Snapshot> {
    Catalog::open(store).await.unwrap().snapshot().await.unwrap()
}
