//! An aggregate that lists the keys or the values of all its rows' tags.
//!
//! Its state for a segment is small and cached, where the segment's distinct tags may be a million.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature};
use hashbrown::HashSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::codec::{json_members, json_unquoted};

use crate::udf::{ANY_ARGUMENTS, Aggregate};

/// Takes `jsonb` objects, and gives a list of texts in no order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DistinctTags {
    Keys,
    Values,
}

impl Aggregate for DistinctTags {
    const IS_MERGEABLE: bool = true;
}

impl AggregateUDFImpl for DistinctTags {
    fn name(&self) -> &str {
        if *self == Self::Keys { "tag_keys" } else { "tag_values" }
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(DataType::Utf8View, true))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(args.name, self.return_type(&[])?, true).into()])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(TagsAccumulator { part: *self, found: HashSet::new(), bytes: 0 }))
    }
}

#[derive(Debug)]
struct TagsAccumulator {
    part: DistinctTags,
    found: HashSet<Box<str>>,
    bytes: usize,
}

impl TagsAccumulator {
    fn add(&mut self, text: &str) {
        self.found.get_or_insert_with(text, |text| {
            self.bytes += text.len() + 2 * size_of::<Box<str>>();
            text.into()
        });
    }
}

impl Accumulator for TagsAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let objects = columns[0].as_string_view().iter().flatten().dedup();
        for (key, value) in objects.filter(|json| json.starts_with('{')).flat_map(json_members) {
            self.add(&json_unquoted(if self.part == DistinctTags::Keys { key } else { value })?);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for texts in states[0].as_list::<i32>().iter().flatten() {
            texts.as_string_view().iter().flatten().for_each(|text| self.add(text));
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let texts = StringViewArray::from_iter_values(&self.found);
        Ok(SingleRowListArrayBuilder::new(Arc::new(texts)).build_list_scalar())
    }

    fn size(&self) -> usize {
        self.bytes
    }
}
