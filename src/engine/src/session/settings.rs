//! `SET`, `RESET`, `SHOW` and `DISCARD ALL`.

use skein_base::error::{Result, bail, error};
use skein_base::types::Column;
use skein_planner::parser::Assignment;

use super::{Control, Outcome, Session, TransactionStatus, text_columns};
use crate::settings::{self, SETTINGS, Scope};

impl Session {
    /// Changes a setting for the rest of the session, as `SET` does.
    pub async fn set_setting(&mut self, name: &str, value: &str) -> Result<()> {
        let snapshot = self.engine.catalog().snapshot().await?;
        self.connection.set(name, Some(value), Scope::Session, &snapshot).map(drop)
    }

    pub(super) async fn set(&mut self, assignments: &[Assignment], local: bool) -> Result<Outcome> {
        if local && !self.in_implicit_block && self.transaction_status() == TransactionStatus::Idle
        {
            self.warn(error!(
                NoActiveSqlTransaction,
                "this SET lasts only for a transaction block"
            ));
        }
        self.assign(assignments, if local { Scope::Transaction } else { Scope::Session }).await?;
        Ok(Outcome::done("SET"))
    }

    pub(super) async fn assign(&mut self, assignments: &[Assignment], scope: Scope) -> Result<()> {
        for Assignment { setting, values } in assignments {
            self.set_one(setting, settings::join_values(setting, values)?.as_deref(), scope)
                .await?;
        }
        Ok(())
    }

    async fn set_one(&mut self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        let latest = self.engine.catalog().snapshot().await?;
        let roles = self.transaction().cached_working_snapshot(&latest);
        let before = self.settings().as_of;
        self.connection.set(name, value, scope, roles.as_ref().unwrap_or(&latest))?;
        if let Some(moment) = self.settings().as_of.filter(|moment| Some(*moment) != before) {
            self.engine.catalog().version_at(&latest, moment).await?;
        }
        Ok(())
    }

    pub(super) async fn reset(&mut self, name: Option<&str>) -> Result<Outcome> {
        match name {
            Some(name) => self.set_one(name, None, Scope::Session).await?,
            None => self.connection.settings.lock().reset_all(),
        }
        Ok(Outcome::done("RESET"))
    }

    pub(super) async fn discard_all(&mut self) -> Result<Outcome> {
        if self.transaction_status() != TransactionStatus::Idle {
            bail!(ActiveSqlTransaction, "DISCARD ALL cannot run inside a transaction block");
        }
        self.reset(Some("role")).await?;
        self.reset(None).await?;
        self.discard_temporary().await?;
        *self.connection.drawn.lock() = Default::default();
        Ok(Outcome::Control(Control::DiscardAll))
    }

    pub(super) fn show_columns(&self, name: Option<&str>) -> Result<Vec<Column>> {
        Ok(match name {
            Some(name) => text_columns(&[self.settings().get(name)?.0]),
            None => text_columns(&["name", "setting", "description"]),
        })
    }

    pub(super) fn show(&self, name: Option<&str>) -> Result<Outcome> {
        let values = self.settings();
        let rows = match name {
            Some(name) => vec![vec![values.get(name)?.1]],
            None => SETTINGS.iter().map(|s| vec![s.name, values.show(s), s.description]).collect(),
        };
        Outcome::text_rows("SHOW", self.show_columns(name)?, &rows)
    }
}
