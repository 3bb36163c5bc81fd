//! Metric files.

use super::{Workdir, gzip};

#[test]
fn a_series_is_named_by_its_file_and_its_last_value_wins() {
    let workdir = Workdir::new();
    let points = "timestamp,value\r\n2024-03-01 00:05:00,1\r\n2024-03-01 00:00:00,2\r\n2024-03-01 00:05:00,3.5";
    workdir.write("in/cpu.user.csv", points);
    workdir.write("in/disk.csv.gz", gzip(points));
    workdir.load("metrics in", &["Loaded 6 rows", "Replaced 2 rows"]);
    workdir.load(
        r#"metrics in/cpu.user.csv --set metric=load --set tags={"host":"a"}"#,
        &["Loaded 3 rows"],
    );
    assert_eq!(
        workdir
            .sql("SELECT metric, tags->>'host', sum(value) FROM metrics GROUP BY 1, 2 ORDER BY 1"),
        ["cpu.user,,5.5", "disk,,5.5", "load,a,5.5"]
    );
    assert!(
        workdir
            .run(&["load", "metrics", "-", "--format", "csv"], points.as_bytes())
            .unwrap_err()
            .contains("--set metric=")
    );
}

#[test]
fn import_lines_take_seconds_milliseconds_and_tags_in_any_order() {
    let workdir = Workdir::new();
    workdir.write("dump.gz", gzip("cpu 1700000000 1 host=a dc=é\nput cpu 1700000000000 2  dc=é host=a\n\nput 1700000000.250 -3e2\n"));
    workdir.load("metrics dump.gz", &["Loaded 3 rows", "Replaced 1 row"]);
    assert_eq!(
        workdir.sql("SELECT ts, metric, tags->>'dc', value FROM metrics ORDER BY 1"),
        ["2023-11-14 22:13:20+00,cpu,é,2", "2023-11-14 22:13:20.25+00,put,,-300"]
    );
    for (line, says) in [
        ("cpu 1 1 host", "key=value"),
        ("cpu today 1", "Unix seconds"),
        ("cpu 1 many", "double precision"),
        ("cpu 1", "--format"),
    ] {
        workdir.write("bad.txt", format!("cpu 1 1\n{line}\n"));
        workdir.refuses("metrics bad.txt", &["bad.txt, line 2", says]);
    }
}

