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
use skein_storage::columnar::WindowOutput;
use skein_storage::scan::{ScanFilter, SegmentTable};

use super::SpliceOptions;
use super::compiled::CompiledFragment;
use super::exec::Splice;
use super::fragment::{Fragment, FragmentOps, Grouping, Regrouping, RegroupingOp};
use super::slice::{Slice, SliceBoundary};

/// A fragment without its table, filter and segments, with expressions in the form `E`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SerializedFragment<E> {
    boundary: SliceBoundary,
    ops: FragmentOps<E>,
    has_barrier: bool,
    #[serde(with = "skein_base::types::portable_fields")]
    output: Vec<FieldRef>,
    options: SpliceOptions,
}

type ConvertExpr<'a, E, F> = &'a dyn Fn(&E) -> Result<F>;

impl Splice {
    /// The fragment's table, its filter, and the segments that the filter does not prune.
    pub(crate) fn input(&self) -> (&SegmentTable, &ScanFilter, &[Arc<Segment>]) {
        let Fragment { source, filter, segments, .. } = &self.compiled.fragment;
        (source, filter, segments)
    }

    pub(crate) fn columns(&self) -> &[ColumnDef] {
        &self.compiled.columns
    }

    /// Whether the states are in a state store, and so need only be read.
    pub(crate) fn has_state_store(&self) -> bool {
        self.state_store.is_some()
    }

    /// The fragment in a form that can be sent, with each expression converted by `encode`.
    pub(crate) fn serialize<E>(
        &self,
        encode: ConvertExpr<Expr, E>,
    ) -> Result<SerializedFragment<E>> {
        let CompiledFragment { fragment, output, .. } = &*self.compiled;
        let (boundary, ops) = (fragment.boundary.clone(), fragment.ops.convert(encode)?);
        Ok(SerializedFragment {
            boundary,
            ops,
            has_barrier: fragment.has_barrier,
            output: output.to_vec(),
            options: self.options,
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
        let (boundary, ops) = (self.boundary.clone(), self.ops.convert(decode)?);
        let fragment =
            Fragment { source, filter, segments, boundary, ops, has_barrier: self.has_barrier };
        let compiled =
            CompiledFragment::new(fragment, &self.output.clone().into(), &ExecutionProps::new())?;
        Ok(Splice::new(Arc::new(compiled), self.options, Some(slices)))
    }
}

impl<E> FragmentOps<E> {
    fn convert<F>(&self, convert: ConvertExpr<E, F>) -> Result<FragmentOps<F>> {
        let all = |exprs: &[E]| exprs.iter().map(convert).collect::<Result<Vec<_>>>();
        let grouping = |Grouping { keys, measures }: &Grouping<E>| -> Result<_> {
            Ok(Grouping { keys: all(keys)?, measures: all(measures)? })
        };
        let output = |output: &WindowOutput<E>| match output {
            WindowOutput::Shifted(value, by) => Ok(WindowOutput::Shifted(convert(value)?, *by)),
            WindowOutput::RowNumber => Ok(WindowOutput::RowNumber),
        };
        let regrouping =
            |Regrouping { operation, fields, conditions }: &Regrouping<E>| -> Result<_> {
                let operation = match operation {
                    RegroupingOp::Aggregate(inner) => RegroupingOp::Aggregate(grouping(inner)?),
                    RegroupingOp::Window { partition_by, order_by, outputs } => {
                        RegroupingOp::Window {
                            partition_by: all(partition_by)?,
                            order_by: all(order_by)?,
                            outputs: outputs.iter().map(output).collect::<Result<_>>()?,
                        }
                    }
                };
                Ok(Regrouping { operation, fields: fields.clone(), conditions: all(conditions)? })
            };
        Ok(FragmentOps {
            regrouping: self.regrouping.as_ref().map(regrouping).transpose()?,
            grouping: grouping(&self.grouping)?,
        })
    }
}
