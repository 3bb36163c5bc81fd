//! Format 1, as stores in the field hold it. `format-1.jsonl` has every kind of line and never
//! changes.

use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use skein_catalog::{Catalog, Change, Definition, Insert, Name, ObjectName};

use crate::support::{record, reopened, table};

const RECORD: &str = include_str!("format-1.jsonl");

#[tokio::test]
async fn format_1_is_read_and_written_as_it_always_was() {
    let store = Arc::new(InMemory::new());
    store.put(&record(1), RECORD.into()).await.unwrap();
    let snapshot = reopened(store).await;
    let table = snapshot.table(&Name::new("public", "t")).unwrap();
    let name = ObjectName::Relation(table.def.name.clone());

    let mut changes: Vec<_> =
        snapshot.definitions().map(|(_, d)| Change::Create(d.clone())).collect();
    let grants = snapshot.grants(&name).cloned();
    changes.extend(grants.map(|grant| Change::Grant { on: name.clone(), grant }));
    let text = snapshot.comment(&name, Some("ts")).map(String::from);
    changes.push(Change::Comment { on: name, column: Some("ts".into()), text });
    changes.push(Change::Insert(Insert::new(
        table.def.id,
        snapshot.all_segments().await.unwrap(),
        0,
    )));
    let record_load = |load| Change::RecordLoad { table: table.def.id, load, replaces: None };
    changes.extend(table.loads().cloned().map(record_load));

    let copy = Arc::new(InMemory::new());
    Catalog::open(copy.clone()).await.unwrap().commit(changes).await.unwrap();
    let written = copy.get(&record(1)).await.unwrap().bytes().await.unwrap();
    // The fixture also makes some things that it removes again.
    let written: Vec<_> = str::from_utf8(&written).unwrap().lines().skip(2).collect();
    let lasting =
        RECORD.lines().skip(2).filter(|line| !line.contains("passing") && !line.contains("999"));
    assert_eq!(written, lasting.collect::<Vec<_>>());
}

#[tokio::test]
async fn a_store_of_format_1_goes_on_in_format_2() {
    let store = Arc::new(InMemory::new());
    store.put(&record(1), RECORD.into()).await.unwrap();
    let catalog = Catalog::open(store.clone()).await.unwrap();
    let old = catalog.snapshot().await.unwrap();
    catalog.commit(vec![Change::Create(Definition::Table(table("new").into()))]).await.unwrap();

    let written = store.get(&record(2)).await.unwrap().bytes().await.unwrap();
    assert!(written.starts_with(br#"{"format":2,"#));
    let new = reopened(store).await;
    assert!(new.table(&table("new").name).is_some());
    assert!(old.definitions().all(|(_, old)| new.definition(&old.name()) == Some(old)));
    assert_eq!(old.all_segments().await.unwrap(), new.all_segments().await.unwrap());
}
