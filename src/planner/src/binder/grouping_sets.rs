//! The GROUP BY clause, as keys and the sets of them that rows are grouped by.

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail};

use super::grouping::Clause;
use super::scope::find;
use super::select::TargetList;
use super::{Binder, Typed};
use crate::parser::identifier;

const MAX_GROUPING_SETS: usize = 4096;

pub(super) struct GroupKey {
    pub(super) value: Typed,
    /// The column of the select list that the key is. Two columns with one value are two keys, since
    /// a grouping set may hold either.
    output: Option<usize>,
}

#[derive(Default)]
pub(super) struct GroupBy {
    pub(super) keys: Vec<GroupKey>,
    /// Indexes into `keys`. A plain GROUP BY is one set, and a query without the clause has none.
    pub(super) sets: Vec<Vec<usize>>,
}

impl GroupBy {
    /// The key that a column of the select list is, if some set may lack it. The column is NULL for
    /// such a set, even if it is a constant.
    pub(super) fn key_of_output(&self, output: usize) -> Option<usize> {
        self.keys.iter().position(|key| key.output == Some(output)).filter(|_| self.sets.len() > 1)
    }

    fn index_of(&mut self, key: GroupKey) -> usize {
        let is_same = |k: &GroupKey| k.output == key.output && k.value.expr == key.value.expr;
        self.keys.iter().position(is_same).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

impl Binder<'_> {
    pub(super) fn group_by(
        &self,
        clause: &ast::GroupByExpr,
        outputs: &TargetList,
    ) -> Result<GroupBy> {
        let ast::GroupByExpr::Expressions(elements, _) = clause else {
            bail!(SyntaxError, "syntax error at or near \"ALL\"");
        };
        let mut group_by = GroupBy::default();
        let mut keys = |keys: &[ast::Expr]| -> Result<Vec<usize>> {
            keys.iter().map(|key| Ok(group_by.index_of(self.group_key(key, outputs)?))).collect()
        };
        let mut sets = if elements.is_empty() { vec![] } else { vec![vec![]] };
        for element in elements {
            let mut lists =
                |lists: &[Vec<_>]| lists.iter().map(|list| keys(list)).collect::<Result<Vec<_>>>();
            let choices: Vec<Vec<usize>> = match element {
                ast::Expr::GroupingSets(sets) => lists(sets)?,
                ast::Expr::Rollup(parts) => {
                    let parts = lists(parts)?;
                    (0..=parts.len()).rev().map(|length| parts[..length].concat()).collect()
                }
                ast::Expr::Cube(parts) => {
                    let subsets = lists(parts)?.into_iter().powerset();
                    subsets.take(MAX_GROUPING_SETS + 1).map(|subset| subset.concat()).collect()
                }
                ast::Expr::Tuple(parts) => vec![keys(parts)?],
                key => vec![keys(std::slice::from_ref(key))?],
            };
            if sets.len() * choices.len() > MAX_GROUPING_SETS {
                bail!(StatementTooComplex, "too many grouping sets (maximum {MAX_GROUPING_SETS})");
            }
            let pairs = sets.iter().cartesian_product(&choices);
            sets = pairs
                .map(|(set, more)| set.iter().chain(more).unique().copied().collect())
                .collect();
        }
        Ok(GroupBy { sets, ..group_by })
    }

    /// Binds a GROUP BY key. Unlike in ORDER BY, an input column takes precedence over an output
    /// column of the same name.
    fn group_key(&self, key: &ast::Expr, outputs: &TargetList) -> Result<GroupKey> {
        let is_input = match (key, self.scope) {
            (ast::Expr::Identifier(name), Some(scope)) => {
                find(&scope.items, None, &identifier(name))?.is_some()
            }
            _ => false,
        };
        let output = if is_input { None } else { outputs.referred_to(key, "GROUP BY")? };
        let value = match output {
            Some(index) => outputs.values[index].1.clone(),
            None => self.resolve_unknown(self.expression(key)?)?,
        };
        Clause::Row("GROUP BY").check(&value.expr)?;
        let output =
            output.or_else(|| outputs.values.iter().position(|(_, v)| v.expr == value.expr));
        Ok(GroupKey { value, output })
    }
}
