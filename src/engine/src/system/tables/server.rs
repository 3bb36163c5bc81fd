//! The catalog of the server itself: the database, settings, time zones and the like.

use chrono::Utc;
use skein_base::codec::Zone;
use skein_functions::KEYWORDS;

use crate::environment::inventory::{INDEX_METHODS, Inventory};
use crate::environment::{DATABASE, Environment, SUPERUSER};
use crate::settings::SETTINGS;
use crate::system::table::{Row, row};

/// PostgreSQL's oid for its heap, which clients take for granted.
pub(super) const TABLE_METHOD: u32 = 2;
pub(super) const SQL_LANGUAGE: u32 = 14;

pub(super) fn databases(inventory: &Inventory) -> Vec<Row> {
    vec![row! { datname: DATABASE, datdba: inventory.role_oid(SUPERUSER) }]
}

pub(super) fn tablespaces(inventory: &Inventory) -> Vec<Row> {
    vec![row! { spcowner: inventory.role_oid(SUPERUSER) }]
}

pub(super) fn collations(inventory: &Inventory) -> Vec<Row> {
    vec![row! { collowner: inventory.role_oid(SUPERUSER) }]
}

pub(super) fn access_methods() -> Vec<Row> {
    let indexes = INDEX_METHODS.map(|(name, oid)| row! { oid: oid, amname: name, amtype: 'i' });
    [row! { oid: TABLE_METHOD, amname: "heap", amtype: 't' }].into_iter().chain(indexes).collect()
}

pub(super) fn languages(inventory: &Inventory) -> Vec<Row> {
    let owner = inventory.role_oid(SUPERUSER);
    vec![
        row! { oid: 12, lanname: "internal", lanowner: owner },
        row! { oid: SQL_LANGUAGE, lanname: "sql", lanowner: owner, lanpltrusted: true },
    ]
}

pub(super) fn settings(environment: &Environment) -> Vec<Row> {
    let settings = environment.connection.settings.lock().clone();
    let rows = SETTINGS.iter().map(|setting| {
        let (value, unit) = setting.in_base_unit(settings.current());
        let (initial, _) = setting.in_base_unit(settings.initial());
        row! {
            name: setting.name,
            setting: value,
            unit: unit,
            short_desc: setting.description,
            context: if setting.is_fixed() { "internal" } else { "user" },
            vartype: setting.type_name(),
            source: if value == initial { "default" } else { "session" },
            boot_val: setting.default,
            reset_val: initial,
        }
    });
    rows.collect()
}

pub(super) fn keywords() -> Vec<Row> {
    KEYWORDS.split(' ').map(|word| row! { word: word }).collect()
}

pub(super) fn zones() -> Vec<Row> {
    let now = Utc::now().timestamp_micros();
    let rows = Zone::all().map(|zone| {
        row! {
            name: zone.to_string(),
            abbrev: zone.abbreviation_at(now),
            utc_offset: format!("{} seconds", zone.offset_at(now)),
            is_dst: zone.is_dst_at(now),
        }
    });
    rows.collect()
}
