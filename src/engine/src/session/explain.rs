//! `EXPLAIN`: the plan as it would run, one line for each operator. Only `ANALYZE` runs it.
//!
//! A role that may not read the tables of a view gets only the statement's own operators, as they
//! were bound and without counts. Even the number of segments that are pruned would tell a bound.

use std::time::{Duration, Instant};

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::{MetricType, MetricValue, MetricsSet};
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use itertools::Itertools;
use skein_base::codec;
use skein_base::error::{Result, bail};
use skein_base::exec::SecurityBarrier;
use skein_base::types::Column;
use skein_planner::binder::{Modify, Parameters};
use skein_planner::parser;
use skein_query::cluster::Stages;
use skein_query::runtime::is_passthrough;
use skein_query::splice::{Spliced, barrier_input};

use super::write_rows::RowSource;
use super::{Outcome, Session, text_columns};

#[derive(Clone, Copy)]
struct ExplainOptions {
    analyze: bool,
    verbose: bool,
    timing: bool,
    summary: bool,
}

pub(super) fn columns() -> Vec<Column> {
    text_columns(&["QUERY PLAN"])
}

impl Session {
    pub(super) async fn explain(
        &mut self,
        explain: &ast::Statement,
        parameters: Parameters,
    ) -> Result<Outcome> {
        let (options, statement) = parse_options(explain)?;
        let started = Instant::now();
        let mut lines = Vec::new();
        let planning;
        match statement {
            _ if let Some(modify) = Modify::of(statement)? => {
                let mut plans = self.plan_modify(&modify, parameters.clone()).await?;
                planning = started.elapsed();
                if options.analyze {
                    plans = Box::pin(self.modify(&modify, parameters)).await?.plans;
                }
                let table = self.environment().await?.relation(&modify.table)?;
                let (initial, rest) = modify.verb.split_at(1);
                lines.push(format!("{initial}{} on {}", rest.to_lowercase(), table.name()));
                plans.iter().for_each(|plan| render(plan, options, 1, &mut lines));
            }
            ast::Statement::Query(query) => {
                let environment = self.environment().await?;
                let (planned, _) = environment.plan_select(query, parameters)?;
                let spliced = self
                    .engine
                    .splice(&environment, planned.plan, planned.volatility, options.analyze)
                    .await?;
                planning = started.elapsed();
                if options.analyze {
                    self.engine.run(spliced.plan.clone())?.try_for_each(async |_| Ok(())).await?;
                }
                render(&spliced, options, 0, &mut lines);
            }
            ast::Statement::Insert(insert) => {
                let environment = match options.analyze {
                    true => self.environment_for_write("INSERT").await?,
                    false => self.environment().await?,
                };
                let insertion =
                    self.plan_insert(&environment, insert, parameters, options.analyze).await?;
                planning = started.elapsed();
                if options.analyze {
                    self.run_insert(&environment, &insertion, RowSource::OwnChanges).await?;
                }
                lines.push(format!("Insert on {}", insertion.table.name));
                insertion.sources.iter().for_each(|(plan, _)| render(plan, options, 1, &mut lines));
            }
            _ => bail!(
                FeatureNotSupported,
                "EXPLAIN supports only queries, INSERT, UPDATE, DELETE and MERGE"
            ),
        }
        if options.analyze && options.summary {
            lines.push(timing("Planning", planning));
            lines.push(timing("Execution", started.elapsed() - planning));
        }
        let rows: Vec<_> = lines.iter().map(|line| vec![line.as_str()]).collect();
        Outcome::text_rows("EXPLAIN", columns(), &rows)
    }
}

fn parse_options(explain: &ast::Statement) -> Result<(ExplainOptions, &ast::Statement)> {
    let ast::Statement::Explain {
        describe_alias: ast::DescribeAlias::Explain,
        analyze,
        verbose,
        query_plan: false,
        estimate: false,
        format: None,
        statement,
        options: listed,
    } = explain
    else {
        bail!(FeatureNotSupported, "this form of EXPLAIN is not supported");
    };
    let mut options =
        ExplainOptions { analyze: *analyze, verbose: *verbose, timing: true, summary: true };
    for option in listed.iter().flatten() {
        let value = option.arg.as_ref().map(ToString::to_string);
        let value = value.as_deref().unwrap_or("on").trim_matches('\'');
        match parser::identifier(&option.name).as_str() {
            "analyze" | "analyse" => options.analyze = codec::parse_bool(value)?,
            "verbose" => options.verbose = codec::parse_bool(value)?,
            "timing" => options.timing = codec::parse_bool(value)?,
            "summary" => options.summary = codec::parse_bool(value)?,
            "costs" | "buffers" | "settings" | "wal" => {}
            "format" if value.eq_ignore_ascii_case("text") => {}
            _ => bail!(FeatureNotSupported, "the EXPLAIN option {option} is not supported"),
        }
    }
    Ok((options, statement))
}

