//! CASE, `coalesce`, `nullif`, `greatest` and `least`.
//!
//! The usual form of the first three repeats an operand. A volatile operand, as in
//! `CASE floor(random() * 3) WHEN ..`, must be evaluated once, so it gets a form that does not.

use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{Expr, Operator, ScalarUDF};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::PgType::*;
use skein_functions::is_fallible;

use super::grouping::Clause;
use super::keys::{needs_ordering_key, normalize_zero};
use super::{Binder, Coercion, Typed, nodes};

impl Binder<'_> {
    pub(super) fn case(
        &self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let operand =
            operand.map(|operand| self.resolve_unknown(self.expression(operand)?)).transpose()?;
        let whens = branches.iter().map(|branch| &branch.condition);
        let (base, tests): (_, Vec<Expr>) = match operand {
            None => (None, whens.map(|when| self.condition(when, "CASE/WHEN")).try_collect()?),
            Some(operand) if operand.expr.is_volatile() => {
                let (values, ty) =
                    self.unify([vec![operand], self.expressions(whens)?].concat(), "CASE")?;
                let key = |expr| self.equality_key(normalize_zero(Typed { expr, ty }));
                let mut keys: Vec<_> = values.into_iter().map(key).try_collect()?;
                (Some(keys.remove(0)), keys)
            }
            Some(operand) => {
                let test = |when| {
                    self.compare(self.duplicate(&operand)?, Operator::Eq, self.expression(when)?)
                };
                (None, whens.map(test).try_collect()?)
            }
        };
        let results =
            self.expressions(otherwise.into_iter().chain(branches.iter().map(|b| &b.result)))?;
        let (mut results, ty) = self.unify(results, "CASE")?;
        let parts = || tests.iter().chain(&results);
        parts().try_for_each(|part| Clause::Conditional("CASE").check(part))?;
        let can_fail = ty == Bool && parts().any(|part| nodes::contains(part, is_fallible));

        let otherwise = otherwise.map(|_| results.remove(0));
        let branches = tests.into_iter().zip(results).collect();
        let expr = match base {
            None if can_fail => nodes::lazy_boolean_case(branches, otherwise),
            base => nodes::case_of(base, branches, otherwise),
        };
        self.folded_if_constant(expr, ty)
    }

    pub(super) fn coalesce(&self, args: &[Typed]) -> Result<Typed> {
        let (exprs, ty) = self.unify(args.to_vec(), "COALESCE")?;
        // DataFusion repeats each argument but the last, so nested calls multiply.
        if exprs.iter().rev().skip(1).any(Expr::is_volatile) {
            let values = exprs.into_iter().map(|expr| Typed { expr, ty }).collect();
            return self.first_other_than(values, Typed::null(ty));
        }
        exprs.iter().try_for_each(|expr| self.context.charge_copy(expr))?;
        self.folded_if_constant(coalesce().call(exprs), ty)
    }

    pub(super) fn nullif(&self, value: &Typed, other: &Typed) -> Result<Typed> {
        // The result has the type in which PostgreSQL's `=` takes its left operand.
        let ty = match (value.ty, other.ty) {
            (Varchar(_), Bpchar(_)) => Bpchar(None),
            (Varchar(_), _) | (Unknown, Unknown | Varchar(_)) | (Bpchar(_), Text) => Text,
            (Unknown, ty) => ty.base(),
            (Int2 | Int4 | Int8 | Numeric(_), Float4 | Float8) => Float8,
            (Int2 | Int4 | Int8, Numeric(_)) => Numeric(None),
            (ty, _) => ty,
        };
        if value.expr.is_volatile() {
            let kept = self.first_other_than(vec![value.clone()], other.clone())?;
            return self.cast(kept, ty, Coercion::Assignment);
        }
        let same = self.compare(self.duplicate(value)?, Operator::Eq, other.clone())?;
        let value = self.cast(value.clone(), ty, Coercion::Implicit)?;
        let expr = nodes::case(vec![(same, Typed::null(value.ty).expr)], Some(value.expr));
        self.folded_if_constant(expr, value.ty)
    }

    /// The first of `values` that is distinct from `unwanted`, with each evaluated once.
    fn first_other_than(&self, values: Vec<Typed>, unwanted: Typed) -> Result<Typed> {
        let kept =
            self.builtin("array_remove", vec![self.builtin("array of", values)?, unwanted])?;
        self.builtin("array element", vec![kept, Typed::from(1)])
    }

    /// A call of DataFusion's `greatest` or `least`, or of skein's for the types that need it.
    pub(super) fn extreme(&self, udf: &ScalarUDF, args: &[Typed]) -> Result<Typed> {
        let construct = udf.name().to_uppercase();
        let (exprs, ty) = self.unify(args.to_vec(), &construct)?;
        if ty == Record {
            bail!(FeatureNotSupported, "{construct} does not take rows");
        } else if needs_ordering_key(ty) {
            let args = exprs.into_iter().map(|expr| Typed { expr, ty }).collect();
            return self.builtin(&format!("{} of", udf.name()), args);
        }
        self.folded_if_constant(udf.call(exprs), ty)
    }
}
