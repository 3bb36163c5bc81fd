//! Writes the rows, lookups and records of one load, in the transaction of a session of its own.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use itertools::Itertools;
use skein_base::error::{Error, Result, bail};
use skein_catalog::{
    Change, Conflict, Definition, Insert, Load, SchemaDef, Snapshot, Table, TableDef, TableId,
};
use skein_files::adobe::Lookups;
use skein_files::find::FileSource;
use skein_files::pipeline::{PendingSource, Pipeline, ReadPlan, ReadSummary};
use skein_files::read::Severity;
use skein_storage::write::{Storage, TableEditor, TableWriter};

use super::convert::{ConvertedRows, RowConverter};
use super::identity::SourceIdentity;
use super::summary::Summary;
use super::{LoadOptions, page_views, repeated_hits};
use crate::environment::SUPERUSER;
use crate::session::{Engine, Session};

/// If more lines than this are cut short, and they are most of the log, the log format is taken to
/// be wrong.
const MAX_PLAUSIBLE_CUT_LINES: u64 = 10;

pub(super) struct Loader<'a> {
    pub(super) engine: &'a Arc<Engine>,
    session: Session,
    /// The catalog as the transaction sees it, with the staged changes.
    pub(super) snapshot: Arc<Snapshot>,
    /// The open writer, and the delivery whose rows it takes.
    writer: Option<(TableWriter, Option<String>)>,
    pub(super) options: &'a LoadOptions,
    pub(super) summary: &'a mut Summary,
}

/// The good and bad rows of one source.
#[derive(Clone, Default)]
struct SourceCounts {
    rows: u64,
    /// Requests of a log that are no page views.
    passed_over: u64,
    faults: u64,
    first_fault: Option<(Severity, Error)>,
}

impl<'a> Loader<'a> {
    pub(super) async fn begin(
        engine: &'a Arc<Engine>,
        options: &'a LoadOptions,
        summary: &'a mut Summary,
    ) -> Result<Self> {
        let mut session = engine.connect(SUPERUSER);
        session.begin_implicit();
        session.forbid_replay();
        let snapshot = session.environment_for_write("a load").await?.snapshot.clone();
        Ok(Self { engine, session, snapshot, writer: None, options, summary })
    }

    pub(super) async fn stage(&mut self, changes: Vec<Change>) -> Result<()> {
        self.snapshot = self.session.stage_and_snapshot(changes).await?;
        Ok(())
    }

    pub(super) fn require_schema(&self, schema: &str) -> Result<()> {
        match self.snapshot.schema(schema) {
            Some(_) => Ok(()),
            None => bail!(InvalidSchemaName, "schema \"{schema}\" does not exist"),
        }
    }

    /// A table with the changes staged so far.
    pub(super) fn table(&self, id: TableId) -> Result<Arc<Table>> {
        Ok(Arc::clone(self.snapshot.table_by_id(id).ok_or(Conflict::TableDropped)?))
    }

    pub(super) fn storage(&self) -> &Arc<Storage> {
        self.engine.storage()
    }

    /// Removes the rows and the records of earlier loads.
    pub(super) async fn remove_corrected(
        &mut self,
        table: TableId,
        loads: Vec<Arc<Load>>,
    ) -> Result<()> {
        if loads.is_empty() {
            return Ok(());
        }
        let mut editor = TableEditor::new(Arc::clone(self.storage()), &*self.table(table)?);
        let ids = loads.iter().filter_map(|load| load.marks.load_id).collect();
        self.summary.corrected_rows = editor.delete_loaded(&ids).await?;
        let mut changes = editor.finish(&self.snapshot, &[]).await?;
        changes.extend(loads.into_iter().map(|load| Change::ForgetLoad { table, load }));
        self.stage(changes).await
    }

