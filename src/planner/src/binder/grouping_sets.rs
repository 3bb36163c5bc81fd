//! The GROUP BY clause, as keys and the sets of them that rows are grouped by.

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail};

use super::call::arguments;
use super::grouping::Clause;
use super::scope::find;
use super::select::TargetList;
use super::{Binder, Typed, nodes};
use crate::parser::{identifier, qualified_name};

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

    /// Adds a key to every set.
    pub(super) fn add(&mut self, value: Typed) {
        if !self.always_has(&value.expr) {
            let index = self.index_of(GroupKey { value, output: None });
            self.sets.iter_mut().for_each(|set| set.push(index));
        }
    }

    /// Whether every set has this key.
    pub(super) fn always_has(&self, key: &Expr) -> bool {
        let has = |set: &Vec<usize>| set.iter().any(|at| self.keys[*at].value.expr == *key);
        !self.sets.is_empty() && self.sets.iter().all(has)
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
            return Ok(group_by_all(outputs));
        };
        let mut group_by = GroupBy::default();
        let mut keys = |keys: &[ast::Expr]| -> Result<Vec<usize>> {
            keys.iter().map(|key| Ok(group_by.index_of(self.group_key(key, outputs)?))).collect()
        };
        let mut sets = if elements.is_empty() { vec![] } else { vec![vec![]] };
        for element in elements {
            let choices = choices(element, &mut keys)?;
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
        Clause::Key("GROUP BY").check(&value.expr)?;
        let output =
            output.or_else(|| outputs.values.iter().position(|(_, v)| v.expr == value.expr));
        Ok(GroupKey { value, output })
    }
}

/// The sets of keys that one element of GROUP BY stands for.
fn choices(
    element: &ast::Expr,
    keys: &mut dyn FnMut(&[ast::Expr]) -> Result<Vec<usize>>,
) -> Result<Vec<Vec<usize>>> {
    let mut lists =
        |lists: &[Vec<_>]| lists.iter().map(|list| keys(list)).collect::<Result<Vec<_>>>();
    Ok(match element {
        ast::Expr::GroupingSets(sets) => {
            let mut all = Vec::new();
            for set in sets {
                let nested = nested_element(set)?.unwrap_or_else(|| ast::Expr::Tuple(set.clone()));
                all.extend(choices(&nested, keys)?);
                all.truncate(MAX_GROUPING_SETS + 1);
            }
            all
        }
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
    })
}

/// A ROLLUP or CUBE within GROUPING SETS, which sqlparser takes for a call.
fn nested_element(set: &[ast::Expr]) -> Result<Option<ast::Expr>> {
    let [ast::Expr::Function(call)] = set else { return Ok(None) };
    let element = match &qualified_name(&call.name)?[..] {
        [name] if name == "rollup" => ast::Expr::Rollup,
        [name] if name == "cube" => ast::Expr::Cube,
        _ => return Ok(None),
    };
    let part = |part: &ast::Expr| match part {
        ast::Expr::Tuple(keys) => keys.clone(),
        key => vec![key.clone()],
    };
    Ok(Some(element(arguments(call)?.into_iter().map(part).collect())))
}

/// `GROUP BY ALL`: each column of the select list that reads a row and has no aggregate or window.
fn group_by_all(outputs: &TargetList) -> GroupBy {
    let spans_rows =
        |part: &Expr| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_));
    let mut group_by = GroupBy { keys: Vec::new(), sets: vec![Vec::new()] };
    for (_, value) in outputs.selected() {
        if !nodes::contains(&value.expr, spans_rows) && value.expr.any_column_refs() {
            group_by.add(value.clone());
        }
    }
    group_by
}
