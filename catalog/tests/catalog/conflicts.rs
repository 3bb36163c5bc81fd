//! Which changes may follow which.

use std::sync::Arc;

use chrono::DateTime;
use object_store::memory::InMemory;
use skein_catalog::{
    Change, ColumnType, Conflict, Definition, Error, Grant, Insert, Load, Name, ObjectName,
    Privilege, Rewrite, Segment, Snapshot, TableDef, ViewDef,
};

use crate::support::{KEY, create, ids, insert, segment, table};

async fn snapshot(def: &TableDef, changes: Vec<Change>) -> Arc<Snapshot> {
    create(Arc::new(InMemory::new()), def).await.commit(changes).await.unwrap()
}

async fn apply(base: &Snapshot, changes: &[Change]) -> Result<Snapshot, Conflict> {
    base.apply(changes).await.map_err(|error| match error {
        Error::Conflict(conflict) => conflict,
        other => panic!("{other}"),
    })
}

fn definition(def: &TableDef) -> Definition {
    Definition::Table(def.clone().into())
}

#[tokio::test]
async fn a_segment_is_rewritten_only_once() {
    let def = table("t");
    let base = snapshot(&def, insert(&def, 1)).await;
    let remove = base.all_segments().await.unwrap();
    let add = |id| vec![segment(id).into()];
    let rewrite = |id| {
        [Change::Rewrite(Rewrite { remove: remove.clone(), add: add(id), ..Rewrite::of(def.id) })]
    };

    let first = apply(&base, &rewrite(2)).await.unwrap();
    assert_eq!(ids(&first, &def).await, [2]);
    assert_eq!(apply(&first, &rewrite(3)).await.unwrap_err(), Conflict::Rows);
}

#[tokio::test]
async fn an_insert_conflicts_only_with_unchecked_rows_that_may_share_its_keys() {
    let def = TableDef { primary_key: vec![KEY], ..table("t") };
    let base = snapshot(&def, insert(&def, 5)).await;
    assert_eq!(apply(&base, &insert(&def, 5)).await.unwrap_err(), Conflict::Rows);
    assert!(apply(&base, &insert(&def, 6)).await.is_ok());

    let checked = || Change::Insert(Insert::new(def.id, vec![segment(5).into()], base.version()));
    assert!(apply(&base, &[checked(), checked()]).await.is_ok(), "it has seen its own rows");
}

#[tokio::test]
async fn rows_never_reach_a_table_that_was_dropped_and_made_again() {
    let def = table("t");
    let again =
        vec![Change::Drop(definition(&def).name()), Change::Create(definition(&table("t")))];
    let base = snapshot(&def, again).await;
    assert_eq!(apply(&base, &insert(&def, 1)).await.unwrap_err(), Conflict::TableDropped);
}

#[tokio::test]
async fn of_two_alterations_the_second_fails() {
    let def = table("t");
    let widen = |column| {
        let mut new = def.clone();
        new.add_column(column, ColumnType::Text);
        Change::Alter { old: definition(&def), new: definition(&new) }
    };
    let base = snapshot(&def, [insert(&def, 1), vec![widen("a")]].concat()).await;
    assert_eq!(ids(&base, &def).await, [1]);
    for stale in [widen("b"), Change::Require(definition(&def))] {
        assert_eq!(
            apply(&base, &[stale]).await.unwrap_err(),
            Conflict::Altered(definition(&def).name())
        );
    }
}

#[tokio::test]
async fn grants_and_comments_follow_a_rename_and_end_with_a_drop() {
    let def = table("t");
    let renamed = TableDef { name: Name::new("public", "u"), ..def.clone() };
    let (old, new) = (definition(&def).name(), definition(&renamed).name());
    let grant = Grant { role: "reader".into(), privilege: Privilege::Select };
    let changes = vec![
        Change::Grant { on: old.clone(), grant: grant.clone() },
        Change::Comment { on: old.clone(), column: Some("id".into()), text: Some("why".into()) },
        Change::Alter { old: definition(&def), new: definition(&renamed) },
    ];
    let base = snapshot(&def, changes).await;
    assert_eq!(base.all_grants().collect::<Vec<_>>(), [(&new, &grant)]);
    assert_eq!([&old, &new].map(|on| base.comment(on, Some("id"))), [None, Some("why")]);

    let dropped = apply(&base, &[Change::Drop(new.clone())]).await.unwrap();
    assert_eq!((dropped.all_grants().count(), dropped.comment(&new, Some("id"))), (0, None));
    assert_ne!(dropped.definitions_id(), base.definitions_id());
}

#[tokio::test]
async fn an_object_in_use_cannot_be_dropped() {
    let def = table("t");
    let view = ViewDef {
        security_invoker: false,
        renamed: Vec::new(),
        query_columns: Vec::new(),
        time_zone: None,
        materialized: false,
        archive: None,
        name: Name::new("public", "v"),
        owner: "skein".into(),
        sql: "SELECT id FROM t".into(),
        columns: vec!["id".into()],
        search_path: vec!["public".into()],
        depends_on: vec![definition(&def).name()],
    };
    let view = Definition::View(view.into());
    let base = snapshot(&def, vec![Change::Create(view.clone())]).await;
    let drops = [view.name(), definition(&def).name(), ObjectName::Schema("public".into())];
    let drops = drops.map(Change::Drop);

    assert!(matches!(apply(&base, &drops[1..2]).await, Err(Conflict::InUse(_))));
    assert!(matches!(apply(&base, &drops[2..]).await, Err(Conflict::InUse(_))));
    let empty = apply(&base, &drops).await.unwrap();
    assert!(matches!(apply(&empty, &[Change::Create(view)]).await, Err(Conflict::Missing(_))));
}

#[tokio::test]
async fn a_delivery_is_taken_once_replaced_whole_and_forgotten_by_truncate() {
    let def = table("t");
    let load = Arc::new(Load {
        key: "suite/2026-03-02".into(),
        source: "suite_2026-03-02.tar.gz".into(),
        loaded_at: DateTime::UNIX_EPOCH,
        rows: 1,
        length: 10,
        digest: "00".into(),
        marks: Default::default(),
    });
    let deliver = |id, replaces| {
        let segment = Segment { origin: Some(load.key.clone()), ..segment(id) };
        vec![
            Change::RemoveOrigin { table: def.id, origin: load.key.clone() },
            Change::Insert(Insert::new(def.id, vec![segment.into()], 1)),
            Change::RecordLoad { table: def.id, load: load.clone(), replaces },
        ]
    };
    let base = snapshot(&def, [insert(&def, 1), deliver(2, None)].concat()).await;

    assert!(matches!(apply(&base, &deliver(3, None)).await, Err(Conflict::Load(_))));
    assert_eq!(
        ids(&apply(&base, &deliver(3, Some(load.clone()))).await.unwrap(), &def).await,
        [1, 3]
    );
    let seen = |count| [Change::RequireLoads { table: def.id, source: load.source.clone(), count }];
    assert!(matches!(apply(&base, &seen(0)).await, Err(Conflict::Load(_))));
    apply(&base, &seen(1)).await.unwrap();
    let truncated = apply(&base, &[Change::Truncate(def.id)]).await.unwrap();
    assert_eq!(ids(&apply(&truncated, &deliver(3, None)).await.unwrap(), &def).await, [3]);
}
