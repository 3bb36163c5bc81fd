//! The one list of the DataFusion functions that skein defines, and what the engine may assume of
//! them.
//!
//! A function that is listed here can be sent to a worker, with all that it depends on, such as a
//! time zone. An aggregate is spliced only if it is declared to be mergeable. For any function that
//! is not listed, the answer to both questions is no.

use std::any::{Any, type_name};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, ScalarUDFImpl, WindowUDF};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::postgres::statistics::{
    NumericTotal, Regression, Summarized, Total, Variance, negated_sums,
};
use crate::postgres::{Builtin, OnlyRow, Row, RowKey, ValueCounts, negated_counts};
use crate::series::downsample::Downsample;
use crate::series::filter::PassesTest;
use crate::series::{self, ByTime, DistinctTags};
use crate::udf::Aggregate;
use crate::web::{self, FunnelDepth};

/// The scalar functions that SQL calls by name. A worker finds them by name too.
static NAMED_SCALARS: LazyLock<Vec<ScalarUDF>> =
    LazyLock::new(|| [web::functions(), series::scalars()].concat());

/// The scalar functions that the binder builds, which are sent to a worker with their fields.
static SCALAR_TYPES: LazyLock<[UdfType<ScalarUDF>; 5]> = LazyLock::new(|| {
    [
        UdfType::scalar::<Builtin>(),
        UdfType::scalar::<OnlyRow>(),
        UdfType::scalar::<PassesTest>(),
        UdfType::scalar::<Row>(),
        UdfType::scalar::<RowKey>(),
    ]
});

/// The aggregates that SQL calls by name, with the arguments that their signatures give.
static NAMED_AGGREGATES: LazyLock<[Arc<AggregateUDF>; 2]> =
    LazyLock::new(|| [ByTime::First, ByTime::Last].map(|function| Arc::new(function.into())));

static AGGREGATE_TYPES: LazyLock<[UdfType<AggregateUDF>; 9]> = LazyLock::new(|| {
    [
        UdfType::aggregate::<ByTime>(),
        UdfType::aggregate::<DistinctTags>(),
        UdfType::aggregate::<Downsample>(),
        UdfType::aggregate::<FunnelDepth>(),
        UdfType::aggregate::<Summarized<NumericTotal>>(),
        UdfType::aggregate::<Summarized<Regression>>(),
        UdfType::aggregate::<Summarized<Total>>(),
        UdfType::aggregate::<Summarized<Variance>>(),
        UdfType::aggregate::<ValueCounts>(),
    ]
});

static WINDOWS: LazyLock<Vec<Arc<WindowUDF>>> = LazyLock::new(|| {
    [series::windows(), vec![Arc::new(crate::web::SessionNumber::default().into())]].concat()
});

static DATAFUSION_AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> =
    LazyLock::new(all_default_aggregate_functions);

/// DataFusion's aggregates that satisfy [`Aggregate::IS_MERGEABLE`].
#[rustfmt::skip]
const MERGEABLE_IN_DATAFUSION: &[&str] = &[
    "approx_distinct", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "count", "max", "min",
    "sum",
];

/// One of skein's own scalar functions.
pub fn scalar(name: &str) -> Option<&'static ScalarUDF> {
    NAMED_SCALARS.iter().find(|function| function.name() == name)
}

/// One of skein's own window functions.
pub fn window(name: &str) -> Option<Arc<WindowUDF>> {
    WINDOWS.iter().find(|function| function.name() == name).cloned()
}

/// One of skein's own aggregates.
pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    NAMED_AGGREGATES.iter().find(|function| function.name() == name).cloned()
}

pub fn datafusion_aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    DATAFUSION_AGGREGATES.iter().find(|function| function.name() == name).cloned()
}

/// Whether the aggregate is declared to give one result however its rows are divided and ordered.
pub fn is_mergeable(function: &AggregateUDF) -> bool {
    let (name, inner) = (function.name(), function.inner().as_ref() as &dyn Any);
    match AGGREGATE_TYPES.iter().find(|ty| (ty.is)(inner)) {
        Some(ours) => ours.is_mergeable,
        None => {
            MERGEABLE_IN_DATAFUSION.contains(&name)
                && datafusion_aggregate(name).is_some_and(|known| *known == *function)
        }
    }
}

