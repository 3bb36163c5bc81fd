//! A parsed query.

use datafusion::execution::memory_pool::MemoryReservation;
use promql_parser::parser::Expr;
use promql_parser::parser::value::ValueType;
use skein_base::error::Result;
use skein_functions::series::point::{Point, take_markers};

use crate::compile::{Compiler, unwrapped};
use crate::evaluate::{Evaluator, Input};
use crate::labels::Labels;
use crate::node::{Node, RangeVector, Selected};
use crate::notes::Notes;
use crate::steps::Steps;
use crate::syntax;
use crate::vector::Series;

#[derive(Clone, Debug, PartialEq)]
pub enum ResultType {
    Scalar,
    Vector,
    /// A range vector, which has a value only at an instant.
    Matrix,
    /// With its value.
    String(String),
}

#[derive(Debug)]
pub struct Query {
    root: Root,
    pub result_type: ResultType,
    pub selected: Vec<Selected>,
    /// The ends of the range, if `@ start()` or `@ end()` has made the query depend on them.
    pub ends: Option<[i64; 2]>,
}

#[derive(Debug)]
enum Root {
    Vector(Node),
    Matrix(RangeVector),
    String,
}

impl Query {
    /// `ends` are those of the range that is asked for.
    pub fn parse(text: &str, ends: [i64; 2]) -> Result<Self> {
        let (expr, mut compiler) = (syntax::parse(text)?, Compiler::new(ends));
        let (root, result_type) = match (unwrapped(&expr), expr.value_type()) {
            (Expr::StringLiteral(text), _) => (Root::String, ResultType::String(text.val.clone())),
            (_, ValueType::Matrix) => {
                (Root::Matrix(compiler.range_vector(&expr)?), ResultType::Matrix)
            }
            (_, ValueType::Scalar) => (Root::Vector(compiler.node(&expr)?), ResultType::Scalar),
            _ => (Root::Vector(compiler.node(&expr)?), ResultType::Vector),
        };
        Ok(Self {
            root,
            result_type,
            ends: compiler.reads_ends.then_some(ends),
            selected: compiler.selected,
        })
    }

    /// The value of a scalar or a vector at each step. There must be an input for each selector, with
    /// the points that its reach gives for these steps.
    pub async fn evaluate(
        &self,
        steps: Steps,
        inputs: Vec<Input<'_>>,
        memory: &MemoryReservation,
    ) -> Result<(Vec<Series>, Notes)> {
        let mut evaluator = evaluator(inputs, memory);
        let Root::Vector(node) = &self.root else { return Ok(Default::default()) };
        Ok((evaluator.vector(node, steps).await?, evaluator.notes))
    }

    /// Like [`Self::evaluate`], for a range vector at one step.
    pub async fn evaluate_matrix(
        &self,
        step: Steps,
        inputs: Vec<Input<'_>>,
        memory: &MemoryReservation,
    ) -> Result<(Vec<(Labels, Vec<Point>)>, Notes)> {
        let mut evaluator = evaluator(inputs, memory);
        let Root::Matrix(range) = &self.root else { return Ok(Default::default()) };
        let samples = evaluator.samples(range, step).await?;
        let mut all = Vec::new();
        for series in 0..samples.series_count() {
            let mut points = Vec::new();
            let labels = samples.read(series, &mut points)?;
            take_markers(&mut points);
            all.extend((!points.is_empty()).then_some((labels, points)));
        }
        Ok((all, evaluator.notes))
    }
}

fn evaluator<'a>(inputs: Vec<Input<'a>>, memory: &'a MemoryReservation) -> Evaluator<'a> {
    Evaluator { inputs: inputs.into_iter().map(Some).collect(), memory, notes: Notes::default() }
}
