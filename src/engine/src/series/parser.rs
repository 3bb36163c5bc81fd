//! The text of expressions and metric queries.
//!
//! ```text
//! expression = query | name "(" expression { "," expression } { "," parameter } ")"
//! query      = aggregator ":" { option ":" } metric [ "{" filters "}" [ "{" filters "}" ] ]
//! option     = downsample | rate | "explicit_tags"
//! ```
//!
//! A metric, a key or a listed value may be a string in double quotes.

use skein_base::codec::Zone;
use skein_base::error::{Error, Result, bail, error};
use skein_functions::series::aggregator::Aggregator;
use skein_functions::series::buckets::Buckets;
use skein_functions::series::filter::{MAX_FILTERS, Selector, TagFilter};
use skein_functions::series::time::{self, Range};

use super::expression::Expression;
use super::function::Function;
use super::gaps::Fill;
use super::points::Window;
use super::query::{Counter, Downsample, MetricQuery};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_QUERIES: usize = 256;

pub struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    range: Range,
    zone: Zone,
    use_calendar: bool,
    queries: usize,
    filters: usize,
}

impl<'a> Parser<'a> {
    /// A parser of `text` that gives queries this `range`, and calendar buckets this `zone`.
    pub fn new(text: &'a str, range: Range, zone: Zone) -> Self {
        Self { text, rest: text, range, zone, use_calendar: false, queries: 0, filters: 0 }
    }

    /// With `use_calendar`, every downsample follows the calendar as if it had the suffix `c`.
    pub fn with_calendar(self, use_calendar: bool) -> Self {
        Self { use_calendar, ..self }
    }

    pub fn whole_expression(self) -> Result<Expression> {
        self.whole(|parser| parser.expression(0))
    }

    pub fn whole_aggregator(self) -> Result<Option<Aggregator>> {
        self.whole(Self::grouping)
    }

    pub fn whole_downsample(self) -> Result<Downsample> {
        self.whole(Self::downsample)
    }

    /// Parses the `m` of `/api/search/lookup`: a metric's name, which may be empty, and its
    /// filters.
    pub fn lookup(text: &'a str) -> Result<(String, Vec<TagFilter>)> {
        let parser = Self::new(text, Range::ALL, Zone::UTC);
        parser.whole(|parser| {
            let metric = parser.quoted()?.unwrap_or_else(|| parser.word().into());
            Ok((metric, parser.braces()?))
        })
    }

    fn whole<T>(mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.text.len() > MAX_TEXT_BYTES {
            bail!(
                ProgramLimitExceeded,
                "a series expression may have at most {MAX_TEXT_BYTES} bytes"
            );
        }
        let parsed = parse(&mut self)?;
        self.rest = self.rest.trim_start();
        if self.rest.is_empty() { Ok(parsed) } else { Err(self.expected(self.rest, "the end")) }
    }

    fn expression(&mut self, depth: usize) -> Result<Expression> {
        if depth > MAX_DEPTH {
            bail!(StatementTooComplex, "series functions nest at most {MAX_DEPTH} deep");
        }
        self.rest = self.rest.trim_start();
        let start = self.rest;
        let name = self.word();
        if !self.eat('(') {
            self.rest = start;
            return Ok(Expression::Query(self.query()?.into()));
        }
        let mut arguments = vec![self.expression(depth + 1)?];
        while self.series_follows(name) && self.eat(',') {
            arguments.push(self.expression(depth + 1)?);
        }
        let function = self.function(name, start)?;
        self.expect(')', "\")\"")?;
        Ok(Expression::call(function, arguments))
    }

    /// Whether the next argument of `function` is a series and not a parameter.
    fn series_follows(&self, function: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(',') else { return false };
        let mut ahead = Self { rest: rest.trim_start(), ..*self };
        let word = ahead.word();
        match (function, ahead.rest.chars().next()) {
            // A new name may be any text.
            ("alias", Some(':')) => word == "none" || Aggregator::named(word).is_some(),
            ("alias", Some('(')) => FUNCTIONS.split(", ").any(|known| known == word),
            (_, Some(':' | '(')) => true,
            _ => plain_function(function).is_some(),
        }
    }

