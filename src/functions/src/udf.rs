//! What skein's own DataFusion functions are built on.

use std::fmt;
use std::sync::LazyLock;

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The signature of a function whose arguments the binder has already checked.
pub(crate) static ANY_ARGUMENTS: LazyLock<Signature> =
    LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

/// An aggregate that skein defines. Each is listed in the registry.
pub(crate) trait Aggregate: AggregateUDFImpl + Serialize + DeserializeOwned {
    /// Whether the result is the same however the rows are divided and ordered, but for the last
    /// bits of a float. Only then are the aggregate's states computed by slice, cached and merged.
    const IS_MERGEABLE: bool = false;
}

/// A groups accumulator as the accumulator of an aggregate without keys, with the same states. The
/// lock only makes it `Sync`.
pub struct OneGroup<A>(Mutex<A>);

impl<A: GroupsAccumulator> OneGroup<A> {
    pub fn new(mut groups: A, arguments: &[FieldRef]) -> Result<Self> {
        // The group is there even if no row comes.
        let no_rows: Vec<_> =
            arguments.iter().map(|field| new_empty_array(field.data_type())).collect();
        groups.update_batch(&no_rows, &[], None, 1)?;
        Ok(Self(Mutex::new(groups)))
    }
}

impl<A: GroupsAccumulator> Accumulator for OneGroup<A> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.get_mut().update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.get_mut().merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0
            .get_mut()
            .state(EmitTo::All)?
            .iter()
            .map(|state| ScalarValue::try_from_array(state, 0))
            .collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.get_mut().evaluate(EmitTo::All)?, 0)
    }

    fn size(&self) -> usize {
        self.0.lock().size()
    }
}

impl<A> fmt::Debug for OneGroup<A> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("OneGroup")
    }
}
