//! What SQL cannot show well: the parser on any text, and buckets at every kind of clock change.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use skein_base::codec::Zone;
use skein_base::error::SqlState;
use skein_functions::series::buckets::Buckets;
use skein_functions::series::time::{DAY, HORIZON, HOUR, MINUTE, MONTH, Range, WEEK, YEAR};

use super::Parser;

#[test]
fn the_parser_accepts_or_locates_any_text() {
    let valid = [
        "sum:1m-avg-zero:rate{counter,65535,9}:net.octets{dc=*}{host=regexp(^w[e)]b\\(,x{1,2})}",
        "alias(highestMax(movingAverage(none:explicit_tags:1dc-p99:é{a=b|c}, '10min'), 2), '@a', b)",
        "difference(scale(sum:0all-dev:a, -1.5), timeShift(sum(min:rate:b, max:rate{a=b}), 1w))",
    ];
    let pieces = [
        "(",
        ")",
        "{",
        "}",
        ",",
        ":",
        "=",
        "'",
        "\\",
        "[",
        "-",
        "*",
        " ",
        "é",
        "0",
        "c",
        "99999999999",
    ];
    let parse = |text: &str| Parser::new(text, Range::ALL, Zone::UTC).whole_expression();
    let mut random = StdRng::seed_from_u64(1);
    for text in valid {
        parse(text).unwrap();
        for _ in 0..1500 {
            let mut chars: Vec<char> = text.chars().collect();
            for _ in 0..random.random_range(1..4) {
                let start = random.random_range(0..=chars.len());
                let end = chars.len().min(start + [0, 1, 2, 1000].choose(&mut random).unwrap());
                chars.splice(start..end, pieces.choose(&mut random).unwrap().chars());
            }
            let text = String::from_iter(chars);
            if let Err(error) = parse(&text) {
                assert!(error.message.contains("at position"), "{text}: {error}");
            }
        }
    }
    let deep = parse(&"abs(".repeat(100_000)).unwrap_err();
    assert_eq!(deep.state, SqlState::StatementTooComplex);
}

#[test]
fn calendar_buckets_tile_time() {
    // Clocks that change at night, at midnight, by half an hour, and by a whole day.
    let zones = [
        "Europe/Berlin",
        "America/Havana",
        "America/Sao_Paulo",
        "Australia/Lord_Howe",
        "Pacific/Apia",
    ];
    let lengths =
        [(50, MINUTE), (5, HOUR), (1, DAY), (3, DAY), (1, WEEK), (1, MONTH), (10_000, YEAR)];
    for zone in zones.map(|zone| Zone::parse(zone).unwrap()) {
        for (count, unit) in lengths {
            let buckets = Buckets::calendar(count, unit, zone).unwrap();
            let late_2011 = 41 * YEAR + 280 * DAY;
            let times = (0..110 * 24).map(|hour| late_2011 + hour * HOUR + MINUTE);
            for time in times.chain([-HORIZON, HORIZON]) {
                let bucket = buckets.around(time);
                assert!(bucket.contains(&time), "{buckets:?} at {time}");
                assert_eq!(buckets.around(bucket.end - 1), bucket, "{buckets:?} at {time}");
            }
        }
    }
}
