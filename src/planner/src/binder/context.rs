//! What one statement is planned under, and what is learnt and spent while planning it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Volatility};
use skein_base::codec::Zone;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;

/// DataFusion walks plans and expressions recursively, so their depth is bounded.
const MAX_DEPTH: usize = 400;

/// Views, functions and WITH queries are expanded where they are used, which can double a
/// statement at every level. This bounds the result, in units of one expression.
const BUDGET: usize = 4_000_000;

const MAX_COLUMN_SIZE: usize = 200_000;

/// A relation costs the optimiser far more than an expression does.
pub(super) const RELATION_COST: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Parameters {
    /// The types that the client declared, or that describing the statement found.
    pub types: Vec<Option<PgType>>,
    /// `None` when the statement is only being described.
    pub values: Option<Vec<ScalarValue>>,
}

pub struct BindContext {
    pub zone: Zone,
    /// The start of the transaction, in microseconds.
    pub now: i64,
    pub(super) parameter_types: RefCell<Vec<Option<PgType>>>,
    pub(super) parameter_values: Option<Vec<ScalarValue>>,
    volatility: Cell<Volatility>,
    /// How many calls to functions such as `random()` have been planned.
    pub(super) volatile_calls: Cell<usize>,
    pub(super) scans: RefCell<Vec<String>>,
    column_sizes: RefCell<HashMap<String, usize>>,
    names: Cell<usize>,
    depth: Cell<usize>,
    pub(super) spent: Cell<usize>,
}

impl BindContext {
    pub fn new(zone: Zone, now: i64, parameters: Parameters) -> Self {
        Self {
            zone,
            now,
            parameter_types: RefCell::new(parameters.types),
            parameter_values: parameters.values,
            volatility: Cell::new(Volatility::Immutable),
            volatile_calls: Cell::default(),
            scans: RefCell::default(),
            column_sizes: RefCell::default(),
            names: Cell::default(),
            depth: Cell::default(),
            spent: Cell::default(),
        }
    }

    /// Records that the answer depends on more than the tables, the parameters and the zone.
    pub fn note(&self, volatility: Volatility) {
        self.volatility.set(self.volatility.get().max(volatility));
    }

    pub fn volatility(&self) -> Volatility {
        self.volatility.get()
    }

    /// Whether parameters stand in the plan as NULLs, because their values are not known yet.
    pub fn is_describing(&self) -> bool {
        self.parameter_values.is_none()
    }

    /// Each parameter's type so far. One that nothing has given a type is text.
    pub fn parameters(&self) -> Vec<PgType> {
        self.parameter_types.borrow().iter().map(|ty| ty.unwrap_or(PgType::Text)).collect()
    }

    /// A name like `hint` that nothing else in the statement has.
    pub(super) fn fresh_name(&self, hint: &str) -> String {
        self.names.set(self.names.get() + 1);
        format!("{hint}#{}", self.names.get())
    }

    pub(super) fn spend(&self, cost: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(cost));
        if self.spent.get() > BUDGET {
            bail!(StatementTooComplex, "statement is too large once its parts are expanded");
        }
        Ok(())
    }

    /// An expression's nodes once DataFusion has written out `coalesce`, which repeats its
    /// arguments, and with `inlined` also each computed column's own expression.
    pub(super) fn expanded_size(&self, expr: &Expr, inlined: bool) -> usize {
        let mut size = 1_usize;
        let _never_fails = expr.apply_children(|child| {
            size = size.saturating_add(self.expanded_size(child, inlined));
            Ok(TreeNodeRecursion::Continue)
        });
        match expr {
            Expr::Column(column) if inlined => {
                *self.column_sizes.borrow().get(&column.name).unwrap_or(&1)
            }
            Expr::ScalarFunction(call) if call.name() == "coalesce" => size.saturating_mul(2),
            _ => size,
        }
    }

    /// Names a computed column. A filter above it is pushed down by writing the expression out, so
    /// columns built on columns can double at every level.
    pub(super) fn define_column(&self, hint: &str, expr: Expr) -> Result<Expr> {
        let (name, size) = (self.fresh_name(hint), self.expanded_size(&expr, true));
        if size > MAX_COLUMN_SIZE {
            bail!(
                StatementTooComplex,
                "column \"{hint}\" is too large once its parts are expanded"
            );
        }
        if size > 1 {
            self.column_sizes.borrow_mut().insert(name.clone(), size);
        }
        Ok(expr.alias(name))
    }

    /// Plans something that lies `levels` deeper in the result.
    pub(super) fn descend<T>(&self, levels: usize, plan: impl FnOnce() -> Result<T>) -> Result<T> {
        let depth = self.depth.get();
        if depth + levels > MAX_DEPTH {
            bail!(StatementTooComplex, "statement is nested too deeply");
        }
        self.depth.set(depth + levels);
        let planned = stacker::maybe_grow(1 << 20, 8 << 20, plan);
        self.depth.set(depth);
        planned
    }
}
