//! A connection's settings.
//!
//! There are three layers: `initial`, the values at login, to which `RESET` returns; `session`,
//! those that outlast the transaction; and `current`, those in force, the only layer that `SET
//! LOCAL` changes. Each is behind an `Arc`, so the copy that a transaction or savepoint keeps for a
//! rollback is cheap.

mod kind;
mod list;
mod values;

use std::sync::Arc;

use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::{Result, bail};

pub(crate) use self::kind::moment;
pub(crate) use self::list::{SERVER_VERSION, SETTINGS, Setting};
pub(crate) use self::values::{MessageLevel, SettingValues};

use self::kind::SettingKind;
use crate::identifiers::quote;

/// Limits that keep a client from filling the server's memory with custom settings.
const MAX_SETTINGS: usize = 1000;
const MAX_SETTING_BYTES: usize = 64 << 10;

pub(crate) const WRITE_KEY: &str = "skein.write_key";

const BATCH_ID: &str = "skein.batch_id";
const MAX_BATCH_ID_BYTES: usize = 200;

#[derive(Clone)]
pub struct Settings {
    initial: Arc<SettingValues>,
    session: Arc<SettingValues>,
    current: Arc<SettingValues>,
    /// Whether the transaction has taken a snapshot or a savepoint. After that its isolation level
    /// cannot change, and it cannot go from read-only to read-write.
    modes_frozen: bool,
}

/// How long a new value lasts: `SET` or `SET LOCAL`.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Session,
    Transaction,
}

impl Settings {
    /// The settings of a connection that has just logged in as `user`.
    pub fn new(user: &str, zone: Zone) -> Self {
        let mut values = SettingValues::defaults(zone);
        values.put("session_authorization", user);
        let values = Arc::new(values);
        Self {
            initial: values.clone(),
            session: values.clone(),
            current: values,
            modes_frozen: false,
        }
    }

    pub fn current(&self) -> &Arc<SettingValues> {
        &self.current
    }

    pub(crate) fn initial(&self) -> &SettingValues {
        &self.initial
    }

    /// Sets `name`, or with `None` resets it. The caller checks that the user may do so.
    pub fn set(&mut self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        if name.len() + value.map_or(0, str::len) > MAX_SETTING_BYTES {
            bail!(
                ProgramLimitExceeded,
                "a setting can be at most {} KiB long",
                MAX_SETTING_BYTES >> 10
            );
        }
        let (name, value) = match (list::find(name), value) {
            (Some(setting), Some(value)) => (
                setting.name.to_owned(),
                setting.kind.canonical(setting.name, setting.default, value, self.current.zone)?,
            ),
            (Some(setting), None) if setting.kind != SettingKind::Fixed => {
                (setting.name.to_owned(), self.initial.text_of(setting.name).to_owned())
            }
            (Some(_), None) => {
                bail!(CantChangeRuntimeParam, "parameter \"{name}\" cannot be changed")
            }
            (None, value) => {
                let name = self.custom_name(name)?;
                let value = value.unwrap_or_else(|| self.initial.text_of(&name)).to_owned();
                (name, value)
            }
        };
        if name == BATCH_ID {
            self.check_batch_id(&value, scope)?;
        }
        let is_too_late = match name.as_str() {
            "transaction_isolation" => self.modes_frozen,
            "transaction_read_only" => self.modes_frozen && value == "off",
            _ => false,
        };
        if is_too_late && self.current.text_of(&name) != value {
            bail!(ActiveSqlTransaction, "{name} must be set before any query");
        }
        self.put(
            &name,
            &value,
            if name.starts_with("transaction_") { Scope::Transaction } else { scope },
        );
        Ok(())
    }

    /// A batch id that outlasted its transaction would make every later one look like a retry.
    fn check_batch_id(&self, name: &str, scope: Scope) -> Result<()> {
        if name.len() > MAX_BATCH_ID_BYTES {
            bail!(
                InvalidParameterValue,
                "{BATCH_ID} can be at most {MAX_BATCH_ID_BYTES} bytes long"
            );
        } else if scope == Scope::Session && !name.is_empty() {
            bail!(InvalidParameterValue, "{BATCH_ID} names one transaction: use SET LOCAL");
        } else if self.current.batch_id.as_ref().is_some_and(|given| given != name) {
            bail!(ActiveSqlTransaction, "this transaction already has a {BATCH_ID}");
        }
        Ok(())
    }

    fn put(&mut self, name: &str, value: &str, scope: Scope) {
        if scope == Scope::Session {
            Arc::make_mut(&mut self.session).put(name, value);
        }
        Arc::make_mut(&mut self.current).put(name, value);
    }

