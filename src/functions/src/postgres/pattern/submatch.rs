//! Where the groups of a match lie, by PostgreSQL's rules.
//!
//! The whole match is settled first. It is then divided from the outside in and from left to right:
//! each part takes the longest or shortest stretch, as it prefers, that leaves a match for the rest.

use std::ops::Range;

use regex_syntax::hir::Hir;
use skein_base::error::{Error, Result, error};
use skein_base::memory::check_size;

use super::lexer::Preference;
use super::scan::{Backward, Compiler, Forward, Haystack, LongestMatches, Origins, Positions};
use super::tree::{Kind, Node, repeat};

/// The span of each group that took part in a match. The whole match is group 0.
pub(super) type Groups = [Option<Range<usize>>];

/// How to find the groups within a span that a node is known to match.
pub(super) enum Submatcher {
    NoGroups,
    Group(usize, Box<Self>),
    /// Parts that take their stretches in turn, and the part that takes what is left.
    Concat(Vec<(Split, Self)>, Box<Self>),
    /// The first branch that matches the whole span takes it.
    Alternation(Vec<(Forward, Self)>),
    /// Only the last repetition counts.
    Repeat(Iteration, Box<Self>),
}

impl Submatcher {
    pub(super) fn new(node: &Node, compiler: &mut Compiler) -> Result<Self> {
        let inner = |node, compiler: &mut Compiler| Self::new(node, compiler).map(Box::new);
        Ok(match &node.kind {
            _ if !node.traits.has_groups => Self::NoGroups,
            Kind::Atom(_) => Self::NoGroups,
            Kind::Group { number, body } => Self::Group(*number, inner(body, compiler)?),
            Kind::Concat(parts) => Self::concat(parts, compiler)?,
            Kind::Alternation(branches) => {
                let each = |b: &Node| Ok((compiler.scanner(&b.hir())?, Self::new(b, compiler)?));
                Self::Alternation(branches.iter().map(each).collect::<Result<_>>()?)
            }
            Kind::Repeat { body, min: 1, max: Some(1) } => Self::new(body, compiler)?,
            Kind::Repeat { body, min: 0, max } => {
                Self::Repeat(Iteration::new(body, *max, compiler)?, inner(body, compiler)?)
            }
            // All repetitions but the last take their stretch together.
            Kind::Repeat { body, min, max } => {
                let earlier = repeat(body.hir(), min - 1, max.map(|max| max - 1));
                let split = Split::new(&earlier, &body.hir(), node.preference(), compiler)?;
                Self::Concat(vec![(split, Self::NoGroups)], inner(body, compiler)?)
            }
        })
    }

    fn concat(mut parts: &[Node], compiler: &mut Compiler) -> Result<Self> {
        let mut earlier = Vec::new();
        while let [part, rest @ ..] = parts
            && parts.iter().any(|part| part.traits.has_groups)
        {
            let submatcher = Self::new(part, compiler)?;
            if rest.is_empty() {
                return Ok(Self::Concat(earlier, Box::new(submatcher)));
            }
            let tail = Hir::concat(rest.iter().map(Node::hir).collect());
            earlier
                .push((Split::new(&part.hir(), &tail, part.preference(), compiler)?, submatcher));
            parts = rest;
        }
        Ok(Self::Concat(earlier, Box::new(Self::NoGroups)))
    }

    pub(super) fn assign(
        &mut self,
        haystack: Haystack,
        mut span: Range<usize>,
        groups: &mut Groups,
    ) -> Result<()> {
        match self {
            Self::NoGroups => Ok(()),
            Self::Group(number, body) => {
                groups[*number] = Some(span.clone());
                body.assign(haystack, span, groups)
            }
            Self::Concat(earlier, last) => {
                for (split, part) in earlier {
                    let middle = split.find(haystack, span.clone())?;
                    part.assign(haystack, span.start..middle, groups)?;
                    span.start = middle;
                }
                last.assign(haystack, span, groups)
            }
            Self::Alternation(branches) => {
                for (scanner, branch) in branches {
                    if scanner.matches_all(haystack, span.clone())? {
                        return branch.assign(haystack, span, groups);
                    }
                }
                Err(lost_match())
            }
            Self::Repeat(iteration, body) => match iteration.last(haystack, span)? {
                Some(last) => body.assign(haystack, last, groups),
                None => Ok(()),
            },
        }
    }
}

/// Divides a span between a head and the tail that follows it.
pub(super) struct Split {
    head: Forward,
    tail: Backward,
    prefers: Preference,
    head_ends: Positions,
}

