//! What values each kind of setting takes, and how it spells them back.

use chrono::DateTime;
use datafusion::common::ScalarValue;
use skein_base::codec::{self, Zone};
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::PgType;
use skein_catalog::Moment;

use crate::identifiers::split_names;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SettingKind {
    /// Cannot be set.
    Fixed,
    /// Can be set only to its default, or to one of the listed synonyms for it.
    Only(&'static [&'static str]),
    Choice(&'static [&'static str]),
    Bool,
    Text,
    Milliseconds,
    FloatDigits,
    Encoding,
    Locale,
    DateStyle,
    Isolation,
    TimeZone,
    SearchPath,
    Role,
    Login,
    /// A time or a version of the store, or nothing.
    Moment,
}

/// Units of time, largest first, in milliseconds.
const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];

impl SettingKind {
    /// The spelling of `value` that `SHOW` gives, or why it is refused. A time is read in the
    /// `session_zone`.
    pub(super) fn canonical(
        self,
        name: &str,
        default: &str,
        value: &str,
        session_zone: Zone,
    ) -> Result<String> {
        let invalid = || invalid(name, value);
        let only_default = |accepted: bool| match accepted {
            true => Ok(default.to_owned()),
            false => bail!(FeatureNotSupported, "\"{name}\" can only be \"{default}\""),
        };
        let lower = value.trim().to_ascii_lowercase();
        match self {
            Self::Fixed => bail!(CantChangeRuntimeParam, "parameter \"{name}\" cannot be changed"),
            Self::Only(others) => only_default(lower == default || others.contains(&&*lower)),
            Self::Choice(choices) if choices.contains(&&*lower) => Ok(lower),
            Self::Choice(_) => Err(invalid()),
            Self::Bool => {
                Ok(if codec::parse_bool(value).map_err(|_| invalid())? { "on" } else { "off" }
                    .into())
            }
            Self::Text | Self::Role | Self::Login => Ok(value.to_owned()),
            Self::Milliseconds => milliseconds(value).map(with_unit).ok_or_else(invalid),
            Self::FloatDigits => match lower.parse::<i8>() {
                Ok(digits @ 1..=3) => Ok(digits.to_string()),
                Ok(-15..=0) => bail!(FeatureNotSupported, "\"{name}\" must be at least 1"),
                _ => Err(invalid()),
            },
            Self::Encoding => match lower.replace(['-', '_', '\''], "").as_str() {
                // PostgreSQL does not convert text for a SQL_ASCII client either.
                "sqlascii" => Ok("SQL_ASCII".into()),
                encoding => only_default(matches!(encoding, "utf8" | "unicode")),
            },
            Self::Locale => only_default(matches!(lower.split('.').next(), Some("c" | "posix"))),
            Self::DateStyle => only_default(
                lower.split(',').all(|part| matches!(part.trim(), "iso" | "mdy" | "us")),
            ),
            Self::Isolation => match lower.as_str() {
                "read committed" | "read uncommitted" | "repeatable read" => Ok(lower),
                "serializable" => bail!(
                    FeatureNotSupported,
                    "SERIALIZABLE is not supported; REPEATABLE READ gives a transaction one snapshot"
                ),
                _ => Err(invalid()),
            },
            Self::TimeZone => Ok(match zone(value).ok_or_else(invalid)? {
                Zone::Labelled(..) => value.to_uppercase(),
                zone => zone.to_string(),
            }),
            Self::Moment if lower.is_empty() => Ok(lower),
            Self::Moment => Ok(match moment(value, session_zone).ok_or_else(invalid)? {
                Moment::Version(version) => version.to_string(),
                Moment::Time(time) => time.format("%F %T%.f+00").to_string(),
            }),
            Self::SearchPath => split_names(value, ',').map(|_| value.into()).ok_or_else(invalid),
        }
    }

    /// `pg_settings.vartype`.
    pub(super) fn type_name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Milliseconds | Self::FloatDigits => "integer",
            Self::Choice(_) | Self::Isolation => "enum",
            _ => "string",
        }
    }
}

fn invalid(name: &str, value: &str) -> Error {
    error!(InvalidParameterValue, "invalid value for parameter \"{name}\": \"{value}\"")
}

/// Reads a time such as `1500`, `1.5s` or `2 min`.
pub(super) fn milliseconds(value: &str) -> Option<u64> {
    let value = value.trim();
    let (number, unit) = value.split_at(value.trim_end_matches(char::is_alphabetic).len());
    let scale = match unit {
        "" => 1,
        _ => UNITS.iter().find(|(name, _)| *name == unit)?.1,
    };
    let total = (number.trim().parse::<f64>().ok()? * scale as f64).round();
    (0.0..=f64::from(i32::MAX)).contains(&total).then_some(total as u64)
}

fn with_unit(milliseconds: u64) -> String {
    match UNITS.iter().find(|(_, size)| milliseconds > 0 && milliseconds.is_multiple_of(*size)) {
        Some((unit, size)) => format!("{}{unit}", milliseconds / size),
        None => "0".into(),
    }
}

pub(super) fn zone(value: &str) -> Option<Zone> {
    let Some(interval) = value.strip_prefix("interval ") else {
        return Zone::parse_setting(value).ok();
    };
    let (text, unit) = interval.rsplit_once(" to ").unwrap_or((interval, "second"));
    let qualifier = codec::IntervalQualifier { last: Some(unit), ..Default::default() };
    let east = codec::parse_qualified_interval(text, qualifier).ok()?;
    let seconds = east.nanoseconds / 1_000_000_000;
    ((east.months, east.days) == (0, 0) && seconds.abs() < 86_400)
        .then(|| Zone::fixed(seconds as i32))
}

/// Reads a version of the store, or else a time.
pub(crate) fn moment(value: &str, zone: Zone) -> Option<Moment> {
    value.trim().parse().map(Moment::Version).ok().or_else(|| {
        match codec::from_text(value, PgType::Timestamptz, zone).ok()? {
            ScalarValue::TimestampMicrosecond(micros, _) => {
                DateTime::from_timestamp_micros(micros?).map(Moment::Time)
            }
            _ => None,
        }
    })
}