    /// The function called `name`, with its parameters. The name stands at `start`.
    fn function(&mut self, name: &str, start: &str) -> Result<Function> {
        let count = |text: &str| text.parse().ok().filter(|count| *count > 0);
        let window =
            |text: &str| count(text).map(Window::Points).or(time::span(text).map(Window::Span));
        Ok(match name {
            "scale" => Function::Scale(self.parameter("a number", number)?),
            "timeShift" => Function::TimeShift(self.parameter("a span such as '1h'", time::span)?),
            "movingAverage" => Function::MovingAverage(
                self.parameter("a count of points or a span such as '10min'", window)?,
            ),
            "highestMax" => Function::HighestMax(self.parameter("a count of at least 1", count)?),
            "highestCurrent" => {
                Function::HighestCurrent(self.parameter("a count of at least 1", count)?)
            }
            "alias" => {
                let mut texts = vec![self.parameter("a name", Some)?];
                while self.rest.trim_start().starts_with(',') {
                    texts.push(self.parameter("a name", Some)?);
                }
                Function::Alias(texts.join(","))
            }
            _ => plain_function(name)
                .ok_or_else(|| self.expected(start, &format!("a function ({FUNCTIONS})")))?,
        })
    }

    /// Reads a comma, and then a parameter that may be in quotes.
    fn parameter<T>(&mut self, what: &str, read: impl Fn(&'a str) -> Option<T>) -> Result<T> {
        self.expect(',', &format!("\",\" and {what}"))?;
        let start = self.rest.trim_start();
        self.rest = start;
        let text = match start.chars().next().filter(|quote| matches!(quote, '\'' | '"')) {
            Some(quote) => {
                self.eat(quote);
                let text = self.take_until(|c| c == quote);
                self.expect(quote, "a closing quote")?;
                Some(text)
            }
            None => Some(self.take_until(|c| matches!(c, ',' | ')')).trim_end())
                .filter(|t| !t.is_empty()),
        };
        text.and_then(read).ok_or_else(|| self.expected(start, what))
    }

    fn query(&mut self) -> Result<MetricQuery> {
        self.queries += 1;
        if self.queries > MAX_QUERIES {
            bail!(
                ProgramLimitExceeded,
                "a series expression may have at most {MAX_QUERIES} queries"
            );
        }
        let mut query = MetricQuery {
            aggregator: self.grouping()?,
            selector: Selector::default(),
            range: self.range,
            downsample: None,
            rate: false,
            counter: None,
        };
        self.expect(':', "\":\"")?;
        while self.option_follows() {
            self.option(&mut query)?;
            self.expect(':', "\":\"")?;
        }
        let (metric, explicit_tags) = (self.name("a metric")?, query.selector.explicit_tags);
        let selector = Selector::new(&metric, self.braces()?.into_iter().map(Ok))?;
        query.selector = Selector { explicit_tags, ..selector };
        Ok(query)
    }

    /// Whether an option comes next. Only the colon after an option tells it from a metric, which
    /// may be called `rate`.
    fn option_follows(&self) -> bool {
        let mut ahead = Self { ..*self };
        if ahead.word() == "rate" && ahead.eat('{') {
            ahead.take_until(|c| matches!(c, '}' | '='));
            ahead.eat('}');
        }
        ahead.rest.starts_with(':')
    }

    fn option(&mut self, query: &mut MetricQuery) -> Result<()> {
        let start = self.rest;
        match self.word() {
            "explicit_tags" if !query.selector.explicit_tags => query.selector.explicit_tags = true,
            "rate" if !query.rate => {
                query.rate = true;
                query.counter = self.eat('{').then(|| self.counter()).transpose()?;
            }
            word if word.starts_with(|c: char| c.is_ascii_digit())
                && query.downsample.is_none() =>
            {
                self.rest = start;
                query.downsample = Some(self.downsample()?);
            }
            _ => {
                let options =
                    "a downsample such as 1m-avg, rate or explicit_tags, each at most once";
                return Err(self.expected(start, options));
            }
        }
        Ok(())
    }

    fn counter(&mut self) -> Result<Counter> {
        let kinds =
            |word| ["counter", "dropcounter"].contains(&word).then(|| word == "dropcounter");
        let drop_resets = self.token("counter or dropcounter", kinds)?;
        let mut limits = [None; 2];
        for limit in &mut limits {
            if self.eat(',') {
                let optional =
                    |word: &str| if word.is_empty() { Some(None) } else { number(word).map(Some) };
                *limit = self.token("a number", optional)?;
            }
        }
        self.expect('}', "\"}\"")?;
        Ok(Counter::new(limits[0], limits[1], drop_resets))
    }

    fn grouping(&mut self) -> Result<Option<Aggregator>> {
        let named =
            |name| if name == "none" { Some(None) } else { Aggregator::named(name).map(Some) };
        self.token("an aggregator such as sum, avg or none", named)
    }

    fn downsample(&mut self) -> Result<Downsample> {
        let Self { zone, use_calendar, .. } = *self;
        let buckets = self.part("an interval such as 1m, 1dc or 0all", |text| {
            match text.strip_suffix('c').or(use_calendar.then_some(text)) {
                _ if text == "0all" => Some(Buckets::All),
                Some(text) => time::count_and_unit(text)
                    .and_then(|(n, unit)| Buckets::calendar(n, unit, zone)),
                None => time::duration(text).map(|length| Buckets::Fixed { length, origin: 0 }),
            }
        })?;
        self.expect('-', "\"-\" and an aggregator")?;
        let reduction = self.part("an aggregator other than none", Aggregator::named)?.reduction;
        let fills = |name| match name {
            "none" => Some(None),
            "zero" => Some(Some(Fill::Zero)),
            "null" => Some(Some(Fill::Null)),
            "nan" => Some(Some(Fill::Nan)),
            _ => None,
        };
        let fill =
            if self.eat('-') { self.part("a fill: none, zero, null or nan", fills)? } else { None };
        Ok(Downsample { buckets, reduction, fill })
    }

    /// Reads up to two lists in braces: the filters that group, and then the filters that do not.
    fn braces(&mut self) -> Result<Vec<TagFilter>> {
        let mut filters = Vec::new();
        for groups in [true, false] {
            if !self.eat('{') || self.eat('}') {
                continue;
            }
            filters.push(self.filter(groups)?);
            while self.eat(',') {
                filters.push(self.filter(groups)?);
            }
            self.expect('}', "\",\" or \"}\"")?;
        }
        Ok(filters)
    }

    fn filter(&mut self, groups: bool) -> Result<TagFilter> {
        self.filters += 1;
        if self.filters > MAX_FILTERS {
            bail!(
                ProgramLimitExceeded,
                "a series expression may have at most {MAX_FILTERS} filters"
            );
        }
        let key = self.name("a tag key")?;
        self.expect('=', "\"=\"")?;
        let start = self.rest.trim_start();
        if let Some(values) = self.quoted_list()? {
            return Ok(TagFilter::list(&key, values, false, groups));
        }
        let kind = self.take_until(|c| matches!(c, ',' | '}' | '(' | ')' | '{')).trim();
        if self.eat('(') {
            if matches!(kind, "literal_or" | "not_literal_or")
                && let Some(values) = self.quoted_list()?
            {
                self.expect(')', "\")\"")?;
                return Ok(TagFilter::list(&key, values, kind != "literal_or", groups));
            }
            self.rest = after_closing(self.rest, kind == "regexp")
                .ok_or_else(|| self.expected("", "\")\""))?;
        }
        let text = &start[..start.len() - self.rest.len()];
        TagFilter::parse(&key, text.trim_end(), groups).map_err(|error| self.locate(start, error))
    }

    /// Reads a word, or any text in double quotes.
    fn name(&mut self, what: &str) -> Result<String> {
        let start = self.rest.trim_start();
        let name = match self.quoted()? {
            Some(name) => name,
            None => self.token(what, Some)?.into(),
        };
        if name.is_empty() { Err(self.expected(start, what)) } else { Ok(name) }
    }

    /// Reads a string as JSON writes it, if one comes next.
    fn quoted(&mut self) -> Result<Option<String>> {
        let start = self.rest.trim_start();
        if !start.starts_with('"') {
            return Ok(None);
        }
        let mut strings = serde_json::Deserializer::from_str(start).into_iter::<String>();
        let text = strings.next().and_then(Result::ok);
        let text = text.ok_or_else(|| self.expected(start, "a string as JSON writes it"))?;
        self.rest = &start[strings.byte_offset()..];
        Ok(Some(text))
    }

    /// Reads `"a"|"b"`, if a string comes next.
    fn quoted_list(&mut self) -> Result<Option<Vec<String>>> {
        let Some(first) = self.quoted()? else { return Ok(None) };
        let mut values = vec![first];
        while self.eat('|') {
            values.push(self.quoted()?.ok_or_else(|| self.expected(self.rest, "a string"))?);
        }
        Ok(Some(values))
    }

    /// Reads the next word, which must be `what`.
    fn token<T>(&mut self, what: &str, read: impl Fn(&'a str) -> Option<T>) -> Result<T> {
        self.rest = self.rest.trim_start();
        let start = self.rest;
        read(self.word()).ok_or_else(|| self.expected(start, what))
    }

    /// Reads the next part of a downsample, which must be `what`.
    fn part<T>(&mut self, what: &str, read: impl Fn(&'a str) -> Option<T>) -> Result<T> {
        let start = self.rest;
        read(self.take_until(|c| !c.is_alphanumeric())).ok_or_else(|| self.expected(start, what))
    }

    fn word(&mut self) -> &'a str {
        self.take_until(ends_a_word)
    }

    fn take_until(&mut self, stop: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(stop).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest.trim_start().strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, wanted: char, what: &str) -> Result<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(self.rest.trim_start(), what)) }
    }

    /// A syntax error. `at` is the text from the fault to the end.
    fn expected(&self, at: &str, what: &str) -> Error {
        let word: String = at.chars().take_while(|c| !ends_a_word(*c)).take(40).collect();
        let found = match at.chars().next() {
            None => "the end".into(),
            Some(first) if word.is_empty() => format!("\"{first}\""),
            Some(_) => format!("\"{word}\""),
        };
        self.locate(at, error!(InvalidParameterValue, "expected {what}, found {found}"))
    }

    fn locate(&self, at: &str, error: Error) -> Error {
        let position = self.text[..self.text.len() - at.len()].chars().count() + 1;
        error.at(format_args!("invalid series expression at position {position}"))
    }
}

