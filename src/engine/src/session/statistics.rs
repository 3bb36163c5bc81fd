//! Records each statement that succeeds, for `pg_stat_statements`.

use std::sync::Arc;
use std::time::Instant;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use skein_planner::parser::Statement;
use skein_query::metrics::total;

use super::{Outcome, Session};
use crate::environment::Services;
use crate::statements::{Call, MAX_TEXT_BYTES};

/// How the running statement uses the cache.
#[derive(Default)]
pub(super) enum CacheUse {
    #[default]
    None,
    Answer,
    /// The plan's metrics will tell, once it has run.
    Slices(Arc<dyn ExecutionPlan>),
}

/// Records a call when it is dropped, unless the call has been taken out.
struct RunningCall {
    services: Arc<Services>,
    call: Option<Call>,
    began: Instant,
    cache_use: CacheUse,
}

impl Session {
    /// A statement that returns rows is recorded when its client has finished with them.
    pub(super) fn record_call(
        &mut self,
        statement: &Statement,
        began: Instant,
        outcome: Outcome,
    ) -> Outcome {
        let cache_use = std::mem::take(&mut self.cache_use);
        if self.role_id.is_none() {
            return outcome;
        }
        let rows = match &outcome {
            Outcome::Done(tag) => tag.rsplit(' ').next().and_then(|count| count.parse().ok()),
            _ => None,
        };
        let text = statement.loggable();
        let call = Call {
            user: self.settings().user().into(),
            shape: statement.shape,
            text: text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into(),
            rows: rows.unwrap_or(0),
        };
        let services = self.engine.services.clone();
        let mut running = RunningCall { services, call: Some(call), began, cache_use };
        let Outcome::Rows { columns, stream, tag } = outcome else { return outcome };
        let schema = stream.schema();
        let counted = stream
            .inspect(move |batch| running.count(batch.as_ref().ok().map(|own| own.num_rows())));
        Outcome::Rows {
            columns,
            stream: Box::pin(RecordBatchStreamAdapter::new(schema, counted)),
            tag,
        }
    }
}

impl RunningCall {
    /// Counts a batch's rows. `None` stands for an error.
    fn count(&mut self, rows: Option<usize>) {
        match (&mut self.call, rows) {
            (Some(call), Some(rows)) => call.rows += rows as u64,
            _ => self.call = None,
        }
    }
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        let Some(call) = self.call.take() else { return };
        let share = match &self.cache_use {
            CacheUse::None => 0.0,
            CacheUse::Answer => 1.0,
            CacheUse::Slices(plan) => {
                let [cached, computed] =
                    ["slices_cached", "slices_computed"].map(|name| total(&**plan, name));
                cached as f64 / (cached + computed).max(1) as f64
            }
        };
        self.services.statements.record(call, self.began.elapsed(), share);
    }
}
