//! `CREATE FUNCTION`.

use skein_base::error::{Result, SqlState, bail};
use skein_catalog::{Definition, FunctionDef, Name, ObjectName};
use skein_planner::binder;
use skein_planner::parser::{self, FunctionDefinition};

use super::create::{dependencies, unchanged_tables};
use super::{Outcome, Session};
use crate::resolve;

impl Session {
    pub(super) async fn create_function(
        &mut self,
        create: &FunctionDefinition,
        text: &str,
    ) -> Result<Outcome> {
        const TAG: &str = "CREATE FUNCTION";
        let parts = parser::qualified_name(&create.name)?;
        let (environment, name) = self.name_for_create(TAG, &parts, false).await?;
        if binder::is_builtin(&name.name) {
            bail!(
                FeatureNotSupported,
                "functions cannot be overloaded, and {} is built in",
                name.name
            );
        }
        let old = environment.snapshot.function(&name).cloned();
        if let Some(old) = &old {
            check_same_signature(&name, &*crate::environment::function_definition(old)?, create)?;
        }
        let checked = resolve::check_function(&environment, &name.name, create);
        let is_late_bound = !environment.settings.checks_function_bodies
            && checked.as_ref().is_err_and(|error| {
                matches!(error.state, SqlState::UndefinedTable | SqlState::UndefinedFunction)
            });
        let references = if is_late_bound { Default::default() } else { checked? };
        self.stage(unchanged_tables(&references)).await?;
        let function = FunctionDef {
            depends_on: dependencies(ObjectName::Function(name.clone()), references)?,
            owner: old.as_ref().map_or(environment.user(), |old| &old.owner).to_owned(),
            sql: text.to_owned(),
            // A dump is restored with an empty path, and its bodies were written for another.
            search_path: match environment.lookup_path() {
                path if path.is_empty() && is_late_bound => {
                    vec![name.schema.clone(), "public".into()]
                }
                path => path,
            },
            renamed: Vec::new(),
            is_late_bound,
            name,
        };
        let new = Definition::Function(function.into());
        if old.as_ref().is_some_and(|old| Definition::Function(old.clone()) != new) {
            resolve::require_no_archive_on(&environment.snapshot, &new.name())?;
        }
        self.define(&environment, old.map(Definition::Function), new).await?;
        Ok(Outcome::done(TAG))
    }
}

fn check_same_signature(
    name: &Name,
    old: &FunctionDefinition,
    new: &FunctionDefinition,
) -> Result<()> {
    let (name, takes) = (&name.name, old.signature());
    let pairs = || old.parameters.iter().zip(&new.parameters);
    if old.parameters.len() != new.parameters.len() || pairs().any(|(old, new)| old.ty != new.ty) {
        bail!(FeatureNotSupported, "functions cannot be overloaded, and {name}({takes}) exists");
    }
    if !new.or_replace {
        bail!(DuplicateFunction, "function \"{name}\" already exists with same argument types");
    }
    let breaks_calls = pairs().any(|(old, new)| {
        (old.name.is_some() && old.name != new.name)
            || (old.default.is_some() && new.default.is_none())
    });
    if breaks_calls || old.returns != new.returns {
        bail!(
            InvalidFunctionDefinition,
            "cannot change the result, names or defaults of function {name}: drop it first"
        );
    }
    Ok(())
}
