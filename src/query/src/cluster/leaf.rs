//! The leaves that read tables, and the share of one that a worker is sent.
//!
//! A share has only the segments that the worker reads, and of those and their table only the columns
//! that it needs. So its size does not depend on what else the store holds.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{Expr, SortExpr};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream, StreamExt};
use hashbrown::HashSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::error::{Result, bail, error};
use skein_base::exec::{Leaf, LeafExec};
use skein_catalog::{ColumnDef, Segment, Table, TableDef};
use skein_storage::columnar::HashRange;
use skein_storage::scan::{FirstRows, Scan, ScanFilter, SegmentReader, SegmentTable, TimeRange};

use super::Plan;
use super::expression::SerializedExpr;
use crate::splice::{
    FragmentLeaf, FragmentShare, KeyGroupScan, SerializedFragment, Slice, TableRead,
};

pub(super) enum TableLeaf {
    Scan(Arc<Scan>),
    Fragment(FragmentLeaf),
    KeyGroups(Arc<KeyGroupScan>, ScanFilter),
}

impl TableLeaf {
    pub(super) fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        if let Some(scan) = LeafExec::<KeyGroupScan>::of(node) {
            return Some(Self::KeyGroups(
                scan.clone(),
                ScanFilter::new(&scan.source.table.def, []),
            ));
        }
        // Rows with ids are about to be rewritten on the front end.
        let scan = LeafExec::<Scan>::of(node).filter(|scan| !scan.has_row_ids());
        scan.cloned().map(Self::Scan).or_else(|| FragmentLeaf::of(node).map(Self::Fragment))
    }

    /// The table whose segments are divided, and then any that each worker reads whole.
    fn reads(&self) -> Vec<TableRead<'_>> {
        match self {
            Self::Scan(scan) => {
                let Scan { source, filter, segments, wanted, tested, .. } = &**scan;
                vec![TableRead { source, filter, segments, columns: [&**wanted, tested].concat() }]
            }
            Self::Fragment(fragment) => fragment.reads(),
            Self::KeyGroups(scan, filter) => {
                let KeyGroupScan { source, segments, .. } = &**scan;
                vec![TableRead { source, filter, segments, columns: Vec::new() }]
            }
        }
    }

    pub(super) fn segments(&self) -> &[Arc<Segment>] {
        self.reads()[0].segments
    }

    pub(super) fn is_divided_by_key(&self) -> bool {
        matches!(self, Self::Fragment(fragment) if fragment.is_divided_by_key())
    }

    /// What all shares have in common. Fails if only the front end can evaluate an expression.
    pub(super) fn template(&self, context: &TaskContext) -> Result<Template> {
        let encode = |expr: &Expr| SerializedExpr::new(expr, context);
        let table = |read: TableRead| {
            let conditions = read.filter.conditions.iter().map(encode).collect::<Result<_>>()?;
            let def = Arc::new(narrowed(&read.source.table.def, &read.columns));
            Ok(SerializedTable { def, range: read.filter.range, conditions })
        };
        let tables = self.reads().into_iter().map(table).collect::<Result<_>>()?;
        let operation = match self {
            Self::Scan(scan) => {
                let first = |&FirstRows { ref key, count, use_cache }| {
                    let (expr, asc, nulls_first) = (encode(&key.expr)?, key.asc, key.nulls_first);
                    Result::<_>::Ok(SerializedFirstRows {
                        expr,
                        asc,
                        nulls_first,
                        count,
                        use_cache,
                    })
                };
                Operation::Scan {
                    wanted: scan.wanted.clone(),
                    limit: scan.limit,
                    first_rows: scan.source.first_rows.as_ref().map(first).transpose()?,
                    partitions: scan.partitions(),
                }
            }
            Self::Fragment(fragment) => Operation::Fragment(fragment.serialize(&encode)?.into()),
            Self::KeyGroups(scan, _) => Operation::KeyGroups { time: scan.time.clone() },
        };
        Ok(Template { tables, operation })
    }
}

/// A leaf on its way to the workers.
pub(super) struct DividedLeaf {
    pub(super) leaf: TableLeaf,
    pub(super) template: Arc<Template>,
    /// A fragment's slices, which are cut when it is about to run.
    pub(super) slices: std::sync::OnceLock<Vec<Slice>>,
}

/// One task's part of a leaf, in a front end's plan. It is only ever encoded, never executed.
pub(super) struct Share {
    pub(super) of: Arc<DividedLeaf>,
    pub(super) original: Plan,
    /// Positions among the leaf's segments.
    pub(super) segments: Vec<usize>,
    /// Used in place of `segments` if the leaf is divided by key.
    pub(super) keys: HashRange,
}

impl Share {
    pub(super) fn serialize(&self) -> Result<SerializedLeaf> {
        let DividedLeaf { leaf, template, slices } = &*self.of;
        let (reads, main) = (leaf.reads(), &template.tables[0].def);
        let whole = |(read, table): (&TableRead, &SerializedTable)| {
            read.segments.iter().map(|segment| narrow(segment, &table.def)).collect_vec()
        };
        let own = self.segments.iter().map(|&at| &reads[0].segments[at]);
        let own_segments = || own.clone().map(|segment| narrow(segment, main)).collect();
        let (first, part) = match (leaf, slices.get()) {
            (TableLeaf::Scan(_), _) => (own_segments(), Part::Rows),
            (TableLeaf::KeyGroups(scan, _), _) => (
                own_segments(),
                Part::KeyGroups(self.segments.iter().map(|&at| scan.indexes[at]).collect()),
            ),
            _ if leaf.is_divided_by_key() => (
                whole((&reads[0], &template.tables[0])),
                Part::States(FragmentShare::Keys(self.keys)),
            ),
            // A slice of several segments goes with its first.
            (_, Some(slices)) => {
                let own: HashSet<_> = own.clone().map(|segment| segment.id).collect();
                let slices = slices.iter().filter(|slice| own.contains(&slice.segment().id));
                let slices = slices.map(|slice| slice.map_segments(|own| narrow(own, main)));
                (Vec::new(), Part::States(FragmentShare::Slices(slices.collect())))
            }
            (_, None) => bail!(InternalError, "a fragment was sent before it was sliced"),
        };
        let others = reads.iter().zip(&template.tables).skip(1).map(whole);
        let segments = [first].into_iter().chain(others).collect();
        Ok(SerializedLeaf { template: template.clone(), segments, part })
    }
}

