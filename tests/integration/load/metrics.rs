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
        ("cpu 1 NaN", "finite"),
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
