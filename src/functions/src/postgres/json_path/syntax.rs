//! Parses a JSON path.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;
use skein_base::codec::{canonical_json, json_unquoted};
use skein_base::error::{Error, Result, bail, error};

const MAX_TOKENS: usize = 1000;

pub(super) struct Path {
    /// Whether a missing member or element is an error, and arrays are never unwrapped.
    pub(super) is_strict: bool,
    pub(super) root: Node,
}

pub(super) enum Node {
    Root,
    Current,
    Variable(String),
    /// A constant's JSON.
    Literal(String),
    Step(Box<Node>, Step),
    Compare(Box<[Node; 2]>, fn(Ordering) -> bool),
    StartsWith(Box<[Node; 2]>),
    /// `&&` if true, and `||` if false.
    Connective(Box<[Node; 2]>, bool),
    Not(Box<Node>),
    IsUnknown(Box<Node>),
    Exists(Box<Node>),
}

pub(super) enum Step {
    /// `None` stands for `.*`.
    Member(Option<String>),
    /// Ranges of indexes. `None` stands for `[*]`.
    Elements(Option<Vec<[Subscript; 2]>>),
    Filter(Box<Node>),
    Size,
    Type,
}

#[derive(Clone, Copy)]
pub(super) struct Subscript {
    pub(super) is_from_last: bool,
    pub(super) offset: i64,
}

impl Path {
    pub(super) fn parse(text: &str) -> Result<Self> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            let token =
                r#""(\\.|[^"\\])*"|\d+(\.\d+)?([eE][+-]?\d+)?|\$?\w+|[=!<>]=|<>|&&|\|\||\S"#;
            Regex::new(token).expect("the pattern is valid")
        });
        let mut tokens: Vec<_> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
        if tokens.len() > MAX_TOKENS {
            bail!(ProgramLimitExceeded, "a JSON path can have at most {MAX_TOKENS} tokens");
        }
        tokens.reverse();
        let mut parser = Parser(tokens);
        let is_strict = !parser.eat("lax") && parser.eat("strict");
        let root = parser.connective(false)?;
        if parser.0.is_empty() { Ok(Self { is_strict, root }) } else { Err(parser.unexpected()) }
    }
}

/// Holds the remaining tokens, the next one last.
struct Parser<'a>(Vec<&'a str>);

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.pop_if(|next| *next == token).is_some()
    }

    fn require(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Error {
        match self.0.last().copied().unwrap_or_default() {
            token @ ("+" | "-" | "*" | "/" | "%" | "like_regex" | "$" | "@") => {
                error!(FeatureNotSupported, "{token} is not supported here in a JSON path")
            }
            token => error!(SyntaxError, "syntax error at or near \"{token}\" of jsonpath input"),
        }
    }

    fn connective(&mut self, is_and: bool) -> Result<Node> {
        let term = |parser: &mut Self| if is_and { parser.test() } else { parser.connective(true) };
        let mut node = term(self)?;
        while self.eat(if is_and { "&&" } else { "||" }) {
            node = Node::Connective([node, term(self)?].into(), is_and);
        }
        Ok(node)
    }

    fn bracketed(&mut self) -> Result<Box<Node>> {
        self.require("(")?;
        let node = self.connective(false)?;
        self.require(")").map(|()| node.into())
    }

    fn test(&mut self) -> Result<Node> {
        if self.eat("!") {
            return Ok(Node::Not(self.test()?.into()));
        } else if self.eat("exists") {
            return Ok(Node::Exists(self.bracketed()?));
        }
        let left = self.value()?;
        if self.eat("is") {
            return self.require("unknown").map(|()| Node::IsUnknown(left.into()));
        } else if self.eat("starts") {
            self.require("with")?;
            return Ok(Node::StartsWith([left, self.value()?].into()));
        }
        let holds = match self.0.last().copied() {
            Some("==") => Ordering::is_eq,
            Some("!=" | "<>") => Ordering::is_ne,
            Some("<") => Ordering::is_lt,
            Some("<=") => Ordering::is_le,
            Some(">") => Ordering::is_gt,
            Some(">=") => Ordering::is_ge,
            _ => return Ok(left),
        };
        self.0.pop();
        Ok(Node::Compare([left, self.value()?].into(), holds))
    }

    fn value(&mut self) -> Result<Node> {
        let mut node = self.operand()?;
        loop {
            let step = if self.eat(".") {
                self.member()?
            } else if self.eat("[") {
                self.elements()?
            } else if self.eat("?") {
                Step::Filter(self.bracketed()?)
            } else {
                return Ok(node);
            };
            node = Node::Step(node.into(), step);
        }
    }

    fn operand(&mut self) -> Result<Node> {
        let sign = if self.eat("-") { "-" } else { "" };
        let node = match (sign, self.0.last().copied().unwrap_or_default()) {
            ("", "(") => return Ok(*self.bracketed()?),
            ("", "$") => Node::Root,
            ("", "@") => Node::Current,
            ("", token) if let Some(name) = token.strip_prefix('$') => Node::Variable(name.into()),
            (_, token) => Node::Literal(
                canonical_json(&format!("{sign}{token}")).map_err(|_| self.unexpected())?,
            ),
        };
        self.0.pop();
        Ok(node)
    }

    fn member(&mut self) -> Result<Step> {
        if self.eat("*") {
            return Ok(Step::Member(None));
        }
        let is_name =
            |token: &mut &str| token.starts_with(|c: char| c.is_alphabetic() || "_\"".contains(c));
        let name = self.0.pop_if(is_name).ok_or_else(|| self.unexpected())?;
        if !self.eat("(") {
            let key = if name.starts_with('"') { json_unquoted(name)? } else { name.into() };
            return Ok(Step::Member(Some(key.into())));
        }
        match name {
            "size" => self.require(")").map(|()| Step::Size),
            "type" => self.require(")").map(|()| Step::Type),
            _ => bail!(FeatureNotSupported, "{name}() is not supported in a JSON path"),
        }
    }

    fn elements(&mut self) -> Result<Step> {
        let mut ranges = (!self.eat("*")).then(Vec::new);
        while let Some(ranges) = ranges.as_mut().filter(|all| all.is_empty() || self.eat(",")) {
            let first = self.subscript()?;
            ranges.push([first, if self.eat("to") { self.subscript()? } else { first }]);
        }
        self.require("]").map(|()| Step::Elements(ranges))
    }

    fn subscript(&mut self) -> Result<Subscript> {
        let is_from_last = self.eat("last");
        let sign = if self.eat("-") { -1 } else { 1 };
        if is_from_last && sign == 1 {
            return Ok(Subscript { is_from_last, offset: 0 });
        }
        let number = self.0.last().and_then(|token| token.parse::<i32>().ok());
        let offset = sign * i64::from(number.ok_or_else(|| self.unexpected())?);
        self.0.pop();
        Ok(Subscript { is_from_last, offset })
    }
}
