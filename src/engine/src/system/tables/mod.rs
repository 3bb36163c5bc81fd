//! The rows of each system table. A table that is not listed here is empty.

mod access;
mod activity;
mod constraints;
mod dependencies;
mod relations;
mod routines;
mod server;
mod storage;

use std::sync::Arc;

use skein_base::error::Result;
use skein_catalog::Name;

pub(super) use self::access::acl_item;
pub(super) use self::relations::stored_bytes;
pub(super) use self::routines::codecs;
pub(super) use self::storage::commits;

use super::table::Row;
use crate::environment::Environment;

/// The oids of the catalogs that other catalogs refer to.
const PG_ATTRDEF: u32 = 2604;
const PG_CLASS: u32 = 1259;
const PG_CONSTRAINT: u32 = 2606;
const PG_EXTENSION: u32 = 3079;
const PG_NAMESPACE: u32 = 2615;
const PG_POLICY: u32 = 3256;
const PG_PROC: u32 = 1255;
const PG_REWRITE: u32 = 2618;

pub(super) async fn rows(table: &Name, environment: &Arc<Environment>) -> Result<Vec<Row>> {
    let inventory = &*environment.inventory();
    Ok(match table.name.as_str() {
        "cache" => storage::cache(environment),
        "loads" => storage::loads(environment),
        "partitions" => storage::partitions(environment).await?,
        "segments" => storage::segments(environment).await?,
        "table_options" => storage::table_options(environment),
        "pg_am" => server::access_methods(),
        "pg_attrdef" => relations::defaults(inventory, environment)?,
        "pg_attribute" => relations::attributes(inventory, environment),
        "pg_auth_members" => access::members(inventory),
        "pg_class" => relations::classes(inventory, environment),
        "pg_collation" => server::collations(inventory),
        "pg_constraint" => constraints::constraints(inventory),
        "pg_database" => server::databases(inventory),
        "pg_db_role_setting" => access::settings(inventory),
        "pg_default_acl" => access::default_privileges(inventory, environment),
        "pg_depend" => dependencies::dependencies(inventory, environment),
        "pg_extension" => dependencies::extensions(inventory),
        "pg_policy" => access::policies(inventory, environment)?,
        "pg_rewrite" => dependencies::rules(inventory),
        "pg_sequence" => relations::sequences(inventory),
        "pg_stat_statements" => activity::statements(inventory, environment),
        "pg_description" => relations::descriptions(inventory, environment),
        "pg_index" => constraints::indexes(inventory),
        "pg_keywords" => server::keywords(),
        "pg_language" => server::languages(inventory),
        "pg_namespace" => access::schemas(inventory, environment),
        "pg_proc" => routines::functions(inventory, environment)?,
        "pg_roles" => access::roles(inventory),
        "pg_settings" => server::settings(environment),
        "pg_shdescription" => access::role_descriptions(inventory, environment),
        "pg_stat_activity" => activity::connections(inventory, environment),
        "pg_stat_user_tables" => relations::statistics(inventory, environment),
        "pg_tablespace" => server::tablespaces(inventory),
        "pg_timezone_names" => server::zones(),
        "pg_type" => routines::types(inventory),
        "table_privileges" => access::table_privileges(inventory, environment),
        _ => Vec::new(),
    })
}