    /// As in PostgreSQL, an application may keep values under dotted names of its own.
    fn custom_name(&self, name: &str) -> Result<String> {
        let name = name.to_ascii_lowercase();
        if matches!(name.split_once('.'), None | Some(("skein" | "datafusion", _))) {
            bail!(UndefinedObject, "unrecognized configuration parameter \"{name}\"");
        }
        if self.current.text.len() >= MAX_SETTINGS && !self.current.text.contains_key(&name) {
            bail!(ProgramLimitExceeded, "a connection can hold at most {MAX_SETTINGS} settings");
        }
        Ok(name)
    }

    /// Updates `is_superuser`, which follows from the current user and which `SET` cannot change.
    pub(crate) fn set_superuser(&mut self, superuser: bool, scope: Scope) {
        if self.current.is_superuser != superuser {
            self.put("is_superuser", if superuser { "on" } else { "off" }, scope);
        }
    }

    pub(crate) fn forbid_writes(&mut self) {
        for layer in [&mut self.initial, &mut self.session, &mut self.current] {
            Arc::make_mut(layer).forbids_writes = true;
        }
    }

    /// Marks the point after which the transaction's isolation level cannot be changed.
    pub(crate) fn freeze_modes(&mut self) {
        self.modes_frozen = true;
    }

    /// Goes back to the settings of a savepoint.
    pub(crate) fn rollback_to(&mut self, saved: Self) {
        *self = Self { modes_frozen: self.modes_frozen, ..saved };
    }

    /// Makes the values set so far, by the role and the startup message, those that `RESET`
    /// restores.
    pub(crate) fn save_as_initial(&mut self) {
        self.initial = self.session.clone();
    }

    /// `RESET ALL`, which leaves the role and the transaction's modes alone.
    pub(crate) fn reset_all(&mut self) {
        for layer in [&mut self.session, &mut self.current] {
            let mut reset = self.initial.clone();
            let is_kept = |name: &str| {
                matches!(name, "role" | "is_superuser" | BATCH_ID)
                    || name.starts_with("transaction_")
            };
            for (name, value) in layer.text.iter().filter(|(name, _)| is_kept(name)) {
                Arc::make_mut(&mut reset).put(name, value);
            }
            *layer = reset;
        }
    }

    /// Sets a new transaction's modes from the current `default_transaction_*` settings.
    pub(crate) fn begin_transaction(&mut self) {
        // A query that kept streaming after its transaction ended may have set something since.
        self.end_transaction();
        let defaults = self.current.clone();
        for (name, value) in &defaults.text {
            if let Some(mode) =
                name.strip_prefix("default_").filter(|n| n.starts_with("transaction_"))
            {
                Arc::make_mut(&mut self.current).put(mode, value);
            }
        }
    }

    /// Copies the modes in `before` to the transaction that `AND CHAIN` begins.
    pub(crate) fn chain_modes(&mut self, before: &SettingValues) -> Result<()> {
        let modes = ["transaction_isolation", "transaction_read_only"];
        modes
            .into_iter()
            .try_for_each(|mode| self.set(mode, Some(before.text_of(mode)), Scope::Transaction))
    }

    pub(crate) fn end_transaction(&mut self) {
        self.current = self.session.clone();
        self.modes_frozen = false;
    }
}

impl Setting {
    /// The setting's value in its base unit, and that unit, as `pg_settings` shows them.
    pub(crate) fn in_base_unit(&self, values: &SettingValues) -> (String, Option<&'static str>) {
        let value = values.text_of(self.name);
        match self.kind {
            SettingKind::Milliseconds => {
                (kind::milliseconds(value).unwrap_or(0).to_string(), Some("ms"))
            }
            _ => (value.to_owned(), None),
        }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        self.kind.type_name()
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.kind == SettingKind::Fixed
    }
}

/// Joins the values of a `SET` statement into one text. `None` is `DEFAULT`.
pub(crate) fn join_values(name: &str, values: &[String]) -> Result<Option<String>> {
    Ok(match (list::find(name).map(|setting| setting.kind), values) {
        (_, []) => None,
        (Some(SettingKind::SearchPath), _) => {
            Some(values.iter().map(|schema| quote(schema)).join(", "))
        }
        (Some(SettingKind::DateStyle), _) | (_, [_]) => Some(values.join(", ")),
        _ => bail!(InvalidParameterValue, "SET {name} takes only one argument"),
    })
}
