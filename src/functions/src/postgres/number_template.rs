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
        last.get(template, Template::new)?.read(text)?;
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
    whole: usize,
    places: usize,
}

impl Template {
    fn new(text: &str) -> Result<Self> {
        let mut template = Self::default();
        let (mut chars, mut is_quoted) = (text.chars().peekable(), false);
        while let Some(c) = chars.next() {
            let pair = [c, chars.peek().copied().unwrap_or(' ')].map(|c| c.to_ascii_uppercase());
            let part = match pair {
                ['"', _] => {
                    is_quoted = !is_quoted;
                    None
                }
                _ if is_quoted => Some(TemplateItem::Literal(c)),
                ['F', 'M'] | ['M', 'I'] | ['P', 'L' | 'R'] | ['S', 'G'] | ['T', 'H'] => {
                    chars.next();
                    template.pair(pair, c.is_uppercase())
                }
                ['E', 'E'] | ['R', 'N'] | ['V', _] => {
                    bail!(
                        FeatureNotSupported,
                        "EEEE, RN and V are not supported in a number's template"
                    )
                }
                _ => template.single(c),
            };
            template.parts.extend(part);
        }
        Ok(template)
    }

    fn pair(&mut self, pair: [char; 2], is_upper: bool) -> Option<TemplateItem> {
        match pair {
            ['F', 'M'] => self.is_fill_mode = true,
            ['P', 'R'] => self.sign = Sign::Brackets,
            ['T', 'H'] => return Some(TemplateItem::Ordinal { is_upper }),
            ['P', 'L'] => return Some(TemplateItem::Sign(' ', '+')),
            _ => {
                self.sign = Sign::Explicit;
                return Some(TemplateItem::Sign('-', if pair[0] == 'S' { '+' } else { ' ' }));
            }
        }
        None
    }

    fn single(&mut self, c: char) -> Option<TemplateItem> {
        Some(match c.to_ascii_uppercase() {
            '9' | '0' => {
                *if self.parts.contains(&TemplateItem::Point) {
                    &mut self.places
                } else {
                    &mut self.whole
                } += 1;
                TemplateItem::Digit { is_zero: c == '0' }
            }
            '.' | 'D' => TemplateItem::Point,
            ',' | 'G' => TemplateItem::Comma,
            'L' => TemplateItem::Literal(' '),
            'S' => {
                self.sign = if self.whole + self.places == 0 { Sign::Before } else { Sign::After };
                return None;
            }
            _ => TemplateItem::Literal(c),
        })
    }

    fn print_exact(&self, value: &Decimal) -> String {
        let rounded = value.round(self.places as i64, HalfUp).big().with_scale(self.places as i64);
        self.print(&rounded.to_plain_string())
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
        let whole = if whole == "0" && self.places > 0 { "" } else { whole };
        let Some(blanks) = self.whole.checked_sub(whole.len()) else {
            return vec![Some('#'); zeros.len()];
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
        for (index, part) in self.parts.iter().enumerate() {
            let numeral = match *part {
                TemplateItem::Digit { .. } => digits.next().flatten(),
                TemplateItem::Point => {
                    Some('.').filter(|_| self.places == 0 || !fraction.is_empty())
                }
                TemplateItem::Comma => has_begun.then_some(','),
                _ => None,
            };
            match (numeral, *part) {
                (Some(numeral), _) => {
                    out += if std::mem::replace(&mut has_begun, true) { "" } else { before };
                    out.push(numeral);
                }
                (_, TemplateItem::Literal(c)) => out.push(c),
                (_, TemplateItem::Sign(minus, plus)) => {
                    match if is_negative { minus } else { plus } {
                        ' ' => out += blank,
                        sign => out.push(sign),
                    }
                }
                (_, TemplateItem::Ordinal { is_upper })
                    if !is_negative && self.places == 0 && whole.len() <= self.whole =>
                {
                    let suffix =
                        ordinal_suffix(whole[whole.len().saturating_sub(2)..].parse().unwrap_or(0));
                    out += &if is_upper { suffix.to_uppercase() } else { suffix.into() };
                }
                (_, TemplateItem::Digit { .. } | TemplateItem::Comma) if !has_begun => out += blank,
                _ => {}
            }
            out += if Some(index) == last { after } else { "" };
        }
        out
    }

    /// Parses a number's digits, point and sign. More whole digits than the template has is an
    /// error, since they would be lost.
    fn read(&self, text: &str) -> Result<Decimal> {
        let digits: String = text.chars().filter(|c| c.is_ascii_digit() || *c == '.').collect();
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        if whole.len() > self.whole {
            bail!(NumericValueOutOfRange, "\"{text}\" has more digits than its template");
        }
        let sign = if text.contains(['-', '<']) { "-" } else { "" };
        let fraction = &fraction[..self.places.min(fraction.len())];
        parse_numeric(&format!("{sign}{whole}.{fraction}")).map(Decimal::Big)
    }
}
