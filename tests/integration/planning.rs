//! What sqllogictest cannot show of a query: the names and types that describe it, and the plan
//! that its filters become.

use crate::harness::{Server, rows};

#[tokio::test]
async fn columns_have_postgresql_names_and_types() {
    let server = Server::start();
    let client = server.connect().await;
    let sql = "SELECT count(*), count(*), sum(1), sum(visit_num), avg(1), max(ts)::date, 1 + 1, \
               '5'::int, 0.5, NULL, extract(epoch from max(ts)), rank() OVER (), array_agg(page) \
               FROM hits";
    let statement = client.prepare(sql).await.unwrap();
    let columns = statement.columns().iter().map(|c| format!("{} {}", c.name(), c.type_().name()));
    assert_eq!(
        columns.collect::<Vec<_>>().join(", "),
        "count int8, count int8, sum int8, sum numeric, avg numeric, max date, ?column? int4, \
         int4 int4, ?column? numeric, ?column? text, extract numeric, rank int8, array_agg _text"
    );
}

#[tokio::test]
async fn parameters_take_their_types_from_their_context() {
    let server = Server::start();
    let client = server.connect().await;
    let sql = "SELECT $1, round(revenue, $2), date_trunc($3, ts) FROM hits \
               WHERE ts >= $4 AND day = $5 AND page = ANY ($6) AND revenue > $7 \
               AND ($8 IS NULL OR visit_num IN ($8, 1)) AND ts < now() - $9::interval LIMIT $10";
    let statement = client.prepare(sql).await.unwrap();
    let types: Vec<_> = statement.params().iter().map(|ty| ty.name()).collect();
    assert_eq!(types.join(" "), "text int4 text timestamptz date _text numeric int8 interval int8");
}

#[tokio::test]
async fn filters_leave_their_column_bare_in_any_zone() {
    let server = Server::start();
    let client = server.connect().await;
    client.batch_execute("SET TIME ZONE 'America/New_York'").await.unwrap();
    let plan = async |filter: &str| {
        rows(&client, &format!("EXPLAIN SELECT page FROM hits WHERE {filter}")).await
    };
    for (written, plain) in [
        ("ts::date >= '2024-03-11'", "ts >= '2024-03-11 04:00+00'"),
        ("date_trunc('month', ts) < '2024-03-02'", "ts < '2024-04-01 04:00+00'"),
        ("ts > date '2024-03-10' + interval '1 day'", "ts > '2024-03-11 04:00+00'"),
        ("day >= timestamptz '2024-03-10 06:00'", "day > '2024-03-10'"),
        ("visit_num < 2.5", "visit_num < 3"),
    ] {
        assert_eq!(plan(written).await, plan(plain).await, "{written}");
    }
}
