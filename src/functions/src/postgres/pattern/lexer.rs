//! The tokens of PostgreSQL's regular expressions, in each of their flavors.

use regex_syntax::hir::{ClassUnicode, Look};
use skein_base::error::{Error, Result, bail, error};

use super::class;
use super::options::{Flavor, Options};

const MAX_BOUND: u32 = 255;
const MAX_CHARACTER_CODE: u32 = 0x7FFF_FFFE;

/// Which match a part of a pattern takes, if it has a choice.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Preference {
    Longest,
    Shortest,
}

#[derive(Clone, Copy)]
pub(super) struct Quantifier {
    pub(super) min: u32,
    pub(super) max: Option<u32>,
    /// `{n}` has none of its own.
    pub(super) prefers: Option<Preference>,
}

pub(super) enum Token {
    /// One character of this set.
    Class(ClassUnicode),
    Constraint(Look),
    Quantifier(Quantifier),
    Open {
        captures: bool,
    },
    Close,
    Or,
    End,
}

/// What an escape or an item in brackets stands for.
enum Item {
    /// A character's code, which may be an end of a range.
    Code(u32),
    Class(ClassUnicode),
    Constraint(Look),
}

/// What the last token was, where that gives `*` and `^` their meaning in the basic flavor.
#[derive(Clone, Copy, PartialEq)]
enum After {
    Opening,
    Caret,
    Other,
}

pub(super) struct Lexer<'a> {
    rest: &'a str,
    options: Options,
    after: After,
    /// The number of capturing parentheses so far.
    pub(super) groups: usize,
    /// The number of parentheses that are open.
    pub(super) depth: usize,
}

pub(super) fn invalid(cause: &str) -> Error {
    error!(InvalidRegularExpression, "invalid regular expression: {cause}")
}

impl<'a> Lexer<'a> {
    pub(super) fn new(pattern: &'a str, options: Options) -> Result<Self> {
        let mut lexer = Self { rest: pattern, options, after: After::Opening, groups: 0, depth: 0 };
        if options.flavor != Flavor::Literal {
            lexer.prefixes()?;
        }
        Ok(lexer)
    }

    fn prefixes(&mut self) -> Result<()> {
        if self.eat("***=") {
            self.options.flavor = Flavor::Literal;
        } else if self.eat("***:") {
            self.options.flavor = Flavor::Advanced;
        } else if self.rest.starts_with("***") && self.rest.len() > 3 {
            return Err(invalid("*** must be followed by : or ="));
        }
        if self.options.flavor == Flavor::Advanced
            && let Some(rest) = self.rest.strip_prefix("(?")
            && rest.starts_with(char::is_alphabetic)
        {
            let set = |(letters, _): &(&str, _)| letters.chars().all(|c| self.options.set(c));
            let embedded = rest.split_once(')').filter(set);
            (_, self.rest) = embedded.ok_or_else(|| invalid("invalid embedded option"))?;
        }
        Ok(())
    }

    pub(super) fn token(&mut self) -> Result<Token> {
        self.skip_comments();
        let Some(c) = self.next() else { return Ok(Token::End) };
        let token = match self.options.flavor {
            Flavor::Literal => self.character(c.into()),
            Flavor::Basic => self.basic(c)?,
            Flavor::Advanced | Flavor::Extended => self.extended(c)?,
        };
        self.after = After::Other;
        match token {
            Token::Open { captures } => {
                self.after = After::Opening;
                self.groups += usize::from(captures);
                self.depth += 1;
            }
            Token::Close => self.depth = self.depth.saturating_sub(1),
            Token::Constraint(_) if c == '^' => self.after = After::Caret,
            _ => {}
        }
        Ok(token)
    }

    fn extended(&mut self, c: char) -> Result<Token> {
        Ok(match c {
            '|' => Token::Or,
            '*' => self.quantifier(0, None),
            '+' => self.quantifier(1, None),
            '?' => self.quantifier(0, Some(1)),
            '{' if self.skip_space().starts_with(|c: char| c.is_ascii_digit()) => {
                self.bound("}")?
            }
            '(' if self.is_advanced() && self.eat("?:") => Token::Open { captures: false },
            '(' if self.is_advanced() && ["?=", "?!", "?<=", "?<!"].iter().any(|s| self.eat(s)) => {
                bail!(FeatureNotSupported, "a regular expression cannot look ahead or behind")
            }
            '(' => Token::Open { captures: true },
            ')' if self.is_advanced() || self.depth > 0 => Token::Close,
            '\\' if self.is_advanced() => match self.escape()? {
                Item::Code(code) => self.character(code),
                Item::Class(class) => Token::Class(class),
                Item::Constraint(look) => Token::Constraint(look),
            },
            '\\' => {
                let escaped = self.escaped()?;
                self.character(escaped.into())
            }
            _ => self.in_any_flavor(c)?,
        })
    }

