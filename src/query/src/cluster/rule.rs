//! The optimiser rule that chooses which parts of a plan the workers run.
//!
//! A subplan can be sent if each of its operators can. Of those, the largest are taken that are worth
//! it. What only finishes the work in a single partition, such as a last merge or a limit, stays on
//! the front end. The rest of the plan is already optimised, so a `GatherExec` keeps the order and
//! the partitioning of what it replaces.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result as PlanResult;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::exec::Leaf;

use super::Plan;
use super::codec::window_functions;
use super::gather::GatherExec;
use super::leaf::TableLeaf;
use super::prepare::{is_ordered, partitions, prepared};
use super::stages::{StagePlanner, coalesced, is_merge};
use crate::runtime::is_join;
use crate::splice::Mode;

pub(super) struct Distribute {
    pub(super) planner: Arc<StagePlanner>,
    pub(super) mode: Mode,
}

/// What is known of a subplan.
struct Subplan {
    node: Plan,
    children: Vec<Subplan>,
    /// As a worker would rebuild it. `None` if it cannot be sent.
    received: Option<Plan>,
    /// Whether it has a leaf that reads enough rows to be sent.
    is_large: bool,
    /// Whether it has a leaf that several workers can share.
    is_divisible: bool,
    /// Whether it does more than read rows, which would cross the network larger than their files.
    does_work: bool,
}

impl Distribute {
    fn is_large(&self, leaf: &TableLeaf) -> bool {
        !leaf.segments().is_empty()
            && match leaf {
                TableLeaf::Scan(scan) => self.mode.sends(scan.rows()),
                TableLeaf::Fragment(fragment) => fragment.is_for_workers(),
                TableLeaf::KeyGroups(..) => true,
            }
    }

    fn examine(&self, node: &Plan) -> Subplan {
        let children = node.children().into_iter().map(|child| self.examine(child)).collect_vec();
        let (leaf, any) =
            (TableLeaf::of(&**node), |test: fn(&Subplan) -> bool| children.iter().any(test));
        let does_work = match &leaf {
            Some(TableLeaf::Scan(scan)) => !scan.filter.conditions.is_empty(),
            Some(_) => true,
            None => {
                node.is::<AggregateExec>()
                    || node.is::<FilterExec>()
                    || is_join(node)
                    || node.fetch().is_some()
                    || !window_functions(&**node).is_empty()
            }
        };
        let received = self.received(node, leaf.as_ref(), &children);
        Subplan {
            received: received
                .inspect_err(|error| tracing::debug!(%error, "work stays here"))
                .ok()
                .flatten(),
            is_large: leaf.as_ref().is_some_and(|leaf| self.is_large(leaf))
                || any(|own| own.is_large),
            is_divisible: leaf.is_some() && partitions(node) > 1 || any(|own| own.is_divisible),
            does_work: does_work || any(|own| own.does_work),
            node: node.clone(),
            children,
        }
    }

    fn received(
        &self,
        node: &Plan,
        leaf: Option<&TableLeaf>,
        children: &[Subplan],
    ) -> Result<Option<Plan>> {
        let codec = &self.planner.codec;
        if let Some(leaf) = leaf {
            return leaf.template(&codec.context).map(|_| Some(node.clone()));
        }
        let inputs = children.iter().enumerate().map(|(at, child)| {
            let received = child.received.clone()?;
            // Nothing is known of the order and the values of rows that come from another stage.
            let unknown = EmptyExec::new(received.schema()).with_partitions(partitions(&received));
            Some::<Plan>(match received.output_partitioning().clone() {
                hash if is_shuffle(&received) => {
                    Arc::new(RepartitionExec::try_new(Arc::new(unknown), hash).ok()?)
                }
                _ if is_merge(node) || is_join(node) && at == 0 => Arc::new(unknown),
                _ => received,
            })
        });
        inputs.collect::<Option<Vec<_>>>().map(|inputs| codec.read_back(node, &inputs)).transpose()
    }

    fn distribute(&self, subplan: Subplan, is_root: bool) -> Result<Plan> {
        let Subplan { node, children, received, is_large, is_divisible, does_work } = subplan;
        if !is_large {
            return Ok(node);
        }
        let is_single = partitions(&node) == 1;
        let ends_well = match is_single {
            true => is_merge(&node) || !is_divisible,
            false => !node.is::<RepartitionExec>() && (is_root || !is_ordered(&node)),
        };
        if received.is_none() || !ends_well || !(does_work || self.mode == Mode::Always) {
            let children = children.into_iter().map(|child| self.distribute(child, false));
            return Ok(replace_children_if_necessary(node, children.try_collect()?)?);
        }
        if self.mode == Mode::Always && self.planner.pool.live().is_empty() {
            bail!(SystemError, "skein.distribute is always, and no worker answers");
        }
        let sent = coalesced(prepared(node.clone())?);
        let gather = Arc::new(GatherExec::new(sent, self.planner.clone(), self.mode)?);
        if is_single || is_root {
            return Ok(gather);
        }
        let partitioning = match node.output_partitioning() {
            hash @ Partitioning::Hash(keys, _)
                if !keys.iter().any(|key| key.is::<UnKnownColumn>()) =>
            {
                hash.clone()
            }
            other => Partitioning::RoundRobinBatch(other.partition_count()),
        };
        Ok(Arc::new(RepartitionExec::try_new(gather, partitioning)?))
    }
}

fn is_shuffle(node: &Plan) -> bool {
    node.is::<RepartitionExec>() && matches!(node.output_partitioning(), Partitioning::Hash(..))
}

impl PhysicalOptimizerRule for Distribute {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> PlanResult<Plan> {
        let is_large =
            |node: &Plan| Ok(TableLeaf::of(&**node).is_some_and(|leaf| self.is_large(&leaf)));
        if plan.exists(is_large)? {
            Ok(self.distribute(self.examine(&plan), true)?)
        } else {
            Ok(plan)
        }
    }

    fn name(&self) -> &str {
        "Distribute"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl fmt::Debug for Distribute {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Distribute").field(&self.mode).finish()
    }
}
