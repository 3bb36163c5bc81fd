//! Functions that pack several values into one: records, and keys for `IS NOT DISTINCT FROM`.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BinaryArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, lit,
};
use serde::{Deserialize, Serialize};
use skein_base::error::bail;
use skein_base::types::PgType;

use super::Typed;
use crate::udf::ANY_ARGUMENTS;

/// A record of these fields.
pub fn row(fields: Vec<(String, Typed)>) -> Typed {
    let split = |(name, value): (String, Typed)| (Arc::new(value.ty.field(name)), value.expr);
    let (fields, exprs) = fields.into_iter().map(split).unzip();
    Typed { expr: ScalarUDF::new_from_impl(Row { fields }).call(exprs), ty: PgType::Record }
}

/// Encodes values as bytes that are never NULL, so that an equality join matches NULL with NULL.
pub fn row_key(values: Vec<Expr>) -> Expr {
    if values.is_empty() {
        return lit(true);
    }
    ScalarUDF::new_from_impl(RowKey).call(values)
}

/// A scalar subquery's value, from a record of its first value and its number of rows.
pub fn only_row(counted: Expr) -> Expr {
    ScalarUDF::new_from_impl(OnlyRow).call(vec![counted])
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Row {
    #[serde(with = "skein_base::types::portable_fields")]
    fields: Vec<FieldRef>,
}

impl Row {
    fn fields_of<'a>(&self, types: impl Iterator<Item = &'a DataType>) -> Fields {
        let typed = self.fields.iter().zip(types);
        typed.map(|(field, ty)| Field::clone(field).with_data_type(ty.clone())).collect()
    }
}

impl ScalarUDFImpl for Row {
    fn name(&self) -> &str {
        "row"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(DataType::Struct(self.fields_of(types.iter())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.iter().map(|arg| arg.to_array(call.number_rows));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let fields = self.fields_of(columns.iter().map(|column| column.data_type()));
        Ok(ColumnarValue::Array(Arc::new(StructArray::try_new(fields, columns, None)?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RowKey;

impl ScalarUDFImpl for RowKey {
    fn name(&self) -> &str {
        "row key"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.iter().map(|arg| arg.to_array(call.number_rows));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let columns: Vec<_> = columns.iter().map(normalize_float_zero).collect();
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let keys: BinaryArray =
            RowConverter::new(fields.collect())?.convert_columns(&columns)?.try_into_binary()?;
        Ok(ColumnarValue::Array(Arc::new(keys)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct OnlyRow;

impl ScalarUDFImpl for OnlyRow {
    fn name(&self) -> &str {
        "only row"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types {
            [DataType::Struct(fields)] => Ok(fields[0].data_type().clone()),
            _ => bail!(InternalError, "a subquery's row count is missing"),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let counted = call.args[0].to_array(call.number_rows)?;
        let (value, rows) = (counted.as_struct().column(0), counted.as_struct().column(1));
        if rows.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
            bail!(
                CardinalityViolation,
                "more than one row returned by a subquery used as an expression"
            );
        }
        Ok(ColumnarValue::Array(Arc::clone(value)))
    }
}
