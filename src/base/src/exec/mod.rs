//! Building blocks for the plan nodes that the layers above define.

mod barrier;
mod leaf;
mod project_set;
mod spill_buffer;

use datafusion::arrow::datatypes::Schema;

pub use barrier::SecurityBarrier;
pub use leaf::{Leaf, LeafExec};
pub use project_set::{ProjectSet, ProjectSetExec, ProjectSetPlanner, Set, SetFunction, SetReader};
pub use spill_buffer::{SpillBuffer, SpillTable};

/// The positions of the columns that a scan is asked for.
pub fn projected(projection: Option<&Vec<usize>>, schema: &Schema) -> Vec<usize> {
    projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect())
}
