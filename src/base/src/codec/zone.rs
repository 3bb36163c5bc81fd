//! Time zones, named as PostgreSQL names them, and its rules for times at a clock change.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::Tz;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::calendar::{DAY, SECOND, is_infinite, write_offset};
use crate::error::{Result, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Zone {
    #[serde(serialize_with = "write_name", deserialize_with = "read_name")]
    Named(Tz),
    /// Seconds east of Greenwich.
    Fixed(i32),
}

fn write_name<S: Serializer>(zone: &Tz, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(zone.name())
}

fn read_name<'de, D: Deserializer<'de>>(from: D) -> Result<Tz, D::Error> {
    String::deserialize(from)?.parse().map_err(de::Error::custom)
}

/// The last year for which chrono-tz lists clock changes.
const LAST_LISTED_YEAR: i32 = 2099;

/// Minutes east of Greenwich, as in PostgreSQL's default set of abbreviations.
#[rustfmt::skip]
const ABBREVIATIONS: &[(&str, i32)] = &[
    ("ACDT", 630), ("ACST", 570), ("ADT", -180), ("AEDT", 660), ("AEST", 600), ("AKDT", -480),
    ("AKST", -540), ("AST", -240), ("AWST", 480), ("BRT", -180), ("BST", 60), ("CDT", -300),
    ("CEST", 120), ("CET", 60), ("CST", -360), ("EAT", 180), ("EDT", -240), ("EEST", 180),
    ("EET", 120), ("EST", -300), ("HKT", 480), ("HST", -600), ("ICT", 420), ("IST", 120),
    ("JST", 540), ("KST", 540), ("MDT", -360), ("MEST", 120), ("MET", 60), ("MSK", 180),
    ("MST", -420), ("NDT", -150), ("NST", -210), ("NZDT", 780), ("NZST", 720), ("PDT", -420),
    ("PKT", 300), ("PST", -480), ("SAST", 120), ("SGT", 480), ("UT", 0), ("WAT", 60), ("WET", 0),
    ("Z", 0),
];

impl Zone {
    /// The release of the IANA time zone database that is built in.
    pub const RULES_VERSION: &str = chrono_tz::IANA_TZDB_VERSION;

    pub const UTC: Self = Self::Named(Tz::UTC);

    pub fn fixed(seconds_east: i32) -> Self {
        Self::Fixed(seconds_east)
    }

    /// A zone as `AT TIME ZONE` or a literal names it: `EST`, `Europe/Paris`, or POSIX's `UTC+3`,
    /// which lies three hours *west*.
    pub fn parse(name: &str) -> Result<Self> {
        let abbreviation = ABBREVIATIONS.iter().find(|(short, _)| short.eq_ignore_ascii_case(name));
        abbreviation
            .map(|(_, minutes)| Self::Fixed(minutes * 60))
            .or_else(|| Self::named(name))
            .or_else(|| Self::posix(name))
            .ok_or_else(|| error!(InvalidParameterValue, "time zone \"{name}\" not recognized"))
    }

    /// A zone as the `TimeZone` setting names it: no abbreviations, and a number is hours east.
    pub fn parse_setting(name: &str) -> Result<Self> {
        let hours = name.parse::<f64>().ok().filter(|hours| hours.abs() < 24.0);
        hours
            .map(|hours| Self::Fixed((hours * 3600.0) as i32))
            .or_else(|| Self::named(name))
            .or_else(|| Self::posix(name))
            .ok_or_else(|| {
                error!(
                    InvalidParameterValue,
                    "invalid value for parameter \"TimeZone\": \"{name}\""
                )
            })
    }

    fn named(name: &str) -> Option<Self> {
        static ZONES: LazyLock<HashMap<String, Tz>> = LazyLock::new(|| {
            chrono_tz::TZ_VARIANTS.iter().map(|tz| (tz.name().to_ascii_lowercase(), *tz)).collect()
        });
        ZONES.get(&name.to_ascii_lowercase()).copied().map(Self::Named)
    }

    fn posix(name: &str) -> Option<Self> {
        let offset = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        };
        let east = if offset.starts_with('-') { 1 } else { -1 };
        let mut parts = offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':');
        let mut seconds = 0;
        for ((unit, limit), part) in [(3600, 24), (60, 60), (1, 60)].into_iter().zip(&mut parts) {
            seconds += unit * i32::from(part.parse::<u8>().ok().filter(|n| *n < limit)?);
        }
        parts.next().is_none().then_some(Self::Fixed(east * seconds))
    }

    /// Seconds east of Greenwich at an instant.
    pub fn offset_at(self, utc_micros: i64) -> i32 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Named(Tz::UTC) => 0,
            Self::Named(tz) => DateTime::from_timestamp_micros(utc_micros).map_or(0, |instant| {
                let instant = in_listed_year(instant.naive_utc());
                tz.offset_from_utc_datetime(&instant).fix().local_minus_utc()
            }),
        }
    }

    /// What the zone's clocks show at an instant.
    pub fn to_local(self, utc_micros: i64) -> i64 {
        shift(utc_micros, self.offset_at(utc_micros))
    }

    /// The instant of a local time. An ambiguous time is the later instant, and a skipped time is
    /// read with the offset from before the change.
    pub fn to_utc(self, local_micros: i64) -> i64 {
        let after = self.offset_at(local_micros.saturating_add(DAY));
        let instant = shift(local_micros, -after);
        if self.offset_at(instant) == after {
            return instant;
        }
        shift(local_micros, -self.offset_at(local_micros.saturating_sub(DAY)))
    }
}

fn shift(micros: i64, seconds: i32) -> i64 {
    if is_infinite(micros) { micros } else { micros.saturating_add(i64::from(seconds) * SECOND) }
}

/// Moves a time beyond [`LAST_LISTED_YEAR`] to a listed year with the same calendar. A zone's last
/// rule holds for ever, so both years change clocks alike.
fn in_listed_year(time: NaiveDateTime) -> NaiveDateTime {
    if time.year() <= LAST_LISTED_YEAR {
        return time;
    }
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|d| (d.weekday(), d.leap_year()));
    (LAST_LISTED_YEAR - 27..=LAST_LISTED_YEAR)
        .find(|year| calendar(*year) == calendar(time.year()))
        .and_then(|year| time.with_year(year))
        .unwrap_or(time)
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Named(tz) => f.write_str(tz.name()),
            Self::Fixed(offset) => {
                let mut posix = vec![b'<'];
                write_offset(offset, &mut posix);
                posix.push(b'>');
                write_offset(-offset, &mut posix);
                f.write_str(&String::from_utf8_lossy(&posix))
            }
        }
    }
}
