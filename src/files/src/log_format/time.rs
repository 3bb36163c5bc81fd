//! A time that a log spreads over several fields, or writes in a pattern of its own, as in
//! `%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t`.

use chrono::DateTime;
use chrono::format::{Fixed, Item, Parsed, StrftimeItems, parse_and_remainder};

pub(super) const COMMON_PATTERN: &str = "%d/%b/%Y:%H:%M:%S %z";
const ISO_PATTERN: &str = "%Y-%m-%dT%H:%M:%S%.f%#z";
/// No pattern's text is longer, which bounds the work on a long line.
const MAX_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub(crate) enum TimeField {
    /// As `strftime` writes it.
    Pattern(Vec<Item<'static>>),
    /// A Unix time whose last digits, this many, are a fraction of a second.
    Unix { decimals: usize },
    /// Only the digits of that fraction.
    Fraction,
}

/// What the time fields of one line have told so far.
#[derive(Default)]
pub(crate) struct LogTime<'a> {
    parsed: Parsed,
    zone_name: &'a str,
    unix_seconds: Option<i64>,
    /// The longest fraction of a second that any field has.
    fraction: &'a str,
}

impl TimeField {
    pub(super) fn of_nginx(variable: &str) -> Option<Self> {
        match variable {
            "time_local" => Self::of_apache(COMMON_PATTERN).ok(),
            "time_iso8601" => Self::of_apache(ISO_PATTERN).ok(),
            "msec" => Some(Self::Unix { decimals: 0 }),
            _ => None,
        }
    }

    /// The field of `%{argument}t`.
    pub(super) fn of_apache(argument: &str) -> Result<Self, String> {
        Ok(match argument {
            "sec" => Self::Unix { decimals: 0 },
            "msec" => Self::Unix { decimals: 3 },
            "usec" => Self::Unix { decimals: 6 },
            "msec_frac" | "usec_frac" => Self::Fraction,
            pattern => Self::Pattern(
                StrftimeItems::new(pattern)
                    .parse_to_owned()
                    .map_err(|_| format!("the time format {pattern} is not supported"))?,
            ),
        })
    }

    pub(crate) fn is_pattern(&self) -> bool {
        matches!(self, Self::Pattern(_))
    }

    /// How many leading bytes of `text` the field takes, if it is a pattern and they fit it.
    pub(crate) fn length(&self, text: &[u8]) -> Option<usize> {
        let Self::Pattern(items) = self else { return None };
        let text = text[..text.len().min(MAX_BYTES)].utf8_chunks().next()?.valid();
        Some(text.len() - LogTime::default().read_pattern(items, text)?.len())
    }
}

impl<'a> LogTime<'a> {
    /// `None` if `text` does not fit the field, or contradicts an earlier one.
    pub(crate) fn add(&mut self, field: &TimeField, text: &'a [u8]) -> Option<()> {
        let text = str::from_utf8(text).ok()?;
        let fraction = match field {
            TimeField::Pattern(items) => return self.read_pattern(items, text).map(drop),
            TimeField::Fraction => text,
            TimeField::Unix { decimals } => {
                let without_point = || text.split_at_checked(text.len().checked_sub(*decimals)?);
                let (seconds, fraction) = text.split_once('.').or_else(without_point)?;
                self.unix_seconds = Some(seconds.parse().ok()?);
                fraction
            }
        };
        self.fraction = std::cmp::max_by_key(self.fraction, fraction, |digits| digits.len());
        fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())
    }

    /// Returns the text after the pattern.
    fn read_pattern(&mut self, items: &[Item], mut text: &'a str) -> Option<&'a str> {
        for item in items {
            // chrono would skip the name of a zone.
            if *item == Item::Fixed(Fixed::TimezoneName) {
                let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '-');
                (self.zone_name, text) = text.split_at(end.unwrap_or(text.len()));
            } else {
                text = parse_and_remainder(&mut self.parsed, text, [item].into_iter()).ok()?;
            }
        }
        Some(text)
    }

    /// The time as PostgreSQL reads it. `None` if the fields make no date, or only part of a clock.
    pub(crate) fn finish(self) -> Option<String> {
        let Self { parsed, zone_name, unix_seconds, fraction } = self;
        let has_clock = parsed.hour_mod_12().or(parsed.minute()).or(parsed.second()).is_some();
        let (time, zone) = match unix_seconds.or(parsed.timestamp()) {
            Some(seconds) => (DateTime::from_timestamp(seconds, 0)?.naive_utc(), "Z".into()),
            None => {
                let clock =
                    if has_clock { parsed.to_naive_time().ok()? } else { Default::default() };
                let zone = parsed.to_fixed_offset().map_or(zone_name.into(), |o| o.to_string());
                (parsed.to_naive_date().ok()?.and_time(clock), zone)
            }
        };
        let (date, clock) = (time.date(), time.time());
        let point = if fraction.is_empty() || parsed.nanosecond().is_some() { "" } else { "." };
        let fraction = if point.is_empty() { "" } else { fraction };
        Some(format!("{date} {clock}{point}{fraction} {zone}"))
    }
}
