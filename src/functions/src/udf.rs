//! What skein's own DataFusion functions are built on.

use std::sync::LazyLock;

use datafusion::logical_expr::{AggregateUDFImpl, Signature, Volatility};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// For a function whose arguments the binder has checked.
pub(crate) static ANY_ARGUMENTS: LazyLock<Signature> =
    LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

/// An aggregate that skein defines. Each is listed in the registry.
pub(crate) trait Aggregate: AggregateUDFImpl + Serialize + DeserializeOwned {
    /// Whether its result is the same however its rows are divided and ordered, but for the last
    /// bits of a float. Only then are its states computed by slice, cached and merged.
    const IS_MERGEABLE: bool = false;
}