/// For an aggregate of skein's own whose state is one column: what turns states into those that take
/// the same rows out again when merged.
pub fn state_negation(
    function: &AggregateUDF,
    argument: &DataType,
) -> Option<fn(&ArrayRef) -> skein_base::error::Result<ArrayRef>> {
    let function = function.inner().as_ref() as &dyn Any;
    match argument {
        _ if function.is::<ValueCounts>() => Some(negated_counts),
        // A sum of values whose scales differ would keep the scale of one that was taken out.
        DataType::Decimal128(..) if function.is::<Summarized<NumericTotal>>() => Some(negated_sums),
        _ => None,
    }
}

/// One of skein's functions, as it is sent to a worker beside its name.
#[derive(Serialize, Deserialize)]
pub enum SerializedUdf {
    Named,
    Typed { ty: String, fields: Value },
}

impl SerializedUdf {
    /// `None` for a function that is not skein's.
    pub fn of_scalar(function: &ScalarUDF) -> Option<Self> {
        let typed = serialize(&*SCALAR_TYPES, function.inner().as_ref());
        typed.or_else(|| scalar(function.name()).map(|_| Self::Named))
    }

    /// `None` for a function that is not skein's.
    pub fn of_aggregate(function: &AggregateUDF) -> Option<Self> {
        serialize(&*AGGREGATE_TYPES, function.inner().as_ref())
    }

    pub fn into_scalar(self, name: &str) -> Option<ScalarUDF> {
        match self {
            Self::Named => scalar(name).cloned(),
            typed => typed.deserialize_as(&*SCALAR_TYPES),
        }
    }

    pub fn into_aggregate(self) -> Option<AggregateUDF> {
        self.deserialize_as(&*AGGREGATE_TYPES)
    }

    fn deserialize_as<U>(self, types: &[UdfType<U>]) -> Option<U> {
        let Self::Typed { ty, fields } = self else { return None };
        (types.iter().find(|known| known.name == ty)?.deserialize)(fields)
    }
}

fn serialize<U>(types: &[UdfType<U>], function: &dyn Any) -> Option<SerializedUdf> {
    let ty = types.iter().find(|ty| (ty.is)(function))?;
    Some(SerializedUdf::Typed { ty: ty.name.into(), fields: (ty.serialize)(function)? })
}

/// A Rust type that implements a function, which DataFusion wraps in a `U`.
struct UdfType<U> {
    name: &'static str,
    is_mergeable: bool,
    is: fn(&dyn Any) -> bool,
    serialize: fn(&dyn Any) -> Option<Value>,
    deserialize: fn(Value) -> Option<U>,
}

impl<U> UdfType<U> {
    fn of<T: Any + Serialize + DeserializeOwned + Into<U>>(is_mergeable: bool) -> Self {
        Self {
            name: type_name::<T>(),
            is_mergeable,
            is: |function| function.is::<T>(),
            serialize: |function| serde_json::to_value(function.downcast_ref::<T>()?).ok(),
            deserialize: |fields| serde_json::from_value::<T>(fields).ok().map(Into::into),
        }
    }
}

impl UdfType<ScalarUDF> {
    fn scalar<T: ScalarUDFImpl + Serialize + DeserializeOwned>() -> Self {
        Self::of::<T>(false)
    }
}

impl UdfType<AggregateUDF> {
    fn aggregate<T: Aggregate>() -> Self {
        Self::of::<T>(T::IS_MERGEABLE)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::DataType::Int64;
    use datafusion::common::not_impl_err;
    use datafusion::logical_expr::{Volatility, create_udaf};

    use super::*;

    #[test]
    fn an_aggregate_is_mergeable_only_if_it_is_declared_so() {
        for name in MERGEABLE_IN_DATAFUSION {
            assert!(is_mergeable(&datafusion_aggregate(name).unwrap()), "{name}");
        }
        assert!(is_mergeable(&aggregate("last").unwrap()));
        for name in ["array_agg", "first_value", "approx_median", "median"] {
            assert!(!is_mergeable(&datafusion_aggregate(name).unwrap()), "{name}");
        }
        let (result, state) = (Arc::new(Int64), Arc::new(vec![Int64]));
        let accumulator = Arc::new(|_: datafusion::logical_expr::function::AccumulatorArgs| {
            not_impl_err!("never run")
        });
        let namesake =
            create_udaf("sum", vec![Int64], result, Volatility::Immutable, accumulator, state);
        assert!(!is_mergeable(&namesake));
    }
}
