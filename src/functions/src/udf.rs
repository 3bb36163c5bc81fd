//! What skein's own DataFusion functions are built on.

use std::sync::LazyLock;

use datafusion::logical_expr::{AggregateUDFImpl, Signature, Volatility};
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
