//! Expressions as text that a worker reads back.
//!
//! A function travels with all that it depends on, such as the session's time zone. An expression
//! leaves only if it reads back as itself, so a worker never computes something slightly different.

use std::any::Any;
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
use serde::{Deserialize, Serialize};
use skein_base::error::{Error, Result, bail, error};
use skein_functions::series::downsample::Downsample;
use skein_functions::series::filter::HasTags;
use skein_functions::web::FUNNEL_DEPTH;
use skein_functions::{self as functions, Builtin, OnlyRow, Row, RowKey};

#[derive(Serialize, Deserialize)]
pub(super) struct Packed(String);

impl Packed {
    /// `stock` has DataFusion's own functions.
    pub(super) fn new(expr: &Expr, stock: &TaskContext) -> Result<Self> {
        let expr = &expr.clone().transform_up(plain_operands).data()?;
        let message = serialize_expr(expr, &Functions).map_err(unreadable)?;
        let packed = Self(BASE64_STANDARD.encode(message.encode_to_vec()));
        if packed.unpack(stock)? != *expr {
            bail!(FeatureNotSupported, "an expression does not read back as itself");
        }
        Ok(packed)
    }

    pub(super) fn unpack(&self, stock: &TaskContext) -> Result<Expr> {
        let bytes = BASE64_STANDARD.decode(&self.0).map_err(unreadable)?;
        let message = LogicalExprNode::decode(bytes.as_slice()).map_err(unreadable)?;
        parse_expr(&message, stock, &Functions).map_err(unreadable)
    }
}

/// A constant such as `current_user` has its PostgreSQL type as metadata, which the library does not
/// send. A function might read that, but an operator never does.
fn plain_operands(expr: Expr) -> PlanResult<Transformed<Expr>> {
    if !matches!(expr, Expr::BinaryExpr(_) | Expr::InList(_) | Expr::Like(_)) {
        return Ok(Transformed::no(expr));
    }
    expr.map_children(|operand| match operand {
        Expr::Literal(value, Some(_)) => Ok(Transformed::yes(Expr::Literal(value, None))),
        operand => Ok(Transformed::no(operand)),
    })
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!(InternalError, "cannot pass work to a worker: {cause}")
}

/// Our scalar functions. DataFusion's go by name alone.
#[derive(Serialize, Deserialize)]
enum Scalar {
    Builtin(Builtin),
    HasTags(HasTags),
    OnlyRow(OnlyRow),
    Row(Row),
    RowKey(RowKey),
    Named,
}

#[derive(Serialize, Deserialize)]
enum Aggregate {
    Downsample(Downsample),
    FunnelDepth,
    Named,
}

#[derive(Debug)]
struct Functions;

impl LogicalExtensionCodec for Functions {
    fn try_encode_udf(&self, function: &ScalarUDF, to: &mut Vec<u8>) -> PlanResult<()> {
        let inner = function.inner().as_ref() as &dyn Any;
        let ours = (inner.downcast_ref().cloned().map(Scalar::Builtin))
            .or(inner.downcast_ref().cloned().map(Scalar::HasTags))
            .or(inner.downcast_ref().cloned().map(Scalar::OnlyRow))
            .or(inner.downcast_ref().cloned().map(Scalar::Row))
            .or(inner.downcast_ref().cloned().map(Scalar::RowKey))
            .or(functions::scalar(function.name()).map(|_| Scalar::Named));
        write(ours, to)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> PlanResult<Arc<ScalarUDF>> {
        Ok(Arc::new(match serde_json::from_slice(bytes).map_err(|_| unknown(name))? {
            Scalar::Builtin(function) => function.into(),
            Scalar::HasTags(function) => function.into(),
            Scalar::OnlyRow(function) => function.into(),
            Scalar::Row(function) => function.into(),
            Scalar::RowKey(function) => function.into(),
            Scalar::Named => functions::scalar(name).ok_or_else(|| unknown(name))?.clone(),
        }))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, to: &mut Vec<u8>) -> PlanResult<()> {
        let inner = function.inner().as_ref() as &dyn Any;
        let ours = (inner.downcast_ref().cloned().map(Aggregate::Downsample))
            .or((*function == **FUNNEL_DEPTH).then_some(Aggregate::FunnelDepth))
            .or(functions::aggregate(function.name()).map(|_| Aggregate::Named));
        write(ours, to)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> PlanResult<Arc<AggregateUDF>> {
        match serde_json::from_slice(bytes).map_err(|_| unknown(name))? {
            Aggregate::Downsample(function) => Ok(Arc::new(function.into())),
            Aggregate::FunnelDepth => Ok(FUNNEL_DEPTH.clone()),
            Aggregate::Named => functions::aggregate(name).ok_or_else(|| unknown(name)),
        }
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

fn write(function: Option<impl Serialize>, to: &mut Vec<u8>) -> PlanResult<()> {
    let Some(function) = function else { return Ok(()) };
    Ok(serde_json::to_writer(to, &function).map_err(unreadable)?)
}

fn unknown(name: &str) -> datafusion::error::DataFusionError {
    not_impl_datafusion_err!("workers do not have the function {name}")
}

fn no_plans<T>() -> PlanResult<T> {
    not_impl_err!("an expression that holds a plan stays on the front end")
}
