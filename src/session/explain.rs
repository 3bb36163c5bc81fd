//! `EXPLAIN`: the plan as it would run, a line to an operator. Only `ANALYZE` runs it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::MetricType;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;

use super::{Outcome, Session, query, text_columns};
use crate::error::{Result, bail};
use crate::format;
use crate::postgres::{self, Column, Parameters};
use crate::splice::{self, Spliced};

#[derive(Clone, Copy)]
struct Options {
    analyze: bool,
    verbose: bool,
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
        let (options, statement) = read(explain)?;
        let started = Instant::now();
        let (mut lines, planning);
        match statement {
            ast::Statement::Query(query) => {
                let environment = self.environment().await?;
                let planned = environment.plan_query(query, parameters)?;
                let how = query::options(&environment, planned.volatility, options.analyze);
                let spliced = splice::plan(planned.plan, &self.engine.state, how).await?;
                planning = started.elapsed();
                if options.analyze {
                    self.engine.run(spliced.plan.clone())?.try_for_each(async |_| Ok(())).await?;
                }
                lines = draw(&spliced, options, "");
            }
            ast::Statement::Insert(insert) => {
                let environment = match options.analyze {
                    true => self.writing("INSERT").await?,
                    false => self.environment().await?,
                };
                let insertion =
                    self.plan_insert(&environment, insert, parameters, options.analyze).await?;
                planning = started.elapsed();
                if options.analyze {
                    self.run_insert(&environment, &insertion).await?;
                }
                lines = vec![format!("Insert on {}", insertion.table.name)];
                lines.extend(
                    insertion.sources.iter().flat_map(|(plan, _)| draw(plan, options, "  ")),
                );
            }
            _ => bail!(FeatureNotSupported, "EXPLAIN supports only queries and INSERT"),
        }
        if options.analyze {
            lines.push(timing("Planning", planning));
            lines.push(timing("Execution", started.elapsed() - planning));
        }
        let rows: Vec<_> = lines.iter().map(|line| vec![line.as_str()]).collect();
        Outcome::texts("EXPLAIN", columns(), &rows)
    }
}

fn read(explain: &ast::Statement) -> Result<(Options, &ast::Statement)> {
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
    let mut options = Options { analyze: *analyze, verbose: *verbose };
    for option in listed.iter().flatten() {
        let value = option.arg.as_ref().map(ToString::to_string);
        let value = value.as_deref().unwrap_or("on").trim_matches('\'');
        match postgres::identifier(&option.name).as_str() {
            "analyze" | "analyse" => options.analyze = format::parse_bool(value)?,
            "verbose" => options.verbose = format::parse_bool(value)?,
            "costs" | "buffers" | "timing" | "summary" | "settings" | "wal" => {}
            "format" if value.eq_ignore_ascii_case("text") => {}
            _ => bail!(FeatureNotSupported, "the EXPLAIN option {option} is not supported"),
        }
    }
    Ok((options, statement))
}

/// The subqueries that ran while planning come first, as they did in time.
fn draw(spliced: &Spliced, options: Options, indent: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (subquery, number) in spliced.subqueries.iter().zip(1..) {
        lines.push(format!("{indent}InitPlan {number}"));
        lines.extend(operators(subquery, options, &format!("{indent}  ")));
    }
    lines.extend(operators(&spliced.plan, options, indent));
    lines
}

fn operators(plan: &Arc<dyn ExecutionPlan>, options: Options, indent: &str) -> Vec<String> {
    let display = match (options.analyze, options.verbose) {
        (false, _) => DisplayableExecutionPlan::new(&**plan),
        (true, true) => DisplayableExecutionPlan::with_metrics(&**plan),
        (true, false) => DisplayableExecutionPlan::with_metrics(&**plan)
            .set_metric_types(vec![MetricType::Summary]),
    };
    let text = display.indent(options.verbose).to_string();
    text.lines().map(|line| format!("{indent}{}", line.trim_end_matches(", metrics=[]"))).collect()
}

fn timing(phase: &str, time: Duration) -> String {
    format!("{phase} Time: {:.3} ms", time.as_secs_f64() * 1e3)
}
