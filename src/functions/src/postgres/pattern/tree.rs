//! The syntax tree of a regular expression, and which match each part of it prefers.
//!
//! In PostgreSQL a pattern or a part of one prefers its longest or its shortest match as a whole. A
//! quantifier sets the preference, an alternation prefers the longest, and a concatenation has the
//! first preference among its parts.

use std::mem;

use regex_syntax::hir::{Class, Hir, Repetition};
use skein_base::error::{Result, bail};

use super::lexer::{Lexer, Preference, Quantifier, Token, invalid};
use super::options::Options;

const MAX_DEPTH: usize = 250;

/// The most tokens in a pattern, where a class counts once for each of its ranges.
const MAX_SIZE: usize = 500_000;

pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) traits: Traits,
}

pub(super) enum Kind {
    /// One character, or a constraint.
    Atom(Hir),
    /// Neighbours that have no groups and agree in their preference are joined into one part.
    Concat(Vec<Node>),
    Alternation(Vec<Node>),
    Repeat {
        body: Box<Node>,
        min: u32,
        max: Option<u32>,
    },
    Group {
        number: usize,
        body: Box<Node>,
    },
}

#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    prefers: Option<Preference>,
    /// Some part prefers the longest match and another the shortest.
    is_mixed: bool,
    pub(super) has_groups: bool,
}

impl Traits {
    fn preferring(prefers: Option<Preference>) -> Self {
        Self { prefers, ..Self::default() }
    }

    fn then(self, later: Self) -> Self {
        let disagree = self.prefers.zip(later.prefers).is_some_and(|(a, b)| a != b);
        Self {
            prefers: self.prefers.or(later.prefers),
            is_mixed: self.is_mixed || later.is_mixed || disagree,
            has_groups: self.has_groups || later.has_groups,
        }
    }

    fn is_plain(self) -> bool {
        !self.is_mixed && !self.has_groups
    }
}

impl Node {
    /// Parses a pattern. Also returns the number of its groups.
    pub(super) fn parse(pattern: &str, options: Options) -> Result<(Self, usize)> {
        let lexer = Lexer::new(pattern, options)?;
        let mut parser = Parser { lexer, ahead: Token::End, size: 0 };
        parser.advance()?;
        let root = parser.alternation()?;
        match parser.ahead {
            Token::End => Ok((root, parser.lexer.groups)),
            _ => Err(invalid("parentheses () not balanced")),
        }
    }

    pub(super) fn preference(&self) -> Preference {
        self.traits.prefers.unwrap_or(Preference::Longest)
    }

    /// The strings that this node matches, without its groups and preferences.
    pub(super) fn hir(&self) -> Hir {
        self.hir_with(&Hir::clone)
    }

    /// As [`Self::hir`], but as if every word boundary held.
    pub(super) fn hir_without_word_boundaries(&self) -> Hir {
        let is_boundary = |atom: &Hir| atom.properties().look_set().contains_word();
        self.hir_with(&|atom| if is_boundary(atom) { Hir::empty() } else { atom.clone() })
    }

    fn hir_with(&self, atom: &impl Fn(&Hir) -> Hir) -> Hir {
        let each = |nodes: &[Self]| nodes.iter().map(|node| node.hir_with(atom)).collect();
        match &self.kind {
            Kind::Atom(hir) => atom(hir),
            Kind::Concat(parts) => Hir::concat(each(parts)),
            Kind::Alternation(branches) => Hir::alternation(each(branches)),
            Kind::Repeat { body, min, max } => repeat(body.hir_with(atom), *min, *max),
            Kind::Group { body, .. } => body.hir_with(atom),
        }
    }

    fn atom(hir: Hir) -> Self {
        Self { kind: Kind::Atom(hir), traits: Traits::default() }
    }

    fn concat(parts: Vec<Self>) -> Self {
        let traits = parts.iter().fold(Traits::default(), |all, part| all.then(part.traits));
        Self { kind: Kind::Concat(parts), traits }
    }
}

/// No repetition is greedy, so that a search for where a match starts ends as early as it can.
pub(super) fn repeat(body: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition { min, max, greedy: false, sub: Box::new(body) })
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    ahead: Token,
    size: usize,
}

impl Parser<'_> {
    fn advance(&mut self) -> Result<Token> {
        let next = self.lexer.token()?;
        self.size += if let Token::Class(class) = &next { class.ranges().len().max(1) } else { 1 };
        if self.size > MAX_SIZE {
            bail!(ProgramLimitExceeded, "the regular expression is too large");
        }
        if self.lexer.depth > MAX_DEPTH {
            bail!(StatementTooComplex, "a regular expression nests at most {MAX_DEPTH} deep");
        }
        Ok(mem::replace(&mut self.ahead, next))
    }

    fn alternation(&mut self) -> Result<Node> {
        let mut branches = vec![self.branch()?];
        while let Token::Or = self.ahead {
            self.advance()?;
            branches.push(self.branch()?);
        }
        if branches.len() == 1 {
            return Ok(branches.remove(0));
        }
        let longest = Traits::preferring(Some(Preference::Longest));
        let traits = branches.iter().fold(longest, |all, branch| all.then(branch.traits));
        Ok(Node { kind: Kind::Alternation(branches), traits })
    }

    fn branch(&mut self) -> Result<Node> {
        let (mut parts, mut plain, mut plain_traits) = (Vec::new(), Vec::new(), Traits::default());
        while !matches!(self.ahead, Token::Or | Token::Close | Token::End) {
            let piece = self.piece()?;
            plain_traits = plain_traits.then(piece.traits);
            if plain_traits.is_plain() {
                plain.push(piece);
                continue;
            }
            parts.extend((!plain.is_empty()).then(|| Node::concat(mem::take(&mut plain))));
            parts.push(piece);
            plain_traits = Traits::default();
        }
        parts.extend((!plain.is_empty()).then(|| Node::concat(plain)));
        Ok(Node::concat(parts))
    }

    /// A constraint, or an atom with its quantifier.
    fn piece(&mut self) -> Result<Node> {
        let number = self.lexer.groups;
        let atom = match self.advance()? {
            Token::Constraint(look) => return Ok(Node::atom(Hir::look(look))),
            Token::Class(class) => Node::atom(Hir::class(Class::Unicode(class))),
            Token::Open { captures } => {
                let body = self.alternation()?;
                let Token::Close = self.advance()? else {
                    return Err(invalid("parentheses () not balanced"));
                };
                let traits = Traits { has_groups: true, ..body.traits };
                match captures {
                    true => Node { kind: Kind::Group { number, body: Box::new(body) }, traits },
                    false => body,
                }
            }
            _ => return Err(invalid("quantifier operand invalid")),
        };
        let Token::Quantifier(Quantifier { min, max, prefers }) = self.ahead else {
            return Ok(atom);
        };
        self.advance()?;
        if max == Some(0) {
            return Ok(Node::atom(Hir::empty()));
        }
        let traits = Traits::preferring(prefers).then(atom.traits);
        Ok(Node { kind: Kind::Repeat { body: Box::new(atom), min, max }, traits })
    }
}
