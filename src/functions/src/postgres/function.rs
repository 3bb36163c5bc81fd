//! One overload of a built-in function, and a call of it as DataFusion sees it.

use std::hash::{Hash, Hasher};

use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use skein_base::codec::Zone;
use skein_base::error::Result;
use skein_base::types::PgType;

use super::kernel::KernelCall;

/// An expression and its SQL type, which determines its Arrow type.
#[derive(Clone, Debug)]
pub struct Typed {
    pub expr: Expr,
    pub ty: PgType,
}

impl Typed {
    pub fn literal(value: ScalarValue, ty: PgType) -> Self {
        Self { expr: Expr::Literal(value, None), ty }
    }

    pub fn null(ty: PgType) -> Self {
        Self::literal(ScalarValue::try_from(ty.data_type()).unwrap_or(ScalarValue::Null), ty)
    }

    /// A quoted literal.
    pub fn unknown(text: &str) -> Self {
        Self { ty: PgType::Unknown, ..Self::from(text) }
    }

    pub fn as_literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn as_text(&self) -> Option<&str> {
        self.as_literal()?.try_as_str()?
    }
}

macro_rules! literals {
    ($($native:ty => $scalar:ident, $ty:ident;)+) => {$(
        impl From<$native> for Typed {
            fn from(value: $native) -> Self {
                Self::literal(ScalarValue::$scalar(Some(value.into())), PgType::$ty)
            }
        }
    )+};
}

literals! {
    bool => Boolean, Bool;
    i32 => Int32, Int4;
    i64 => Int64, Int8;
    f64 => Float64, Float8;
    &str => Utf8View, Text;
}

/// The type that a parameter accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    Is(PgType),
    Any,
    /// `Element` and `Array` parameters share one element type throughout a call.
    Element,
    Array,
}

/// A function's return type: fixed, or computed from its arguments.
#[derive(Clone, Copy, Debug)]
pub(super) enum Returns {
    Is(PgType),
    By(fn(&[Typed]) -> PgType),
}

type Kernel = fn(&KernelCall) -> Result<ArrayRef>;

/// A faster kernel for common arguments, which gives `None` for others.
type FastPath = fn(&KernelCall) -> Option<ArrayRef>;

/// For `f(args) = result`, the argument that varies and the range of it that gives that result.
type Preimage = fn(&Builtin, &[Expr], &ScalarValue) -> Option<(Expr, ScalarValue, ScalarValue)>;

/// Rewrites a call as a cheaper expression of the same value, if there is one.
type Simplifier = fn(&Builtin, &[Expr]) -> Option<Expr>;

/// One overload of a built-in function or operator.
#[derive(Debug)]
pub struct Function {
    pub(super) name: &'static str,
    pub params: &'static [Param],
    pub volatility: Volatility,
    returns: Returns,
    kernel: Kernel,
    fast_path: Option<FastPath>,
    /// The last parameter may be given any number of times.
    is_variadic: bool,
    /// Any NULL argument makes the result NULL.
    is_strict: bool,
    preimage: Option<Preimage>,
    simplifier: Option<Simplifier>,
}

impl Function {
    pub(super) const fn new(
        name: &'static str,
        params: &'static [Param],
        returns: Returns,
        kernel: Kernel,
    ) -> Self {
        Self {
            name,
            params,
            volatility: Volatility::Immutable,
            returns,
            kernel,
            fast_path: None,
            is_variadic: false,
            is_strict: true,
            preimage: None,
            simplifier: None,
        }
    }

    pub(super) const fn returning(self, rule: fn(&[Typed]) -> PgType) -> Self {
        Self { returns: Returns::By(rule), ..self }
    }

    pub(super) const fn fast_path(self, kernel: FastPath) -> Self {
        Self { fast_path: Some(kernel), ..self }
    }

    pub(super) const fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    pub(super) const fn non_strict(self) -> Self {
        Self { is_strict: false, ..self }
    }