    pub(super) async fn add_rows(
        &mut self,
        table: Arc<TableDef>,
        inputs: ReadPlan,
        identities: &[SourceIdentity],
    ) -> Result<()> {
        for earlier in identities.iter().flat_map(|identity| &identity.superseded) {
            let resent = self.table(table.id)?.segments_from(&earlier.key).await?;
            self.summary.resent_rows +=
                resent.iter().map(|segment| segment.live_rows()).sum::<u64>();
            self.stage(vec![Change::RemoveOrigin { table: table.id, origin: earlier.key.clone() }])
                .await?;
        }
        let pending = Arc::clone(&inputs.pending);
        let written = self.write(&table, inputs, identities).await;
        if let Some((writer, _)) = self.writer.take() {
            writer.abandon().await;
        }
        let (counts, findings) = written?;
        findings.notes.into_iter().for_each(|note| self.summary.note(note));
        for (identity, count) in identities.iter().zip(counts) {
            let load = Arc::new(Load { rows: count.rows, ..identity.record.clone() });
            self.stage(vec![Change::RecordLoad {
                table: table.id,
                load,
                replaces: identity.earlier.clone(),
            }])
            .await?;
            self.summary.sources += 1;
            self.summary.rows += count.rows;
            self.summary.passed_over += count.passed_over;
        }
        let deliveries = pending.iter().zip(identities).filter_map(|(pending, identity)| {
            let FileSource::Delivery(delivery) = &pending.source else { return None };
            Some((delivery, identity.origin.as_ref()?))
        });
        // Newest first, so that its copy of a hit is the one that stays.
        let deliveries = deliveries.sorted_by_cached_key(|(delivery, _)| delivery.modified());
        for (delivery, origin) in deliveries.rev() {
            repeated_hits::remove(self, table.id, delivery, origin).await?;
        }
        self.add_lookups(&findings.lookups).await
    }

    async fn write(
        &mut self,
        table: &Arc<TableDef>,
        inputs: ReadPlan,
        identities: &[SourceIdentity],
    ) -> Result<(Vec<SourceCounts>, ReadSummary)> {
        let (pending, skip_bad_rows) = (Arc::clone(&inputs.pending), inputs.options.skip_bad_rows);
        let converter = RowConverter::new(
            Arc::clone(self.engine),
            Arc::clone(table),
            Arc::clone(&inputs.options),
            self.options.addresses.trusted_proxy.clone(),
        );
        let mut pipeline =
            Pipeline::start(inputs, move |rows, spelling| converter.convert(rows, spelling));
        let (mut counts, mut views) = (vec![SourceCounts::default(); pending.len()], Vec::new());
        while let Some((source, parts)) = pipeline.next().await? {
            for ConvertedRows { batches, faults, notes, mut page_views, passed_over } in parts {
                notes.into_iter().for_each(|note| self.summary.note(note));
                for (severity, error) in faults {
                    self.skip_or_fail(severity, &error, skip_bad_rows)?;
                    counts[source].faults += 1;
                    counts[source].first_fault.get_or_insert((severity, error));
                }
                counts[source].rows += page_views.len() as u64;
                counts[source].passed_over += passed_over;
                page_views
                    .iter_mut()
                    .for_each(|view| view.load_id = identities[source].record.marks.load_id);
                views.append(&mut page_views);
                if views.len() >= page_views::MAX_PENDING {
                    Box::pin(page_views::stage(self, table.id, std::mem::take(&mut views))).await?;
                }
                for batch in batches {
                    counts[source].rows += batch.num_rows() as u64;
                    let SourceIdentity { origin, record, .. } = &identities[source];
                    let load_ids = match record.marks.load_id {
                        Some(id) => Int64Array::from_value(id, batch.num_rows()),
                        None => Int64Array::new_null(batch.num_rows()),
                    };
                    let writer = self.writer(table, origin.clone()).await?;
                    writer.write_with_load_ids(batch, load_ids).await?;
                }
            }
        }
        let findings = pipeline.finish().await?;
        pending
            .iter()
            .zip(&counts)
            .try_for_each(|(pending, count)| count.check(pending, skip_bad_rows))?;
        self.finish_writer().await?;
        Box::pin(page_views::stage(self, table.id, views)).await?;
        Ok((counts, findings))
    }