impl Leaf for Share {
    const NAME: &str = "ShareExec";

    fn schema(&self) -> SchemaRef {
        self.original.schema()
    }

    fn partitions(&self) -> usize {
        self.original.properties().partitioning.partition_count()
    }

    fn read(self: Arc<Self>, _: usize, _: &TaskContext) -> BoxStream<'static, Result<RecordBatch>> {
        stream::iter([Err(error!(InternalError, "a task was not sent"))]).boxed()
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.of.leaf.is_divided_by_key() {
            true => write!(f, "keys={:.0}%", self.keys.share() * 100.0),
            false => write!(f, "segments={}", self.segments.len()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SerializedLeaf {
    template: Arc<Template>,
    /// For each of the template's tables.
    segments: Vec<Vec<Arc<Segment>>>,
    part: Part,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Template {
    tables: Vec<SerializedTable>,
    operation: Operation,
}

#[derive(Serialize, Deserialize)]
struct SerializedTable {
    def: Arc<TableDef>,
    range: TimeRange,
    conditions: Vec<SerializedExpr>,
}

#[derive(Serialize, Deserialize)]
enum Operation {
    Scan {
        wanted: Vec<ColumnDef>,
        limit: Option<usize>,
        first_rows: Option<SerializedFirstRows>,
        partitions: usize,
    },
    Fragment(Box<SerializedFragment<SerializedExpr>>),
    KeyGroups {
        time: ColumnDef,
    },
}

#[derive(Serialize, Deserialize)]
struct SerializedFirstRows {
    expr: SerializedExpr,
    asc: bool,
    nulls_first: bool,
    count: usize,
    use_cache: bool,
}

/// What a share of each kind of [`Operation`] has besides its segments.
#[derive(Serialize, Deserialize)]
enum Part {
    Rows,
    States(FragmentShare),
    KeyGroups(Vec<Option<usize>>),
}

impl SerializedLeaf {
    /// `context` has the functions of `state`.
    pub(super) fn into_plan(
        self,
        reader: &Arc<SegmentReader>,
        (state, context): (&SessionState, &TaskContext),
    ) -> Result<Plan> {
        let decode = |expr: &SerializedExpr| expr.decode(context);
        let table = |(table, segments): (&SerializedTable, _)| {
            let conditions = table.conditions.iter().map(decode).collect::<Result<Vec<_>>>()?;
            let mut filter = ScanFilter::new(&table.def, conditions);
            filter.range = table.range;
            let table = Arc::new(Table::new(table.def.clone()));
            Ok((SegmentTable::new(table, reader.clone(), |_| true), filter, segments))
        };
        let tables = self.template.tables.iter().zip(self.segments).map(table);
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        match (&self.template.operation, self.part) {
            (Operation::Fragment(fragment), Part::States(share)) if !tables.is_empty() => {
                fragment.to_plan(tables, share, &decode)
            }
            (Operation::KeyGroups { time }, Part::KeyGroups(indexes))
                if let Some((source, _, segments)) = tables.pop() =>
            {
                Ok(LeafExec::plan(KeyGroupScan { source, time: time.clone(), segments, indexes }))
            }
            (Operation::Scan { wanted, limit, first_rows, partitions }, Part::Rows)
                if let Some((mut source, filter, segments)) = tables.pop() =>
            {
                if let Some(first @ &SerializedFirstRows { count, use_cache, .. }) =
                    first_rows.as_ref()
                {
                    let key = SortExpr::new(decode(&first.expr)?, first.asc, first.nulls_first);
                    source.first_rows = Some(FirstRows { key, count, use_cache });
                }
                let scan = Scan::new(source, filter, segments, wanted.clone(), *limit, state)?;
                Ok(LeafExec::plan(scan.with_partitions(*partitions)))
            }
            _ => bail!(InternalError, "a share does not fit its leaf"),
        }
    }
}

/// The table with only the columns that are `read`, and those that its rows are laid out by.
fn narrowed(table: &TableDef, read: &[ColumnDef]) -> TableDef {
    let read = read.iter().map(|column| column.id);
    let layout = table.partition_by.iter().chain(&table.cluster_by).chain(&table.order_by);
    let kept: HashSet<_> = read.chain(layout.copied()).collect();
    TableDef {
        id: table.id,
        columns: table.columns.iter().filter(|column| kept.contains(&column.id)).cloned().collect(),
        partition_by: table.partition_by,
        cluster_by: table.cluster_by.clone(),
        order_by: table.order_by.clone(),
        indexes: table.indexes.clone(),
        ..TableDef::new(table.name.clone(), "")
    }
}

/// The segment with the bounds of only those columns that `table` has.
fn narrow(segment: &Segment, table: &TableDef) -> Arc<Segment> {
    let bounds = table.columns.iter().filter_map(|column| segment.bounds.get_key_value(&column.id));
    let bounds = bounds.map(|(id, bounds)| (*id, bounds.clone())).collect();
    let (file, deleted) = (segment.file.clone(), segment.deleted.clone());
    Arc::new(Segment { file, deleted, origin: None, bounds, ..*segment })
}
