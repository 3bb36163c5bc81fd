//! The value of every setting at one moment.
//!
//! SQL sets and shows a setting by its name, as text. The engine reads only the typed fields, which
//! the list of settings fills.

use std::collections::BTreeMap;
use std::time::Duration;

use skein_base::codec::Zone;
use skein_base::error::{Result, bail};
use skein_catalog::Moment;
use skein_query::splice::Mode;

use super::list::{self, REPORTED, SETTINGS, Setting};

#[derive(Clone)]
pub struct SettingValues {
    /// The text of each setting that has been set, by its canonical name.
    pub(super) text: BTreeMap<String, String>,
    pub application_name: String,
    pub(crate) as_of: Option<Moment>,
    pub(crate) batch_id: Option<String>,
    pub(crate) checks_function_bodies: bool,
    pub(crate) client_encoding: String,
    /// `skein.distribute`. `None` if workers are never used.
    pub(crate) distribute: Option<Mode>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub(crate) is_read_only: bool,
    /// Like `is_read_only`, but no statement can turn it off.
    pub(super) forbids_writes: bool,
    pub(crate) is_repeatable_read: bool,
    pub(crate) is_superuser: bool,
    pub(crate) lock_timeout: Option<Duration>,
    pub(crate) min_messages: MessageLevel,
    pub(crate) result_cache: bool,
    pub(crate) row_security: bool,
    /// The role chosen by `SET ROLE`, if any.
    pub role: Option<String>,
    pub(crate) search_path: Vec<String>,
    /// The role that logged in.
    pub(crate) session_user: String,
    pub statement_timeout: Option<Duration>,
    pub zone: Zone,
}

/// The levels of `client_min_messages` that differ in what skein sends.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum MessageLevel {
    Notice,
    Warning,
    Error,
}

impl MessageLevel {
    pub(super) fn of(text: &str) -> Self {
        match text {
            "error" => Self::Error,
            "warning" => Self::Warning,
            _ => Self::Notice,
        }
    }
}

impl SettingValues {
    pub(super) fn defaults(zone: Zone) -> Self {
        let mut values = Self {
            text: BTreeMap::new(),
            application_name: String::new(),
            as_of: None,
            batch_id: None,
            checks_function_bodies: false,
            client_encoding: String::new(),
            distribute: None,
            idle_in_transaction_timeout: None,
            is_read_only: false,
            forbids_writes: false,
            is_repeatable_read: false,
            is_superuser: false,
            lock_timeout: None,
            min_messages: MessageLevel::Notice,
            result_cache: false,
            row_security: false,
            role: None,
            search_path: Vec::new(),
            session_user: String::new(),
            statement_timeout: None,
            zone,
        };
        SETTINGS.iter().for_each(|setting| (setting.apply)(&mut values, setting.default));
        values.zone = zone;
        values.put("TimeZone", &zone.to_string());
        values
    }

    pub(super) fn put(&mut self, name: &str, value: &str) {
        if let Some(setting) = list::find(name) {
            (setting.apply)(self, value);
        }
        self.text.insert(name.to_owned(), value.to_owned());
    }

    /// The value of a setting that is named exactly as in the list.
    pub(super) fn text_of(&self, name: &str) -> &str {
        match self.text.get(name) {
            Some(value) => value,
            None => list::find(name).map_or("", |setting| setting.default),
        }
    }

    /// The value as `SHOW` prints it.
    pub(crate) fn show(&self, setting: &Setting) -> &str {
        self.text_of(setting.name)
    }

    /// The canonical name and the value of a setting, whose name may be in any case.
    pub fn get(&self, name: &str) -> Result<(&str, &str)> {
        if let Some(setting) = list::find(name) {
            return Ok((setting.name, self.show(setting)));
        }
        match self.text.get_key_value(&name.to_ascii_lowercase()) {
            Some((name, value)) => Ok((name, value)),
            None => bail!(UndefinedObject, "unrecognized configuration parameter \"{name}\""),
        }
    }

    /// The settings that the protocol reports and that differ from `before`. All, if that is
    /// `None`.
    pub(crate) fn changed_reported_settings(
        &self,
        before: Option<&Self>,
    ) -> Vec<(&'static str, String)> {
        let all = REPORTED.into_iter().map(|name| (name, self.text_of(name)));
        let changed = all.filter(|(name, now)| before.is_none_or(|old| old.text_of(name) != *now));
        changed.map(|(name, value)| (name, value.to_owned())).collect()
    }

    pub(crate) fn require_writable(&self, statement: &str) -> Result<()> {
        if self.is_read_only || self.forbids_writes {
            bail!(ReadOnlySqlTransaction, "cannot execute {statement} in a read-only transaction");
        } else if self.as_of.is_some() {
            bail!(ReadOnlySqlTransaction, "cannot execute {statement} while skein.as_of is set");
        }
        Ok(())
    }

    /// The role whose rights apply.
    pub fn user(&self) -> &str {
        self.role.as_ref().unwrap_or(&self.session_user)
    }
}
