//! `to_char` and `to_number`: numbers by a template such as `FM999,990.00`, in the C locale.

use bigdecimal::RoundingMode::HalfUp;
use skein_base::codec::parse_numeric;

use super::decimal::Decimal;
use super::kernel::prelude::*;
use super::time_template::ordinal_suffix;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "to_char"(x: Numeric, template: Text) -> Text { let mut last = Memo::new() } =
        last.get(template, Template::new)?.print_exact(&x);
    "to_char"(x: Int8, template: Text) -> Text { let mut last = Memo::new() } =
        last.get(template, Template::new)?.print_exact(&x.into());
    "to_char"(x: Int4, template: Text) -> Text { let mut last = Memo::new() } =
        last.get(template, Template::new)?.print_exact(&i64::from(x).into());
    "to_char"(x: Float8, template: Text) -> Text { let mut last = Memo::new() } =
        last.get(template, Template::new)?.print_float(x, 15)?;
    "to_char"(x: Float4, template: Text) -> Text { let mut last = Memo::new() } =
        last.get(template, Template::new)?.print_float(x.into(), 6)?;
    "to_number"(text: Text, template: Text) -> Numeric { let mut last = Memo::new() } =
        Some(last.get(template, Template::new)?).filter(|_| !template.is_empty())
            .map(|template| template.read(text)).transpose()?;
};

#[derive(Clone, Copy, PartialEq)]
enum TemplateItem {
    /// `9`, or `0`, which makes leading zeros show from there on.
    Digit {
        is_zero: bool,
    },
    Point,
    Comma,
    /// `MI`, `PL` or `SG`: the character printed for a negative number, and for any other.
    Sign(char, char),
    Ordinal {
        is_upper: bool,
    },
    /// `L`, which in the C locale is a space.
    Currency,
    Literal(char),
}

/// How the sign is shown, if not by a part of its own.
#[derive(Clone, Copy, Default, PartialEq)]
enum Sign {
    #[default]
    MinusOrSpace,
    Before,
    After,
    Brackets,
    Explicit,
}

#[derive(Default)]
struct Template {
    parts: Vec<TemplateItem>,
    sign: Sign,
    /// `FM`: no padding.
    is_fill_mode: bool,
    has_point: bool,
    whole: usize,
    /// The whole digits that precede `S`.
    whole_before_sign: usize,
    places: usize,
}

impl Template {
    fn new(text: &str) -> Result<Self> {
        let mut template = Self::default();
        let (mut chars, mut is_quoted) = (text.chars().peekable(), false);
        while let Some(c) = chars.next() {
            let pair = [c, chars.peek().copied().unwrap_or(' ')].map(|c| c.to_ascii_uppercase());
            let part = match pair {
                ['\\', next] if is_quoted || next == '"' => {
                    Some(TemplateItem::Literal(chars.next().unwrap_or(c)))
                }
                ['"', _] => {
                    is_quoted = !is_quoted;
                    None
                }
                _ if is_quoted => Some(TemplateItem::Literal(c)),
                // A code of two letters is all in one case.
                ['F', 'M'] | ['M', 'I'] | ['P', 'L' | 'R'] | ['S', 'G' | 'P'] | ['T', 'H']
                    if chars.next_if(|next| next.is_uppercase() == c.is_uppercase()).is_some() =>
                {
                    template.pair(pair, c.is_uppercase())?
                }
                ['E', 'E'] if !chars.clone().take(3).eq([c; 3]) => Some(TemplateItem::Literal(c)),
                ['E', 'E'] | ['R', 'N'] | ['V', _] => {
                    bail!(
                        FeatureNotSupported,
                        "EEEE, RN and V are not supported in a number's template"
                    )
                }
                _ => template.single(c)?,
            };
            template.parts.extend(part);
        }
        if template.sign == Sign::Before && template.whole_before_sign == template.whole {
            template.sign = Sign::After;
        }
        Ok(template)
    }

    fn pair(&mut self, pair: [char; 2], is_upper: bool) -> Result<Option<TemplateItem>> {
        let sign = match pair {
            ['P', 'L'] => TemplateItem::Sign(' ', '+'),
            ['M', 'I'] => TemplateItem::Sign('-', ' '),
            ['S', 'G'] => TemplateItem::Sign('-', '+'),
            ['T', 'H'] => return Ok(Some(TemplateItem::Ordinal { is_upper })),
            ['P', 'R'] => return self.set_sign(Sign::Brackets).map(|()| None),
            _ => {
                self.is_fill_mode |= pair == ['F', 'M'];
                return Ok(None);
            }
        };
        match self.sign {
            Sign::Before | Sign::After | Sign::Brackets => return Err(two_signs()),
            _ if pair != ['P', 'L'] => self.sign = Sign::Explicit,
            _ => {}
        }
        Ok(Some(sign))
    }

