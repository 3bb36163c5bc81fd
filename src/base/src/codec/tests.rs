//! Each expected text or SQLSTATE here is PostgreSQL 15's answer.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::types::PgType::*;

/// Reads a text, takes the value through its binary form, and writes it again.
fn round_trip(text: &str, ty: PgType, zone: Zone) -> Result<String> {
    let mut builder = ColumnBuilder::new(ty, zone)?;
    builder.push_text(text)?;
    let value = builder.finish();
    let mut binary = Vec::new();
    ColumnWriter::new(&value, ty, Format::Binary, zone)?.write(0, &mut binary);
    builder.push(Some(&binary), Format::Binary)?;
    Ok(to_text(&builder.finish(), ty, zone)?.value(0).to_owned())
}

fn check(zone: Zone, cases: &[(PgType, &str, &str)]) {
    for (ty, text, expected) in cases {
        let answer = round_trip(text, *ty, zone).unwrap_or_else(|error| error.state.code().into());
        assert_eq!(answer, *expected, "{ty} from {text:?}");
    }
}

#[test]
fn booleans_and_numbers() {
    let cases = [
        (Bool, "t", "t"),
        (Bool, " YES ", "t"),
        (Bool, "of", "f"),
        (Bool, "o", "22P02"),
        (Bool, "", "22P02"),
        (Bool, "2", "22P02"),
        (Int2, "+7", "7"),
        (Int2, " -32768 ", "-32768"),
        (Int2, "32768", "22003"),
        (Int2, "1.0", "22P02"),
        (Int2, "", "22P02"),
        (Int8, "-9223372036854775808", "-9223372036854775808"),
        (Float8, "1", "1"),
        (Float8, "-0", "-0"),
        (Float8, "1e15", "1e+15"),
        (Float8, "1e14", "100000000000000"),
        (Float8, "0.0001", "0.0001"),
        (Float8, "0.00001", "1e-05"),
        (Float8, "123456789012345678", "1.2345678901234568e+17"),
        (Float8, "5e-324", "5e-324"),
        (Float8, "nan", "NaN"),
        (Float8, "-inf", "-Infinity"),
        (Float8, "1e999", "22003"),
        (Float8, "1e-999", "22003"),
        (Float8, "0e999", "0"),
        (Float8, "x", "22P02"),
        (Float4, "100000", "100000"),
        (Float4, "1e6", "1e+06"),
        (Float4, "0.0001", "0.0001"),
        (Float4, "0.1", "0.1"),
        (Float4, "1e39", "22003"),
        (Numeric(Some((5, 2))), "1", "1.00"),
        (Numeric(Some((5, 2))), "-0.005", "-0.01"),
        (Numeric(Some((5, 2))), "0.004", "0.00"),
        (Numeric(Some((5, 2))), "999.994", "999.99"),
        (Numeric(Some((5, 2))), "999.995", "22003"),
        (Numeric(Some((5, 2))), "1e2", "100.00"),
        (Numeric(Some((5, 2))), ".5", "0.50"),
        (Numeric(Some((5, 2))), "5.", "5.00"),
        (Numeric(Some((5, 2))), "-0", "0.00"),
        (Numeric(Some((5, 2))), "1e-9", "0.00"),
        (Numeric(Some((5, 2))), ".", "22P02"),
        (Numeric(Some((5, 2))), "1e", "22P02"),
        (Numeric(Some((5, 2))), "1 2", "22P02"),
        (
            Numeric(Some((38, 2))),
            "123456789012345678901234567890123456.78",
            "123456789012345678901234567890123456.78",
        ),
        (Numeric(Some((3, -2))), "12351", "12400"),
        (Numeric(Some((3, -2))), "0", "0"),
        (Numeric(None), "0.000000000012345", "0.000000000012345"),
        (Numeric(None), "-12.5", "-12.5"),
        (Numeric(None), "10000", "10000"),
        (Numeric(None), "0", "0"),
        (Numeric(None), "-0.00", "0.00"),
        (Numeric(None), "12.50e1", "125.0"),
        (Numeric(None), "1e-16384", "22003"),
        (Numeric(None), "1e999999", "22003"),
    ];
    check(Zone::UTC, &cases);
}

