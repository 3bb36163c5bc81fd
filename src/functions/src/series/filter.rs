//! Which of a metric's series a query reads.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result as PlanResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use skein_base::error::{Result, bail, error};

use super::tags::Tags;
use crate::postgres::{Typed, member_call};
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
pub const FILTER_KINDS: [FilterKind; 8] = [
    FilterKind { name: "literal_or", example: "web01|web02", description: "The value is in the list" },
    FilterKind { name: "iliteral_or", example: "web01|web02", description: "The value is in the list, in any case" },
    FilterKind { name: "not_literal_or", example: "web01|web02", description: "The value is not in the list" },
    FilterKind { name: "not_iliteral_or", example: "web01|web02", description: "The value is not in the list, in any case" },
    FilterKind { name: "not_key", example: "", description: "The series lacks the key" },
    FilterKind { name: "wildcard", example: "web*", description: "The whole value matches; * is any text" },
    FilterKind { name: "iwildcard", example: "web*", description: "The whole value matches, in any case; * is any text" },
    FilterKind { name: "regexp", example: "^web[0-9]+", description: "The value contains a match of the regular expression" },
];

/// A condition on one tag.
#[derive(Clone, Debug)]
pub struct TagFilter {
    pub key: String,
    /// Whether the query also groups by the key's values.
    pub groups: bool,
    test: PassesTest,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum TagTest {
    /// Where case is ignored, the values are in lower case.
    List {
        values: BTreeSet<String>,
        ignore_case: bool,
        negated: bool,
    },
    Pattern {
        pattern: Pattern,
        negated: bool,
    },
    /// The value is a series' whole tags, and has no other keys.
    OnlyKeys(BTreeSet<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Pattern(#[serde(serialize_with = "write_pattern", deserialize_with = "read_pattern")] Regex);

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
        let pattern = |text: &str| {
            Pattern::new(text).map(|pattern| TagTest::Pattern { pattern, negated: false })
        };
        let wildcard = |flags| {
            let literals = text.split('*').map(regex::escape).join(".*");
            pattern(&format!("(?s{flags})^{literals}$"))
        };
        let test = match kind {
            "not_key" if text.is_empty() => {
                let mut filter = Self::list(key, Vec::new(), false, false);
                filter.test.passes_null = true;
                return Ok(filter);
            }
            "not_key" => {
                bail!(InvalidParameterValue, "not_key takes no value: write {key}=not_key()")
            }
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
        Ok(Self { key: key.into(), groups, test: PassesTest { test, passes_null: false } })
    }

    /// A filter that the value be one of these, exactly as they are, or none of them.
    pub fn list(key: &str, values: Vec<String>, negated: bool, groups: bool) -> Self {
        let test =
            TagTest::List { values: values.into_iter().collect(), ignore_case: false, negated };
        Self { key: key.into(), groups, test: PassesTest { test, passes_null: false } }
    }

    /// A matcher of Prometheus, to which a missing tag is an empty one. A regular expression is taken
    /// as it is, and so needs its anchors.
    pub fn matcher(key: &str, text: &str, is_regex: bool, negated: bool) -> Result<Self> {
        let test = match is_regex {
            true => TagTest::Pattern { pattern: Pattern::new(text)?, negated },
            false => TagTest::List { values: [text.into()].into(), ignore_case: false, negated },
        };
        let test = PassesTest { passes_null: test.accepts(""), test };
        Ok(Self { key: key.into(), groups: false, test })
    }

    /// A filter as it is written after `key=`: `kind(text)`, a wildcard or a list.
    pub fn parse(key: &str, text: &str, groups: bool) -> Result<Self> {
        match text.strip_suffix(')').and_then(|call| call.split_once('(')) {
            Some((kind, text)) => Self::new(key, kind, text, groups),
            None if text.contains('*') => Self::new(key, "iwildcard", text, groups),
            None => Self::new(key, "literal_or", text, groups),
        }
    }

    /// Whether a series passes that has this value for the key, or none.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        value.map_or(self.test.passes_null, |value| self.test.test.accepts(value))
    }

    /// The only value that passes, if there is but one.
    pub fn only_value(&self) -> Option<&str> {
        self.listed()?.iter().exactly_one().ok().map(String::as_str)
    }

    fn listed(&self) -> Option<&BTreeSet<String>> {
        match &self.test.test {
            TagTest::List { values, ignore_case: false, negated: false } => {
                Some(values).filter(|_| !self.test.passes_null)
            }
            _ => None,
        }
    }

    /// The filter as a condition on `value`. A comparison is preferred, since it prunes segments.
    fn condition(&self, value: Expr) -> Expr {
        match self.listed() {
            Some(_) if let Some(only) = self.only_value() => value.eq(Typed::from(only).expr),
            Some(values) => {
                value.in_list(values.iter().map(|own| Typed::from(&**own).expr).collect(), false)
            }
            None => ScalarUDF::from(self.test.clone()).call(vec![value]),
        }
    }
}

impl TagTest {
    fn accepts(&self, value: &str) -> bool {
        match self {
            Self::List { values, ignore_case: true, negated } => {
                values.contains(&value.to_lowercase()) != *negated
            }
            Self::List { values, negated, .. } => values.contains(value) != *negated,
            Self::Pattern { pattern, negated } => pattern.0.is_match(value) != *negated,
            Self::OnlyKeys(keys) => {
                Tags::parse(value).is_ok_and(|tags| tags.keys().all(|key| keys.contains(key)))
            }
        }
    }
}

impl Pattern {
    fn new(text: &str) -> Result<Self> {
        let compiled = RegexBuilder::new(text).size_limit(1 << 20).build();
        compiled.map(Self).map_err(|cause| error!(InvalidRegularExpression, "{cause}"))
    }
}

fn write_pattern<S: Serializer>(pattern: &Regex, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(pattern.as_str())
}

fn read_pattern<'de, D: Deserializer<'de>>(from: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(from)?).map_err(de::Error::custom)
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}

/// The conditions that a series must all meet to be read.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// Filters on the metric's name, whose keys do not matter.
    pub metric: Vec<TagFilter>,
    pub tags: Vec<TagFilter>,
    /// Whether a series may have no keys but those of the filters.
    pub explicit_tags: bool,
}

