//! The functions that read the session or the catalog.
//!
//! These functions run over few rows, so each is written for one row of text arguments, and all
//! share one UDF implementation.

mod activity;
mod catalog;
mod definitions;
mod objects;
mod privileges;
mod sequences;
mod session;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use skein_base::codec::{self, ColumnBuilder};
use skein_base::error::Result;
use skein_base::types::PgType;
use skein_planner::binder::{Binder, Coercion, Typed, is_castable};

use super::table::{Cell, numeric_form};
use crate::environment::Environment;
use crate::environment::inventory::Inventory;

/// A parameter type that accepts an object's name as text, or its oid.
const NAME_OR_OID: PgType = PgType::Unknown;

/// Computes one row's result in PostgreSQL's text format. `None` is NULL.
type FunctionImpl = fn(&FunctionCall) -> Result<Option<String>>;

#[derive(Clone, Copy)]
enum Body {
    Row(FunctionImpl),
    /// Computes the results of this many rows together.
    Batch(fn(&FunctionCall, usize) -> Result<ArrayRef>),
}

#[derive(Clone, Copy)]
struct Function {
    name: &'static str,
    parameters: &'static [PgType],
    /// How many of the last parameters may be left out.
    optional: usize,
    returns: PgType,
    /// Whether a NULL argument gives NULL without a call.
    strict: bool,
    volatility: Volatility,
    body: Body,
}

const fn function(
    name: &'static str,
    parameters: &'static [PgType],
    returns: PgType,
    body: FunctionImpl,
) -> Function {
    Function::new(name, parameters, returns, Body::Row(body))
}

impl Function {
    const fn new(
        name: &'static str,
        parameters: &'static [PgType],
        returns: PgType,
        body: Body,
    ) -> Self {
        let volatility = Volatility::Stable;
        Self { name, parameters, optional: 0, returns, strict: true, volatility, body }
    }

    const fn optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    const fn non_strict(self) -> Self {
        Self { strict: false, ..self }
    }

    const fn volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    fn takes(&self, args: &[Typed]) -> bool {
        let converts = |(arg, &parameter): (&Typed, _)| {
            let (ty, coercion) = conversion(arg, parameter);
            is_castable(arg.ty, ty, coercion)
        };
        (self.parameters.len() - self.optional..=self.parameters.len()).contains(&args.len())
            && args.iter().zip(self.parameters).all(converts)
    }

    fn apply(self, environment: &Arc<Environment>, args: Vec<Typed>) -> Typed {
        let is_nullary = args.is_empty();
        let (exprs, types) = args.into_iter().map(|arg| (arg.expr, arg.ty)).unzip();
        let signature = if is_nullary {
            Signature::nullary(self.volatility)
        } else {
            Signature::variadic_any(self.volatility)
        };
        let udf = SystemUdf { function: self, types, signature, environment: environment.clone() };
        Typed { expr: ScalarUDF::new_from_impl(udf).call(exprs), ty: self.returns }
    }
}

/// The type as which an argument is passed, and by what kind of cast.
fn conversion(arg: &Typed, parameter: PgType) -> (PgType, Coercion) {
    match parameter {
        NAME_OR_OID if arg.ty == PgType::Unknown || arg.ty.is_string() => {
            (PgType::Text, Coercion::Implicit)
        }
        NAME_OR_OID => (PgType::Oid, Coercion::Implicit),
        ty if ty.is_object_name() => (ty, Coercion::Explicit),
        ty => (ty, Coercion::Implicit),
    }
}

/// Binds a call of a system function. `None` if none of that name takes such arguments.
pub(crate) fn call(
    environment: &Arc<Environment>,
    name: &[String],
    args: &[Typed],
    binder: &Binder,
) -> Result<Option<Typed>> {
    let name = match name {
        [name] => name,
        [schema, name] if schema == "pg_catalog" => name,
        _ => return Ok(None),
    };
    let lists = [
        session::FUNCTIONS,
        activity::FUNCTIONS,
        catalog::FUNCTIONS,
        definitions::FUNCTIONS,
        objects::FUNCTIONS,
        sequences::FUNCTIONS,
        privileges::FUNCTIONS,
    ];
    let fits = |function: &&Function| function.name == name && function.takes(args);
    let Some(function) = lists.into_iter().flatten().find(fits) else { return Ok(None) };
    let cast = args.iter().zip(function.parameters).map(|(arg, &parameter)| {
        let (ty, coercion) = conversion(arg, parameter);
        binder.cast(arg.clone(), ty, coercion)
    });
    // An answer that depends on the session or the catalog is never reused.
    binder.context().note_volatility(Volatility::Volatile);
    binder.context().note_call(function.volatility);
    Ok(Some(function.apply(environment, cast.collect::<Result<_>>()?)))
}

