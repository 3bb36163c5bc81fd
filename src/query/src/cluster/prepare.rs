//! Rewrites the shapes of plan that datafusion-distributed would divide wrongly, or not at all.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result as PlanResult;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{AcrossPartitions, Partitioning};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use itertools::Itertools;

use super::Plan;
use super::leaf::TableLeaf;
use crate::runtime::is_join;

pub(super) fn prepared(plan: Plan) -> PlanResult<Plan> {
    let rewrite = |node: Plan| {
        let mut children = node.children().into_iter().cloned().collect_vec();
        if is_join(&node) {
            children[0] = limited_before_broadcast(&children[0]);
        } else if node.is::<UnionExec>() && children.iter().any(is_divided) {
            children = children.into_iter().map(in_own_stage_unless_divided).try_collect()?;
        }
        replace_children_if_necessary(node, children).map(Transformed::yes)
    };
    plan.transform_up(rewrite).data()
}

/// The library would broadcast all rows of a join's build side and then apply its limit in each task,
/// where it would keep different rows.
fn limited_before_broadcast(build: &Plan) -> Plan {
    match build.downcast_ref::<CoalescePartitionsExec>() {
        Some(merge) if merge.fetch().is_some() => {
            let rows = Arc::new(CoalescePartitionsExec::new(merge.input().clone()));
            Arc::new(GlobalLimitExec::new(rows, 0, merge.fetch()))
        }
        _ => build.clone(),
    }
}

/// A branch of a union that only one task can run would confine the other branches to that task. A
/// shuffle by a constant parts it from them, and keeps the order of a single partition.
fn in_own_stage_unless_divided(branch: Plan) -> PlanResult<Plan> {
    if is_divided(&branch) || partitions(&branch) > 1 && is_ordered(&branch) {
        return Ok(branch);
    }
    let to_one_task = Partitioning::Hash(vec![lit(0)], partitions(&branch));
    Ok(Arc::new(RepartitionExec::try_new(branch, to_one_task)?))
}

/// Whether the rows of `node` come from several workers.
fn is_divided(node: &Plan) -> bool {
    partitions(node) > 1
        && (TableLeaf::of(&**node).is_some() || node.children().into_iter().any(is_divided))
}

pub(super) fn partitions(node: &Plan) -> usize {
    node.output_partitioning().partition_count()
}

/// Whether the operator above may count on an order within each partition.
pub(super) fn is_ordered(node: &Plan) -> bool {
    let known = node.equivalence_properties();
    let differs = |across: &AcrossPartitions| *across == AcrossPartitions::Heterogeneous;
    !known.oeq_class().is_empty()
        || known.constants().iter().any(|own| differs(&own.across_partitions))
}