impl Selector {
    pub fn new(metric: &str, filters: impl IntoIterator<Item = Result<TagFilter>>) -> Result<Self> {
        let tags: Vec<_> = filters.into_iter().take(MAX_FILTERS + 1).collect::<Result<_>>()?;
        if tags.len() > MAX_FILTERS {
            bail!(ProgramLimitExceeded, "a query may have at most {MAX_FILTERS} filters");
        }
        let metric = vec![TagFilter::list("", vec![metric.into()], false, false)];
        Ok(Self { metric, tags, explicit_tags: false })
    }

    /// The metric of all the series, if there can be only one.
    pub fn only_metric(&self) -> Option<&str> {
        self.metric.iter().find_map(TagFilter::only_value)
    }

    /// The conditions on a table's columns. Each reads one tag, which a scan has as a column of its own.
    pub fn conditions(&self, metric: &Expr, tags: &Expr) -> Vec<Expr> {
        let on_metric = self.metric.iter().map(|filter| filter.condition(metric.clone()));
        let on_tags = self.tags.iter().map(|own| own.condition(tag_value(tags.clone(), &own.key)));
        let only_keys = self.explicit_tags.then(|| {
            let test = TagTest::OnlyKeys(self.tags.iter().map(|own| own.key.clone()).collect());
            ScalarUDF::from(PassesTest { test, passes_null: true }).call(vec![tags.clone()])
        });
        on_metric.chain(on_tags).chain(only_keys).collect()
    }
}

/// `tags ->> key`.
pub fn tag_value(tags: Expr, key: &str) -> Expr {
    member_call("->>", tags, key)
}

/// A test as a function of one text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PassesTest {
    test: TagTest,
    passes_null: bool,
}

impl ScalarUDFImpl for PassesTest {
    fn name(&self) -> &str {
        "passes_filter"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let passes =
            values.as_string_view().iter().dedup_with_count().flat_map(|(count, value)| {
                let passes = value.map_or(self.passes_null, |value| self.test.accepts(value));
                std::iter::repeat_n(passes, count)
            });
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(passes.collect_vec()))))
    }
}
