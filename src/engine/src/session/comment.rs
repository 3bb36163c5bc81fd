//! `COMMENT ON`.

use skein_base::error::{Result, bail};
use skein_catalog::{Change, Definition, ObjectName};
use skein_planner::parser::{CommentTarget, ObjectKind};

use super::{Outcome, Session};
use crate::environment::Environment;

impl Session {
    pub(super) async fn comment(
        &mut self,
        target: CommentTarget,
        name: &[String],
        text: &Option<String>,
    ) -> Result<Outcome> {
        let environment = self.environment_for_write("COMMENT").await?;
        let (on, column) = match target {
            CommentTarget::Object(kind) => (require_owned(&environment, kind, name)?, None),
            CommentTarget::Column => column(&environment, name)?,
            CommentTarget::Role => {
                environment.rights().require_superuser("comment on a role")?;
                environment.require_role(&name.join("."))?;
                (ObjectName::Role(name.join(".")), None)
            }
        };
        self.stage(vec![Change::Comment { on, column, text: text.clone() }]).await?;
        Ok(Outcome::done("COMMENT"))
    }
}

fn require_owned(
    environment: &Environment,
    kind: ObjectKind,
    name: &[String],
) -> Result<ObjectName> {
    environment.find_owned(kind, name)?.map(Definition::name).ok_or_else(|| kind.missing(name))
}

fn column(environment: &Environment, name: &[String]) -> Result<(ObjectName, Option<String>)> {
    let [relation @ .., _, column] = name else {
        bail!(SyntaxError, "column name must be qualified")
    };
    let relation = &name[..=relation.len()];
    let on = require_owned(environment, environment.relation(relation)?.kind(), relation)?;
    let exists = match environment.snapshot.definition(&on) {
        Some(Definition::Table(table)) => table.column(column).is_some(),
        Some(Definition::View(view)) => view.columns.contains(column),
        _ => false,
    };
    if !exists {
        bail!(UndefinedColumn, "column \"{column}\" of {on} does not exist");
    }
    Ok((on, Some(column.clone())))
}