/// The cast of a name to one of the `reg*` types.
pub(crate) fn object_id(environment: &Arc<Environment>, name: Typed, ty: PgType) -> Expr {
    function("to_oid", &[PgType::Text], ty, objects::id).apply(environment, vec![name]).expr
}

/// The cast of a `reg*` type to text.
pub(crate) fn object_name(environment: &Arc<Environment>, id: Typed) -> Expr {
    function("to_name", &[PgType::Oid], PgType::Text, objects::name)
        .apply(environment, vec![id])
        .expr
}

/// One row's arguments as text, and the environment in which the function runs.
#[derive(Clone, Copy)]
struct FunctionCall<'a> {
    environment: &'a Arc<Environment>,
    inventory: &'a Inventory,
    types: &'a [PgType],
    returns: PgType,
    args: &'a [StringViewArray],
    row: usize,
}

impl FunctionCall<'_> {
    /// The argument's text, or `None` if it is NULL or was left out.
    fn optional(&self, index: usize) -> Option<&str> {
        self.args.get(index).filter(|arg| arg.is_valid(self.row)).map(|arg| arg.value(self.row))
    }

    fn text(&self, index: usize) -> &str {
        self.optional(index).unwrap_or_default()
    }

    fn is_true(&self, index: usize) -> bool {
        self.text(index) == "t"
    }

    fn oid(&self, index: usize) -> u32 {
        self.text(index).parse().unwrap_or(0)
    }

    /// The oid for a [`NAME_OR_OID`] argument. A name is looked up as the `reg*` type `ty`.
    fn object(&self, index: usize, ty: PgType) -> Result<u32> {
        match self.types[index] {
            PgType::Text => objects::look_up(self, self.text(index), ty),
            _ => Ok(self.oid(index)),
        }
    }
}

/// Wraps a value as the result of a [`FunctionImpl`].
fn text_result(value: impl Cell) -> Result<Option<String>> {
    Ok(value.text())
}

/// Implements the functions about kinds of object that skein does not have.
fn always_null(_: &FunctionCall) -> Result<Option<String>> {
    Ok(None)
}

struct SystemUdf {
    function: Function,
    types: Vec<PgType>,
    signature: Signature,
    environment: Arc<Environment>,
}

impl ScalarUDFImpl for SystemUdf {
    fn name(&self) -> &str {
        self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.function.returns.data_type())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> datafusion::error::Result<FieldRef> {
        Ok(Arc::new(self.function.returns.field(self.name())))
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion::error::Result<ColumnarValue> {
        let (environment, types, returns) = (&self.environment, &self.types, self.function.returns);
        let (zone, inventory) = (environment.settings.zone, &environment.inventory());
        let is_constant = self.function.volatility != Volatility::Volatile
            && call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let (rows, mut args) =
            (call.number_rows.min(if is_constant { 1 } else { usize::MAX }), Vec::new());
        for (arg, &ty) in call.args.iter().zip(types) {
            args.push(codec::to_text(&arg.to_array(rows)?, numeric_form(ty), zone)?);
        }
        let first = FunctionCall { environment, inventory, types, returns, args: &args, row: 0 };
        let body = match self.function.body {
            Body::Row(body) => body,
            Body::Batch(body) => return Ok(body(&first, rows)?.into()),
        };
        let mut results = ColumnBuilder::new(numeric_form(returns), zone)?;
        for row in 0..rows {
            let is_skipped = self.function.strict && args.iter().any(|arg| arg.is_null(row));
            match if is_skipped { None } else { body(&FunctionCall { row, ..first })? } {
                Some(text) => results.push_text(&text)?,
                None => results.push_null(),
            }
        }
        Ok(match results.finish() {
            one if rows < call.number_rows => ScalarValue::try_from_array(&one, 0)?.into(),
            all => all.into(),
        })
    }
}

impl SystemUdf {
    fn identity(&self) -> impl Eq + Hash {
        (self.function.name, &self.types, self.function.returns, Arc::as_ptr(&self.environment))
    }
}

impl PartialEq for SystemUdf {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for SystemUdf {}

impl Hash for SystemUdf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for SystemUdf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.name)
    }
}