    pub(super) const fn volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    pub(super) const fn preimage(self, preimage: Preimage) -> Self {
        Self { preimage: Some(preimage), ..self }
    }

    pub(super) const fn simplifier(self, simplifier: Simplifier) -> Self {
        Self { simplifier: Some(simplifier), ..self }
    }

    /// Whether the function can be called with `count` arguments.
    pub fn takes(&self, count: usize) -> bool {
        count == self.params.len() || self.is_variadic && count + 1 >= self.params.len()
    }

    pub fn param(&self, index: usize) -> Param {
        self.params.get(index).or(self.params.last()).copied().unwrap_or(Param::Any)
    }

    /// A call with arguments that already have the parameters' types.
    pub fn call(&'static self, args: Vec<Typed>, zone: Zone) -> Typed {
        let returns = match self.returns {
            Returns::Is(ty) => ty,
            Returns::By(rule) => rule(&args),
        };
        self.call_as(args, returns, zone)
    }

    /// A call with the given return type. A constant call is evaluated at once. If that fails the
    /// call is left in the plan, which may never reach it.
    pub(super) fn call_as(&'static self, args: Vec<Typed>, returns: PgType, zone: Zone) -> Typed {
        let (exprs, types): (Vec<_>, _) = args.into_iter().map(|arg| (arg.expr, arg.ty)).unzip();
        let builtin = Builtin::new(self, types, returns, zone);
        let constant = |expr: &Expr| expr.as_literal().cloned().map(ColumnarValue::Scalar);
        if self.volatility == Volatility::Immutable
            && let Some(constants) = exprs.iter().map(constant).collect()
            && let Ok(ColumnarValue::Scalar(value)) = builtin.invoke(constants, 1)
        {
            return Typed::literal(value, returns);
        }
        Typed { expr: ScalarUDF::new_from_impl(builtin).call(exprs), ty: returns }
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.params) == (other.name, other.params)
    }
}

impl Eq for Function {}

impl Function {
    fn overload_id(&self) -> String {
        format!("{}{:?}", self.name, self.params)
    }
}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// A function at particular types and in a particular zone: all that its result depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Builtin {
    pub(super) function: &'static Function,
    pub(super) types: Vec<PgType>,
    pub(super) returns: PgType,
    pub(super) zone: Zone,
    signature: Signature,
}

/// A function is serialized as its name and parameters, so a worker that lacks it cannot take another
/// for it.
impl Serialize for Builtin {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (self.function.overload_id(), &self.types, self.returns, self.zone).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Builtin {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (id, types, returns, zone): (String, _, _, _) = Deserialize::deserialize(from)?;
        let function = super::every_function()
            .find(|function| id.starts_with(function.name) && function.overload_id() == id);
        let function = function.ok_or_else(|| de::Error::custom("no such function"))?;
        Ok(Self::new(function, types, returns, zone))
    }
}

impl Builtin {
    fn new(function: &'static Function, types: Vec<PgType>, returns: PgType, zone: Zone) -> Self {
        let accepted =
            if types.is_empty() { TypeSignature::Nullary } else { TypeSignature::Any(types.len()) };
        let signature = Signature::new(accepted, function.volatility);
        Self { function, types, returns, zone, signature }
    }

    pub(super) fn of(call: &ScalarFunction) -> Option<&Self> {
        (call.func.inner().as_ref() as &dyn std::any::Any).downcast_ref()
    }

