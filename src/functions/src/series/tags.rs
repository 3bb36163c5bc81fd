//! The tags of a series, in a form that is cheap to copy, hash and compare.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Serialize, Serializer};
use skein_base::codec::{read_plain_pairs, write_pairs};
use skein_base::error::{Result, error};

/// Keys and values in order of the keys, each ended by a NUL, which no SQL text holds. So comparing
/// the bytes compares the pairs.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tags(Arc<str>);

impl Tags {
    pub fn parse(json: &str) -> Result<Self> {
        let mut pairs = Vec::with_capacity(16);
        if read_plain_pairs(json, &mut pairs) {
            return Ok(Self::of(pairs));
        }
        let map = serde_json::from_str::<BTreeMap<String, String>>(json).ok();
        let map = map.filter(|map| map.iter().all(|(k, v)| !k.contains('\0') && !v.contains('\0')));
        let map = map.ok_or_else(|| {
            error!(InvalidParameterValue, "tags must be a JSON object of strings, not {json:.200}")
        })?;
        Ok(map.iter().map(|(key, value)| (&**key, &**value)).collect())
    }

    /// Of a repeated key the last wins.
    fn of(mut pairs: Vec<(&str, &str)>) -> Self {
        pairs.sort_by_key(|(key, _)| *key);
        let mut text =
            String::with_capacity(pairs.iter().map(|(k, v)| k.len() + v.len() + 2).sum());
        for repeats in pairs.chunk_by(|a, b| a.0 == b.0) {
            push(&mut text, repeats[repeats.len() - 1]);
        }
        Self(text.into())
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        // The texts are too short for `split` to repay its set-up.
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let mut ends = rest.bytes().positions(|byte| byte == 0);
            let (key_end, value_end) = (ends.next()?, ends.next()?);
            let pair = (&rest[..key_end], &rest[key_end + 1..value_end]);
            rest = &rest[value_end + 1..];
            Some(pair)
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn filter(&self, mut keeps: impl FnMut(&str, &str) -> bool) -> Self {
        let mut text = String::with_capacity(self.0.len());
        self.iter().filter(|(key, value)| keeps(key, value)).for_each(|pair| push(&mut text, pair));
        Self(text.into())
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

#[inline]
fn push(text: &mut String, (key, value): (&str, &str)) {
    text.push_str(key);
    text.push('\0');
    text.push_str(value);
    text.push('\0');
}

impl<'a> FromIterator<(&'a str, &'a str)> for Tags {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        Self::of(pairs.into_iter().collect())
    }
}

/// As `jsonb` spells them.
impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut json = String::new();
        write_pairs(&mut self.iter().collect_vec(), &mut json);
        f.write_str(&json)
    }
}

impl fmt::Debug for Tags {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Tags {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}