#[test]
fn a_table_is_loaded_by_its_definition_and_not_by_its_name() {
    let workdir = Workdir::new();
    workdir.sql("ALTER TABLE metrics RENAME TO points; CREATE SCHEMA own; CREATE TABLE own.hits (page text)");
    workdir.write("cpu.csv", "ts,value\n2024-03-01,1\n");
    workdir.write("dump", "disk 1700000000 2\n");
    workdir.write("pages.jsonl", r#"{"page": ""}"#);

    workdir.load("points cpu.csv", &["Loaded 1 row"]);
    workdir.load("points dump", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT metric, value FROM points ORDER BY 1"), ["cpu,1", "disk,2"]);

    workdir.load("own.metrics cpu.csv", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT * FROM own.metrics"), ["2024-03-01,1"]);
    workdir.load("own.hits pages.jsonl", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT count(page) FROM own.hits"), ["1"]);
}

#[test]
fn a_file_is_known_whether_or_not_its_name_gave_the_metric() {
    let workdir = Workdir::new();
    workdir.sql("ALTER TABLE metrics RESET (on_conflict), DROP CONSTRAINT metrics_pkey");
    workdir.write("cpu.csv", "ts,metric,value\n2024-03-01,a,1\n");
    workdir.load("metrics cpu.csv", &["Loaded 1 row"]);

    workdir.sql("ALTER TABLE metrics ADD PRIMARY KEY (metric, tags, ts)");
    workdir.load("metrics cpu.csv", &["already loaded"]);
    workdir.write("disk.csv", "ts,value\n2024-03-01,2\n");
    workdir.load("metrics disk.csv", &["Loaded 1 row"]);

    workdir.sql("ALTER TABLE metrics DROP CONSTRAINT metrics_pkey");
    workdir.load("metrics cpu.csv disk.csv", &["already loaded"]);
    workdir.write("cpu.csv", "ts,metric,value\n2024-03-01,a,1\n2024-03-02,a,3\n");
    workdir.load("metrics cpu.csv", &["Loaded 1 row", "left out lines 1 to 2"]);
    assert_eq!(workdir.sql("SELECT value FROM metrics ORDER BY 1"), ["1", "2", "3"]);
}

#[test]
fn further_columns_are_tags() {
    let workdir = Workdir::new();
    workdir.write("cpu.csv", ",time,host,core,value\n0,2024-03-01,a,06,1\n1,2024-03-01,b,,2\n");
    workdir.write("grafana.csv", "Series;Time;Value\nin;2024-03-01;3\nout;2024-03-01;4\n");
    let point = r#"{"ts": "2024-03-01", "metric": "m", "value": 5, "tags": {"a": "b"}, "n": 1}"#;
    workdir.write("in/dc=x/month=3/a.jsonl", point);
    workdir.write("in/dc=y/month=3/a.jsonl", point);
    workdir.load("metrics cpu.csv grafana.csv in", &["as tags: host, core", "Loaded 6 rows"]);
    workdir.write("copied.csv", "ts,metric,value,host\n2024-03-01,z,6,a\n2024-03-01,z,7,b\n");
    workdir.sql("COPY metrics FROM 'copied.csv'");
    let points = r#"SELECT metric, translate(tags::text, '{}",', ''), value FROM metrics"#;
    assert_eq!(
        workdir.sql(&format!("{points} ORDER BY 3, 2")),
        [
            "cpu,core: 06 host: a,1",
            "cpu,host: b,2",
            "in,\"\",3",
            "out,\"\",4",
            "m,a: b n: 1 dc: x,5",
            "m,a: b n: 1 dc: y,5",
            "z,host: a,6",
            "z,host: b,7"
        ]
    );
    workdir.refuses(r#"metrics cpu.csv --set tags={"host":"c"}"#, &["\"host\" two values"]);
}

#[test]
fn a_change_of_the_clocks_overwrites_no_point() {
    let workdir = Workdir::new();
    let write = |name: &str, clocks: &[&str]| {
        let rows = clocks.iter().zip(1..).flat_map(|(clock, value)| {
            ["a", "b"].map(|host| format!("2024-10-27 {clock},{name},{value},{host}\n"))
        });
        let rows: String = rows.collect();
        workdir.write(&format!("{name}.csv"), format!("ts,metric,value,host\n{rows}"));
    };
    write("up", &["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]);
    write("down", &["03:00", "02:00", "02:00", "01:00"]);
    write("once", &["01:30", "02:30", "02:45+01", "03:30"]);
    workdir.load("metrics up.csv --time-zone Europe/Berlin", &[]);
    workdir.sql("SET TIME ZONE 'Europe/Berlin'; COPY metrics FROM 'down.csv'");
    let values = "SELECT metric, string_agg(value::text, '' ORDER BY ts, tags) FROM metrics";
    let expected = ["down,44332211", "up,112233445566"];
    assert_eq!(workdir.sql(&format!("{values} GROUP BY 1 ORDER BY 1")), expected);

    workdir.refuses("metrics once.csv --time-zone Europe/Berlin", &["line 4", "comes twice"]);
    workdir.load("metrics once.csv --time-zone Europe/Berlin --skip-bad-rows", &["Loaded 6 rows"]);
    workdir.write("spring.csv", "ts,value\n2024-03-31 02:30,1\n2024-03-31 03:30,2\n");
    workdir.refuses("metrics spring.csv --time-zone Europe/Berlin", &["line 2", "never comes"]);
}
