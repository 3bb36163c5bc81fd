//! A fragment as plain data, from which a worker rebuilds the same [`Splice`].
//!
//! The rebuilt splice has the same cache keys whichever front end sent it.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, Segment};
use skein_storage::scan::{ScanFilter, SegmentTable};

use super::SpliceOptions;
use super::compiled::CompiledFragment;
use super::exec::Splice;
use super::fragment::Fragment;
use super::input::Input;
use super::ops::FragmentOps;
use super::slice::{Slice, SliceBoundary};

/// A fragment without its table, filter and segments, with expressions in the form `E`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SerializedFragment<E> {
    boundary: SliceBoundary,
    ops: FragmentOps<E>,
    thresholds: Vec<i64>,
    has_barrier: bool,
    #[serde(with = "skein_base::types::portable_fields")]
    output: Vec<FieldRef>,
    options: SpliceOptions,
}

type ConvertExpr<'a, E, F> = &'a dyn Fn(&E) -> Result<F>;

impl Splice {
    /// The fragment's table, its filter, and the segments that the filter does not prune.
    pub(crate) fn input(&self) -> (&SegmentTable, &ScanFilter, &[Arc<Segment>]) {
        let Input { source, filter, segments, .. } = self.compiled.fragment.main();
        (source, filter, segments)
    }

    pub(crate) fn columns(&self) -> &[ColumnDef] {
        &self.compiled.columns
    }

    /// Whether a worker can compute the states. It is sent one table, and stored states need only be
    /// read.
    pub(crate) fn is_distributable(&self) -> bool {
        self.state_store.is_none() && self.compiled.fragment.inputs.len() == 1
    }

    /// The fragment in a form that can be sent, with each expression converted by `encode`.
    pub(crate) fn serialize<E>(
        &self,
        encode: ConvertExpr<Expr, E>,
    ) -> Result<SerializedFragment<E>> {
        let CompiledFragment { fragment, output, .. } = &*self.compiled;
        let (boundary, ops) = (fragment.boundary.clone(), fragment.ops.map(encode)?);
        Ok(SerializedFragment {
            boundary,
            ops,
            thresholds: fragment.thresholds.clone(),
            has_barrier: fragment.has_barrier,
            output: output.to_vec(),
            options: self.compiled.options,
        })
    }
}

impl<E> SerializedFragment<E> {
    /// Rebuilds the splice, restricted to `slices`.
    pub(crate) fn to_splice(
        &self,
        source: SegmentTable,
        filter: ScanFilter,
        slices: Vec<Slice>,
        decode: ConvertExpr<E, Expr>,
    ) -> Result<Splice> {
        let segments = slices.iter().flat_map(|slice| &slice.parts).map(|(segment, _)| segment);
        let segments = segments.unique_by(|segment| segment.id).cloned();
        let segments = segments.sorted_by_key(|segment| segment.day).collect();
        let (boundary, ops) = (self.boundary.clone(), self.ops.map(decode)?);
        let inputs = vec![Input { source, filter: Arc::new(filter), segments, key: None }];
        let (thresholds, has_barrier) = (self.thresholds.clone(), self.has_barrier);
        let fragment = Fragment { inputs, ops, thresholds, boundary, has_barrier };
        let output = self.output.clone().into();
        let compiled =
            CompiledFragment::new(fragment, &output, self.options, &ExecutionProps::new())?;
        Ok(Splice::new(compiled, Some(slices)))
    }
}
