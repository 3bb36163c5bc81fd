//! Serializes the logical expressions of leaves for workers.
//!
//! A function travels with all that it depends on, such as the session's time zone. An expression
//! is sent only if it decodes to itself, so a worker never computes something slightly different.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{
    Result as PlanResult, TableReference, not_impl_datafusion_err, not_impl_err,
};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Expr, Extension, LogicalPlan, ScalarUDF};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_expr;
use datafusion_proto::protobuf::LogicalExprNode;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skein_base::error::{Error, Result, bail, error};
use skein_functions::SerializedUdf;

/// An expression in DataFusion's protobuf form, as Base64.
#[derive(Serialize, Deserialize)]
pub(super) struct SerializedExpr(String);

impl SerializedExpr {
    /// Fails unless `expr` decodes to itself. `context` resolves DataFusion's own functions.
    pub(super) fn new(expr: &Expr, context: &TaskContext) -> Result<Self> {
        let expr = &expr.clone().transform_up(strip_operand_metadata).data()?;
        let message = serialize_expr(expr, &UdfCodec).map_err(serialization_error)?;
        let serialized = Self(BASE64_STANDARD.encode(message.encode_to_vec()));
        if serialized.decode(context)? != *expr {
            bail!(FeatureNotSupported, "an expression does not read back as itself");
        }
        Ok(serialized)
    }

    pub(super) fn decode(&self, context: &TaskContext) -> Result<Expr> {
        let bytes = BASE64_STANDARD.decode(&self.0).map_err(serialization_error)?;
        let message = LogicalExprNode::decode(bytes.as_slice()).map_err(serialization_error)?;
        parse_expr(&message, context, &UdfCodec).map_err(serialization_error)
    }
}

/// Strips the metadata from an operator's literal operands. A constant such as `current_user` has
/// its PostgreSQL type as metadata, which datafusion-proto does not send. A function might read
/// that metadata, but an operator never does.
fn strip_operand_metadata(expr: Expr) -> PlanResult<Transformed<Expr>> {
    if !matches!(expr, Expr::BinaryExpr(_) | Expr::InList(_) | Expr::Like(_)) {
        return Ok(Transformed::no(expr));
    }
    expr.map_children(|operand| match operand {
        Expr::Literal(value, Some(_)) => Ok(Transformed::yes(Expr::Literal(value, None))),
        operand => Ok(Transformed::no(operand)),
    })
}

pub(super) fn serialization_error(cause: impl std::fmt::Display) -> Error {
    error!(InternalError, "cannot pass work to a worker: {cause}")
}

/// Encodes skein's functions. DataFusion's go by name alone.
#[derive(Debug)]
struct UdfCodec;

impl LogicalExtensionCodec for UdfCodec {
    fn try_encode_udf(&self, function: &ScalarUDF, to: &mut Vec<u8>) -> PlanResult<()> {
        encode_udf(SerializedUdf::of_scalar(function), to)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> PlanResult<Arc<ScalarUDF>> {
        decode_udf(bytes)
            .and_then(|udf: SerializedUdf| udf.into_scalar(name))
            .map(Arc::new)
            .ok_or_else(|| unknown_function(name))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, to: &mut Vec<u8>) -> PlanResult<()> {
        encode_udf(SerializedUdf::of_aggregate(function), to)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> PlanResult<Arc<AggregateUDF>> {
        decode_udf(bytes)
            .and_then(SerializedUdf::into_aggregate)
            .map(Arc::new)
            .ok_or_else(|| unknown_function(name))
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> PlanResult<()> {
        no_plans()
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> PlanResult<Extension> {
        no_plans()
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> PlanResult<()> {
        no_plans()
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> PlanResult<Arc<dyn TableProvider>> {
        no_plans()
    }
}

pub(super) fn encode_udf(function: Option<impl Serialize>, to: &mut Vec<u8>) -> PlanResult<()> {
    let Some(function) = function else { return Ok(()) };
    Ok(serde_json::to_writer(to, &function).map_err(serialization_error)?)
}

pub(super) fn decode_udf<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes).ok()
}

pub(super) fn unknown_function(name: &str) -> datafusion::error::DataFusionError {
    not_impl_datafusion_err!("workers do not have the function {name}")
}

fn no_plans<T>() -> PlanResult<T> {
    not_impl_err!("an expression that holds a plan stays on the front end")
}
