//! A volatile WITH query that is read in several places, all of which must see the same rows.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{DefaultTableSource, TableType};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast;
use skein_base::error::Result;
use skein_base::exec::SpillTable;

use super::{Binder, Relation};
use crate::parser::qualified_name;

/// A table that the executor fills with the rows of `plan`, before it runs what reads them.
pub struct SharedQuery {
    pub plan: LogicalPlan,
    pub rows: SpillTable,
    pub is_filled: AtomicBool,
}

impl SharedQuery {
    /// The shared query that a node scans, if it does.
    pub fn of(node: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }
}

pub(super) fn is_named_twice(query: &ast::Query, name: &str) -> bool {
    let mut count = 0;
    let _ = ast::visit_relations(query, |relation| {
        count += usize::from(qualified_name(relation).is_ok_and(|parts| parts == [name]));
        ControlFlow::<()>::Continue(())
    });
    count > 1
}

impl Binder<'_> {
    pub(super) fn share(
        &self,
        name: &str,
        Relation { plan, columns }: Relation,
    ) -> Result<Relation> {
        let fields = plan.schema().fields().iter().enumerate();
        let field = |(at, field): (usize, &Arc<Field>)| {
            Field::new(at.to_string(), field.data_type().clone(), true)
        };
        let schema = Schema::new(fields.map(field).collect::<Vec<_>>());
        let rows = SpillTable::new(schema.into(), self.resolver.memory());
        let shared = SharedQuery { plan, rows, is_filled: false.into() };
        Ok(Relation { columns, ..self.scan(name, Arc::new(shared))? })
    }
}

impl fmt::Debug for SharedQuery {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SharedQuery")
    }
}

#[async_trait]
impl TableProvider for SharedQuery {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(state, projection, filters, limit).await
    }
}