impl Split {
    fn new(head: &Hir, tail: &Hir, prefers: Preference, compiler: &mut Compiler) -> Result<Self> {
        let (head, tail) = (compiler.scanner(head)?, compiler.scanner(tail)?);
        Ok(Self { head, tail, prefers, head_ends: Positions::default() })
    }

    fn find(&mut self, haystack: Haystack, span: Range<usize>) -> Result<usize> {
        let (mut first, mut last) = (usize::MAX, 0);
        self.head_ends.reset(&span);
        self.head.scan(haystack, span.clone(), Origins::Edge, |at| {
            self.head_ends.insert(at);
            (first, last) = (first.min(at), at);
            true
        })?;
        if first >= last {
            return if first == last { Ok(first) } else { Err(lost_match()) };
        }
        let mut middle = None;
        self.tail.scan(haystack, first..span.end, Origins::Edge, |at| {
            if self.head_ends.contains(at) {
                middle = Some(at);
            }
            middle.is_none() || self.prefers == Preference::Shortest
        })?;
        middle.ok_or_else(lost_match)
    }
}

/// Divides a span among the repetitions of `x*` or `x{0,n}`. None is empty, and each is as long or
/// as short as `x` prefers.
pub(super) struct Iteration {
    forward: Forward,
    backward: Backward,
    prefers: Preference,
    count: Count,
}

enum Count {
    AtMost(usize),
    /// With the scanner of `x*`.
    Any(Backward),
}

impl Iteration {
    fn new(body: &Node, max: Option<u32>, compiler: &mut Compiler) -> Result<Self> {
        let hir = body.hir();
        let (forward, backward) = (compiler.scanner(&hir)?, compiler.scanner(&hir)?);
        let count = match max {
            Some(max) => Count::AtMost(max as usize),
            None => Count::Any(compiler.scanner(&repeat(hir, 0, None))?),
        };
        Ok(Self { forward, backward, prefers: body.preference(), count })
    }

    /// The span of the last repetition, if there is any.
    fn last(&mut self, haystack: Haystack, mut span: Range<usize>) -> Result<Option<Range<usize>>> {
        if span.is_empty() {
            let repeats_once = self.prefers == Preference::Longest
                && self.forward.matches_all(haystack, span.clone())?;
            return Ok(repeats_once.then_some(span));
        }
        let mut remaining = match self.count {
            Count::AtMost(1) => return Ok(Some(span)),
            Count::AtMost(max) => max,
            Count::Any(_) => usize::MAX,
        };
        let stops = self.stops(haystack, &span)?;
        let mut longest = LongestMatches::new(&span);
        loop {
            remaining -= 1;
            let ends = &stops[remaining.min(stops.len() - 1)];
            let end = match (self.prefers, &self.count) {
                (Preference::Shortest, _) => {
                    let is_wanted = |at| at > span.start && ends.contains(at);
                    self.forward.shortest(haystack, span.clone(), is_wanted)?
                }
                (Preference::Longest, count) => {
                    if let Count::AtMost(_) = count {
                        // What it has learnt holds only while the ends stay the same.
                        longest = LongestMatches::new(&span);
                    }
                    let scanners = (&mut self.forward, &mut self.backward);
                    longest.end(scanners, haystack, span.clone(), Origins::Among(ends))?
                }
            };
            match end.filter(|end| *end > span.start).ok_or_else(lost_match)? {
                end if end == span.end => return Ok(Some(span)),
                end => span.start = end,
            }
        }
    }

    /// For each number of repetitions that may remain, the positions from which they can reach the
    /// end of the span. The last set also stands for all greater numbers.
    fn stops(&mut self, haystack: Haystack, span: &Range<usize>) -> Result<Vec<Positions>> {
        let mut reached = Positions::default();
        reached.reset(span);
        reached.insert(span.end);
        let mut stops = Vec::new();
        let max = match &mut self.count {
            Count::AtMost(max) => *max,
            Count::Any(any) => {
                any.collect(haystack, span.clone(), Origins::Edge, &mut reached)?;
                1
            }
        };
        check_size(max * span.len() / 8)?;
        while stops.len() + 1 < max && stops.last() != Some(&reached) {
            let earlier = reached.clone();
            self.backward.collect(
                haystack,
                span.clone(),
                Origins::Among(&earlier),
                &mut reached,
            )?;
            stops.push(earlier);
        }
        stops.push(reached);
        Ok(stops)
    }
}

fn lost_match() -> Error {
    error!(InternalError, "the parts of a regular expression disagree with the whole")
}
