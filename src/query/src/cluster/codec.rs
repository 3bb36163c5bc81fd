//! A task's plan as bytes.
//!
//! DataFusion encodes its own operators, here one at a time, so that a deep plan does not pass
//! protobuf's limit on nesting. An operator is sent only if it reads back as itself and each of its
//! functions does, so a worker never computes something slightly different.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result as PlanResult, internal_datafusion_err, not_impl_err};
use datafusion::execution::{FunctionRegistry, SessionState, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, Volatility, WindowUDF};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_distributed::{BroadcastExec, DistributedCodec, NetworkBoundaryExt};
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalExtensionNode, PhysicalPlanNode};
use itertools::Itertools;
use prost::Message;
use serde::{Deserialize, Serialize};
use skein_base::error::{Result, bail};
use skein_base::exec::LeafExec;
use skein_functions::SerializedUdf;
use skein_storage::scan::SegmentReader;

use super::Plan;
use super::expression::{decode_udf, encode_udf, serialization_error, unknown_function};
use super::leaf::{SerializedLeaf, Share};
use super::version::version;
use crate::runtime::{resets_properties, without_properties};
use crate::splice::Substitute;

/// What DataFusion's encoding of a window function drops without a word, as its `Debug` shows it.
const LOST_IN_WINDOWS: [&str; 3] = ["filter: Some(", "is_reversed: true", "ignore_nulls: true"];

#[derive(Serialize, Deserialize)]
enum Operator {
    /// Protobuf, as Base64.
    DataFusion(String),
    /// One of datafusion-distributed's, likewise.
    Network(String),
    ResetProperties,
    Table(SerializedLeaf),
}

#[derive(Debug)]
pub(super) struct Codec {
    /// Has DataFusion's functions, which go by name alone.
    pub(super) context: Arc<TaskContext>,
}

impl Codec {
    /// The version, and then each operator after its children, with their number.
    pub(super) fn encode(&self, plan: &Plan) -> Result<Vec<u8>> {
        let (mut pending, mut operators) = (vec![plan], Vec::new());
        while let Some(node) = pending.pop() {
            operators.push((self.encode_operator(node)?, node.children().len()));
            pending.extend(node.children());
        }
        operators.reverse();
        let mut bytes = version().into_bytes();
        serde_json::to_writer(&mut bytes, &operators).map_err(serialization_error)?;
        Ok(bytes)
    }

    pub(super) fn decode(
        &self,
        bytes: &[u8],
        reader: &Arc<SegmentReader>,
        state: &SessionState,
    ) -> Result<Plan> {
        // A worker may have been replaced since it was last asked for its version.
        let Some(json) = bytes.strip_prefix(version().as_bytes()) else {
            bail!(SystemError, "it runs another build of skein, {}", version());
        };
        let operators: Vec<(Operator, usize)> =
            serde_json::from_slice(json).map_err(serialization_error)?;
        let mut plans = Vec::new();
        for (operator, children) in operators {
            let children = plans.split_off(plans.len().saturating_sub(children));
            plans.push(match operator {
                Operator::Table(leaf) => leaf.into_plan(reader, (state, &self.context))?,
                operator => self.decode_operator(operator, &children)?,
            });
        }
        plans.pop().ok_or_else(|| serialization_error("a task is empty"))
    }

    /// `node` as a worker would rebuild it on these `children`. Fails unless that does the same.
    pub(super) fn read_back(&self, node: &Plan, children: &[Plan]) -> Result<Plan> {
        let rebuilt = self.decode_operator(self.encode_operator(node)?, children)?;
        let outline = |node: &Plan| {
            let text = DisplayableExecutionPlan::new(&**node).one_line().to_string();
            (text, node.schema().fields().iter().map(|own| own.data_type().clone()).collect_vec())
        };
        let is_reversed =
            |own: &AggregateExec| own.aggr_expr().iter().any(|function| function.is_reversed());
        let is_lossy = |function: &Arc<dyn WindowExpr>| {
            let text = format!("{function:?}");
            LOST_IN_WINDOWS.iter().any(|lost| text.contains(lost))
        };
        if outline(&rebuilt) != outline(node)
            // The library turns a limit into an operator that is encoded with 32 bits.
            || node.fetch().is_some_and(|rows| u32::try_from(rows).is_err())
            || node.downcast_ref().is_some_and(is_reversed)
            || window_functions(&**node).iter().any(is_lossy)
            || !window_functions(&**node).is_empty() && !has_sorted_input(&rebuilt)?
        {
            bail!(FeatureNotSupported, "{} does not read back as itself", node.name());
        }
        Ok(rebuilt)
    }

    fn encode_operator(&self, node: &Plan) -> Result<Operator> {
        let children = node.children().into_iter().cloned().collect_vec();
        let converter = Converter { codec: self, children: &children };
        Ok(if let Some(share) = LeafExec::<Share>::of(&**node) {
            Operator::Table(share.serialize()?)
        } else if resets_properties(&**node) {
            Operator::ResetProperties
        } else if node.is_network_boundary() || node.is::<BroadcastExec>() {
            let mut bytes = Vec::new();
            DistributedCodec.try_encode(node.clone(), &mut bytes, &converter)?;
            Operator::Network(BASE64_STANDARD.encode(bytes))
        } else {
            let message = PhysicalPlanNode::try_from_physical_plan_with_converter(
                node.clone(),
                self,
                &converter,
            )?;
            Operator::DataFusion(BASE64_STANDARD.encode(message.encode_to_vec()))
        })
    }

