//! The SQL that is built into skein. It is ordinary SQL: the engine knows none of it by name.

/// The tables that a new store starts with.
pub const TABLES: &str = include_str!("tables.sql");

/// Each script of views and functions, with the schema that it fills. None of it is stored, so an
/// upgrade brings its own.
pub const SCRIPTS: &[(&str, &str)] = &[
    ("pg_catalog", include_str!("system/pg_catalog.sql")),
    ("information_schema", include_str!("system/information_schema.sql")),
    ("skein", include_str!("system/skein.sql")),
    ("analytics", include_str!("analytics.sql")),
    ("analytics", include_str!("traffic.sql")),
    ("analytics", include_str!("overview.sql")),
    ("analytics", include_str!("sources.sql")),
    ("analytics", include_str!("audience.sql")),
    ("analytics", include_str!("events.sql")),
    ("analytics", include_str!("journeys.sql")),
    ("analytics", include_str!("access_log.sql")),
];
