//! `array_agg(x ORDER BY ...)`, on which `string_agg` and `json_agg` are built, with its rows in arrays.
//!
//! DataFusion keeps each value and key of an ordered call as an object of its own, at hundreds of bytes
//! a row. This gathers them by the unordered call, and sorts each group at the end.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt32Array,
};
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, internal_err};
use datafusion::functions_aggregate::array_agg::{ArrayAgg, array_agg_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;
use itertools::Itertools;
use skein_functions::OneGroup;

/// Puts [`OrderedArrayAgg`] in place of an ordered call. To be called after the optimiser.
pub(super) fn substitute(measure: Expr) -> Transformed<Expr> {
    let Expr::AggregateFunction(mut call) = measure.clone().unalias() else {
        return Transformed::no(measure);
    };
    let params = &mut call.params;
    if !call.func.inner().is::<ArrayAgg>() || params.distinct || params.order_by.is_empty() {
        return Transformed::no(measure);
    }
    let keys = std::mem::take(&mut params.order_by);
    let order = keys.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect();
    params.args.extend(keys.into_iter().map(|key| key.expr));
    call.func = Arc::new(OrderedArrayAgg::new(order).into());
    let (relation, name) = measure.qualified_name();
    Transformed::yes(Expr::AggregateFunction(call).alias_qualified(relation, name))
}

/// Takes the value, and then the keys.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct OrderedArrayAgg {
    pub(super) order: Vec<SortOptions>,
    signature: Signature,
}

/// The fields of a row of arguments.
fn row_fields(arguments: &[FieldRef]) -> Fields {
    let field =
        |(at, own): (usize, &FieldRef)| Field::new(at.to_string(), own.data_type().clone(), true);
    arguments.iter().enumerate().map(field).collect()
}

impl OrderedArrayAgg {
    pub(super) fn new(order: Vec<SortOptions>) -> Self {
        Self { order, signature: Signature::variadic_any(Volatility::Immutable) }
    }

    fn gatherer(&self, args: &AccumulatorArgs) -> Result<Gatherer> {
        let fields = row_fields(args.expr_fields);
        let schema = Schema::new(vec![Field::new("row", DataType::Struct(fields.clone()), true)]);
        let call =
            AggregateExprBuilder::new(array_agg_udaf(), vec![Arc::new(Column::new("row", 0))]);
        let rows =
            call.schema(Arc::new(schema)).alias("rows").build()?.create_groups_accumulator()?;
        let DataType::List(element) = args.return_field.data_type().clone() else {
            return internal_err!("array_agg gives no list");
        };
        Ok(Gatherer { rows, fields, element, order: self.order.clone() })
    }
}

impl AggregateUDFImpl for OrderedArrayAgg {
    fn name(&self) -> &str {
        "array_agg"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        array_agg_udaf().return_type(&arguments[..1])
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let rows = DataType::new_list(DataType::Struct(row_fields(args.input_fields)), true);
        Ok(vec![Field::new(format!("{}[rows]", args.name), rows, true).into()])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup::new(self.gatherer(&args)?, args.expr_fields)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.gatherer(&args)?))
    }
}

struct Gatherer {
    rows: Box<dyn GroupsAccumulator>,
    fields: Fields,
    element: FieldRef,
    order: Vec<SortOptions>,
}

impl Gatherer {
    fn rows_of(&self, arguments: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
        Ok([Arc::new(StructArray::try_new(self.fields.clone(), arguments.to_vec(), None)?)])
    }
}

impl GroupsAccumulator for Gatherer {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.rows.update_batch(&self.rows_of(arguments)?, groups, filter, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.rows.merge_batch(states, groups, total)
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.rows.convert_to_state(&self.rows_of(arguments)?, filter)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.rows.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let (_, offsets, rows, nulls) =
            self.rows.evaluate(emit_to)?.as_list::<i32>().clone().into_parts();
        let columns = rows.as_struct().columns();
        let keys = columns[1..].iter().zip(&self.order);
        let keys = keys.map(|(values, &options)| SortColumn {
            values: values.clone(),
            options: Some(options),
        });
        let order = LexicographicalComparator::try_new(&keys.collect_vec())?;
        let mut positions = (0..rows.len() as u32).collect_vec();
        for (&start, &end) in offsets.iter().tuple_windows() {
            positions[start as usize..end as usize]
                .sort_by(|&a, &b| order.compare(a as usize, b as usize));
        }
        let values = take(&columns[0], &UInt32Array::from(positions), None)?;
        Ok(Arc::new(ListArray::try_new(self.element.clone(), offsets, values, nulls)?))
    }

    fn size(&self) -> usize {
        self.rows.size()
    }
}
