//! `COMMENT ON`.

use skein_base::error::{Result, bail};
use skein_catalog::{Change, Definition, ObjectName};
use skein_planner::parser::CommentTarget;

use super::drop::Kind;
use super::{Outcome, Session};
use crate::environment::{Environment, Relation};

impl Session {
    pub(super) async fn comment(
        &mut self,
        target: CommentTarget,
        name: &[String],
        text: &Option<String>,
    ) -> Result<Outcome> {
        let environment = self.writing("COMMENT").await?;
        let whole =
            |kind| Ok::<_, skein_base::error::Error>((owned(&environment, kind, name)?, None));
        let (on, column) = match target {
            CommentTarget::Schema => whole(Kind::Schema)?,
            CommentTarget::Table => whole(Kind::Table)?,
            CommentTarget::View => whole(Kind::View)?,
            CommentTarget::MaterializedView => whole(Kind::MaterializedView)?,
            CommentTarget::Function => whole(Kind::Function)?,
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

fn owned(environment: &Environment, kind: Kind, name: &[String]) -> Result<ObjectName> {
    kind.owned(environment, name)?.ok_or_else(|| kind.missing(name))
}

fn column(environment: &Environment, name: &[String]) -> Result<(ObjectName, Option<String>)> {
    let [relation @ .., _, column] = name else {
        bail!(SyntaxError, "column name must be qualified")
    };
    let relation = &name[..=relation.len()];
    let kind = match environment.relation(relation)? {
        Relation::View(view) if view.materialized => Kind::MaterializedView,
        Relation::View(_) => Kind::View,
        _ => Kind::Table,
    };
    let on = owned(environment, kind, relation)?;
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