/// Renders the subqueries that ran during planning first, and then the main plan.
fn render(spliced: &Spliced, options: ExplainOptions, depth: usize, lines: &mut Vec<String>) {
    if let Some(outline) = &spliced.outline {
        return render_outline(outline, depth, lines);
    }
    for (subquery, number) in spliced.subqueries.iter().zip(1..) {
        lines.push(format!("{}InitPlan {number}", indent(depth)));
        render_operator(&**subquery, None, options, depth + 1, lines);
    }
    render_operator(&*spliced.plan, None, options, depth, lines);
}

fn render_outline(node: &LogicalPlan, depth: usize, lines: &mut Vec<String>) {
    lines.push(format!("{}{}", indent(depth), node.display()));
    if !SecurityBarrier::of(node).is_some_and(|barrier| barrier.hides_from_caller) {
        node.inputs().into_iter().for_each(|input| render_outline(input, depth + 1, lines));
    }
}

/// An operator among `stages` has no counts of its own. Each task of its stage has.
fn render_operator(
    operator: &dyn ExecutionPlan,
    stages: Option<&Stages>,
    options: ExplainOptions,
    depth: usize,
    lines: &mut Vec<String>,
) {
    // Passthrough and cooperative nodes only limit the query's resources, so they are hidden.
    let is_shown =
        options.verbose || !(is_passthrough(operator) || operator.name() == "CooperativeExec");
    if is_shown {
        let text = DisplayableExecutionPlan::new(operator).one_line().to_string();
        let counts = operator
            .metrics()
            .filter(|_| options.analyze && stages.is_none())
            .map(|metrics| format_metrics(&metrics, options));
        let counts =
            counts.filter(|counts| !counts.is_empty()).map(|counts| format!("  [{counts}]"));
        lines.push(format!("{}{}{}", indent(depth), text.trim_end(), counts.unwrap_or_default()));
    }
    let depth = depth + usize::from(is_shown);
    for (task, counts) in stages.map(|stages| stages.tasks(operator)).unwrap_or_default() {
        let counts = counts.map(|counts| format!("  [{}]", format_metrics(&counts, options)));
        lines.push(format!("{}{task}{}", indent(depth), counts.unwrap_or_default()));
    }
    if let Some(stages) = Stages::of(operator) {
        render_operator(stages.root(), Some(&stages), options, depth, lines);
    }
    for child in operator.children().into_iter().chain(barrier_input(operator)) {
        render_operator(&**child, stages, options, depth, lines);
    }
}

fn indent(depth: usize) -> String {
    if depth == 0 { String::new() } else { format!("{}-> ", "  ".repeat(depth - 1)) }
}

/// An operator's metrics, summed over its partitions.
fn format_metrics(metrics: &MetricsSet, options: ExplainOptions) -> String {
    let metrics = metrics.aggregate_by_name().sorted_for_display().timestamps_removed();
    let shown = metrics.iter().filter_map(|metric| match metric.value() {
        MetricValue::OutputRows(rows) => Some(format!("rows={}", rows.value())),
        MetricValue::ElapsedCompute(time) => {
            options.timing.then(|| format!("time={:.3} ms", time.value() as f64 / 1e6))
        }
        MetricValue::SpilledBytes(bytes) if bytes.value() > 0 => {
            Some(format!("spilled_bytes={}", bytes.value()))
        }
        MetricValue::Count { name, count } if metric.metric_type() == MetricType::Summary => {
            Some(format!("{name}={}", count.value()))
        }
        other => options.verbose.then(|| format!("{}={other}", other.name())),
    });
    shown.format(", ").to_string()
}

fn timing(phase: &str, time: Duration) -> String {
    format!("{phase} Time: {:.3} ms", time.as_secs_f64() * 1e3)
}
