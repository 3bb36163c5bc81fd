//! What `EXPLAIN` shows below a `GatherExec`: its stages, and a line for each task.

use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion_distributed::NetworkBoundaryExt;
use futures::FutureExt;

use super::Plan;
use super::channel::TaskReport;
use super::gather::GatherExec;
use super::leaf::Share;
use super::stages::{StagedPlan, shares};
use super::task::MICROSECONDS;
use crate::metrics::sum;

/// The stages of each round that has run, or those that the first would have now.
pub struct Stages(Vec<StagedPlan>);

impl Stages {
    pub fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        let gather = node.downcast_ref::<GatherExec>()?;
        let finished = gather.history.lock().finished.clone();
        if !finished.is_empty() {
            return Some(Self(finished));
        }
        let workers = Some(gather.workers()).filter(|workers| !workers.is_empty())?;
        let planned = gather.planner.plan(gather.rounds[0].clone(), workers).now_or_never()?;
        Some(Self(vec![planned.ok()?]))
    }

    /// The operator that the front end runs.
    pub fn root(&self) -> &dyn ExecutionPlan {
        &**self.0[0].plan.children()[0]
    }

    /// If `node` reads a stage: a line for each of its tasks, with its counts if it has run.
    pub fn tasks(&self, node: &dyn ExecutionPlan) -> Vec<(String, Option<MetricsSet>)> {
        let Some(number) = node.as_network_boundary().map(|own| own.input_stage().num()) else {
            return Vec::new();
        };
        let mut lines = Vec::new();
        for round in &self.0 {
            let Some((stage, tasks)) = find_stage(&round.plan, number) else { continue };
            let (shares, reports) = (first_leaf(stage), round.coordinator.reports.lock());
            for (task, worker) in round.workers.of_stage(stage, tasks).iter().enumerate() {
                let line = match shares.get(task) {
                    Some(share) => {
                        format!("Stage {number}: {} on {worker}, {share}", share.original.name())
                    }
                    None => format!("Stage {number}: on {worker}"),
                };
                lines.push((line, reports.get(&(number, task)).map(counts)));
            }
        }
        lines
    }
}

/// The plan of a stage, and its number of tasks.
fn find_stage(plan: &Plan, number: usize) -> Option<(&Plan, usize)> {
    match plan.as_network_boundary().map(|boundary| boundary.input_stage()) {
        Some(stage) if stage.num() == number => Some((stage.local_plan()?, stage.task_count())),
        _ => plan.children().into_iter().find_map(|child| find_stage(child, number)),
    }
}

/// The shares of the first table that a stage itself reads.
fn first_leaf(stage: &Plan) -> Vec<Arc<Share>> {
    let below = stage.children().into_iter().filter(|_| !stage.is_network_boundary());
    let mut all = [shares(&**stage)].into_iter().chain(below.map(first_leaf));
    all.find(|shares| !shares.is_empty()).unwrap_or_default()
}

fn counts(report: &TaskReport) -> MetricsSet {
    let (shown, received) = (ExecutionPlanMetricsSet::new(), report.received.clone_inner());
    let summary = || MetricBuilder::new(&shown).with_type(MetricType::Summary);
    let own = |name| sum(&report.metrics, name);
    summary().elapsed_compute(0).add_duration(Duration::from_micros(own(MICROSECONDS) as u64));
    let groups: [&[_]; 4] = [
        &["slices_cached", "slices_computed"],
        &["rows_computed", "rows_updated"],
        &["bytes_shuffled"],
        &["spilled_bytes"],
    ];
    for names in groups.into_iter().filter(|names| names.iter().any(|name| own(name) > 0)) {
        names.iter().for_each(|&name| summary().global_counter(name).add(own(name)));
    }
    summary().global_counter("bytes_sent").add(report.bytes_sent);
    summary().global_counter("bytes_received").add(sum(&received, "bytes_transferred"));
    shown.clone_inner()
}
