//! The scalar functions for metric rows, such as `divide` and `alias`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::kernels::{alias, are_tags, divide};
use super::tags::Tags;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ScalarKind {
    Absolute,
    Alias,
    Difference,
    Divide,
    IsTags,
    Product,
}

pub(crate) fn scalars() -> Vec<ScalarUDF> {
    use DataType::{Boolean, Float64, Utf8View};
    let function = |name, kind, arguments, result| {
        let signature = Signature::exact(arguments, Volatility::Immutable);
        ScalarUDF::from(RowFunction { name, kind, signature, result })
    };
    vec![
        function("absolute", ScalarKind::Absolute, vec![Float64], Float64),
        function("alias", ScalarKind::Alias, vec![Utf8View; 2], Utf8View),
        function("difference", ScalarKind::Difference, vec![Float64; 2], Float64),
        function("divide", ScalarKind::Divide, vec![Float64; 2], Float64),
        function("is_tags", ScalarKind::IsTags, vec![Utf8View], Boolean),
        function("multiply", ScalarKind::Product, vec![Float64; 2], Float64),
        function("scale", ScalarKind::Product, vec![Float64; 2], Float64),
    ]
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct RowFunction {
    name: &'static str,
    kind: ScalarKind,
    signature: Signature,
    result: DataType,
}

impl ScalarUDFImpl for RowFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let args = call.args.into_iter().map(|argument| argument.into_array(call.number_rows));
        let args = args.collect::<Result<Vec<_>>>()?;
        let floats = |index: usize| args[index].as_primitive::<Float64Type>();
        let texts = |index: usize| args[index].as_string_view();
        let pairwise = |operation: fn(f64, f64) -> Option<f64>| -> ArrayRef {
            let pairs = floats(0).iter().zip(floats(1));
            Arc::new(pairs.map(|(a, b)| operation(a?, b?)).collect::<Float64Array>())
        };
        let result = match self.kind {
            ScalarKind::Absolute => Arc::new(floats(0).unary::<_, Float64Type>(f64::abs)),
            ScalarKind::Difference => pairwise(|a, b| Some(a - b)),
            ScalarKind::Divide => pairwise(divide),
            ScalarKind::Product => pairwise(|a, b| Some(a * b)),
            ScalarKind::IsTags => Arc::new(are_tags(texts(0))),
            ScalarKind::Alias => {
                let rows = texts(0).iter().zip(texts(1)).map(|(tags, text)| tags.zip(text));
                let name = |(tags, template)| Tags::parse(tags).map(|tags| alias(&tags, template));
                let names = rows.map(|row| row.map(name).transpose());
                Arc::new(names.collect::<Result<StringViewArray, _>>()?)
            }
        };
        Ok(ColumnarValue::Array(result))
    }
}
