//! The binder: from a syntax tree to a DataFusion plan with PostgreSQL's meaning.
//!
//! DataFusion's own SQL front end has other rules for types, literals, names and arithmetic, so it
//! is not used. [`Binder`] walks the syntax tree instead, and gives every expression its PostgreSQL
//! type as it goes. The resulting plan leaves DataFusion nothing to decide:
//!
//! - Both sides of an operator have one Arrow type, and where a column meets a constant it is the
//!   constant that is converted, so that scans can prune by the comparison.
//! - Parameters and the clock are literals, and constant expressions are folded.
//! - No subquery is correlated: those become joins ([`decorrelate`]).
//! - A column's name in the plan is unique in the statement, so it needs no scope. The names that
//!   users see are kept beside the plan, in [`Relation::columns`].
//!
//! What PostgreSQL has and this module lacks is refused with 0A000.

mod aggregate;
mod bind;
mod call;
mod coercion;
mod comparison;
mod conditional;
mod constant_rows;
mod context;
mod decorrelate;
mod exclusion;
mod expression;
mod frame;
mod from;
mod grouping;
mod grouping_sets;
mod json_record;
mod keys;
mod literal;
mod modify;
mod naming;
mod nodes;
mod outer_aggregate;
mod policy;
mod position;
mod query;
mod referenced_names;
mod row;
mod scope;
mod select;
mod semi_join;
mod set_function;
mod set_operation;
mod shared_query;
mod shift;
mod subquery;
mod window;
mod window_array_agg;

pub use bind::{Binder, BoundQuery, NameResolver, NamedRelation, Relation, RelationUse, physical};
pub use call::is_builtin;
pub use coercion::{Coercion, is_castable};
pub use context::{BindContext, Parameters};
pub use modify::{
    Action, AssignedValue, BoundModify, MatchKind, Modify, ModifyInput, ModifyOperands,
    POLICY_VIOLATION, is_default,
};
pub use shared_query::SharedQuery;
pub use skein_functions::Typed;