    fn decode_operator(&self, operator: Operator, children: &[Plan]) -> Result<Plan> {
        let converter = Converter { codec: self, children };
        let bytes = |text: String| BASE64_STANDARD.decode(text).map_err(serialization_error);
        Ok(match (operator, children) {
            (Operator::DataFusion(text), _) => {
                let message =
                    PhysicalPlanNode::decode(&*bytes(text)?).map_err(serialization_error)?;
                message.try_into_physical_plan_with_converter(&self.context, self, &converter)?
            }
            (Operator::Network(text), _) => {
                DistributedCodec.try_decode(&bytes(text)?, children, &self.context, &converter)?
            }
            (Operator::ResetProperties, [input]) => without_properties(input.clone()),
            _ => return Err(serialization_error("an operator is out of place")),
        })
    }
}

pub(super) fn window_functions(node: &dyn ExecutionPlan) -> &[Arc<dyn WindowExpr>] {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    bounded.or(node.downcast_ref().map(WindowAggExec::window_expr)).unwrap_or_default()
}

/// Whether a window can tell that its input is in order. It may have been planned on a constant or
/// an order that no stage passes on to the next.
fn has_sorted_input(window: &Plan) -> Result<bool> {
    let Some(Some(required)) = window.required_input_ordering().pop() else { return Ok(true) };
    let known = window.children()[0].equivalence_properties();
    Ok(known.ordering_satisfy_requirement(required.into_single())?)
}

/// Encodes an operator's children as their positions, and its expressions with skein's functions
/// whichever codec the caller has.
struct Converter<'a> {
    codec: &'a Codec,
    children: &'a [Plan],
}

impl PhysicalProtoConverterExtension for Converter<'_> {
    fn execution_plan_to_proto(
        &self,
        child: &Plan,
        _: &dyn PhysicalExtensionCodec,
    ) -> PlanResult<PhysicalPlanNode> {
        let position = self.children.iter().position(|own| Arc::ptr_eq(own, child));
        let position = position.ok_or_else(|| internal_datafusion_err!("an unknown child"))?;
        let node = PhysicalExtensionNode { node: position.to_string().into(), inputs: Vec::new() };
        Ok(PhysicalPlanNode { physical_plan_type: Some(PhysicalPlanType::Extension(node)) })
    }

    fn proto_to_execution_plan(
        &self,
        child: &PhysicalPlanNode,
        _: &PhysicalPlanDecodeContext<'_>,
    ) -> PlanResult<Plan> {
        let find = || {
            let PhysicalPlanType::Extension(child) = child.physical_plan_type.as_ref()? else {
                return None;
            };
            self.children.get(str::from_utf8(&child.node).ok()?.parse::<usize>().ok()?).cloned()
        };
        find().ok_or_else(|| internal_datafusion_err!("an unknown child"))
    }

    fn physical_expr_to_proto(
        &self,
        expr: &PhysicalExprRef,
        _: &dyn PhysicalExtensionCodec,
    ) -> PlanResult<PhysicalExprNode> {
        serialize_physical_expr_with_converter(expr, self.codec, self)
    }

    fn proto_to_physical_expr(
        &self,
        expr: &PhysicalExprNode,
        schema: &Schema,
        _: &PhysicalPlanDecodeContext<'_>,
    ) -> PlanResult<PhysicalExprRef> {
        let context = PhysicalPlanDecodeContext::new(&self.codec.context, self.codec);
        self.default_proto_to_physical_expr(expr, schema, &context)
    }
}

#[derive(Serialize, Deserialize)]
enum Aggregate {
    Own(SerializedUdf),
    Substitute(Substitute),
}

/// Fails unless a worker would get this very `function`.
fn require_same<F: PartialEq>(
    name: &str,
    function: &F,
    decoded: PlanResult<Arc<F>>,
) -> PlanResult<()> {
    if *decoded? == *function { Ok(()) } else { Err(unknown_function(name)) }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode_udf(&self, function: &ScalarUDF, to: &mut Vec<u8>) -> PlanResult<()> {
        // A task may run twice, and such a function may have effects or belong to the session.
        if function.signature().volatility == Volatility::Volatile {
            return Err(unknown_function(function.name()));
        }
        encode_udf(SerializedUdf::of_scalar(function), to)?;
        require_same(function.name(), function, self.try_decode_udf(function.name(), to))
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> PlanResult<Arc<ScalarUDF>> {
        let Some(own) = decode_udf::<SerializedUdf>(bytes) else { return self.context.udf(name) };
        own.into_scalar(name).map(Arc::new).ok_or_else(|| unknown_function(name))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, to: &mut Vec<u8>) -> PlanResult<()> {
        let own = SerializedUdf::of_aggregate(function).map(Aggregate::Own);
        encode_udf(own.or_else(|| Substitute::of(function).map(Aggregate::Substitute)), to)?;
        require_same(function.name(), function, self.try_decode_udaf(function.name(), to))
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> PlanResult<Arc<AggregateUDF>> {
        match decode_udf(bytes) {
            Some(Aggregate::Own(own)) => {
                own.into_aggregate().map(Arc::new).ok_or_else(|| unknown_function(name))
            }
            Some(Aggregate::Substitute(own)) => Ok(Arc::new(own.into_aggregate())),
            None => self.context.udaf(name),
        }
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> PlanResult<()> {
        require_same(function.name(), function, self.try_decode_udwf(function.name(), &[]))
    }

    fn try_decode_udwf(&self, name: &str, _: &[u8]) -> PlanResult<Arc<WindowUDF>> {
        self.context.udwf(name).or_else(|error| skein_functions::window(name).ok_or(error))
    }

    fn try_encode(
        &self,
        node: Plan,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<()> {
        not_impl_err!("{} runs only on a front end", node.name())
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<Plan> {
        not_impl_err!("an operator of another kind")
    }
}
