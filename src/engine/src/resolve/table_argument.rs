//! Table arguments: in `f(t => (SELECT ...))`, where `t` is no parameter, the query stands for the
//! table `t` in the body of `f` and of the functions that it calls.
//!
//! The query is bound where it was written, with the names and rights that hold there. Views and
//! policies never see it, since they may read with other rights than the caller's.

use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};
use itertools::{Either, Itertools};
use skein_base::error::{Result, bail};
use skein_planner::binder::{Binder, Relation};
use skein_planner::parser::{FunctionDefinition, identifier};

pub(super) struct TableArgument<'a> {
    name: String,
    query: &'a ast::Query,
    caller: &'a Binder<'a>,
    is_read: Cell<bool>,
}

impl<'a> TableArgument<'a> {
    /// Divides the arguments of a call into tables and values.
    pub(super) fn split(
        args: &'a [FunctionArg],
        function: &FunctionDefinition,
        caller: &'a Binder<'a>,
    ) -> (Vec<Self>, Vec<&'a FunctionArg>) {
        args.iter().partition_map(|arg| {
            if let FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } = arg
                && let (name, ast::Expr::Subquery(query)) = (identifier(name), value)
                && function.parameters.iter().all(|own| own.name.as_ref() != Some(&name))
            {
                return Either::Left(Self { name, query, caller, is_read: false.into() });
            }
            Either::Right(arg)
        })
    }

    /// The rows that stand for `table`, if this argument is for it.
    pub(super) fn rows_of(&self, table: &[String]) -> Option<Result<Relation>> {
        (table == [&*self.name]).then(|| {
            self.is_read.set(true);
            self.caller.repeatable_query(self.query)
        })
    }

    /// Fails unless the function has read this argument, so that none is ignored.
    pub(super) fn require_read(&self, function: &str) -> Result<()> {
        if !self.is_read.get() {
            let name = &self.name;
            bail!(
                UndefinedFunction,
                "function {function} has no parameter \"{name}\" and reads no such table"
            );
        }
        Ok(())
    }
}
