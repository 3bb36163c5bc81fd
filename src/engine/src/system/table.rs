//! Scans a system table, whose rows are computed at each scan.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Datelike, NaiveDate, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{BoxStream, StreamExt};
use itertools::Itertools;
use skein_base::codec::{ColumnBuilder, Zone};
use skein_base::error::Result;
use skein_base::exec::{Leaf, LeafExec, projected};
use skein_base::types::PgType;

use super::tables;
use crate::environment::{Environment, SystemTable};

impl SystemTable {
    pub(crate) fn provider(
        &'static self,
        environment: &Arc<Environment>,
    ) -> Arc<dyn TableProvider> {
        Arc::new(SystemTableProvider { table: self, environment: environment.clone() })
    }

    fn batch(&self, rows: Vec<Row>) -> Result<RecordBatch> {
        debug_assert!(rows.iter().flatten().all(|(name, _)| self.schema.index_of(name).is_ok()));
        let mut arrays = Vec::new();
        for (column, default) in self.columns.iter().zip(&self.defaults) {
            let mut builder = ColumnBuilder::new(numeric_form(column.ty), Zone::UTC)?;
            for row in &rows {
                let given = row.iter().find(|(name, _)| *name == column.name);
                match given.map_or(default, |(_, value)| value) {
                    Some(text) => builder.push_text(text)?,
                    None => builder.push_null(),
                }
            }
            arrays.push(builder.finish());
        }
        Ok(RecordBatch::try_new(self.schema.clone(), arrays)?)
    }
}

/// Maps the `reg*` types to `oid`, since catalog rows and functions spell their values as numbers.
pub(super) fn numeric_form(ty: PgType) -> PgType {
    if ty.is_object_name() { PgType::Oid } else { ty }
}

/// The text of some of a row's columns, by name. The others take their defaults.
pub(super) type Row = Vec<(&'static str, Option<String>)>;

/// Builds a [`Row`], as in `row! { relname: name, relkind: 'r' }`.
macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($column), $crate::system::table::Cell::text(&$value))),*]
    };
}
pub(super) use row;

/// A value that can be written in PostgreSQL's text format. `None` is NULL.
pub(super) trait Cell {
    fn text(&self) -> Option<String>;
}

macro_rules! cells {
    ($($ty:ty),+) => {
        $(impl Cell for $ty {
            fn text(&self) -> Option<String> {
                Some(self.to_string())
            }
        })+
    };
}
cells!(str, String, char, bool, i16, i32, i64, u32, u64, usize, f64);

impl Cell for NaiveDate {
    fn text(&self) -> Option<String> {
        Some(date_text(*self, ""))
    }
}

impl Cell for DateTime<Utc> {
    fn text(&self) -> Option<String> {
        Some(date_text(self.date_naive(), self.format(" %H:%M:%S%.6f+00")))
    }
}

/// chrono gives a sign to years before 0 and after 9999, which PostgreSQL's format does not have.
fn date_text(date: NaiveDate, time: impl fmt::Display) -> String {
    let (is_common_era, year) = date.year_ce();
    let era = if is_common_era { "" } else { " BC" };
    format!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day())
}

impl<T: Cell + ?Sized> Cell for &T {
    fn text(&self) -> Option<String> {
        T::text(self)
    }
}

impl<T: Cell> Cell for Option<T> {
    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn text(&self) -> Option<String> {
        let quoted =
            |text: String| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
        let mut elements = self.iter().map(|element| element.text().map_or("NULL".into(), quoted));
        Some(format!("{{{}}}", elements.join(",")))
    }
}

struct SystemTableProvider {
    table: &'static SystemTable,
    environment: Arc<Environment>,
}

impl fmt::Debug for SystemTableProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SystemTable({})", self.table.name)
    }
}

#[async_trait]
impl TableProvider for SystemTableProvider {
    fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let Self { table, environment } = self;
        if table.name.name == "commits" {
            let (projection, environment) =
                (projected(projection, &table.schema), environment.clone());
            let schema = table.schema.project(&projection)?.into();
            return Ok(LeafExec::plan(CommitsScan { table, environment, projection, schema }));
        }
        let rows = table.batch(tables::rows(&table.name, environment).await?)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}

/// `skein.commits`, which is read from the store as it is needed, since it may have millions of rows.
struct CommitsScan {
    table: &'static SystemTable,
    environment: Arc<Environment>,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl Leaf for CommitsScan {
    const NAME: &str = "CommitsExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn read(self: Arc<Self>, _: usize, _: &TaskContext) -> BoxStream<'static, Result<RecordBatch>> {
        let Environment { services, snapshot, .. } = &*self.environment;
        let commits = services.catalog.commits(snapshot.history().oldest, snapshot.version());
        let batches = commits.map(move |commits| {
            let rows = self.table.batch(tables::commits(&self.environment, &commits?))?;
            Ok(rows.project(&self.projection)?)
        });
        batches.boxed()
    }
}

impl fmt::Display for CommitsScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "after version {}", self.environment.snapshot.history().oldest)
    }
}
