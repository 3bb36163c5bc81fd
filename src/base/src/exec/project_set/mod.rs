//! Sets: the elements of an array or the values of a series, as rows.
//!
//! [`ProjectSet`] is named after PostgreSQL's plan node. It gives each input row once for every
//! value of its sets, which it reads side by side and pads with NULLs. No set is ever held whole.

mod exec;
mod expansion;

use std::any::Any;
use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, DFSchemaRef, Result as PlanResult, plan_err};
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, ScalarUDFImpl, UserDefinedLogicalNodeCore,
};
use itertools::Itertools;

pub use self::exec::{ProjectSetExec, ProjectSetPlanner};
pub use self::expansion::SetReader;
use crate::error::Result;

/// A function that has an array's type, but whose elements are read a few at a time.
pub trait SetFunction: ScalarUDFImpl {
    /// A reader of the set of each row of `args`.
    fn reader(&self, args: Vec<ArrayRef>) -> Result<Box<dyn SetReader>>;
}

impl PartialEq for dyn SetFunction {
    fn eq(&self, other: &Self) -> bool {
        self.dyn_eq(other as &dyn Any)
    }
}

impl Eq for dyn SetFunction {}

impl Hash for dyn SetFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// One set of a [`ProjectSet`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Set {
    /// The column of its values.
    name: String,
    /// Without a function, the one argument is an array.
    function: Option<Arc<dyn SetFunction>>,
    /// The input's columns that hold the arguments. Nothing else reads them.
    arguments: Vec<String>,
}

impl Set {
    /// A set, and the columns that its node needs as input.
    pub fn new(
        name: String,
        function: Option<Arc<dyn SetFunction>>,
        args: Vec<Expr>,
    ) -> (Self, Vec<Expr>) {
        let arguments = (1..=args.len()).map(|number| format!("{name}.{number}")).collect_vec();
        let columns = args.into_iter().zip(&arguments).map(|(arg, name)| arg.alias(name)).collect();
        (Self { name, function, arguments }, columns)
    }

    fn field(&self, input: &DFSchema) -> PlanResult<Field> {
        let array = match &self.function {
            Some(function) => function.return_type(&[])?,
            None => input.field_with_unqualified_name(&self.arguments[0])?.data_type().clone(),
        };
        let DataType::List(element) = array else { return plan_err!("{array} is not a set") };
        Ok(Field::new(&self.name, element.data_type().clone(), true))
    }
}

/// Its columns are the input's, less the sets' arguments, then one for each set, then the ordinality.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProjectSet {
    input: LogicalPlan,
    sets: Vec<Set>,
    /// The name of a column that numbers, from 1, the rows that each input row gives.
    ordinality: Option<String>,
    /// The positions of the input's columns that are passed on.
    kept: Vec<usize>,
    schema: DFSchemaRef,
}

impl ProjectSet {
    pub fn new(input: LogicalPlan, sets: Vec<Set>, ordinality: Option<String>) -> PlanResult<Self> {
        let columns = input.schema();
        let is_argument = |name| sets.iter().any(|set| set.arguments.contains(name));
        let kept =
            columns.fields().iter().positions(|field| !is_argument(field.name())).collect_vec();
        let mut fields = (kept.iter().map(|index| columns.qualified_field(*index)))
            .map(|(table, field)| (table.cloned(), field.clone()))
            .collect_vec();
        for set in &sets {
            fields.push((None, set.field(columns)?.into()));
        }
        fields.extend(
            ordinality.iter().map(|name| (None, Field::new(name, DataType::Int64, false).into())),
        );
        let schema = Arc::new(DFSchema::new_with_metadata(fields, columns.metadata().clone())?);
        Ok(Self { input, sets, ordinality, kept, schema })
    }

    /// Whether the sets are expanded once, so that the ordinality orders all rows.
    pub fn has_one_input_row(&self) -> bool {
        let mut input = &self.input;
        while let LogicalPlan::Projection(projection) = input {
            input = &projection.input;
        }
        matches!(input, LogicalPlan::EmptyRelation(_))
    }

    /// The same node with an ordinality, and that column's name. A new name begins with `prefix`.
    pub fn with_ordinality(&self, prefix: &str) -> PlanResult<(Self, String)> {
        let name =
            self.ordinality.clone().unwrap_or_else(|| format!("{prefix}{}", self.sets[0].name));
        Ok((Self::new(self.input.clone(), self.sets.clone(), Some(name.clone()))?, name))
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }
}

impl From<ProjectSet> for LogicalPlan {
    fn from(node: ProjectSet) -> Self {
        Self::Extension(Extension { node: Arc::new(node) })
    }
}

impl PartialOrd for ProjectSet {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl fmt::Display for ProjectSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sets = self.sets.iter().format_with(", ", |set, write| {
            let function = set.function.as_ref().map_or("unnest", |function| function.name());
            write(&format_args!("{function}({}) as {}", set.arguments.join(", "), set.name))
        });
        write!(f, "{sets}")
    }
}

impl UserDefinedLogicalNodeCore for ProjectSet {
    fn name(&self) -> &str {
        "ProjectSet"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.schema.fields()[self.kept.len()..].iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ProjectSet: {self}")
    }

    fn with_exprs_and_inputs(
        &self,
        _: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> PlanResult<Self> {
        Self::new(inputs.swap_remove(0), self.sets.clone(), self.ordinality.clone())
    }

    /// Every set is read, even if its values are not, since it decides the number of rows.
    fn necessary_children_exprs(&self, outputs: &[usize]) -> Option<Vec<Vec<usize>>> {
        let is_needed = |index: &usize| {
            self.kept.binary_search(index).map_or(true, |output| outputs.contains(&output))
        };
        Some(vec![(0..self.input.schema().fields().len()).filter(is_needed).collect()])
    }
}
