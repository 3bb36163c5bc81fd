//! A query's tree, with every name and constant resolved.

use skein_functions::series::filter::Selector;
use skein_functions::series::time::{HORIZON, Range};

use crate::aggregate::Aggregation;
use crate::binary::Binary;
use crate::function::Function;
use crate::over_time::OverTime;
use crate::steps::Steps;
use crate::windows::Windows;

/// An operator, and the vectors and scalars that it takes.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) operator: Operator,
    pub(crate) operands: Vec<Node>,
}

#[derive(Debug)]
pub(crate) enum Operator {
    /// The operand, if there is one, is the function's parameter.
    OverTime(OverTime, RangeVector),
    /// The operands are the vector and any parameter.
    Aggregate(Aggregation),
    Binary(Binary),
    Call(Function),
}

/// A range selector or a subquery.
#[derive(Debug)]
pub(crate) struct RangeVector {
    pub(crate) points: PointSource,
    pub(crate) windows: Windows,
}

#[derive(Debug)]
pub(crate) enum PointSource {
    /// By its position among the query's selectors.
    Selector(usize),
    Subquery {
        node: Box<Node>,
        step: i64,
    },
}

/// One selector of a query.
#[derive(Debug)]
pub struct Selected {
    pub selector: Selector,
    pub reach: Reach,
}

/// The times whose points a step may read. Both ends are included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    start: i64,
    end: i64,
    /// Whether `@` has made them the same for all steps. Otherwise they count from the step.
    is_fixed: bool,
}

impl Reach {
    /// The reach of `windows` that are evaluated at the times of this one.
    pub(crate) fn through(self, Windows { length, offset, at }: Windows) -> Self {
        let from = at.map_or(self, |at| Self { start: at, end: at, is_fixed: true });
        Self { start: from.start - offset - length + 1, end: from.end - offset, ..from }
    }

    /// Whether no sum of a few of its times can overflow.
    pub(crate) fn is_within_horizon(self) -> bool {
        self.start.abs().max(self.end.abs()) <= 2 * HORIZON
    }

    /// The times that some of the `steps` read.
    pub fn of(self, steps: Steps) -> Range {
        let (first, last) = if self.is_fixed { (0, 0) } else { (steps.start, steps.end()) };
        let [start, end] =
            [first + self.start, last + self.end].map(|own| own.clamp(-HORIZON, HORIZON));
        Range { start, end }
    }

    /// Those of the `steps` that read some of the `times`.
    pub fn readers(self, times: Range, steps: Steps) -> std::ops::Range<usize> {
        match self.is_fixed {
            true if times.start <= self.end && self.start <= times.end => 0..steps.count,
            true => 0..0,
            false => steps.between(
                times.start.saturating_sub(self.end),
                times.end.saturating_sub(self.start),
            ),
        }
    }
}