    fn single(&mut self, c: char) -> Result<Option<TemplateItem>> {
        Ok(Some(match c.to_ascii_uppercase() {
            '9' | '0' if self.sign == Sign::Brackets => {
                bail!(SyntaxError, "\"{c}\" must be ahead of \"PR\"")
            }
            '9' | '0' => {
                *if self.has_point { &mut self.places } else { &mut self.whole } += 1;
                TemplateItem::Digit { is_zero: c == '0' }
            }
            '.' | 'D' if std::mem::replace(&mut self.has_point, true) => {
                bail!(SyntaxError, "multiple decimal points")
            }
            '.' | 'D' => TemplateItem::Point,
            ',' | 'G' => TemplateItem::Comma,
            'L' => TemplateItem::Currency,
            // PostgreSQL reserves these, and prints nothing for them.
            'B' | 'C' => return Ok(None),
            'S' => {
                self.whole_before_sign = self.whole;
                self.set_sign(if self.has_point { Sign::After } else { Sign::Before })?;
                return Ok(None);
            }
            _ => TemplateItem::Literal(c),
        }))
    }

    fn set_sign(&mut self, sign: Sign) -> Result<()> {
        if self.sign != Sign::MinusOrSpace || self.has_sign_item() {
            return Err(two_signs());
        }
        self.sign = sign;
        Ok(())
    }