    fn basic(&mut self, c: char) -> Result<Token> {
        Ok(match c {
            '*' if self.after == After::Other => self.quantifier(0, None),
            '^' if self.after != After::Opening => self.character(c.into()),
            '$' if !self.skip_space().is_empty() && !self.rest.starts_with(r"\)") => {
                self.character(c.into())
            }
            '\\' => match self.escaped()? {
                '{' => self.bound(r"\}")?,
                '(' => Token::Open { captures: true },
                ')' => Token::Close,
                '<' => Token::Constraint(Look::WordStartAscii),
                '>' => Token::Constraint(Look::WordEndAscii),
                digit @ '1'..='9' => return Err(self.back_reference(digit as usize - '0' as usize)),
                other => self.character(other.into()),
            },
            _ => self.in_any_flavor(c)?,
        })
    }

    fn in_any_flavor(&mut self, c: char) -> Result<Token> {
        let by_line = self.options.anchors_at_newline;
        Ok(match c {
            '^' => Token::Constraint(if by_line { Look::StartLF } else { Look::Start }),
            '$' => Token::Constraint(if by_line { Look::EndLF } else { Look::End }),
            '.' => Token::Class(self.all_but(ClassUnicode::empty())),
            '[' if self.eat("[:<:]]") => Token::Constraint(Look::WordStartAscii),
            '[' if self.eat("[:>:]]") => Token::Constraint(Look::WordEndAscii),
            '[' => Token::Class(self.brackets()?),
            _ => self.character(c.into()),
        })
    }

    fn quantifier(&mut self, min: u32, max: Option<u32>) -> Token {
        Token::Quantifier(Quantifier { min, max, prefers: Some(self.preference()) })
    }

    fn preference(&mut self) -> Preference {
        if self.is_advanced() && self.eat("?") { Preference::Shortest } else { Preference::Longest }
    }

    /// The rest of `{m}`, `{m,}` or `{m,n}`.
    fn bound(&mut self, closing: &str) -> Result<Token> {
        let min = self.count().unwrap_or(0);
        let is_range = self.eat(",");
        let max = if is_range { self.count() } else { Some(min) };
        if !self.eat(closing) || !(min..=MAX_BOUND).contains(&max.unwrap_or(min)) {
            return Err(invalid("invalid repetition count(s)"));
        }
        let prefers = Some(self.preference()).filter(|_| is_range);
        Ok(Token::Quantifier(Quantifier { min, max, prefers }))
    }

    fn count(&mut self) -> Option<u32> {
        let mut count = None::<u32>;
        while let Some(digit) = self.skip_space().chars().next().and_then(|c| c.to_digit(10)) {
            count = Some(count.unwrap_or(0).saturating_mul(10).saturating_add(digit));
            self.next();
        }
        count
    }

    /// The rest of a bracket expression.
    fn brackets(&mut self) -> Result<ClassUnicode> {
        let is_negated = self.eat("^");
        let (mut members, mut is_first) = (ClassUnicode::empty(), true);
        let bad_range = || invalid("invalid character range");
        let joins_a_range = |rest: &str| rest.starts_with('-') && !rest.starts_with("-]");
        while is_first || !self.eat("]") {
            if !is_first && joins_a_range(self.rest) {
                return Err(bad_range());
            }
            is_first = false;
            members.union(&match self.bracket_item()? {
                Item::Code(first) if joins_a_range(self.rest) && self.eat("-") => {
                    match self.bracket_item()? {
                        Item::Code(last) if first <= last => self.range(first, last),
                        _ => return Err(bad_range()),
                    }
                }
                Item::Code(code) => self.range(code, code),
                Item::Class(class) => class,
                Item::Constraint(_) => return Err(bad_escape()),
            });
        }
        Ok(if is_negated { self.all_but(members) } else { members })
    }

    fn bracket_item(&mut self) -> Result<Item> {
        Ok(match self.next().ok_or_else(unbalanced_brackets)? {
            '\\' if self.is_advanced() => self.escape()?,
            '[' if self.eat(".") => Item::Code(collating_element(self.until(".]")?)?),
            '[' if self.eat("=") => {
                let code = collating_element(self.until("=]")?)?;
                Item::Class(self.range(code, code))
            }
            '[' if self.eat(":") => Item::Class(match self.until(":]")? {
                "lower" | "upper" if self.options.ignores_case => named_class("alpha")?,
                name => named_class(name)?,
            }),
            c => Item::Code(c.into()),
        })
    }

