//! `COPY` to and from files, for superusers and in the folders that the engine may reach.

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::{Column, PgType};
use skein_catalog::Privilege;
use skein_files::FileTable;
use skein_files::copy::{self, ExportEncoding, ExportOptions, ImportOptions};
use skein_planner::binder::Parameters;
use skein_planner::parser::build::{self, Select};
use skein_planner::parser::{CopySubject, FileCopy};

use super::insert::{Insertion, copy_target};
use super::write_rows::RowSource;
use super::{Outcome, Session};
use crate::resolve;

impl Session {
    pub(super) async fn copy(&mut self, copy: &FileCopy) -> Result<Outcome> {
        self.environment().await?.rights().require_superuser("COPY to or from a file")?;
        let rows = match &copy.rows {
            CopySubject::Into { table, columns } => self.copy_from(table, columns, copy).await?,
            CopySubject::Query(query) => self.copy_to(query, copy).await?,
            CopySubject::OutOf { table, columns } => {
                let query = self.select_for_copy(table, columns).await?;
                self.copy_to(&query, copy).await?
            }
        };
        Ok(Outcome::Done(format!("COPY {rows}")))
    }

    /// The query behind `COPY table TO`. Without `columns` it selects all but the generated
    /// columns, so that `COPY FROM` can read the output back.
    pub async fn select_for_copy(
        &mut self,
        name: &[String],
        columns: &[String],
    ) -> Result<ast::Query> {
        let environment = self.environment().await?;
        let table = &environment.table(name, Privilege::Select)?.def;
        let stored = table.columns.iter().filter(|column| column.generated.is_none());
        let names = match columns {
            [] => stored.map(|column| &column.name).collect_vec(),
            named => named.iter().collect(),
        };
        let items = names.iter().map(|name| ast::SelectItem::UnnamedExpr(build::column(name)));
        let from = Some(build::relation(name, None));
        Ok(Select { items: items.collect(), from, ..Select::default() }.into())
    }

    async fn copy_to(&mut self, source: &ast::Query, to: &FileCopy) -> Result<u64> {
        let writing = ExportOptions::of(&to.path, to.settings.clone())?;
        let environment = self.environment().await?;
        let (planned, _) = environment.plan(Parameters::default(), |binder| {
            let rows = binder.query(source)?;
            let exported = rows.columns.iter().map(|column| Column {
                name: column.name.clone(),
                ty: export_type(column.ty, &writing.encoding),
            });
            let exported = exported.collect_vec();
            binder.finish(binder.cast_columns(rows, &exported)?)
        })?;
        let spliced =
            self.engine.splice(&environment, planned.plan, planned.volatility, true).await?;
        let (rows, access) = (self.engine.run(spliced.plan)?, &environment.services.files);
        copy::export(
            rows,
            planned.columns,
            &to.path,
            access,
            writing,
            self.zone(),
            self.engine.memory(),
        )
        .await
    }

    async fn copy_from(
        &mut self,
        name: &ast::ObjectName,
        columns: &[ast::Ident],
        from: &FileCopy,
    ) -> Result<u64> {
        let environment = self.environment_for_write("COPY FROM").await?;
        let (table, row_builder) = copy_target(&environment, name, columns).await?;
        let (schema, access) = (row_builder.input_schema(), &environment.services.files);
        let options =
            match ImportOptions::of(&from.path, from.settings.clone(), access, self.zone())? {
                ImportOptions::ByName(options) => options,
                ImportOptions::ByPosition(options) => {
                    let rows = copy::import(&from.path, access, schema, options, self.zone())?;
                    return self.copy_rows(name, rows).await;
                }
            };
        let wanted = schema.fields().iter();
        let wanted =
            wanted.map(|field| Column { name: field.name().clone(), ty: PgType::of(field) });
        let (wanted, target) = (Some(wanted.collect()), Some(table.clone()));
        let files = FileTable::open(Some(&from.path), wanted, target, options, access)?;
        let (source, _) = environment.plan(Parameters::default(), |binder| {
            binder.finish(resolve::scan_files(files, binder)?)
        })?;
        let source = self.engine.splice(&environment, source.plan, source.volatility, true).await?;
        let insertion = Insertion { table, sources: vec![(source, row_builder)] };
        self.run_insert(&environment, &insertion, RowSource::Independent).await
    }
}

fn export_type(ty: PgType, encoding: &ExportEncoding) -> PgType {
    match encoding {
        // Use the type that a table would store, or text if there is none.
        ExportEncoding::Parquet(_) if ty.element().unwrap_or(ty) == PgType::Interval => {
            PgType::Text
        }
        ExportEncoding::Parquet(_) => {
            resolve::column_type(ty).as_ref().map_or(PgType::Text, PgType::from)
        }
        // Write `true` and `false`, since few tools read `t` and `f`.
        ExportEncoding::Rows { options, .. } if options.is_portable_csv && ty == PgType::Bool => {
            PgType::Text
        }
        ExportEncoding::Rows { .. } => ty,
    }
}
