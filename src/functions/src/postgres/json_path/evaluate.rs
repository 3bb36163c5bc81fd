//! Evaluates a JSON path over canonical text, of which every item is a substring or a constant.

use std::borrow::Cow;
use std::cmp::Ordering;

use skein_base::codec::{json_unquoted, parse_numeric};
use skein_base::error::{Result, bail, error};
use skein_base::memory::check_size;

use super::silently;
use super::syntax::{Node, Path, Step, Subscript};
use crate::postgres::json::{items, kind, member, members, quoted};

pub(super) type Item<'a> = Cow<'a, str>;

/// True, false, or `None` for unknown.
type Truth = Option<bool>;

#[derive(Clone, Copy)]
struct Context<'a> {
    is_strict: bool,
    root: &'a str,
    variables: &'a str,
    /// The item that a filter is testing.
    current: Option<&'a str>,
}

impl Path {
    pub(super) fn items<'a>(&'a self, root: &'a str, variables: &'a str) -> Result<Vec<Item<'a>>> {
        Context { is_strict: self.is_strict, root, variables, current: None }.items(&self.root)
    }
}

impl<'a> Context<'a> {
    fn items(self, node: &'a Node) -> Result<Vec<Item<'a>>> {
        let one = match node {
            Node::Root => self.root,
            Node::Current => self
                .current
                .ok_or_else(|| error!(SyntaxError, "@ is not allowed in root expressions"))?,
            Node::Variable(name) => member(self.variables, name)?.ok_or_else(|| {
                error!(UndefinedObject, "could not find jsonpath variable \"{name}\"")
            })?,
            Node::Literal(json) => json,
            Node::Step(input, step) => {
                let unwraps = matches!(step, Step::Member(_) | Step::Filter(_));
                let mut found = Vec::new();
                for item in if unwraps { self.unwrapped(input)? } else { self.items(input)? } {
                    found.extend(self.step(item, step)?);
                    check_size(size_of_val(&*found))?;
                }
                return Ok(found);
            }
            _ => self.test(node)?.map_or("null", |holds| if holds { "true" } else { "false" }),
        };
        Ok(vec![one.into()])
    }

    /// A node's items. In lax mode the elements of an array stand for it.
    fn unwrapped(self, node: &'a Node) -> Result<Vec<Item<'a>>> {
        let mut found = Vec::new();
        for item in self.items(node)? {
            match item {
                Cow::Borrowed(array) if !self.is_strict && kind(array) == "array" => {
                    found.extend(items(array)?.into_iter().map(Cow::from));
                }
                item => found.push(item),
            }
        }
        Ok(found)
    }

    fn step(self, item: Item<'a>, step: &'a Step) -> Result<Vec<Item<'a>>> {
        // Only a scalar is ever computed.
        let of_kind = |wanted| match item {
            Cow::Borrowed(json) if kind(json) == wanted => Some(json),
            _ => None,
        };
        Ok(match step {
            Step::Member(key) => {
                let found = match (of_kind("object"), key) {
                    (None, _) => None,
                    (Some(object), Some(key)) => {
                        member(object, key)?.map(|value| vec![value.into()])
                    }
                    (Some(object), None) => {
                        Some(members(object)?.into_iter().map(|(_, value)| value.into()).collect())
                    }
                };
                if found.is_none() && self.is_strict {
                    bail!(SqlJsonMemberNotFound, "a JSON path names a member that is not there");
                }
                found.unwrap_or_default()
            }
            Step::Elements(ranges) => {
                let all = self.elements(of_kind("array"), item.clone())?;
                match ranges {
                    Some(ranges) => self.chosen(&all, ranges)?,
                    None => all,
                }
            }
            Step::Filter(test) => {
                let passes = Context { current: Some(&item), ..self }.test(test)? == Some(true);
                Vec::from_iter(passes.then_some(item))
            }
            Step::Size => {
                vec![self.elements(of_kind("array"), item.clone())?.len().to_string().into()]
            }
            Step::Type => vec![quoted(kind(&item)).into()],
        })
    }

    /// In lax mode, an item that is no array is its own only element.
    fn elements(self, array: Option<&'a str>, item: Item<'a>) -> Result<Vec<Item<'a>>> {
        match array {
            Some(array) => Ok(items(array)?.into_iter().map(Cow::from).collect()),
            None if self.is_strict => {
                bail!(SqlJsonArrayNotFound, "a JSON path needs an array here")
            }
            None => Ok(vec![item]),
        }
    }

    fn chosen(self, all: &[Item<'a>], ranges: &[[Subscript; 2]]) -> Result<Vec<Item<'a>>> {
        let (last, mut found) = (all.len() as i64 - 1, Vec::new());
        for range in ranges {
            let [from, to] = range.map(|at| at.offset + if at.is_from_last { last } else { 0 });
            if self.is_strict && (from < 0 || from > to || to > last) {
                bail!(SqlJsonArrayNotFound, "jsonpath array subscript is out of bounds");
            }
            found.extend((from.max(0)..=to.min(last)).map(|at| all[at as usize].clone()));
        }
        Ok(found)
    }

    fn test(self, node: &'a Node) -> Result<Truth> {
        Ok(match node {
            Node::Compare(sides, holds) => self.any_pair(sides, |a, b| compare(a, b, *holds))?,
            Node::StartsWith(sides) => self.any_pair(sides, |a, b| match (kind(a), kind(b)) {
                ("string", "string") => {
                    Ok(Some(json_unquoted(a)?.starts_with(&*json_unquoted(b)?)))
                }
                _ => Ok(None),
            })?,
            Node::Connective(sides, is_and) => match [self.test(&sides[0])?, self.test(&sides[1])?]
            {
                both if both.contains(&Some(!is_and)) => Some(!is_and),
                [a, b] => a.and(b),
            },
            Node::Not(test) => self.test(test)?.map(|holds| !holds),
            Node::IsUnknown(test) => Some(self.test(test)?.is_none()),
            Node::Exists(path) => silently(self.items(path).map(|found| Some(!found.is_empty())))?,
            _ => bail!(SyntaxError, "a filter of a JSON path needs a predicate"),
        })
    }

    /// Whether some pair of the two sides' items passes. In strict mode every pair must be decided.
    fn any_pair(
        self,
        sides: &'a [Node; 2],
        test: impl Fn(&str, &str) -> Result<Truth>,
    ) -> Result<Truth> {
        let side = |node| silently(self.unwrapped(node).map(Some));
        let Some((left, right)) = side(&sides[0])?.zip(side(&sides[1])?) else { return Ok(None) };
        let (mut passes, mut is_unknown) = (false, false);
        for (a, b) in itertools::iproduct!(&left, &right) {
            let outcome = test(a, b)?;
            passes |= outcome == Some(true);
            is_unknown |= outcome.is_none();
        }
        Ok((!is_unknown || passes && !self.is_strict).then_some(passes))
    }
}

fn compare(a: &str, b: &str, holds: fn(Ordering) -> bool) -> Result<Truth> {
    Ok(match (kind(a), kind(b)) {
        ("number", "number") => Some(holds(parse_numeric(a)?.cmp(&parse_numeric(b)?))),
        ("string", "string") => Some(holds(json_unquoted(a)?.cmp(&json_unquoted(b)?))),
        ("boolean", "boolean") | ("null", "null") => Some(holds(a.cmp(b))),
        // Null differs from any other value, but is neither less nor greater.
        ("null", _) | (_, "null") => Some(holds(Ordering::Less) && holds(Ordering::Greater)),
        _ => None,
    })
}