    /// Counts a bad row as skipped, or fails the load, as its severity and the options decide.
    fn skip_or_fail(
        &mut self,
        severity: Severity,
        error: &Error,
        skip_bad_rows: bool,
    ) -> Result<()> {
        match severity {
            Severity::Ambiguous => Err(error.clone()),
            Severity::Bad if !skip_bad_rows => Err(Error::new(
                error.state,
                format!("{error} (nothing was loaded; --skip-bad-rows loads the other rows)"),
            )),
            Severity::Bad | Severity::Truncated => {
                self.summary.skip_row(error);
                Ok(())
            }
        }
    }

    /// The writer for rows of `origin`. Files share a writer, so that a day becomes few segments.
    /// Each delivery has its own.
    async fn writer(
        &mut self,
        table: &Arc<TableDef>,
        origin: Option<String>,
    ) -> Result<&mut TableWriter> {
        if self.writer.as_ref().is_some_and(|(_, current)| *current != origin) {
            self.finish_writer().await?;
        }
        let (writer, _) = self.writer.get_or_insert_with(|| {
            let writer = TableWriter::new(self.engine.storage(), Arc::clone(table));
            match &origin {
                Some(delivery) => (writer.with_origin(delivery), origin),
                None => (writer, origin),
            }
        });
        Ok(writer)
    }

    async fn finish_writer(&mut self) -> Result<()> {
        let Some((writer, _)) = self.writer.take() else { return Ok(()) };
        self.stage_written(writer).await
    }

    pub(super) async fn stage_written(&mut self, writer: TableWriter) -> Result<()> {
        let written = writer.finish(&self.snapshot).await?;
        // These options are for rows that the table has had before.
        for change in written.changes.iter().filter(|_| self.options.replace || self.options.force)
        {
            if let Change::Insert(Insert { table, segments, .. }) = change {
                for new in segments {
                    self.snapshot.check_unarchived(*table, new.day).await?;
                }
            }
        }
        self.summary.repeated_keys += written.replaced;
        self.stage(written.changes).await
    }

    async fn add_lookups(&mut self, lookups: &Lookups) -> Result<()> {
        for (name, lookup) in lookups.tables() {
            if self.snapshot.schema(&name.schema).is_none() {
                let schema = SchemaDef::new(&name.schema, SUPERUSER);
                self.stage(vec![Change::Create(Definition::Schema(Arc::new(schema)))]).await?;
            }
            let table = match self.snapshot.table(&name) {
                Some(table) => Arc::clone(&table.def),
                None => {
                    let table = Arc::new(lookup.define(name.clone(), SUPERUSER));
                    self.stage(vec![Change::Create(Definition::Table(Arc::clone(&table)))]).await?;
                    table
                }
            };
            let mut writer = TableWriter::new(self.engine.storage(), Arc::clone(&table));
            writer.write(lookup.rows(&table).map_err(|error| error.at(&name))?).await?;
            self.stage(writer.finish(&self.snapshot).await?.changes).await?;
            self.summary.lookups += 1;
        }
        Ok(())
    }

    pub(super) async fn commit(mut self) -> Result<()> {
        self.session.end_implicit().await.map(drop)
    }
}

impl SourceCounts {
    /// Fails if a delivery's row count is wrong, or if the source's faults suggest the wrong
    /// format.
    fn check(&self, pending: &PendingSource, skip_bad_rows: bool) -> Result<()> {
        if let FileSource::Delivery(delivery) = &pending.source {
            delivery.check_count(self.rows + self.faults)?;
        }
        let good = self.rows + self.passed_over;
        let has_nothing = good == 0 && pending.extent.loaded.is_empty();
        let is_mostly_cut = !skip_bad_rows && self.faults > good.max(MAX_PLAUSIBLE_CUT_LINES);
        match &self.first_fault {
            Some((Severity::Truncated, first)) if has_nothing || is_mostly_cut => {
                bail!(
                    BadCopyFileFormat,
                    "{first}, like most lines; describe the log's lines with --log-format"
                )
            }
            Some((_, first)) if has_nothing => {
                Err(Error::new(first.state, format!("{first}; no row of it is good")))
            }
            _ => Ok(()),
        }
    }
}
