//! The context in which one statement is bound: its inputs, findings and complexity limits.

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

/// Bound on a statement's expanded size, in units of one expression. Views, functions and WITH
/// queries are expanded where they are used, which can double a statement at every level.
const MAX_COST: usize = 4_000_000;

/// The most expression nodes in one computed column, with the columns that it reads inlined.
const MAX_COLUMN_SIZE: usize = 200_000;

/// A relation costs the optimiser far more than an expression does.
pub(super) const RELATION_COST: usize = 1000;

/// A statement's `$n` parameters.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    /// The types that the client declared, or that describing the statement found.
    pub types: Vec<Option<PgType>>,
    /// `None` when the statement is only being described.
    pub values: Option<Vec<ScalarValue>>,
}

/// State shared by every [`Binder`](super::Binder) of one statement.
pub struct BindContext {
    pub zone: Zone,
    /// The start of the transaction, in microseconds.
    pub now: i64,
    pub(super) parameter_types: RefCell<Vec<Option<PgType>>>,
    pub(super) parameter_values: Option<Vec<ScalarValue>>,
    volatility: Cell<Volatility>,
    /// How many calls to volatile functions, such as `random()`, have been bound.
    pub(super) volatile_calls: Cell<usize>,
    /// The name of each table scan so far, so that no two are the same.
    pub(super) scan_names: RefCell<Vec<String>>,
    /// The expanded size of each computed column, by its name in the plan.
    column_sizes: RefCell<HashMap<String, usize>>,
    name_counter: Cell<usize>,
    depth: Cell<usize>,
    pub(super) cost: Cell<usize>,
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
            scan_names: RefCell::default(),
            column_sizes: RefCell::default(),
            name_counter: Cell::default(),
            depth: Cell::default(),
            cost: Cell::default(),
        }
    }

    /// Records that the result depends on more than the tables, the parameters and the time zone.
    pub fn note_volatility(&self, volatility: Volatility) {
        self.volatility.set(self.volatility.get().max(volatility));
    }

    /// Records a call of a function that is this volatile.
    pub fn note_call(&self, volatility: Volatility) {
        self.note_volatility(volatility);
        let calls = &self.volatile_calls;
        calls.set(calls.get() + usize::from(volatility == Volatility::Volatile));
    }

    pub fn volatility(&self) -> Volatility {
        self.volatility.get()
    }

    /// Whether parameters stand in the plan as NULLs, because their values are not known yet.
    pub fn is_describing(&self) -> bool {
        self.parameter_values.is_none()
    }

    /// Each parameter's type so far. A parameter that has no type yet is text.
    pub fn parameters(&self) -> Vec<PgType> {
        self.parameter_types.borrow().iter().map(|ty| ty.unwrap_or(PgType::Text)).collect()
    }

    /// A name like `hint` that nothing else in the statement has.
    pub(super) fn fresh_name(&self, hint: &str) -> String {
        self.name_counter.set(self.name_counter.get() + 1);
        format!("{hint}#{}", self.name_counter.get())
    }

    pub(super) fn charge(&self, cost: usize) -> Result<()> {
        self.cost.set(self.cost.get().saturating_add(cost));
        if self.cost.get() > MAX_COST {
            bail!(StatementTooComplex, "statement is too large once its parts are expanded");
        }
        Ok(())
    }

    /// Charges for one more copy of an expression, because nested copying grows exponentially.
    pub(super) fn charge_copy(&self, expr: &Expr) -> Result<()> {
        let size = self.expanded_size(expr, false);
        self.charge(size.saturating_mul(size.min(200)))
    }

    /// Counts an expression's nodes after DataFusion expands `coalesce`, which repeats its
    /// arguments. With `inlined`, a computed column counts as its whole expression.
    fn expanded_size(&self, expr: &Expr, inlined: bool) -> usize {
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

    /// Names a computed column and bounds its size. Filter pushdown inlines the column's
    /// expression, so columns built on columns can double at every level.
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

    /// Runs `plan` at `levels` more depth, failing beyond [`MAX_DEPTH`].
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