    /// What follows a backslash in the advanced flavor.
    fn escape(&mut self) -> Result<Item> {
        let from_backslash = self.rest;
        let c = self.escaped()?;
        let code = match c {
            'd' => return named_class("digit").map(Item::Class),
            's' => return named_class("space").map(Item::Class),
            'w' => return named_class("word").map(Item::Class),
            'D' => return named_class("digit").map(class::negated).map(Item::Class),
            'S' => return named_class("space").map(class::negated).map(Item::Class),
            'W' => return named_class("word").map(class::negated).map(Item::Class),
            'A' => return Ok(Item::Constraint(Look::Start)),
            'Z' => return Ok(Item::Constraint(Look::End)),
            'm' => return Ok(Item::Constraint(Look::WordStartAscii)),
            'M' => return Ok(Item::Constraint(Look::WordEndAscii)),
            'y' => return Ok(Item::Constraint(Look::WordAscii)),
            'Y' => return Ok(Item::Constraint(Look::WordAsciiNegate)),
            'a' => 0x07,
            'b' => 0x08,
            't' => 0x09,
            'n' => 0x0A,
            'v' => 0x0B,
            'f' => 0x0C,
            'r' => 0x0D,
            'e' => 0x1B,
            'B' => '\\'.into(),
            'c' => u32::from(self.escaped()?) & 0x1F,
            'u' => self.hex(4, 4)?,
            'U' => self.hex(8, 8)?,
            'x' => self.hex(1, 255)?,
            '0'..='9' => {
                self.rest = from_backslash;
                self.octal()?
            }
            _ if c.is_ascii_alphabetic() => return Err(bad_escape()),
            _ => c.into(),
        };
        Ok(Item::Code(code))
    }

    fn hex(&mut self, min_digits: usize, max_digits: usize) -> Result<u32> {
        let digits = leading_digits(self.rest, 16, max_digits);
        self.rest = &self.rest[digits.len()..];
        let code = u32::from_str_radix(digits, 16).ok();
        code.filter(|code| digits.len() >= min_digits && *code <= MAX_CHARACTER_CODE)
            .ok_or_else(bad_escape)
    }

    /// Digits are an octal byte, unless there is only one or they are the number of a group.
    fn octal(&mut self) -> Result<u32> {
        let digits = leading_digits(self.rest, 10, 255);
        if !digits.starts_with('0')
            && let Ok(group) = digits.parse()
            && (digits.len() == 1 || group <= self.groups)
        {
            return Err(self.back_reference(group));
        }
        let digits = leading_digits(digits, 8, if digits < "4" { 3 } else { 2 });
        self.rest = &self.rest[digits.len()..];
        u32::from_str_radix(digits, 8).map_err(|_| bad_escape())
    }

    fn back_reference(&self, group: usize) -> Error {
        if group > self.groups {
            return invalid("invalid backreference number");
        }
        error!(FeatureNotSupported, "a regular expression cannot have back references")
    }

    fn character(&self, code: u32) -> Token {
        Token::Class(self.range(code, code))
    }

    fn range(&self, first: u32, last: u32) -> ClassUnicode {
        let range = class::range(first, last);
        if self.options.ignores_case { class::in_both_cases(range) } else { range }
    }

    fn all_but(&self, mut excluded: ClassUnicode) -> ClassUnicode {
        excluded.union(&class::of(self.options.stops_at_newline.then_some('\n')));
        class::negated(excluded)
    }

    fn skip_comments(&mut self) {
        while self.skip_space().starts_with("(?#") && self.is_advanced() {
            self.rest = self.rest.split_once(')').map_or("", |(_, rest)| rest);
        }
    }

    /// Skips what the expanded syntax ignores, and returns the rest.
    fn skip_space(&mut self) -> &'a str {
        while self.options.is_expanded && self.options.flavor != Flavor::Literal {
            self.rest = self.rest.trim_start_matches(class::is_space);
            if !self.eat("#") {
                break;
            }
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
        self.rest
    }

    fn is_advanced(&self) -> bool {
        self.options.flavor == Flavor::Advanced
    }

    fn until(&mut self, closing: &str) -> Result<&'a str> {
        let (inside, rest) = self.rest.split_once(closing).ok_or_else(unbalanced_brackets)?;
        self.rest = rest;
        Ok(inside)
    }

    fn escaped(&mut self) -> Result<char> {
        self.next().ok_or_else(bad_escape)
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|c| self.rest = &self.rest[c.len_utf8()..])
    }

    fn eat(&mut self, wanted: &str) -> bool {
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }
}

fn leading_digits(text: &str, radix: u32, limit: usize) -> &str {
    &text[..text.chars().take(limit).take_while(|c| c.is_digit(radix)).count()]
}

fn named_class(name: &str) -> Result<ClassUnicode> {
    class::named(name).ok_or_else(|| invalid("invalid character class"))
}

fn collating_element(name: &str) -> Result<u32> {
    let mut chars = name.chars();
    match (chars.next(), chars.next()) {
        (None, _) => Err(invalid("invalid collating element")),
        (Some(c), None) => Ok(c.into()),
        _ => bail!(FeatureNotSupported, "write the character itself, not its name \"{name}\""),
    }
}

fn bad_escape() -> Error {
    invalid(r"invalid escape \ sequence")
}

fn unbalanced_brackets() -> Error {
    invalid("brackets [] not balanced")
}
