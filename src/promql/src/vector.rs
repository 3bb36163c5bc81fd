//! An instant vector at every step. A scalar is a vector of one series that has no labels and no gap.

use std::ops;

use hashbrown::HashMap;
use skein_base::error::{Result, bail};
use skein_functions::series::point::STALE;

use crate::labels::Labels;

pub(crate) type Vector = Vec<Series>;

#[derive(Clone, Debug)]
pub struct Series {
    pub labels: Labels,
    /// The first step with a value. Series come and go, so most may span few of the steps.
    first: usize,
    /// [`STALE`] where there is no value, but never at an end.
    values: Vec<f64>,
}

impl Series {
    /// `None` if no step has a value.
    #[inline]
    pub fn of(
        labels: Labels,
        steps: ops::Range<usize>,
        mut value: impl FnMut(usize) -> Option<f64>,
    ) -> Option<Self> {
        let first = steps.start;
        Self::from_values(labels, first, steps.map(|step| value(step).unwrap_or(STALE)).collect())
    }

    /// `values` are those from the step `first` on, with [`STALE`] for none.
    pub(crate) fn from_values(labels: Labels, first: usize, mut values: Vec<f64>) -> Option<Self> {
        let is_value = |value: &f64| value.to_bits() != STALE.to_bits();
        let (start, last) = (values.iter().position(is_value)?, values.iter().rposition(is_value)?);
        values.truncate(last + 1);
        values.drain(..start);
        values.shrink_to_fit();
        Some(Self { labels, first: first + start, values })
    }

    /// From the first step that has a value to the last.
    #[inline]
    pub fn span(&self) -> ops::Range<usize> {
        self.first..self.first + self.values.len()
    }

    #[inline]
    pub fn get(&self, step: usize) -> Option<f64> {
        let value = *self.values.get(step.wrapping_sub(self.first))?;
        (value.to_bits() != STALE.to_bits()).then_some(value)
    }

    /// Each step that has a value, with that value.
    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        self.span().filter_map(|step| Some((step, self.get(step)?)))
    }

    pub fn later_by(self, steps: usize) -> Self {
        Self { first: self.first + steps, ..self }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.labels.tags.bytes() + size_of_val(&*self.values)
    }

    /// `f` of each step's value, under other labels.
    pub(crate) fn map(
        &self,
        labels: Labels,
        mut f: impl FnMut(usize, f64) -> Option<f64>,
    ) -> Option<Self> {
        Self::of(labels, self.span(), |step| f(step, self.get(step)?))
    }

    /// Makes series with equal labels one, in the place of the first. They must have no step in common.
    pub fn merge_equal(all: Vec<Self>) -> Result<Vec<Self>> {
        let mut merged = Vec::new();
        for (labels, mut parts) in grouped(all, |series| series.labels.clone()) {
            if parts.len() == 1 {
                merged.append(&mut parts);
                continue;
            }
            let span = hull(&parts);
            let mut values = vec![STALE; span.len()];
            for (step, value) in parts.iter().flat_map(Self::iter) {
                if std::mem::replace(&mut values[step - span.start], value).to_bits()
                    != STALE.to_bits()
                {
                    bail!(
                        CardinalityViolation,
                        "vector cannot contain metrics with the same labelset: {labels}"
                    );
                }
            }
            merged.extend(Self::from_values(labels, span.start, values));
        }
        Ok(merged)
    }
}

/// The series without their names.
pub(crate) fn unnamed(mut vector: Vector) -> Result<Vector> {
    let has_one_name = vector.iter().all(|series| series.labels.name == vector[0].labels.name);
    vector.iter_mut().for_each(|series| series.labels.name = Default::default());
    if has_one_name { Ok(vector) } else { Series::merge_equal(vector) }
}

/// The steps from the first that any of the series has to the last.
pub(crate) fn hull<'a>(all: impl IntoIterator<Item = &'a Series>) -> ops::Range<usize> {
    let spans = all.into_iter().map(Series::span);
    spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

/// The items by their keys. Groups and their members keep their order.
pub(crate) fn grouped<T>(
    all: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Labels,
) -> Vec<(Labels, Vec<T>)> {
    let (mut positions, mut groups) = (HashMap::new(), Vec::<(_, Vec<T>)>::new());
    for item in all {
        let at = *positions.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push(item);
    }
    groups
}

/// A scalar's value at a step.
#[inline]
pub(crate) fn scalar_at(scalar: &Vector, step: usize) -> f64 {
    scalar.first().and_then(|series| series.get(step)).unwrap_or(f64::NAN)
}
