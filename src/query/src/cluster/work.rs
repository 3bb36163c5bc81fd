//! The leaves that can be divided among workers, and the errands that they make.

use std::fmt;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use hashbrown::HashSet;
use skein_base::error::Result;
use skein_base::exec::{Leaf, LeafExec};
use skein_catalog::{ColumnDef, Segment, TableDef};
use skein_storage::scan::{Scan, ScanFilter, SegmentTable};
use tokio::sync::OnceCell;

use super::errand::{Errand, Input, Task};
use super::expression::Packed;
use crate::splice::{SerializedFragment, Slice, Splice};

/// Fewer rows take less time than asking a worker does.
const ROWS_WORTH_SENDING: usize = 1_000_000;

pub(super) enum Work {
    Scan(Arc<Scan>),
    Splice(Arc<Splice>),
}

impl Work {
    pub(super) fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        // Rows with ids are about to be rewritten here, and a state_store is only read.
        let scan = LeafExec::<Scan>::of(node).filter(|scan| !scan.has_row_ids());
        let splice = LeafExec::<Splice>::of(node).filter(|splice| !splice.is_shelved());
        let work = scan.cloned().map(Self::Scan).or(splice.cloned().map(Self::Splice))?;
        (!work.input().2.is_empty()).then_some(work)
    }

    pub(super) fn input(&self) -> (&SegmentTable, &ScanFilter, &[Arc<Segment>]) {
        match self {
            Self::Scan(scan) => (&scan.source, &scan.filter, &scan.segments),
            Self::Splice(splice) => splice.input(),
        }
    }

    pub(super) fn is_worth_sending(&self) -> bool {
        let (source, filter, segments) = self.input();
        let rows = segments.iter().map(|segment| filter.range.rows_of(segment, &source.table.def));
        // Rows that all come back are more bytes than the files that they are read from.
        let reduces = matches!(self, Self::Splice(_)) || !filter.conditions.is_empty();
        reduces && !self.keeps_order() && rows.sum::<usize>() >= ROWS_WORTH_SENDING
    }

    /// Whether its rows come in stored order, and so must all come from one worker.
    pub(super) fn keeps_order(&self) -> bool {
        matches!(self, Self::Scan(scan) if scan.useful_partitions() == 1)
    }

    /// Whether an errand yields the same rows in the same order on any worker. How states are
    /// merged depends on what is cached.
    pub(super) fn is_repeatable(&self) -> bool {
        matches!(self, Self::Scan(_))
    }

    pub(super) fn segments_of(&self, partition: usize) -> Vec<Arc<Segment>> {
        match self {
            Self::Scan(scan) => scan.segments_of(partition),
            Self::Splice(splice) => splice.input().2.to_vec(),
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Scan(_) => Scan::NAME,
            Self::Splice(_) => Splice::NAME,
        }
    }

    pub(super) fn rows(&self) -> usize {
        match self {
            Self::Scan(scan) => scan.rows(),
            Self::Splice(splice) => splice.rows(),
        }
    }

    /// Fails if it has an expression that only the front end can evaluate.
    pub(super) fn errands(&self, stock: &TaskContext) -> Result<Errands> {
        let (source, filter, _) = self.input();
        let pack = |expr: &Expr| Packed::new(expr, stock);
        let (columns, kind) = match self {
            Self::Scan(scan) => ([&*scan.wanted, &*scan.tested].concat(), Kind::Scan(scan.clone())),
            Self::Splice(splice) => {
                let (recipe, slices) = (Arc::new(splice.recipe(&pack)?), OnceCell::new());
                (splice.columns().to_vec(), Kind::Splice { splice: splice.clone(), recipe, slices })
            }
        };
        let table = Arc::new(narrowed(&source.table.def, &columns));
        let conditions = filter.conditions.iter().map(pack).collect::<Result<_>>()?;
        Ok(Errands { input: Arc::new(Input { table, range: filter.range, conditions }), kind })
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scan(scan) => scan.fmt(f),
            Self::Splice(splice) => splice.fmt(f),
        }
    }
}

/// What the errands of one leaf have in common.
pub(super) struct Errands {
    input: Arc<Input>,
    kind: Kind,
}

enum Kind {
    Scan(Arc<Scan>),
    Splice {
        splice: Arc<Splice>,
        recipe: Arc<SerializedFragment<Packed>>,
        /// Cut here, since only the front end sees which clusters lie in several workers' days.
        slices: OnceCell<Vec<Slice>>,
    },
}

impl Errands {
    /// The errand for some of the leaf's segments. A slice of several goes with its first.
    pub(super) async fn of(&self, segments: &[Arc<Segment>]) -> Result<Errand> {
        let narrow = |segment: &Segment| {
            let columns = self.input.table.columns.iter();
            let bounds = columns.filter_map(|column| segment.bounds.get_key_value(&column.id));
            let bounds = bounds.map(|(id, bounds)| (*id, bounds.clone())).collect();
            Arc::new(Segment { path: segment.path.clone(), origin: None, bounds, ..*segment })
        };
        let task = match &self.kind {
            Kind::Scan(scan) => Task::Scan {
                wanted: scan.wanted.clone(),
                limit: scan.limit,
                segments: segments.iter().map(|segment| narrow(segment)).collect(),
            },
            Kind::Splice { splice, recipe, slices } => {
                let own: HashSet<_> = segments.iter().map(|segment| segment.id).collect();
                let slices = slices.get_or_try_init(|| splice.slices()).await?.iter();
                let slices = slices.filter(|slice| own.contains(&slice.segment().id));
                let slices = slices.map(|slice| slice.map_segments(narrow)).collect();
                Task::Splice { recipe: recipe.clone(), slices }
            }
        };
        Ok(Errand { input: self.input.clone(), task })
    }
}

/// The table with only the columns that are `read`, and those that its rows are laid out by.
fn narrowed(table: &TableDef, read: &[ColumnDef]) -> TableDef {
    let read = read.iter().map(|column| column.id);
    let kept: HashSet<_> = read.chain(table.partition_by).chain(table.cluster_by.clone()).collect();
    TableDef {
        id: table.id,
        columns: table.columns.iter().filter(|column| kept.contains(&column.id)).cloned().collect(),
        partition_by: table.partition_by,
        cluster_by: table.cluster_by.clone(),
        order_by: table.order_by.clone(),
        ..TableDef::new(table.name.clone(), "")
    }
}