const FUNCTIONS: &str = "abs, absolute, alias, difference, divide, highestCurrent, highestMax, id, \
                         movingAverage, multiply, scale, sum, sumSeries, timeShift";

/// A function that takes nothing but series.
fn plain_function(name: &str) -> Option<Function> {
    Some(match name {
        "id" => Function::Id,
        "abs" | "absolute" => Function::Absolute,
        "sum" | "sumSeries" => Function::Sum,
        "multiply" => Function::Multiply,
        "difference" => Function::Difference,
        "divide" => Function::Divide,
        _ => return None,
    })
}

fn ends_a_word(c: char) -> bool {
    c.is_whitespace() || "(){},:='\"".contains(c)
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The text after the bracket that closes an open one. In a regular expression a bracket may be
/// escaped, or stand in a class.
fn after_closing(text: &str, is_regex: bool) -> Option<&str> {
    let (mut chars, mut depth, mut in_class) = (text.chars(), 1, false);
    while depth > 0 {
        match chars.next()? {
            '\\' if is_regex => drop(chars.next()),
            '[' if is_regex => in_class = true,
            ']' => in_class = false,
            '(' if !in_class => depth += 1,
            ')' if !in_class => depth -= 1,
            _ => {}
        }
    }
    Some(chars.as_str())
}
