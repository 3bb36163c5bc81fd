//! Small tables and segments, and a store that fails on request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use skein_catalog::{
    Bound, Bounds, Catalog, Change, ColumnId, ColumnType, Definition, Insert, Name, SchemaDef,
    Segment, SegmentId, Snapshot, TableDef,
};
use uuid::Uuid;

pub(crate) const KEY: ColumnId = ColumnId(1);

pub(crate) fn record(version: u64) -> Path {
    format!("log/{version:020}.jsonl").into()
}

pub(crate) fn table(name: &str) -> TableDef {
    let mut def = TableDef::new(Name::new("public", name), "skein");
    def.add_column("id", ColumnType::Bigint);
    def
}

/// A new store whose first commit makes `def`.
pub(crate) async fn create(store: Arc<dyn ObjectStore>, def: &TableDef) -> Catalog {
    let catalog = Catalog::open(store).await.unwrap();
    let schema = SchemaDef { name: "public".into(), owner: "skein".into() };
    let definitions = [Definition::Schema(schema.into()), Definition::Table(def.clone().into())];
    catalog.commit(definitions.map(Change::Create).into()).await.unwrap();
    catalog
}

/// A segment of one row.
pub(crate) fn segment(id: i64) -> Segment {
    let bounds = Bounds { range: Some((Bound::Integer(id), Bound::Integer(id))), nulls: 0 };
    Segment {
        id: SegmentId(Uuid::new_v4()),
        path: format!("data/{id}.parquet").into(),
        day: None,
        rows: 1,
        bytes: 100,
        checksum: 0,
        origin: None,
        bounds: BTreeMap::from([(KEY, bounds)]),
    }
}

pub(crate) fn insert(def: &TableDef, id: i64) -> Vec<Change> {
    vec![Change::Insert(Insert::new(def.id, vec![segment(id).into()], 1))]
}

/// The row of each segment, in the table's order.
pub(crate) fn ids(snapshot: &Snapshot, def: &TableDef) -> Vec<i64> {
    let id = |segment: &Arc<Segment>| match segment.range(KEY) {
        Some((Bound::Integer(id), _)) => *id,
        other => panic!("unexpected bounds {other:?}"),
    };
    snapshot.table_by_id(def.id).unwrap().segments().map(id).collect()
}

pub(crate) async fn reopened(store: Arc<dyn ObjectStore>) -> Arc<Snapshot> {
    Catalog::open(store).await.unwrap().snapshot().await.unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The request does nothing and fails.
    Refused,
    /// A put lands, and its reply is an error.
    ReplyLost,
    /// A put lands, and the client's own retry of it finds the name taken.
    Retried,
}

/// Fails the requests whose numbers, counted from the call of `fail`, lie in a range.
#[derive(Debug, Default)]
pub(crate) struct FaultyStore {
    pub(crate) files: Arc<InMemory>,
    pub(crate) requests: AtomicUsize,
    plan: Mutex<Option<(std::ops::Range<usize>, Fault)>>,
}

impl FaultyStore {
    pub(crate) fn fail(&self, requests: std::ops::Range<usize>, fault: Fault) {
        self.requests.store(0, Ordering::SeqCst);
        *self.plan.lock() = Some((requests, fault));
    }

    fn fault(&self) -> Option<Fault> {
        let request = self.requests.fetch_add(1, Ordering::SeqCst);
        self.plan.lock().clone().filter(|(failing, _)| failing.contains(&request)).map(|p| p.1)
    }

    fn admit(&self) -> Result<()> {
        self.fault().map_or(Ok(()), |_| Err(injected()))
    }
}

fn injected() -> Error {
    Error::Generic { store: "faulty", source: "injected".into() }
}

impl std::fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FaultyStore")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, to: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        let fault = self.fault();
        if fault == Some(Fault::Refused) {
            return Err(injected());
        }
        let put = self.files.put_opts(to, data.clone(), opts.clone()).await;
        match fault {
            Some(Fault::Retried) => self.files.put_opts(to, data, opts).await,
            Some(_) => Err(injected()),
            None => put,
        }
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(injected())
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.admit()?;
        self.files.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        match self.admit() {
            Ok(()) => self.files.delete_stream(paths),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match self.admit() {
            Ok(()) => self.files.list(prefix),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(injected())
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(injected())
    }
}
