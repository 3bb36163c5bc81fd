//! `json_to_record`, `json_to_recordset` and their `jsonb` twins, whose columns an alias defines.

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;

use super::set_function::elements;
use super::{Binder, Coercion, Typed};
use crate::parser::{identifier, pg_type};

impl Binder<'_> {
    /// The columns of such a call in FROM, or `None` if this is another function.
    pub(super) fn json_record(
        &self,
        name: &str,
        args: &[Typed],
        alias: Option<&ast::TableAlias>,
    ) -> Result<Option<Vec<(String, Typed)>>> {
        let (Some((kind @ ("json" | "jsonb"), form @ ("" | "set"))), [json]) =
            (name.split_once("_to_record"), args)
        else {
            return Ok(None);
        };
        let ty = if kind == "json" { PgType::Json } else { PgType::Jsonb };
        let json = self.cast(json.clone(), ty, Coercion::Implicit)?;
        let mut object = self.cast(json, PgType::Json, Coercion::Assignment)?;
        if form == "set" {
            object = elements(self.builtin("json_array_elements as array", vec![object])?);
        }
        let object = self.builtin("json record", vec![object])?;
        let columns = alias.map_or(&[][..], |alias| &alias.columns);
        if columns.is_empty() || columns.iter().any(|column| column.data_type.is_none()) {
            bail!(
                SyntaxError,
                "a column definition list is required for functions returning \"record\""
            );
        }
        let typed = columns.iter().filter_map(|own| Some((&own.name, own.data_type.as_ref()?)));
        let column = |(name, ty)| {
            let name = identifier(name);
            Ok((name.clone(), self.member_as(&object, &name, pg_type(ty)?)?))
        };
        typed.map(column).collect::<Result<_>>().map(Some)
    }

    fn member_as(&self, object: &Typed, key: &str, ty: PgType) -> Result<Typed> {
        let member = |op| self.infix(self.duplicate(object)?, op, Typed::from(key));
        let value = match ty {
            PgType::Json | PgType::Jsonb => {
                let is_null = self
                    .builtin("json_typeof", vec![member("->")?])?
                    .expr
                    .eq(Typed::from("null").expr);
                let branch = (is_null, Typed::null(PgType::Json).expr);
                Typed {
                    expr: super::nodes::case(vec![branch], Some(member("->")?.expr)),
                    ty: PgType::Json,
                }
            }
            PgType::Array(_) => {
                let array = self.cast(member("->>")?, PgType::Json, Coercion::Explicit)?;
                self.builtin("json_array_elements_text as array", vec![array])?
            }
            _ => member("->>")?,
        };
        // An explicit cast would cut a text that is too long.
        self.cast(value, ty, if ty.is_string() { Coercion::Assignment } else { Coercion::Explicit })
    }
}
