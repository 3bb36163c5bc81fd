//! A connection's settings.
//!
//! There are three layers: the values at connection, to which `RESET` returns; those that outlast
//! the transaction; and those in force, which `SET LOCAL` alone changes. Each is shared, so the copy
//! that a transaction or savepoint keeps for a rollback costs nothing.

mod kind;
mod list;
mod values;

use std::sync::Arc;

use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::{Result, bail};

pub use self::list::{SERVER_VERSION, SETTINGS, Setting};
pub use self::values::{MessageLevel, Values};

use self::kind::Kind;
use crate::identifiers::quote;

/// So that a client cannot fill the server's memory with names of its own.
const MOST_VALUES: usize = 1000;
const LONGEST_VALUE: usize = 64 << 10;

const BATCH_ID: &str = "skein.batch_id";
const LONGEST_BATCH_ID: usize = 200;

#[derive(Clone)]
pub struct Settings {
    initial: Arc<Values>,
    lasting: Arc<Values>,
    current: Arc<Values>,
    /// Whether the transaction has taken a snapshot or a savepoint.
    modes_fixed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Session,
    Transaction,
}

impl Settings {
    /// The settings of a connection that has just logged in as `user`.
    pub fn new(user: &str, zone: Zone) -> Self {
        let mut values = Values::defaults(zone);
        values.put("session_authorization", user);
        let values = Arc::new(values);
        Self {
            initial: values.clone(),
            lasting: values.clone(),
            current: values,
            modes_fixed: false,
        }
    }

    pub fn current(&self) -> &Arc<Values> {
        &self.current
    }

    pub fn initial(&self) -> &Values {
        &self.initial
    }

    /// Sets `name`, or with `None` resets it. Whether the user may do so is the caller's to check.
    pub fn set(&mut self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        if name.len() + value.map_or(0, str::len) > LONGEST_VALUE {
            bail!(
                ProgramLimitExceeded,
                "a setting can be at most {} KiB long",
                LONGEST_VALUE >> 10
            );
        }
        let (name, value) = match (list::find(name), value) {
            (Some(setting), Some(value)) => (
                setting.name.to_owned(),
                setting.kind.canonical(setting.name, setting.default, value)?,
            ),
            (Some(setting), None) if setting.kind != Kind::Fixed => {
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
            "transaction_isolation" => self.modes_fixed,
            "transaction_read_only" => self.modes_fixed && value == "off",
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

    /// A name that outlasted its transaction would make every later one pass for a retry.
    fn check_batch_id(&self, name: &str, scope: Scope) -> Result<()> {
        if name.len() > LONGEST_BATCH_ID {
            bail!(InvalidParameterValue, "{BATCH_ID} can be at most {LONGEST_BATCH_ID} bytes long");
        } else if scope == Scope::Session && !name.is_empty() {
            bail!(InvalidParameterValue, "{BATCH_ID} names one transaction: use SET LOCAL");
        } else if self.current.batch_id.as_ref().is_some_and(|given| given != name) {
            bail!(ActiveSqlTransaction, "this transaction already has a {BATCH_ID}");
        }
        Ok(())
    }

    fn put(&mut self, name: &str, value: &str, scope: Scope) {
        if scope == Scope::Session {
            Arc::make_mut(&mut self.lasting).put(name, value);
        }
        Arc::make_mut(&mut self.current).put(name, value);
    }

    /// As in PostgreSQL, an application may keep values under dotted names of its own.
    fn custom_name(&self, name: &str) -> Result<String> {
        let name = name.to_ascii_lowercase();
        if matches!(name.split_once('.'), None | Some(("skein" | "datafusion", _))) {
            bail!(UndefinedObject, "unrecognized configuration parameter \"{name}\"");
        }
        if self.current.text.len() >= MOST_VALUES && !self.current.text.contains_key(&name) {
            bail!(ProgramLimitExceeded, "a connection can hold at most {MOST_VALUES} settings");
        }
        Ok(name)
    }

    /// Records what follows from the user, which no statement can set.
    pub fn note_superuser(&mut self, superuser: bool, scope: Scope) {
        if self.current.is_superuser != superuser {
            self.put("is_superuser", if superuser { "on" } else { "off" }, scope);
        }
    }

    pub fn fix_modes(&mut self) {
        self.modes_fixed = true;
    }

    /// Goes back to the settings of a savepoint.
    pub fn return_to(&mut self, saved: Self) {
        *self = Self { modes_fixed: self.modes_fixed, ..saved };
    }

    /// Makes the values so far, those of the startup message, the ones that `RESET` gives.
    pub fn settle(&mut self) {
        self.initial = self.lasting.clone();
    }

    /// `RESET ALL`, which leaves the role and the transaction's modes alone.
    pub fn reset_all(&mut self) {
        for layer in [&mut self.lasting, &mut self.current] {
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

    /// Fixes the new transaction's modes at their defaults of this moment.
    pub fn begin_transaction(&mut self) {
        // A query that is still streaming when its own transaction ends may have set something since.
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

    /// Gives a transaction that `AND CHAIN` begins the modes of the one `before`.
    pub fn chain_modes(&mut self, before: &Values) -> Result<()> {
        let modes = ["transaction_isolation", "transaction_read_only"];
        modes
            .into_iter()
            .try_for_each(|mode| self.set(mode, Some(before.text_of(mode)), Scope::Transaction))
    }

    pub fn end_transaction(&mut self) {
        self.current = self.lasting.clone();
        self.modes_fixed = false;
    }
}

impl Setting {
    /// The value in `values` as `pg_settings` has it: in its base unit, which comes second.
    pub fn in_base_unit(&self, values: &Values) -> (String, Option<&'static str>) {
        let value = values.text_of(self.name);
        match self.kind {
            Kind::Milliseconds => (kind::milliseconds(value).unwrap_or(0).to_string(), Some("ms")),
            _ => (value.to_owned(), None),
        }
    }

    pub fn type_name(&self) -> &'static str {
        self.kind.type_name()
    }

    pub fn is_fixed(&self) -> bool {
        self.kind == Kind::Fixed
    }
}

/// The one text that the values of a `SET` statement stand for. `None` is `DEFAULT`.
pub fn joined(name: &str, values: &[String]) -> Result<Option<String>> {
    Ok(match (list::find(name).map(|setting| setting.kind), values) {
        (_, []) => None,
        (Some(Kind::SearchPath), _) => Some(values.iter().map(|schema| quote(schema)).join(", ")),
        (Some(Kind::DateStyle), _) | (_, [_]) => Some(values.join(", ")),
        _ => bail!(InvalidParameterValue, "SET {name} takes only one argument"),
    })
}
