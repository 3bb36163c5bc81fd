//! Every setting that a connection has.
//!
//! A setting either takes effect, or only tunes a part of PostgreSQL that skein does not have, or
//! accepts just the value that skein works by. None is acknowledged and then ignored.

use std::time::Duration;

use skein_base::codec::Zone;
use skein_query::splice::Mode;

use super::kind;
use super::kind::SettingKind::{self, *};
use super::values::{MessageLevel, SettingValues};
use crate::identifiers::split_names;

pub(crate) const SERVER_VERSION: &str = "15.0";

pub(crate) struct Setting {
    /// The name, capitalised as in PostgreSQL.
    pub name: &'static str,
    pub default: &'static str,
    pub(super) kind: SettingKind,
    pub description: &'static str,
    /// Stores a canonical value in the setting's typed field of [`SettingValues`], if it has one.
    pub(super) apply: fn(&mut SettingValues, &str),
}

/// The settings whose values the protocol sends to the client whenever they change.
pub(super) const REPORTED: [&str; 13] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

const MESSAGE_LEVELS: &[&str] = &[
    "debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning",
    "error",
];
const NO_EFFECT: &str = "Accepted for clients that set it; skein has nothing that it would tune.";

macro_rules! settings {
    ($($name:literal = $default:expr, $kind:expr, $description:expr $(, $apply:expr)?;)+) => {
        pub(crate) static SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            default: $default,
            kind: $kind,
            description: $description,
            apply: settings!(@apply $($apply)?),
        }),+];
    };
    (@apply) => { |_, _| {} };
    (@apply $apply:expr) => { $apply };
}

