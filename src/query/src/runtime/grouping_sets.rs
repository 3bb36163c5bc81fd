//! Keeps DataFusion from assuming of grouping sets what held of their input.
//!
//! An aggregate inherits its input's constants, equalities and order. With grouping sets none of them
//! holds, since a key is NULL in the sets that lack it. `WHERE site = 1 GROUP BY ROLLUP (site)
//! ORDER BY site` would lose its sort.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};

use super::Plan;
use super::passthrough::without_properties;

/// A physical optimiser rule, which must run before those that drop sorts and shuffles.
#[derive(Debug)]
pub(super) struct ResetGroupingSetProperties;

impl PhysicalOptimizerRule for ResetGroupingSetProperties {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let expands_sets = |aggregate: &AggregateExec| {
            *aggregate.mode() == AggregateMode::Partial && aggregate.group_expr().has_grouping_set()
        };
        let reset = plan.transform_up(|node| {
            Ok(match node.downcast_ref().is_some_and(expands_sets) {
                true => Transformed::yes(without_properties(node)),
                false => Transformed::no(node),
            })
        });
        reset.data()
    }

    fn name(&self) -> &str {
        "ResetGroupingSetProperties"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