#[test]
fn dates_and_times() {
    let cases = [
        (Date, "2024-02-29", "2024-02-29"),
        (Date, "2023-02-29", "22008"),
        (Date, "2024-03-01 sep 1", "22007"),
        (Time, "2024-03-01 sep 10:00", "22007"),
        (Date, "2024-1-2", "2024-01-02"),
        (Date, "20240102", "2024-01-02"),
        (Date, "2024/1/2", "2024-01-02"),
        (Date, "1/2/2024", "2024-01-02"),
        (Date, "13/1/2024", "22008"),
        (Date, "01-02-69", "2069-01-02"),
        (Date, "01-02-70", "1970-01-02"),
        (Date, "Jan 8, 1999", "1999-01-08"),
        (Date, "08-Jan-1999", "1999-01-08"),
        (Date, "1999-Jan-08", "1999-01-08"),
        (Date, "2024-01-02 23:00+05", "2024-01-02"),
        (Date, "0044-03-15 BC", "0044-03-15 BC"),
        (Date, "0000-01-01", "22008"),
        (Date, "12024-01-01", "12024-01-01"),
        (Date, "2024-01", "22007"),
        (Date, "epoch", "1970-01-01"),
        (Date, "-infinity", "-infinity"),
        (Date, "é", "22007"),
        (Time, "07:05", "07:05:00"),
        (Time, "7:05:00.250", "07:05:00.25"),
        (Time, "4:05 pm", "16:05:00"),
        (Time, "12:00 am", "00:00:00"),
        (Time, "24:00", "24:00:00"),
        (Time, "24:01", "22008"),
        (Time, "070500", "07:05:00"),
        (Time, "07:05:00+02", "07:05:00"),
        (Time, "25", "22007"),
        (Timestamp, "2024-01-01 10:00", "2024-01-01 10:00:00"),
        (Timestamp, "2024-01-01T10:00:00.123Z", "2024-01-01 10:00:00.123"),
        (Timestamp, "2024-01-01 10:00+05", "2024-01-01 10:00:00"),
        (Timestamp, "20240101T101112", "2024-01-01 10:11:12"),
        (Timestamp, "2024-01-01 23:59:60", "2024-01-02 00:00:00"),
        (Timestamp, "2024-01-01 10:00:00.9999999", "2024-01-01 10:00:01"),
        (Timestamp, "1969-12-31 23:59:59.5", "1969-12-31 23:59:59.5"),
        (Timestamp, "0001-01-01", "0001-01-01 00:00:00"),
        (Timestamp, "9999-12-31 23:59:59", "9999-12-31 23:59:59"),
        (Timestamp, "2024-01-01 10", "22007"),
        (Timestamp, "2024-01-01 10:61", "22008"),
        (Timestamp, "infinity", "infinity"),
        (Timestamptz, "2026-10-25 02:30", "2026-10-25 02:30:00+01"),
        (Timestamptz, "2026-03-29 02:30", "2026-03-29 03:30:00+02"),
        (Timestamptz, "2026-03-29 03:00", "2026-03-29 03:00:00+02"),
        (Timestamptz, "2026-10-25 01:59", "2026-10-25 01:59:00+02"),
        (Timestamptz, "1800-01-01", "1800-01-01 00:00:00+00:53:28"),
        (Timestamptz, "9999-07-01", "9999-07-01 00:00:00+02"),
        (Timestamptz, "0044-03-15 12:00 BC", "0044-03-15 12:00:00+00:53:28 BC"),
        (Timestamptz, "2024-01-01 10:00 EST", "2024-01-01 16:00:00+01"),
        (Timestamptz, "2024-07-01 10:00 CET", "2024-07-01 11:00:00+02"),
        (Timestamptz, "2024-01-01 10:00 UTC+3", "2024-01-01 14:00:00+01"),
        (Timestamptz, "2024-01-01 10:00 asia/kolkata", "2024-01-01 05:30:00+01"),
        (Timestamptz, "2024-01-01 10:00:00+0530", "2024-01-01 05:30:00+01"),
        (Timestamptz, "2024-01-01 10:00:00-05:30:15", "2024-01-01 16:30:15+01"),
        (Timestamptz, "2024-01-01 +05", "2023-12-31 20:00:00+01"),
        (Timestamptz, "Mon, 01 Jan 2024 10:00:00 GMT", "2024-01-01 11:00:00+01"),
        (Timestamptz, "Jan 8 1999 4:05 PM", "1999-01-08 16:05:00+01"),
        (Timestamptz, "2024-01-01 10:00+16", "22009"),
        (Timestamptz, "2024-01-01 10:00 Mars/Base", "22023"),
        (Timestamptz, "2024-01-01 10:00 foo", "22007"),
    ];
    check(Zone::parse("Europe/Berlin").unwrap(), &cases);
}

#[test]
fn intervals() {
    let cases = [
        (Interval, "0", "00:00:00"),
        (Interval, "5", "00:00:05"),
        (Interval, "5m", "00:05:00"),
        (Interval, "200ms", "00:00:00.2"),
        (Interval, "1d", "1 day"),
        (Interval, "1h30m", "01:30:00"),
        (Interval, "300.000s", "00:05:00"),
        (Interval, "100 hours", "100:00:00"),
        (Interval, "-1 year -2 mons 3 days -04:05:06.7", "-1 years -2 mons +3 days -04:05:06.7"),
        (Interval, "-1 day 2 hours", "-1 days +02:00:00"),
        (Interval, "1 mon -1 day", "1 mon -1 days"),
        (Interval, "-1 mon 1 day 1 s", "-1 mons +1 day 00:00:01"),
        (Interval, "1.75 years", "1 year 9 mons"),
        (Interval, "1.5 mon", "1 mon 15 days"),
        (Interval, "1.5 week", "10 days 12:00:00"),
        (Interval, ".5 day", "12:00:00"),
        (Interval, "1 2:03", "1 day 02:03:00"),
        (Interval, "-1-2 +3 -4:05", "-1 years -2 mons +3 days -04:05:00"),
        (Interval, "1:30.5", "00:01:30.5"),
        (Interval, "@ 1 day ago", "-1 days"),
        (Interval, "P1Y2M3DT4H5M6.5S", "1 year 2 mons 3 days 04:05:06.5"),
        (Interval, "PT-1.5H", "-01:30:00"),
        (Interval, "1 day 1 day", "22007"),
        (Interval, "2024-01-01", "22007"),
        (Interval, "1 qtr", "22007"),
        (Interval, "2 3", "22007"),
        (Interval, "1:60", "22015"),
        (Interval, "", "22007"),
        (Interval, "9999999999 days", "22015"),
    ];
    check(Zone::UTC, &cases);
}

