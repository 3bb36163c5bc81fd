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
