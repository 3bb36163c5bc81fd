//! The warnings and infos that come with a result.

use std::collections::BTreeMap;

/// More would tell nothing new.
const MAX_NOTES: usize = 10;

/// Each text, with the latest time that it is about.
#[derive(Clone, Debug, Default)]
pub struct Notes(BTreeMap<String, i64>);

impl Notes {
    const WARNING: &str = "PromQL warning: ";
    const INFO: &str = "PromQL info: ";

    pub(crate) fn warn(&mut self, time: i64, text: impl std::fmt::Display) {
        self.add(format!("{}{text}", Self::WARNING), time);
    }

    pub(crate) fn inform(&mut self, time: i64, text: impl std::fmt::Display) {
        self.add(format!("{}{text}", Self::INFO), time);
    }

    fn add(&mut self, text: String, time: i64) {
        if self.0.len() < MAX_NOTES || self.0.contains_key(&text) {
            self.0.entry(text).and_modify(|latest| *latest = time.max(*latest)).or_insert(time);
        }
    }

    /// Adds those of other notes that are about a time from `since` on.
    pub fn extend(&mut self, other: &Self, since: i64) {
        let current = other.0.iter().filter(|(_, time)| **time >= since);
        current.for_each(|(text, time)| self.add(text.clone(), *time));
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).filter(|text| text.starts_with(Self::WARNING)).collect()
    }

    pub fn infos(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).filter(|text| text.starts_with(Self::INFO)).collect()
    }
}
