//! Which changes may follow which.

use std::sync::Arc;

use chrono::DateTime;
use object_store::memory::InMemory;
use skein_catalog::{
    Change, ColumnType, Conflict, Definition, Grant, Insert, Load, Name, ObjectName, Privilege,
    Rewrite, Segment, Snapshot, TableDef, ViewDef,
};

use crate::support::{KEY, create, ids, insert, segment, table};

async fn snapshot(def: &TableDef, changes: Vec<Change>) -> Arc<Snapshot> {
    create(Arc::new(InMemory::new()), def).await.commit(changes).await.unwrap()
}

fn definition(def: &TableDef) -> Definition {
    Definition::Table(def.clone().into())
}

#[tokio::test]
async fn a_segment_is_rewritten_only_once() {
    let def = table("t");
    let base = snapshot(&def, insert(&def, 1)).await;
    let remove: Vec<_> = base.table(&def.name).unwrap().segments().cloned().collect();
    let add = |id| vec![segment(id).into()];
    let rewrite = |id| {
        [Change::Rewrite(Rewrite { remove: remove.clone(), add: add(id), ..Rewrite::of(def.id) })]
    };

    let first = base.apply(&rewrite(2)).unwrap();
    assert_eq!(ids(&first, &def), [2]);
    assert_eq!(first.apply(&rewrite(3)).unwrap_err(), Conflict::Rows);
}

#[tokio::test]
async fn an_insert_conflicts_only_with_unchecked_rows_that_may_share_its_keys() {
    let def = TableDef { primary_key: vec![KEY], ..table("t") };
    let base = snapshot(&def, insert(&def, 5)).await;
    assert_eq!(base.apply(&insert(&def, 5)).unwrap_err(), Conflict::Rows);
    assert!(base.apply(&insert(&def, 6)).is_ok());

    let checked = || Change::Insert(Insert::new(def.id, vec![segment(5).into()], base.version()));
    assert!(base.apply(&[checked(), checked()]).is_ok(), "it has seen its own rows");
}

#[tokio::test]
async fn rows_never_reach_a_table_that_was_dropped_and_made_again() {
    let def = table("t");
    let again =
        vec![Change::Drop(definition(&def).name()), Change::Create(definition(&table("t")))];
    let base = snapshot(&def, again).await;
    assert_eq!(base.apply(&insert(&def, 1)).unwrap_err(), Conflict::TableDropped);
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
    assert_eq!(ids(&base, &def), [1]);
    for stale in [widen("b"), Change::Require(definition(&def))] {
        assert_eq!(base.apply(&[stale]).unwrap_err(), Conflict::Altered(definition(&def).name()));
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

    let dropped = base.apply(&[Change::Drop(new.clone())]).unwrap();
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

    assert!(matches!(base.apply(&drops[1..2]), Err(Conflict::InUse(_))));
    assert!(matches!(base.apply(&drops[2..]), Err(Conflict::InUse(_))));
    let empty = base.apply(&drops).unwrap();
    assert!(matches!(empty.apply(&[Change::Create(view)]), Err(Conflict::Missing(_))));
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

    assert!(matches!(base.apply(&deliver(3, None)), Err(Conflict::Load(_))));
    assert_eq!(ids(&base.apply(&deliver(3, Some(load.clone()))).unwrap(), &def), [1, 3]);
    let seen = |count| [Change::RequireLoads { table: def.id, source: load.source.clone(), count }];
    assert!(matches!(base.apply(&seen(0)), Err(Conflict::Load(_))));
    base.apply(&seen(1)).unwrap();
    let truncated = base.apply(&[Change::Truncate(def.id)]).unwrap();
    assert_eq!(ids(&truncated.apply(&deliver(3, None)).unwrap(), &def), [3]);
}
