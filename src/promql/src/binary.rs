//! The binary operators, and how they match the series of two vectors.

use hashbrown::HashMap;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::memory::checkpoint;

use crate::labels::{Grouping, Labels, NAME};
use crate::vector::{Series, Vector, grouped, hull, scalar_at, unnamed};

#[derive(Debug)]
pub(crate) struct Binary {
    pub(crate) operation: Operation,
    pub(crate) operands: Operands,
    pub(crate) matching: Grouping,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Arithmetic(fn(f64, f64) -> f64),
    Filter(fn(&f64, &f64) -> bool),
    /// A comparison with `bool`.
    Test(fn(&f64, &f64) -> bool),
    And,
    Or,
    Unless,
}

#[derive(Debug)]
pub(crate) enum Operands {
    ScalarOnLeft,
    ScalarOnRight,
    OneToOne,
    /// `group_left`, with the labels that are taken from the right.
    ManyToOne(Vec<String>),
    OneToMany(Vec<String>),
}

impl Binary {
    pub(crate) async fn apply(&self, left: Vector, right: Vector) -> Result<Vector> {
        Ok(match (self.operation, &self.operands) {
            (Operation::And, _) => self.where_matched(&left, &right, true),
            (Operation::Unless, _) => self.where_matched(&left, &right, false),
            (Operation::Or, _) => {
                let added = self.where_matched(&right, &left, false);
                Series::merge_equal(left.into_iter().chain(added).collect())?
            }
            (_, Operands::ScalarOnLeft) => {
                self.with_scalar(&right, |step, own| self.value(scalar_at(&left, step), own, own))?
            }
            (_, Operands::ScalarOnRight) => {
                self.with_scalar(&left, |step, own| self.value(own, scalar_at(&right, step), own))?
            }
            (_, Operands::OneToMany(_)) => {
                self.join(&right, &left, |own, other| self.value(other, own, other)).await?
            }
            _ => self.join(&left, &right, |own, other| self.value(own, other, own)).await?,
        })
    }

    /// `kept` is the result of a filter that passes.
    #[inline]
    fn value(&self, left: f64, right: f64, kept: f64) -> Option<f64> {
        match self.operation {
            Operation::Arithmetic(operation) => Some(operation(left, right)),
            Operation::Filter(passes) => passes(&left, &right).then_some(kept),
            Operation::Test(passes) => Some(passes(&left, &right).into()),
            Operation::And | Operation::Or | Operation::Unless => None,
        }
    }

    fn keeps_name(&self) -> bool {
        matches!(self.operation, Operation::Filter(_))
    }

    fn with_scalar(
        &self,
        vector: &Vector,
        value: impl Fn(usize, f64) -> Option<f64>,
    ) -> Result<Vector> {
        let results = vector.iter().filter_map(|own| own.map(own.labels.clone(), &value)).collect();
        if self.keeps_name() { Ok(results) } else { unnamed(results) }
    }

    fn by_key<'a>(&self, vector: &'a Vector) -> Vec<(Labels, Vec<&'a Series>)> {
        grouped(vector, |series| self.matching.key(&series.labels))
    }

    /// The values of `vector` for which `others` has a match, or else those for which it has none.
    fn where_matched(&self, vector: &Vector, others: &Vector, is_wanted: bool) -> Vector {
        let present = |(key, members): (Labels, Vec<&Series>)| {
            let any = |step| members.iter().find_map(|member| member.get(step));
            (key, Series::of(Labels::default(), hull(members.iter().copied()), any))
        };
        let others: HashMap<_, _> = self.by_key(others).into_iter().map(present).collect();
        let kept = |series: &Series| {
            let other = others.get(&self.matching.key(&series.labels)).and_then(Option::as_ref);
            let is_matched = |step| other.is_some_and(|other| other.get(step).is_some());
            series.map(series.labels.clone(), |step, value| {
                (is_matched(step) == is_wanted).then_some(value)
            })
        };
        vector.iter().filter_map(kept).collect()
    }

    /// Gives each series of `many` its match in `one`.
    async fn join(
        &self,
        many: &Vector,
        one: &Vector,
        value: impl Fn(f64, f64) -> Option<f64>,
    ) -> Result<Vector> {
        let (mut results, one) = (Vec::new(), self.by_key(one));
        for (key, members) in &one {
            // As in Prometheus, a step at which the other side is empty does not count.
            if shared_steps(members).any(|step| many.iter().any(|own| own.get(step).is_some())) {
                bail!(
                    CardinalityViolation,
                    "found duplicate series for the match group {key}: many-to-many matching not \
                     allowed: matching labels must be unique on one side"
                );
            }
        }
        let one: HashMap<_, _> = one.into_iter().collect();
        for (key, members) in self.by_key(many) {
            let first = results.len();
            for (own, other) in
                members.iter().cartesian_product(one.get(&key).into_iter().flatten())
            {
                let (a, b) = (own.span(), other.span());
                let both = a.start.max(b.start)..a.end.min(b.end);
                if !both.is_empty() {
                    let labels = self.labels(&own.labels, &other.labels);
                    results.extend(Series::of(labels, both, |step| {
                        value(own.get(step)?, other.get(step)?)
                    }));
                }
                checkpoint().await;
            }
            if matches!(self.operands, Operands::OneToOne)
                && shared_steps(&results[first..].iter().collect_vec()).next().is_some()
            {
                bail!(
                    CardinalityViolation,
                    "multiple matches for labels {key}: many-to-one matching must be explicit \
                     (group_left/group_right)"
                );
            }
        }
        Series::merge_equal(results)
    }

    fn labels(&self, own: &Labels, other: &Labels) -> Labels {
        let own = if self.keeps_name() { own.clone() } else { own.unnamed() };
        match &self.operands {
            Operands::ManyToOne(taken) | Operands::OneToMany(taken) => {
                taken.iter().fold(own, |labels, key| labels.with(key, other.get(key)))
            }
            _ if self.matching.keeps_listed || self.matching.lists(NAME) => self.matching.key(&own),
            _ => Labels { tags: self.matching.key(&own).tags, ..own },
        }
    }
}

/// The steps at which more than one of the series has a value.
fn shared_steps(all: &[&Series]) -> impl Iterator<Item = usize> {
    let span = if all.len() > 1 { hull(all.iter().copied()) } else { 0..0 };
    span.filter(|step| all.iter().filter_map(|series| series.get(*step)).nth(1).is_some())
}
