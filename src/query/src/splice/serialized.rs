//! A fragment as plain data, from which a worker rebuilds its share of the same leaf.
//!
//! The rebuilt leaf has the same cache keys whichever front end sent it.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{AggregateUDF, Expr};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;
use skein_base::exec::LeafExec;
use skein_catalog::{ColumnDef, Segment};
use skein_storage::columnar::HashRange;
use skein_storage::scan::{ScanFilter, SegmentTable};

use super::SpliceOptions;
use super::by_key::SpliceByKey;
use super::compiled::CompiledFragment;
use super::count_distinct::CountDistinct;
use super::exec::Splice;
use super::fragment::Fragment;
use super::input::Input;
use super::key_group_scan::KeyGroupScan;
use super::ops::FragmentOps;
use super::ordered_array_agg::OrderedArrayAgg;
use super::seams::Seams;
use super::slice::{Slice, SliceBoundary};

/// What a leaf reads of one table.
pub(crate) struct TableRead<'a> {
    pub(crate) source: &'a SegmentTable,
    pub(crate) filter: &'a ScanFilter,
    /// Those that the filter does not prune.
    pub(crate) segments: &'a [Arc<Segment>],
    pub(crate) columns: Vec<ColumnDef>,
}

/// A leaf whose states workers can compute.
pub(crate) struct FragmentLeaf {
    compiled: Arc<CompiledFragment>,
    /// `None` if the fragment is divided by key.
    splice: Option<Arc<Splice>>,
}

/// The part of a fragment that one worker computes.
#[derive(Serialize, Deserialize)]
pub(crate) enum FragmentShare {
    Slices(Vec<Slice>),
    Keys(HashRange),
}

/// A fragment without its tables, filters and segments, with expressions in the form `E`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SerializedFragment<E> {
    /// One for each input.
    keys: Vec<Option<ColumnDef>>,
    boundary: SliceBoundary,
    ops: FragmentOps<E>,
    thresholds: Vec<i64>,
    has_barrier: bool,
    #[serde(with = "skein_base::types::portable_fields")]
    output: Vec<FieldRef>,
    options: SpliceOptions,
    partitions: usize,
}

type ConvertExpr<'a, E, F> = &'a dyn Fn(&E) -> Result<F>;

impl FragmentLeaf {
    /// `None` for the states of a materialized view, which need only be read.
    pub(crate) fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        let splice = LeafExec::<Splice>::of(node).cloned();
        let compiled = match &splice {
            Some(splice) => splice.compiled.clone(),
            None => LeafExec::<SpliceByKey>::of(node)?.compiled.clone(),
        };
        compiled.options.distribution.map(|_| Self { compiled, splice })
    }

    /// The main table, and then those that are joined to it.
    pub(crate) fn reads(&self) -> Vec<TableRead<'_>> {
        let inputs = self.compiled.fragment.inputs.iter().enumerate();
        let reads = inputs.map(|(at, Input { source, filter, segments, .. })| {
            let columns = self.compiled.pipeline(at).input.stored_columns();
            TableRead { source, filter, segments, columns }
        });
        reads.collect()
    }

    pub(crate) fn is_for_workers(&self) -> bool {
        self.compiled.is_for_workers()
    }

    pub(crate) fn is_divided_by_key(&self) -> bool {
        self.splice.is_none()
    }

    /// What finds the seams, if the slices have any.
    pub(crate) fn key_group_scan(&self) -> Option<KeyGroupScan> {
        let SliceBoundary::BetweenKeyGroups(time) = self.compiled.fragment.boundary.clone() else {
            return None;
        };
        let Input { source, segments, .. } = self.compiled.fragment.main().clone();
        Some(KeyGroupScan { source, time, segments, indexes: Vec::new() })
    }

    pub(crate) async fn slices(&self, seams: Option<Arc<Seams>>) -> Result<Vec<Slice>> {
        match &self.splice {
            Some(splice) => splice.slices(seams).await,
            None => Ok(Vec::new()),
        }
    }

    /// The fragment in a form that can be sent, with each expression converted by `encode`.
    pub(crate) fn serialize<E>(
        &self,
        encode: ConvertExpr<Expr, E>,
    ) -> Result<SerializedFragment<E>> {
        let CompiledFragment { fragment, output, .. } = &*self.compiled;
        Ok(SerializedFragment {
            keys: fragment.inputs.iter().map(|input| input.key.clone()).collect(),
            boundary: fragment.boundary.clone(),
            ops: fragment.ops.map(encode)?,
            thresholds: fragment.thresholds.clone(),
            has_barrier: fragment.has_barrier,
            output: output.to_vec(),
            options: self.compiled.options,
            partitions: self.compiled.partitions(),
        })
    }
}

impl<E> SerializedFragment<E> {
    /// The leaf that computes a `share` of the fragment. Slices bring the main table's segments.
    pub(crate) fn to_plan(
        &self,
        tables: Vec<(SegmentTable, ScanFilter, Vec<Arc<Segment>>)>,
        share: FragmentShare,
        decode: ConvertExpr<E, Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let inputs = tables.into_iter().zip(self.keys.clone());
        let mut inputs = inputs
            .map(|((source, filter, segments), key)| Input {
                source,
                filter: filter.into(),
                segments,
                key,
            })
            .collect_vec();
        if let FragmentShare::Slices(slices) = &share {
            let segments = slices.iter().flat_map(|slice| &slice.parts).map(|(segment, _)| segment);
            let segments = segments.unique_by(|segment| segment.id).cloned();
            inputs[0].segments = segments.sorted_by_key(|segment| segment.day).collect();
        }
        let fragment = Fragment {
            memory_limit: inputs[0].source.reader.memory().limit(),
            inputs,
            ops: self.ops.map(decode)?,
            thresholds: self.thresholds.clone(),
            boundary: self.boundary.clone(),
            has_barrier: self.has_barrier,
        };
        let (output, partitions) = (self.output.clone().into(), self.partitions);
        let compiled =
            CompiledFragment::new(fragment, &output, self.options, &ExecutionProps::new())?;
        Ok(match share {
            FragmentShare::Slices(own) => {
                LeafExec::plan(Splice::new(compiled, Some(own), partitions))
            }
            FragmentShare::Keys(own) => {
                LeafExec::plan(SpliceByKey::new(compiled, own, partitions)?)
            }
        })
    }
}

/// An aggregate that the planner puts in place of one of DataFusion's, under the same name.
#[derive(Serialize, Deserialize)]
pub(crate) enum Substitute {
    CountDistinct,
    /// For each key, whether it descends and whether its NULLs come first.
    OrderedArrayAgg(Vec<(bool, bool)>),
}

impl Substitute {
    pub(crate) fn of(function: &AggregateUDF) -> Option<Self> {
        let Some(OrderedArrayAgg { order, .. }) = function.inner().downcast_ref() else {
            return function.inner().is::<CountDistinct>().then_some(Self::CountDistinct);
        };
        Some(Self::OrderedArrayAgg(
            order.iter().map(|key| (key.descending, key.nulls_first)).collect(),
        ))
    }

    pub(crate) fn into_aggregate(self) -> AggregateUDF {
        let options = |(descending, nulls_first)| SortOptions::new(descending, nulls_first);
        match self {
            Self::CountDistinct => CountDistinct::default().into(),
            Self::OrderedArrayAgg(order) => {
                OrderedArrayAgg::new(order.into_iter().map(options).collect()).into()
            }
        }
    }
}
