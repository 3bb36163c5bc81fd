//! Funnels and retention against plain self-joins, on generated visits that cross midnight.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{Server, rows};

const MIDNIGHT: i64 = 1_709_251_200;
const PAGES: [&str; 4] = ["a", "b", "c", "d"];

/// Short visits around midnights, on a coarse clock so that hits share instants.
fn visits(rng: &mut StdRng) -> String {
    let mut hits = Vec::new();
    for _ in 0..40 {
        let (high, low) = (rng.random_range(1..8), rng.random_range(1..4));
        let mut time = MIDNIGHT + rng.random_range(-9..9) * 86_400 - rng.random_range(0..6) * 60;
        for _ in 0..rng.random_range(1..7) {
            time += rng.random_range(0..4) * 60;
            let (page, excluded) = (PAGES[rng.random_range(0..4)], u8::from(rng.random_bool(0.1)));
            hits.push(format!("({time}, '{high}', '{low}', '{page}', {excluded})"));
        }
    }
    format!(
        "INSERT INTO hits (hit_time_gmt, post_visid_high, post_visid_low, post_pagename, exclude_hit) VALUES {}",
        hits.join(", ")
    )
}

fn funnel_by_joins(seen: &str, pages: &[&str], within: &str) -> String {
    let steps = (1..=pages.len()).map(|step| {
        let joins = (1..step).map(|at| {
            format!(
                "JOIN seen h{at} ON h{at}.visitor = h0.visitor AND h{at}.page = '{}' AND h{at}.ts > h{}.ts
                 AND h{at}.ts <= h0.ts + interval '{within}' ",
                pages[at],
                at - 1
            )
        });
        let (joins, first, last) = (joins.collect::<String>(), pages[0], pages[step - 1]);
        format!("SELECT {step}, '{last}', count(DISTINCT h0.visitor) FROM seen h0 {joins} WHERE h0.page = '{first}'")
    });
    format!("{seen} {} ORDER BY 1", steps.collect::<Vec<_>>().join(" UNION ALL "))
}

fn retention_by_joins(seen: &str, unit: &str, days: u8) -> String {
    format!(
        "{seen}, firsts AS (SELECT visitor, date_trunc('{unit}', min(ts))::date AS cohort FROM seen GROUP BY 1)
         SELECT f.cohort, (date_trunc('{unit}', s.ts)::date - f.cohort) / {days},
                count(DISTINCT s.visitor), count(DISTINCT peer.visitor)
         FROM firsts f JOIN seen s ON s.visitor = f.visitor JOIN firsts peer ON peer.cohort = f.cohort
         GROUP BY 1, 2 ORDER BY 1, 2"
    )
}

#[tokio::test]
async fn funnel_and_retention_agree_with_self_joins() {
    let server = Server::start();
    let client = server.connect().await;
    let mut rng = StdRng::seed_from_u64(5);
    for round in 0..8 {
        if round % 3 == 0 {
            rows(&client, &visits(&mut rng)).await;
        }
        rows(&client, ["SET TIME ZONE 'UTC'", "SET TIME ZONE 'Asia/Kolkata'"][round % 2]).await;
        let since = format!("to_timestamp({})", MIDNIGHT - rng.random_range(1..10) * 86_400 - 60);
        let until = format!("to_timestamp({})", MIDNIGHT + rng.random_range(1..10) * 86_400 + 60);
        let seen = format!(
            "WITH seen AS (SELECT ts, page, post_visid_high || ':' || post_visid_low AS visitor FROM hits
                           WHERE reportable AND ts >= {since} AND ts < {until})"
        );
        let pages: Vec<_> =
            (0..rng.random_range(2..5)).map(|_| PAGES[rng.random_range(0..4)]).collect();
        let within = ["2 minutes", "6 minutes", "3 days"][rng.random_range(0..3)];
        let (unit, days) = [("day", 1), ("week", 7)][rng.random_range(0..2)];
        let funnel = format!(
            "SELECT * FROM funnel(ARRAY['{}'], '{within}', {since}, {until})",
            pages.join("', '")
        );
        let retention = format!("SELECT * FROM retention({since}, {until}, unit => '{unit}')");
        for (ours, plain) in [
            (funnel, funnel_by_joins(&seen, &pages, within)),
            (retention, retention_by_joins(&seen, unit, days)),
        ] {
            let expected = rows(&client, &plain).await;
            assert!(expected.len() > 1, "{plain}");
            assert_eq!(rows(&client, &ours).await, expected, "{ours}");
        }
    }
}