settings! {
    "application_name" = "", Text, "The name that the client gives itself.",
        |values, text| values.application_name = text.into();
    "array_nulls" = "on", Only(&["true"]), "An unquoted NULL in an array is the null value.";
    "backslash_quote" = "safe_encoding", Only(&["on"]), "An E'' string may escape a quote with a backslash.";
    "block_size" = "8192", Fixed, "PostgreSQL's page size, which clients ask for.";
    "bytea_output" = "hex", Only(&[]), "How bytea is printed.";
    "check_function_bodies" = "on", Bool, "Whether a new function may name only objects that exist.",
        |values, text| values.checks_function_bodies = text == "on";
    "client_encoding" = "UTF8", Encoding, "The client's character set.",
        |values, text| values.client_encoding = text.into();
    "client_min_messages" = "notice", Choice(MESSAGE_LEVELS), "The least severe message that the client is sent.",
        |values, text| values.min_messages = MessageLevel::of(text);
    "DateStyle" = "ISO, MDY", DateStyle, "How dates and times are printed.";
    "default_table_access_method" = "heap", Only(&[]), "What the catalog calls skein's one way to store a table.";
    "default_tablespace" = "", Only(&[]), "There is one place for tables.";
    "default_transaction_deferrable" = "off", Bool, NO_EFFECT;
    "default_transaction_isolation" = "read committed", Isolation, "The isolation level of new transactions.";
    "default_transaction_read_only" = "off", Bool, "Whether new transactions refuse to write.";
    "enable_bitmapscan" = "on", Bool, NO_EFFECT;
    "enable_hashjoin" = "on", Bool, NO_EFFECT;
    "enable_indexscan" = "on", Bool, NO_EFFECT;
    "enable_mergejoin" = "on", Bool, NO_EFFECT;
    "enable_nestloop" = "on", Bool, NO_EFFECT;
    "enable_seqscan" = "on", Bool, NO_EFFECT;
    "enable_sort" = "on", Bool, NO_EFFECT;
    "escape_string_warning" = "on", Bool, NO_EFFECT;
    "extra_float_digits" = "1", FloatDigits, "Floats are printed in their shortest exact form.";
    "geqo" = "on", Bool, NO_EFFECT;
    "idle_in_transaction_session_timeout" = "0", Milliseconds, "The longest that a transaction may wait for its client; 0 is no limit.",
        |values, text| values.idle_in_transaction_timeout = timeout(text);
    "idle_session_timeout" = "0", Only(&[]), "An idle session is never ended.";
    "in_hot_standby" = "off", Fixed, "Whether this is a standby server.";
    "integer_datetimes" = "on", Fixed, "Times are whole microseconds.";
    "IntervalStyle" = "postgres", Only(&[]), "How intervals are printed.";
    "is_superuser" = "off", Fixed, "Whether the current user is a superuser.",
        |values, text| values.is_superuser = text == "on";
    "jit" = "off", Bool, NO_EFFECT;
    "lc_collate" = "C", Fixed, "Text sorts by its bytes.";
    "lc_ctype" = "C.UTF-8", Fixed, "Case follows Unicode.";
    "lc_messages" = "C", Locale, "The language of messages.";
    "lc_monetary" = "C", Locale, "The locale of amounts of money.";
    "lc_numeric" = "C", Locale, "The locale of numbers.";
    "lc_time" = "C", Locale, "The locale of dates and times.";
    "lock_timeout" = "0", Milliseconds, "The longest that a statement may wait for others that change its table; 0 is no limit.",
        |values, text| values.lock_timeout = timeout(text);
    "maintenance_work_mem" = "64MB", Text, NO_EFFECT;
    "max_function_args" = "100", Fixed, "The most parameters of a function.";
    "max_identifier_length" = "63", Fixed, "The longest name that clients should make.";
    "max_index_keys" = "32", Fixed, "The most columns in a key.";
    "max_parallel_workers_per_gather" = "2", Text, NO_EFFECT;
    "password_encryption" = "scram-sha-256", Only(&[]), "How passwords are stored.";
    "plan_cache_mode" = "auto", Choice(&["auto", "force_custom_plan", "force_generic_plan"]), "Every execution is planned anew, whatever this says.";
    "random_page_cost" = "4", Text, NO_EFFECT;
    "role" = "none", Role, "The role whose rights apply, if not the one that logged in.",
        |values, text| values.role = (text != "none").then(|| text.into());
    "row_security" = "on", Bool, "If off, a query that a policy would restrict fails instead.",
        |values, text| values.row_security = text == "on";
    "search_path" = "public, analytics", SearchPath, "The schemas in which unqualified names are looked for.",
        |values, text| values.search_path = split_names(text, ',').unwrap_or_default();
    "server_encoding" = "UTF8", Fixed, "The character set of stored text.";
    "server_version" = SERVER_VERSION, Fixed, "The version of PostgreSQL that skein answers as.";
    "server_version_num" = "150000", Fixed, "The same version as a number.";
    "session_authorization" = "", Login, "The role that logged in.",
        |values, text| values.session_user = text.into();
    "skein.as_of" = "", Moment, "The time or version of the store that queries read, if not the latest.",
        |values, text| values.as_of = kind::moment(text, Zone::UTC);
    "skein.batch_id" = "", Text, "The name by which a retry of this transaction is known, and stores nothing.",
        |values, text| values.batch_id = (!text.is_empty()).then(|| text.into());
    "skein.distribute" = "auto", Choice(&["auto", "always", "never"]), "Which tables a server with workers has them read: large ones, all or none.",
        |values, text| values.distribute = distribute(text);
    "skein.result_cache" = "on", Bool, "Whether stored results are used and kept.",
        |values, text| values.result_cache = text == "on";
    "skein.write_key" = "", Text, "As a role's setting, the public key with which anyone may add the hits of that site.";
    "ssl_renegotiation_limit" = "0", Only(&[]), "TLS is never renegotiated.";
    "standard_conforming_strings" = "on", Only(&["true"]), "A backslash in a plain string is itself.";
    "statement_timeout" = "0", Milliseconds, "The longest that a statement may take; 0 is no limit.",
        |values, text| values.statement_timeout = timeout(text);
    "synchronize_seqscans" = "on", Bool, NO_EFFECT;
    "synchronous_commit" = "on", Choice(&["on", "off", "local", "remote_write", "remote_apply"]), "Every commit is durable, whatever this says.";
    "TimeZone" = "UTC", TimeZone, "The zone in which times are read, printed and cut into days.",
        |values, text| values.zone = kind::zone(text).unwrap_or(values.zone);
    "transaction_deferrable" = "off", Bool, NO_EFFECT;
    "transaction_isolation" = "read committed", Isolation, "The isolation level of this transaction.",
        |values, text| values.is_repeatable_read = text == "repeatable read";
    "transaction_read_only" = "off", Bool, "Whether this transaction refuses to write.",
        |values, text| values.is_read_only = text == "on";
    "work_mem" = "4MB", Text, NO_EFFECT;
    "xmloption" = "content", Choice(&["content", "document"]), NO_EFFECT;
}

pub(super) fn find(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name))
}

fn timeout(text: &str) -> Option<Duration> {
    kind::milliseconds(text).filter(|&time| time > 0).map(Duration::from_millis)
}

fn distribute(text: &str) -> Option<Mode> {
    match text {
        "auto" => Some(Mode::Auto),
        "always" => Some(Mode::Always),
        _ => None,
    }
}