    fn has_sign_item(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, TemplateItem::Sign(..)))
    }

    fn print_exact(&self, value: &Decimal) -> String {
        self.print(&value.round(self.places as i64, HalfUp).big().to_plain_string())
    }

    /// Prints a float, leaving out the decimal places beyond its `precision`.
    fn print_float(&self, value: f64, precision: usize) -> Result<String> {
        if !value.is_finite() {
            bail!(FeatureNotSupported, "to_char does not print NaN or infinity");
        }
        let places = self.places.min(precision.saturating_sub(format!("{:.0}", value.abs()).len()));
        Ok(self.print(&format!("{value:.places$}")))
    }

    /// One character for each digit of the template, or `None` where it shows nothing.
    fn digits(&self, whole: &str, fraction: &str) -> Vec<Option<char>> {
        let zeros = self.parts.iter().filter(|part| matches!(part, TemplateItem::Digit { .. }));
        let zeros: Vec<_> =
            zeros.map(|part| *part == TemplateItem::Digit { is_zero: true }).collect();
        let whole = if whole == "0" && self.whole > 0 && !fraction.is_empty() { "" } else { whole };
        let Some(blanks) = self.whole.checked_sub(whole.len()) else {
            return (0..zeros.len())
                .map(|at| (at < self.whole + fraction.len()).then_some('#'))
                .collect();
        };
        let leading = (0..blanks).map(|at| zeros[..=at].contains(&true).then_some('0'));
        let forced =
            zeros[self.whole..].iter().rposition(|is_zero| *is_zero).map_or(0, |at| at + 1);
        let kept = if self.is_fill_mode {
            fraction.trim_end_matches('0').len().max(forced)
        } else {
            usize::MAX
        };
        let mut digits: Vec<_> =
            leading.chain(whole.chars().chain(fraction.chars().take(kept)).map(Some)).collect();
        if digits.iter().all(Option::is_none) && self.whole > 0 {
            digits[self.whole - 1] = Some('0');
        }
        digits.resize(zeros.len(), None);
        digits
    }

    fn print(&self, number: &str) -> String {
        let (unsigned, is_negative) = (number.trim_start_matches('-'), number.starts_with('-'));
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let blank = if self.is_fill_mode { "" } else { " " };
        let (before, after) = match (self.sign, is_negative) {
            (Sign::MinusOrSpace | Sign::Before, true) => ("-", ""),
            (Sign::MinusOrSpace, false) => (blank, ""),
            (Sign::Before, false) => ("+", ""),
            (Sign::After, _) => ("", if is_negative { "-" } else { "+" }),
            (Sign::Brackets, true) => ("<", ">"),
            (Sign::Brackets, false) => (blank, blank),
            (Sign::Explicit, _) => ("", ""),
        };
        let is_numeral =
            |part: &TemplateItem| matches!(part, TemplateItem::Digit { .. } | TemplateItem::Point);
        let last = self.parts.iter().rposition(is_numeral);
        let (mut digits, mut out, mut has_begun) =
            (self.digits(whole, fraction).into_iter(), String::new(), false);
        let mut follows_digit = false;
        for (index, part) in self.parts.iter().enumerate() {
            let numeral = match *part {
                TemplateItem::Digit { .. } => digits.next().flatten(),
                TemplateItem::Point => {
                    Some('.').filter(|_| !fraction.is_empty() || whole.len() > self.whole)
                }
                TemplateItem::Comma => follows_digit.then_some(','),
                _ => None,
            };
            if is_numeral(part) {
                follows_digit = numeral.is_some_and(|c| c != '.');
            }
            match (numeral, *part) {
                (Some(numeral), _) => {
                    out += if std::mem::replace(&mut has_begun, true) { "" } else { before };
                    out.push(numeral);
                }
                (_, TemplateItem::Literal(c)) => out.push(c),
                (_, TemplateItem::Currency) => out.push(' '),
                (_, TemplateItem::Sign(minus, plus)) => {
                    match if is_negative { minus } else { plus } {
                        ' ' => out += blank,
                        sign => out.push(sign),
                    }
                }
                (_, TemplateItem::Ordinal { is_upper })
                    if !is_negative && !self.has_point && whole.len() <= self.whole =>
                {
                    let suffix =
                        ordinal_suffix(whole[whole.len().saturating_sub(2)..].parse().unwrap_or(0));
                    out += &if is_upper { suffix.to_uppercase() } else { suffix.into() };
                }
                (_, TemplateItem::Digit { .. }) if !has_begun => out += blank,
                (_, TemplateItem::Comma) => out += blank,
                _ => {}
            }
            out += if Some(index) == last { after } else { "" };
        }
        out
    }

    /// Parses a number, of which each part of the template takes about one character. More whole
    /// digits than the template has is an error, since they would be lost.
    fn read(&self, text: &str) -> Result<Decimal> {
        let mut chars = text.chars().peekable();
        let (mut sign, mut number, mut places) = (None, String::new(), None);
        let is_sign = |c: &char| matches!(c, '+' | '-');
        let is_other = |c: &char| !"0123456789.,+-".contains(*c);
        for part in &self.parts {
            match *part {
                TemplateItem::Digit { .. } | TemplateItem::Point => {
                    chars.next_if_eq(&' ');
                    if sign.is_none() && matches!(&*number, "" | ".") {
                        let is_bracket = |c: &char| *c == '<' && self.sign == Sign::Brackets;
                        sign = chars.next_if(|c| is_sign(c) || is_bracket(c));
                    }
                    match (chars.next(), &mut places) {
                        (Some(digit @ '0'..='9'), None) => number.push(digit),
                        (Some(digit @ '0'..='9'), Some(places)) if *places < self.places => {
                            number.push(digit);
                            *places += 1;
                        }
                        (Some('.'), None) if self.has_point => {
                            number.push('.');
                            places = Some(0);
                        }
                        (Some(c), _) if is_sign(&c) && self.has_sign_item() => {
                            sign = sign.or(Some(c))
                        }
                        _ => {}
                    }
                    if matches!(self.sign, Sign::Before | Sign::After) && !number.is_empty() {
                        sign = sign.or_else(|| chars.next_if(is_sign));
                    }
                }
                TemplateItem::Sign(minus, plus) => {
                    let own = chars.next_if(|c| is_other(c) || [minus, plus].contains(c));
                    sign = own.filter(is_sign).or(sign);
                }
                TemplateItem::Comma => _ = chars.next_if_eq(&','),
                TemplateItem::Currency => _ = chars.next_if(is_other),
                TemplateItem::Ordinal { .. } => (0..2).for_each(|_| _ = chars.next_if(is_other)),
                TemplateItem::Literal(_) => _ = chars.next(),
            }
        }
        let whole = number.find('.').unwrap_or(number.len());
        let next = chars.find(|c| *c != ',');
        if whole > self.whole || places.is_none() && next.is_some_and(|c| c.is_ascii_digit()) {
            bail!(NumericValueOutOfRange, "\"{text}\" has more digits than its template");
        }
        let sign = if matches!(sign, Some('-' | '<')) { "-" } else { "" };
        parse_numeric(&format!("{sign}{number}")).map(Decimal::Big)
    }
}

fn two_signs() -> Error {
    error!(SyntaxError, "\"S\" and \"PR\" cannot be used with another code for the sign")
}
