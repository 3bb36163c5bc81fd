//! The labels of a series. An empty label is no label.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Serialize, Serializer};
use skein_functions::series::Tags;

/// The label that holds a metric's name.
pub const NAME: &str = "__name__";

/// The name is kept apart, since most operators drop it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels {
    pub name: Arc<str>,
    pub tags: Tags,
}

/// Those of a stored series' tags that are labels.
pub fn label_tags(tags: Tags) -> Tags {
    let is_label = |key: &str, value: &str| !value.is_empty() && key != NAME;
    if tags.iter().all(|(key, value)| is_label(key, value)) { tags } else { tags.filter(is_label) }
}

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (!self.name.is_empty()).then_some((NAME, &*self.name)).into_iter().chain(self.tags.iter())
    }

    pub(crate) fn get(&self, key: &str) -> &str {
        if key == NAME { &self.name } else { self.tags.get(key).unwrap_or_default() }
    }

    pub(crate) fn with(&self, key: &str, value: &str) -> Self {
        match key {
            NAME => Self { name: value.into(), ..self.clone() },
            _ => Self {
                tags: label_tags(self.tags.iter().chain([(key, value)]).collect()),
                ..self.clone()
            },
        }
    }

    pub(crate) fn unnamed(&self) -> Self {
        Self { name: Arc::default(), tags: self.tags.clone() }
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{{{}}}", self.iter().map(|(key, value)| format!("{key}={value:?}")).join(", "))
    }
}

/// `by` and `on`, or `without` and `ignoring`.
#[derive(Clone, Debug)]
pub(crate) struct Grouping {
    pub(crate) keys: Vec<String>,
    pub(crate) keeps_listed: bool,
}

impl Grouping {
    pub(crate) fn lists(&self, key: &str) -> bool {
        self.keys.iter().any(|own| own == key)
    }

    /// The labels that tell groups apart. The name is one only if it is asked for.
    pub(crate) fn key(&self, labels: &Labels) -> Labels {
        let name = if self.keeps_listed && self.lists(NAME) {
            labels.name.clone()
        } else {
            Arc::default()
        };
        Labels { name, tags: labels.tags.filter(|key, _| self.lists(key) == self.keeps_listed) }
    }
}
