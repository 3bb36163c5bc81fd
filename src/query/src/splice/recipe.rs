//! A splice as plain data, from which another process makes the same one.
//!
//! It has the same cache keys there, whichever front end sent it.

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
use super::exec::Splice;
use super::fragment::{Fragment, Grouping, Operation, Regrouping, Steps};
use super::program::Program;
use super::slice::{Cut, Slice};

/// What is done with the rows that pass the filter, with expressions in the form `E`.
#[derive(Serialize, Deserialize)]
pub struct SerializedFragment<E> {
    cut: Cut,
    steps: Steps<E>,
    #[serde(with = "skein_base::types::portable_fields")]
    output: Vec<FieldRef>,
    options: SpliceOptions,
}

type Convert<'a, E, F> = &'a dyn Fn(&E) -> Result<F>;

impl Splice {
    /// Its table, its filter and the segments that the filter leaves.
    pub fn input(&self) -> (&SegmentTable, &ScanFilter, &[Arc<Segment>]) {
        let Fragment { source, filter, segments, .. } = &self.program.fragment;
        (source, filter, segments)
    }

    pub fn columns(&self) -> &[ColumnDef] {
        &self.program.columns
    }

    /// Whether its states are on the store, and need only be read.
    pub fn is_shelved(&self) -> bool {
        self.state_store.is_some()
    }

    pub fn recipe<E>(&self, pack: Convert<Expr, E>) -> Result<SerializedFragment<E>> {
        let Program { fragment, output, .. } = &*self.program;
        let (cut, steps) = (fragment.cut.clone(), fragment.steps.convert(pack)?);
        Ok(SerializedFragment { cut, steps, output: output.to_vec(), options: self.options })
    }
}

impl<E> SerializedFragment<E> {
    /// The splice of just these `slices`.
    pub fn splice(
        &self,
        source: SegmentTable,
        filter: ScanFilter,
        slices: Vec<Slice>,
        unpack: Convert<E, Expr>,
    ) -> Result<Splice> {
        let segments = slices.iter().flat_map(|slice| &slice.parts).map(|(segment, _)| segment);
        let segments = segments.unique_by(|segment| segment.id).cloned();
        let segments = segments.sorted_by_key(|segment| segment.day).collect();
        let (cut, steps) = (self.cut.clone(), self.steps.convert(unpack)?);
        let fragment = Fragment { source, filter, segments, cut, steps };
        let program = Program::new(fragment, &self.output.clone().into(), &ExecutionProps::new())?;
        Ok(Splice::new(Arc::new(program), self.options, Some(slices)))
    }
}

impl<E> Steps<E> {
    fn convert<F>(&self, convert: Convert<E, F>) -> Result<Steps<F>> {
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
                    Operation::Aggregate(inner) => Operation::Aggregate(grouping(inner)?),
                    Operation::Window { partition_by, order_by, outputs } => Operation::Window {
                        partition_by: all(partition_by)?,
                        order_by: all(order_by)?,
                        outputs: outputs.iter().map(output).collect::<Result<_>>()?,
                    },
                };
                Ok(Regrouping { operation, fields: fields.clone(), conditions: all(conditions)? })
            };
        Ok(Steps {
            regrouping: self.regrouping.as_ref().map(regrouping).transpose()?,
            grouping: grouping(&self.grouping)?,
        })
    }
}