#[test]
fn strings_json_and_arrays() {
    let cases = [
        (Bytea, r"\x00 fF", r"\x00ff"),
        (Bytea, r"a\000\\", r"\x61005c"),
        (Bytea, r"\9", "22P02"),
        (Bytea, r"\x0", "22023"),
        (Uuid, "{A0EEBC99-9C0B4EF8-BB6D6BB9-BD380A11}", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        (Uuid, "a0", "22P02"),
        (
            Jsonb,
            r#"{"b":1,"aa":[1.50,1e2,1E-2,-0.0],"b":{}}"#,
            r#"{"b": {}, "aa": [1.50, 100, 0.01, 0.0]}"#,
        ),
        (Jsonb, r#" "\u00e9\n\/" "#, r#""é\n/""#),
        (Jsonb, "{a}", "22P02"),
        (Jsonb, r#""\u0000""#, "22P05"),
        (Json, r#"{"b":1, "a":2}"#, r#"{"b":1, "a":2}"#),
        (Json, "[1,]", "22P02"),
        (Array(&Text), "{}", "{}"),
        (
            Array(&Text),
            r#"{a, b c ,"",NULL,"null",\ x,"q\"\\"}"#,
            r#"{a,"b c","",NULL,"null"," x","q\"\\"}"#,
        ),
        (Array(&Text), "{a,}", "22P02"),
        (Array(&Text), r#"{a"b}"#, "22P02"),
        (Array(&Text), "a", "22P02"),
        (Array(&Text), r#"{"a"b}"#, "22P02"),
        (Array(&Int4), r#"{1,null,"3"}"#, "{1,NULL,3}"),
        (Array(&Int4), "{x}", "22P02"),
        (Array(&Timestamptz), "{2024-01-01}", r#"{"2024-01-01 00:00:00+00"}"#),
        (Int2Vector, "1 2", "1 2"),
    ];
    check(Zone::UTC, &cases);
}

#[test]
fn a_setting_and_a_literal_read_offsets_differently() {
    assert_eq!(Zone::parse_setting("5.5").unwrap().to_string(), "<+05:30>-05:30");
    assert_eq!(Zone::parse_setting("<+05:30>-05:30").unwrap(), Zone::fixed(19_800));
    assert_eq!(Zone::parse_setting("GMT-09:00").unwrap().offset_at(0), 32_400);
    assert_eq!(Zone::parse("5").unwrap(), Zone::fixed(-18_000));
    assert!(Zone::parse_setting("PST").is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_instant_reads_back_from_its_text(micros in -(1_i64 << 57)..1 << 60) {
        let zone = Zone::parse("America/St_Johns").unwrap();
        let mut text = Vec::new();
        calendar::write_timestamp(micros, Some(zone), &mut text);
        prop_assert_eq!(parse_timestamptz(utf8(&text).unwrap(), Zone::UTC).unwrap(), micros);
    }

    #[test]
    fn what_is_accepted_reads_back_from_its_own_text(
        text in r#"([0-9]{1,4}|9{19}|[-+:./ ,{}"\\eTZPé]|jan|pm|day|bc){0,9}"#,
        bytes in prop::collection::vec(prop::sample::select(vec![0, 0, 1, 64, 127, 255]), 0..17),
    ) {
        for ty in PgType::all().filter(|ty| *ty != Record) {
            if let Ok(first) = round_trip(&text, ty, Zone::UTC) {
                prop_assert_eq!(round_trip(&first, ty, Zone::UTC).unwrap(), first);
            }
            let mut builder = ColumnBuilder::new(ty, Zone::UTC).unwrap();
            if builder.push(Some(&bytes), Format::Binary).is_ok() {
                prop_assert!(to_text(&builder.finish(), ty, Zone::UTC).is_ok());
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// A trailing space sends a text to the full parser.
    #[test]
    fn the_timestamp_fast_path_agrees_with_the_full_parser(
        text in "(000|00[0-9]|[12][09][0-9])[0-9]-[01][0-9]-[0-3][0-9][ T][0-2][0-9]:[0-6][0-9]:[0-6][0-9]\
                 (\\.[0-9]{0,7})?(Z|[+-][01][0-9](:[0-6][0-9])?)?"
    ) {
        let zone = Zone::parse("Europe/Berlin").unwrap();
        let read = |text: &str| (parse_timestamp(text).ok(), parse_timestamptz(text, zone).ok());
        prop_assert_eq!(read(&text), read(&format!("{text} ")));
    }
}