    fn invoke(&self, values: Vec<ColumnarValue>, rows: usize) -> Result<ColumnarValue> {
        let is_constant = self.function.volatility == Volatility::Immutable
            && values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { rows };
        let (mut args, mut nulls) = (Vec::with_capacity(values.len()), None);
        for (value, ty) in values.into_iter().zip(&self.types) {
            let mut array = match value {
                ColumnarValue::Array(array) => array,
                ColumnarValue::Scalar(scalar) => scalar.to_array()?,
            };
            if !ty.has_records() && !array.data_type().equals_datatype(&ty.data_type()) {
                array = cast(&array, &ty.data_type())?;
            }
            if self.function.is_strict && array.null_count() > 0 {
                let own = if array.len() == rows {
                    array.logical_nulls()
                } else {
                    Some(NullBuffer::new_null(rows))
                };
                nulls = NullBuffer::union(nulls.as_ref(), own.as_ref());
            }
            args.push(array);
        }
        let result = match nulls {
            Some(nulls) if nulls.null_count() == rows => {
                new_null_array(&self.returns.data_type(), rows)
            }
            _ => {
                let (types, returns, zone) = (&self.types[..], self.returns, self.zone);
                let call = KernelCall { args, types, returns, zone, rows, nulls };
                let fast = self.function.fast_path.and_then(|kernel| kernel(&call));
                fast.map_or_else(|| (self.function.kernel)(&call), Ok)?
            }
        };
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

/// Whether this is a call that fails on some ordinary values, as division does on zero.
pub fn is_fallible(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    if call.name() == "only row" {
        return true;
    }
    match Builtin::of(call).map(|builtin| builtin.function.name) {
        Some("/" | "%") => call.args[1].as_literal().is_none(),
        Some("to_date" | "to_timestamp" | "to_number") => call.args.len() == 2,
        Some("parse" | "json scalar" | "ln" | "log" | "sqrt" | "jsonb_array_length") => true,
        _ => false,
    }
}

/// The deepest argument that is spelled out in a call's schema name.
const MAX_NAMED_DEPTH: usize = 12;

fn is_deeper_than(expr: &Expr, depth: usize) -> bool {
    let Some(depth) = depth.checked_sub(1) else { return true };
    let search = expr.apply_children(|child| {
        Ok(if is_deeper_than(child, depth) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    matches!(search, Ok(TreeNodeRecursion::Stop))
}

impl ScalarUDFImpl for Builtin {
    fn name(&self) -> &str {
        self.function.name
    }

    /// Abbreviates deep arguments. DataFusion names every part of an expression whenever it asks
    /// for a type, so full names would make a deep expression take minutes to plan.
    fn schema_name(&self, args: &[Expr]) -> common::Result<String> {
        if args.iter().any(|arg| is_deeper_than(arg, MAX_NAMED_DEPTH)) {
            return Ok(format!("{}(..)", self.name()));
        }
        Ok(format!("{}({})", self.name(), args.iter().map(Expr::schema_name).join(",")))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> common::Result<DataType> {
        Ok(self.returns.data_type())
    }

    fn is_strict(&self) -> bool {
        self.function.is_strict && !self.types.is_empty()
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> common::Result<ColumnarValue> {
        Ok(self.invoke(args.args, args.number_rows)?)
    }

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> common::Result<ExprSimplifyResult> {
        Ok(match self.function.simplifier.and_then(|simplifier| simplifier(self, &args)) {
            Some(cheaper) => ExprSimplifyResult::Simplified(cheaper),
            None => ExprSimplifyResult::Original(args),
        })
    }

    fn preimage(
        &self,
        args: &[Expr],
        result: &Expr,
        _: &SimplifyContext,
    ) -> common::Result<PreimageResult> {
        let known = self.function.preimage.zip(result.as_literal());
        Ok(match known.and_then(|(preimage, result)| preimage(self, args, result)) {
            Some((expr, low, high)) => {
                PreimageResult::Range { expr, interval: Box::new(Interval::try_new(low, high)?) }
            }
            None => PreimageResult::None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_reads_back_the_same_overload_or_none() {
        for function in crate::postgres::every_function() {
            let sent = Builtin::new(function, Vec::new(), PgType::Text, Zone::UTC);
            let text = serde_json::to_string(&sent).unwrap();
            let read: Builtin = serde_json::from_str(&text).unwrap();
            assert!(std::ptr::eq(read.function, function), "{text}");
            assert!(serde_json::from_str::<Builtin>(&text.replacen('"', "\"newer ", 1)).is_err());
        }
    }
}
