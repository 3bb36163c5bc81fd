//! Which of a metric's series a query reads.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result as PlanResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use skein_base::error::{Result, bail, error};

use super::{parse_tags, test_tags};
use crate::series::Tags;
use crate::udf::ANY_ARGUMENTS;

/// The most filters in one query. Each may be a regular expression to compile.
pub const MAX_FILTERS: usize = 1024;

/// A kind of tag filter, as described to clients.
pub struct FilterKind {
    pub name: &'static str,
    pub example: &'static str,
    pub description: &'static str,
}

#[rustfmt::skip]
pub const FILTER_KINDS: [FilterKind; 7] = [
    FilterKind { name: "literal_or", example: "web01|web02", description: "The value is in the list" },
    FilterKind { name: "iliteral_or", example: "web01|web02", description: "The value is in the list, in any case" },
    FilterKind { name: "not_literal_or", example: "web01|web02", description: "The value is not in the list" },
    FilterKind { name: "not_iliteral_or", example: "web01|web02", description: "The value is not in the list, in any case" },
    FilterKind { name: "wildcard", example: "web*", description: "The whole value matches; * is any text" },
    FilterKind { name: "iwildcard", example: "web*", description: "The whole value matches, in any case; * is any text" },
    FilterKind { name: "regexp", example: "^web[0-9]+", description: "The value contains a match of the regular expression" },
];

/// A condition on one tag. A series that lacks the key fails it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TagFilter {
    pub key: String,
    /// Whether the query also groups by the key's values.
    pub groups: bool,
    test: TagTest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum TagTest {
    /// Where case is ignored, the values are in lower case.
    List { values: BTreeSet<String>, ignore_case: bool, negated: bool },
    #[serde(serialize_with = "write_pattern", deserialize_with = "read_pattern")]
    Pattern(Regex),
}

impl TagFilter {
    /// Builds a filter. `kind` is the name of one of the [`FILTER_KINDS`].
    pub fn new(key: &str, kind: &str, text: &str, groups: bool) -> Result<Self> {
        let list = |ignore_case, negated| {
            let text = if ignore_case { text.to_lowercase() } else { text.into() };
            TagTest::List {
                values: text.split('|').map(|v| v.trim().into()).collect(),
                ignore_case,
                negated,
            }
        };
        let wildcard = |flags| {
            let literals = text.split('*').map(regex::escape).join(".*");
            pattern(&format!("(?s{flags})^{literals}$"))
        };
        let test = match kind {
            _ if text.is_empty() => bail!(InvalidParameterValue, "the filter on {key} is empty"),
            "literal_or" => list(false, false),
            "iliteral_or" => list(true, false),
            "not_literal_or" => list(false, true),
            "not_iliteral_or" => list(true, true),
            "wildcard" | "iwildcard" if !text.contains('*') => {
                bail!(InvalidParameterValue, "expected a * in {kind}({text})")
            }
            "wildcard" => wildcard("")?,
            "iwildcard" => wildcard("i")?,
            "regexp" => pattern(text)?,
            _ => {
                let kinds = FILTER_KINDS.iter().map(|kind| kind.name).join(", ");
                bail!(InvalidParameterValue, "expected a filter ({kinds}), found \"{kind}\"")
            }
        };
        Ok(Self { key: key.into(), groups, test })
    }

    /// A filter as it is written after `key=`: `kind(text)`, a wildcard or a list.
    pub fn parse(key: &str, text: &str, groups: bool) -> Result<Self> {
        match text.strip_suffix(')').and_then(|call| call.split_once('(')) {
            Some((kind, text)) => Self::new(key, kind, text, groups),
            None if text.contains('*') => Self::new(key, "iwildcard", text, groups),
            None => Self::new(key, "literal_or", text, groups),
        }
    }

    fn passes(&self, tags: &Tags) -> bool {
        tags.get(&self.key).is_some_and(|value| self.accepts(value))
    }

    pub fn accepts(&self, value: &str) -> bool {
        match &self.test {
            TagTest::List { values, ignore_case: true, negated } => {
                values.contains(&value.to_lowercase()) != *negated
            }
            TagTest::List { values, negated, .. } => values.contains(value) != *negated,
            TagTest::Pattern(pattern) => pattern.is_match(value),
        }
    }

    /// Everything that decides which series pass. Grouping does not, so it is no part of a cache
    /// key.
    fn comparison_key(&self) -> impl Eq + Hash {
        let test = match &self.test {
            TagTest::List { values, ignore_case, negated } => Ok((values, ignore_case, negated)),
            TagTest::Pattern(pattern) => Err(pattern.as_str()),
        };
        (&self.key, test)
    }
}

fn pattern(text: &str) -> Result<TagTest> {
    let compiled = RegexBuilder::new(text).size_limit(1 << 20).build();
    compiled.map(TagTest::Pattern).map_err(|cause| error!(InvalidRegularExpression, "{cause}"))
}

fn write_pattern<S: Serializer>(pattern: &Regex, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(pattern.as_str())
}

fn read_pattern<'de, D: Deserializer<'de>>(from: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(from)?).map_err(de::Error::custom)
}

impl PartialEq for TagFilter {
    fn eq(&self, other: &Self) -> bool {
        self.comparison_key() == other.comparison_key()
    }
}

impl Eq for TagFilter {}

impl Hash for TagFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.comparison_key().hash(state);
    }
}

/// The filters that a series must all pass to be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TagSelection {
    pub filters: Vec<TagFilter>,
    /// Whether a series may have no keys but those of the filters.
    pub explicit_tags: bool,
}

impl TagSelection {
    pub fn new(
        filters: impl Iterator<Item = Result<TagFilter>>,
        explicit_tags: bool,
    ) -> Result<Self> {
        let filters: Vec<_> = filters.take(MAX_FILTERS + 1).collect::<Result<_>>()?;
        if filters.len() > MAX_FILTERS {
            bail!(ProgramLimitExceeded, "a query may have at most {MAX_FILTERS} filters");
        }
        Ok(Self { filters, explicit_tags })
    }

    fn matches(&self, tags: &Tags) -> bool {
        let is_named = |key: &String| self.filters.iter().any(|filter| filter.key == *key);
        self.filters.iter().all(|filter| filter.passes(tags))
            && (!self.explicit_tags || tags.keys().all(is_named))
    }
}

/// A selection as a predicate on `tags`, which the scan evaluates once per series.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct HasTags {
    selection: TagSelection,
}

impl TagSelection {
    /// The condition that the series with these `tags` is selected.
    pub fn predicate(&self, tags: Expr) -> Expr {
        ScalarUDF::from(HasTags { selection: self.clone() }).call(vec![tags])
    }
}

impl ScalarUDFImpl for HasTags {
    fn name(&self) -> &str {
        "has_tags"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let tags = call.args[0].to_array(call.number_rows)?;
        let admitted = test_tags(tags.as_string_view(), |tags| {
            Ok(self.selection.matches(&parse_tags(tags)?))
        })?;
        Ok(ColumnarValue::Array(Arc::new(admitted)))
    }
}
