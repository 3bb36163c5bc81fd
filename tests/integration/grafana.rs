//! Runs each panel of each shipped dashboard as Grafana would: macros expanded, as a simple query,
//! by a role that can only read. The answer must be one that Grafana can draw.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use regex::{Captures, Regex};
use serde_json::Value;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::harness::{Server, connect, failure, rows};

/// The role of docs/clients.md.
const ROLE: &str = "CREATE ROLE grafana LOGIN PASSWORD 'secret'; GRANT pg_read_all_data TO grafana";

const NUMBERS: &[Type] =
    &[Type::INT2, Type::INT4, Type::INT8, Type::FLOAT4, Type::FLOAT8, Type::NUMERIC];
const TIMES: &[Type] = &[Type::DATE, Type::TIMESTAMP, Type::TIMESTAMPTZ];

#[tokio::test]
async fn every_panel_follows_the_time_picker_and_can_be_drawn() {
    let server = Server::demo();
    rows(&server.connect().await, ROLE).await;
    let client = connect(server.config().user("grafana").password("secret")).await.unwrap();
    assert_eq!(failure(&client, "INSERT INTO hits (ts) VALUES (now())").await, "42501");
    let mut checked = 0;
    for file in std::fs::read_dir("deploy/grafana/dashboards").unwrap() {
        let dashboard: Value =
            serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        for panel in list(&dashboard["panels"]) {
            assert_eq!(panel["datasource"]["uid"], "skein");
            for target in list(&panel["targets"]) {
                check(&client, target, &dashboard).await;
                checked += 1;
            }
        }
    }
    assert!(checked >= 8);
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

async fn check(client: &Client, target: &Value, dashboard: &Value) {
    let template = target["rawSql"].as_str().unwrap();
    let long_ago = expand(template, dashboard, Utc::now() - TimeDelta::days(100));
    assert_eq!(rows(client, &long_ago).await, [""; 0], "{long_ago}");

    let sql = expand(template, dashboard, Utc::now());
    let answer = rows(client, &sql).await;
    assert!(!answer.is_empty(), "no rows: {sql}");
    let statement = client.prepare(&sql).await.unwrap();
    let [first, others @ ..] = statement.columns() else { panic!("no columns: {sql}") };
    assert!(others.iter().any(|column| NUMBERS.contains(column.type_())), "no number: {sql}");
    if target["format"] == "time_series" {
        assert_eq!(first.name(), "time", "{sql}");
        assert!([TIMES, NUMBERS].concat().contains(first.type_()), "{sql}");
        let drawable = |ty: &Type| NUMBERS.contains(ty) || *ty == Type::TEXT;
        assert!(others.iter().all(|column| drawable(column.type_())), "{sql}");
        let times: Vec<_> = answer.iter().map(|row| row.split('|').next().unwrap()).collect();
        assert!(times.is_sorted() && !times.contains(&"NULL"), "not in order of time: {sql}");
    }
}

/// The SQL for the two days up to `end`, at five minutes a point.
fn expand(template: &str, dashboard: &Value, end: DateTime<Utc>) -> String {
    let literal =
        |time: DateTime<Utc>| format!("'{}'", time.to_rfc3339_opts(SecondsFormat::Millis, true));
    let (from, to) = (literal(end - TimeDelta::days(2)), literal(end));
    let mut sql = template.replace("${__interval}", "5m").replace("$__interval", "5m");
    for variable in list(&dashboard["templating"]["list"]) {
        let [name, value] = [&variable["name"], &variable["current"]["value"]].map(Value::as_str);
        let (name, value) = (name.unwrap(), value.unwrap());
        sql = sql.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value);
    }
    let expansion = |call: &Captures| match (&call[1], &call[2]) {
        ("timeFrom", _) => from.clone(),
        ("timeTo", _) => to.clone(),
        ("timeFilter", column) => format!("{column} BETWEEN {from} AND {to}"),
        ("timeGroupAlias", column) => {
            format!("floor(extract(epoch from {column})/300)*300 AS \"time\"")
        }
        (name, _) => panic!("this test does not know the macro {name}"),
    };
    Regex::new(r"\$__(\w+)\((\w*)[^)]*\)").unwrap().replace_all(&sql, expansion).into_owned()
}
