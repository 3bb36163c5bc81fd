//! The plan leaves that can be divided among workers, and how their tasks are built.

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

use super::expression::SerializedExpr;
use super::task::{TaskInput, TaskKind, WorkerTask};
use crate::splice::{SerializedFragment, Slice, Splice};

/// Reading fewer rows than this takes less time than asking a worker does.
const MIN_ROWS_TO_SEND: usize = 1_000_000;

pub(super) enum DistributableLeaf {
    Scan(Arc<Scan>),
    Splice(Arc<Splice>),
}

impl DistributableLeaf {
    pub(super) fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        // Rows with ids are about to be rewritten on the front end.
        let scan = LeafExec::<Scan>::of(node).filter(|scan| !scan.has_row_ids());
        let splice = LeafExec::<Splice>::of(node).filter(|splice| splice.is_distributable());
        let leaf = scan.cloned().map(Self::Scan).or(splice.cloned().map(Self::Splice))?;
        (!leaf.segments().is_empty()).then_some(leaf)
    }

    /// The leaf's table, its filter, and the segments that the filter does not prune.
    pub(super) fn input(&self) -> (&SegmentTable, &ScanFilter, &[Arc<Segment>]) {
        match self {
            Self::Scan(scan) => (&scan.source, &scan.filter, &scan.segments),
            Self::Splice(splice) => splice.input(),
        }
    }

    pub(super) fn source(&self) -> &SegmentTable {
        let (source, ..) = self.input();
        source
    }

    fn segments(&self) -> &[Arc<Segment>] {
        let (.., segments) = self.input();
        segments
    }

    pub(super) fn is_worth_sending(&self) -> bool {
        let (source, filter, segments) = self.input();
        let rows = segments.iter().map(|segment| filter.range.rows_of(segment, &source.table.def));
        // An unfiltered scan would send back more bytes than the files that it reads.
        let reduces = matches!(self, Self::Splice(_)) || !filter.conditions.is_empty();
        reduces && !self.keeps_order() && rows.sum::<usize>() >= MIN_ROWS_TO_SEND
    }

    /// Whether the leaf's rows come in stored order, and so must all come from one worker.
    pub(super) fn keeps_order(&self) -> bool {
        matches!(self, Self::Scan(scan) if scan.useful_partitions() == 1)
    }

    /// Whether a task yields the same rows in the same order on any worker. A splice does not: how
    /// its states are merged depends on what is cached.
    pub(super) fn is_repeatable(&self) -> bool {
        matches!(self, Self::Scan(_))
    }

    pub(super) fn segments_of(&self, partition: usize) -> Vec<Arc<Segment>> {
        match self {
            Self::Scan(scan) => scan.segments_of(partition),
            Self::Splice(_) => self.segments().to_vec(),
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

    /// Prepares the leaf's tasks. Fails if it has an expression that only the front end can
    /// evaluate.
    pub(super) fn task_builder(&self, context: &TaskContext) -> Result<TaskBuilder> {
        let (source, filter, _) = self.input();
        let encode = |expr: &Expr| SerializedExpr::new(expr, context);
        let (columns, template) = match self {
            Self::Scan(scan) => {
                ([&*scan.wanted, &*scan.tested].concat(), TaskTemplate::Scan(scan.clone()))
            }
            Self::Splice(splice) => {
                let (fragment, slices) = (Arc::new(splice.serialize(&encode)?), OnceCell::new());
                (
                    splice.columns().to_vec(),
                    TaskTemplate::Splice { splice: splice.clone(), fragment, slices },
                )
            }
        };
        let table = Arc::new(narrowed(&source.table.def, &columns));
        let conditions = filter.conditions.iter().map(encode).collect::<Result<_>>()?;
        Ok(TaskBuilder {
            input: Arc::new(TaskInput { table, range: filter.range, conditions }),
            template,
        })
    }
}

impl fmt::Display for DistributableLeaf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scan(scan) => scan.fmt(f),
            Self::Splice(splice) => splice.fmt(f),
        }
    }
}

/// Builds the tasks of one leaf, and holds what they have in common.
pub(super) struct TaskBuilder {
    input: Arc<TaskInput>,
    template: TaskTemplate,
}

enum TaskTemplate {
    Scan(Arc<Scan>),
    Splice {
        splice: Arc<Splice>,
        fragment: Arc<SerializedFragment<SerializedExpr>>,
        /// The slices are cut on the front end, since only it sees which key groups span several
        /// workers' days.
        slices: OnceCell<Vec<Slice>>,
    },
}

impl TaskBuilder {
    /// The task for some of the leaf's segments. A slice of several segments goes with its first.
    pub(super) async fn build(&self, segments: &[Arc<Segment>]) -> Result<WorkerTask> {
        let narrow = |segment: &Segment| {
            let columns = self.input.table.columns.iter();
            let bounds = columns.filter_map(|column| segment.bounds.get_key_value(&column.id));
            let bounds = bounds.map(|(id, bounds)| (*id, bounds.clone())).collect();
            let (file, deleted) = (segment.file.clone(), segment.deleted.clone());
            Arc::new(Segment { file, deleted, origin: None, bounds, ..*segment })
        };
        let kind = match &self.template {
            TaskTemplate::Scan(scan) => TaskKind::Scan {
                wanted: scan.wanted.clone(),
                limit: scan.limit,
                segments: segments.iter().map(|segment| narrow(segment)).collect(),
            },
            TaskTemplate::Splice { splice, fragment, slices } => {
                let own: HashSet<_> = segments.iter().map(|segment| segment.id).collect();
                let slices = slices.get_or_try_init(|| splice.slices()).await?.iter();
                let slices = slices.filter(|slice| own.contains(&slice.segment().id));
                let slices = slices.map(|slice| slice.map_segments(narrow)).collect();
                TaskKind::Splice { fragment: fragment.clone(), slices }
            }
        };
        Ok(WorkerTask { input: self.input.clone(), kind })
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
