//! Several values as one: a record, and a key that is equal where they are not distinct.

use std::sync::Arc;

use datafusion::arrow::array::{BinaryArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use super::Typed;
use crate::pg_type::PgType;

/// A record of these fields.
pub(crate) fn row(fields: Vec<(String, Typed)>) -> Typed {
    let (names, exprs) = fields.into_iter().map(|(name, v)| (v.ty.field(name), v.expr)).unzip();
    let function = Row { fields: names, signature: Signature::variadic_any(Volatility::Immutable) };
    Typed { expr: ScalarUDF::new_from_impl(function).call(exprs), ty: PgType::Record }
}

/// The fields of a record that is built in place.
pub(crate) fn row_fields(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == "row" => Some(&call.args),
        _ => None,
    }
}

/// Bytes that are never NULL, so that a plain equality join on them matches NULL with NULL.
pub(crate) fn row_key(values: Vec<Expr>) -> Expr {
    if values.is_empty() {
        return lit(true);
    }
    ScalarUDF::new_from_impl(RowKey(Signature::variadic_any(Volatility::Immutable))).call(values)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Row {
    fields: Vec<Field>,
    signature: Signature,
}

impl Row {
    fn fields_of<'a>(&self, types: impl Iterator<Item = &'a DataType>) -> Fields {
        self.fields.iter().zip(types).map(|(f, ty)| f.clone().with_data_type(ty.clone())).collect()
    }
}

impl ScalarUDFImpl for Row {
    fn name(&self) -> &str {
        "row"
    }

    fn signature(&self) -> &Signature {
        &self.signature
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

#[derive(Debug, PartialEq, Eq, Hash)]
struct RowKey(Signature);

impl ScalarUDFImpl for RowKey {
    fn name(&self) -> &str {
        "row key"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.iter().map(|arg| arg.to_array(call.number_rows));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let keys: BinaryArray =
            RowConverter::new(fields.collect())?.convert_columns(&columns)?.try_into_binary()?;
        Ok(ColumnarValue::Array(Arc::new(keys)))
    }
}
