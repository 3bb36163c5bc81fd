//! A file that has changed since it was loaded, and `--replace`.

use super::adobe::zip;
use super::{Workdir, gzip};

const ALL: &str = "SELECT string_agg(n::text, ' ' ORDER BY n) FROM t";

#[test]
fn a_corrected_file_stops_the_load_until_a_flag_decides() {
    let workdir = Workdir::new();
    workdir.write("in/a.csv", "n\n1\n2\n");
    workdir.write("in/b.csv", "n\n1\n3\n");
    workdir.load("t in", &["Loaded 4 rows"]);
    workdir.write("in/a.csv", "n\n1\n20\n");
    workdir.refuses("t ./in/../in/a.csv", &["a.csv: has changed", "--replace", "--append"]);
    assert_eq!(workdir.sql(ALL), ["1 1 2 3"]);

    workdir.load("t in --replace", &["Loaded 2 rows", "Replaced 2 rows", "1 source already"]);
    workdir.load("t in --replace", &["Loaded 0 rows"]);
    assert_eq!(workdir.sql(ALL), ["1 1 3 20"]);
    assert_eq!(workdir.sql("SELECT count(*) FROM skein.loads"), ["2"]);

    // A failed replacement removes nothing, and an earlier version may come back.
    workdir.write("in/a.csv", "n\n1\ntwo\n");
    workdir.refuses("t in --replace", &["line 3"]);
    assert_eq!(workdir.sql(ALL), ["1 1 3 20"]);
    workdir.write("in/a.csv", "n\n1\n2\n");
    workdir.load("t in --replace", &["Loaded 2 rows"]);
    workdir.write("in/a.csv", "n\n7\n");
    workdir.load("t in --append", &["Loaded 1 row"]);
    assert_eq!(workdir.sql(ALL), ["1 1 2 3 7"]);
}

#[test]
fn a_files_rows_are_found_after_merges_and_changes() {
    let workdir = Workdir::new();
    workdir.sql(
        "CREATE TABLE t (ts timestamptz, n int, s text, PRIMARY KEY (n, ts))
            PARTITION BY RANGE (ts) WITH (on_conflict = 'replace')",
    );
    let rows = |numbers: &[u8]| {
        let rows = numbers.iter().map(|n| format!("2024-03-0{},{n}\n", 1 + n % 2));
        format!("ts,n\n{}", rows.collect::<String>())
    };
    workdir.write("a.csv", rows(&[1, 2, 3, 4]));
    workdir.write("b.csv", rows(&[11, 12, 13]));
    workdir.load("t a.csv", &[]);
    workdir.write("a.csv", rows(&[1, 2, 3, 4, 5, 6]));
    workdir.load("t a.csv b.csv", &["Loaded 5 rows"]);
    workdir.sql(
        "INSERT INTO t VALUES ('2024-03-01', 20); VACUUM FULL;
        UPDATE t SET s = 'patched' WHERE n < 3; DELETE FROM t WHERE n = 3;
        UPDATE t SET ts = '2024-03-09' WHERE n IN (4, 12);
        INSERT INTO t VALUES ('2024-03-02', 5); ALTER TABLE t ADD COLUMN later int;
        ALTER TABLE t DROP COLUMN s; VACUUM FULL",
    );
    workdir.write("a.csv", rows(&[7]));
    workdir.load("t a.csv --replace", &["Replaced 4 rows of files"]);
    assert_eq!(workdir.sql(ALL), ["5 7 11 12 13 20"]);
}

#[test]
fn replacing_follows_content_that_moves_between_files() {
    let workdir = Workdir::new();
    let write = |a: &str, b: &str| [("a.csv", a), ("b.csv", b)].map(|(n, c)| workdir.write(n, c));
    write("n\n1\n", "n\n2\n");
    workdir.load("t a.csv b.csv", &[]);
    write("n\n2\n", "n\n1\n");
    workdir.load("t a.csv b.csv --replace", &["Loaded 2 rows"]);
    write("n\n1\n", "n\n1\n");
    workdir.load("t a.csv b.csv --replace", &["Loaded 0 rows", "Replaced 1 row"]);
    assert_eq!(workdir.sql(ALL), ["1"]);

    workdir.write("longer.csv", "n\n1\n3\n");
    workdir.load("t longer.csv", &["Loaded 1 row"]);
    workdir.write("longer.csv", "n\n0\n3\n");
    workdir.refuses("t longer.csv --replace", &["cannot be told from others", "--force"]);
}

#[test]
fn another_folder_or_other_set_values_make_another_file() {
    let workdir = Workdir::new();
    for (n, day) in [(1, "mon"), (2, "tue")] {
        workdir.write("today.csv", format!("n\n{n}\n"));
        workdir.load(&format!("t today.csv --set day={day}"), &["Loaded 1 row"]);
        workdir.write(&format!("{day}/today.csv"), format!("n\n{n}0\n"));
        workdir.load(&format!("t {day}"), &["Loaded 1 row"]);
    }
    workdir.write("a.zip", zip(&[("a.csv", b"n\n5\n6\n")]));
    workdir.load("t a.zip", &[]);
    workdir.write("a.zip", zip(&[("a.csv", b"n\n5\n7\n")]));
    workdir.refuses("t a.zip", &["--replace"]);
    workdir.load("t a.zip --replace", &[]);
    assert_eq!(workdir.sql(ALL), ["1 2 5 7 10 20"]);
}

#[test]
fn an_edited_log_is_replaced_and_a_rotated_one_is_not() {
    let workdir = Workdir::new();
    let write = |statuses: &[u16]| {
        let line = |status| format!("::1 - - [01/Mar/2024:12:00:00 +0000] \"GET /\" {status} 1\n");
        workdir.write("access.log", statuses.iter().map(line).collect::<String>());
    };
    write(&[200, 201, 202]);
    workdir.load("access_log access.log", &[]);
    write(&[200, 201, 202, 203]);
    workdir.load("access_log access.log", &["Loaded 1 row"]);
    write(&[200, 201, 202, 404]);
    workdir.refuses("access_log access.log", &["--replace"]);
    workdir.load("access_log access.log --replace", &["Replaced 4 rows"]);
    write(&[500]);
    workdir.load("access_log access.log --replace", &["Loaded 1 row"]);
    assert_eq!(
        workdir.sql("SELECT status FROM access_log ORDER BY 1"),
        ["200", "201", "202", "404", "500"]
    );
}

#[test]
fn rows_that_another_file_has_too_are_not_replaced() {
    let workdir = Workdir::new();
    workdir.write("a/mon.csv", "n\n1\n2\n");
    workdir.load("t a", &[]);
    workdir.write("a/tue.csv", "n\n1\n2\n3\n");
    workdir.load("t a", &["Loaded 1 row"]);
    workdir.write("a/mon.csv", "n\n9\n");
    workdir.refuses("t a --replace", &["tue.csv has them too", "--append"]);
    workdir.load("t a --append", &[]);
    assert_eq!(workdir.sql(ALL), ["1 2 3 9"]);
    workdir.write("a/mon.csv", "n\n8\n");
    workdir.load("t a --replace", &[]);
    assert_eq!(workdir.sql(ALL), ["1 2 3 8"]);
}

#[test]
fn a_log_with_the_same_times_is_a_correction() {
    let workdir = Workdir::new();
    let log = |seconds: std::ops::Range<u8>| -> String {
        seconds
            .map(|s| format!("::1 - - [01/Mar/2024:12:00:{s:02} +0000] \"GET /\" 200 1\n"))
            .collect()
    };
    workdir.write("access.log", log(0..5));
    workdir.load("access_log access.log", &[]);
    for edited in [log(0..5).replacen("200", "404", 1), log(0..5).replace("::1", "::")] {
        workdir.write("access.log", edited);
        workdir.refuses("access_log access.log", &["--replace"]);
        workdir.load("access_log access.log --replace", &["Replaced 5 rows"]);
    }
    workdir.write("access.log", log(4..9));
    workdir.load("access_log access.log --replace", &[]);
    assert_eq!(workdir.sql("SELECT count(*) FROM access_log"), ["10"]);
}

#[test]
fn a_corrected_series_can_be_replaced_after_it_was_loaded() {
    let workdir = Workdir::new();
    let write = |year, value| {
        workdir.write("cpu.csv", format!("ts,value\n2026-01-01,{value}\n{year}-01-02,2\n"));
    };
    let points =
        || workdir.sql("SELECT extract(year FROM ts)::int, value FROM metrics ORDER BY ts");
    write(2062, 1);
    workdir.load("metrics cpu.csv", &[]);
    write(2026, 1);
    workdir.load("metrics cpu.csv", &["has changed", "--replace"]);
    workdir.load("metrics cpu.csv --replace", &["Replaced 1 row of files"]);
    assert_eq!(points(), ["2026,1", "2026,2"]);

    // A version that comes back brings its values back.
    for flag in ["", " --replace"] {
        write(2026, 5);
        workdir.load("metrics cpu.csv", &[]);
        write(2026, 1);
        workdir.load(&format!("metrics cpu.csv{flag}"), &[]);
        assert_eq!(points(), ["2026,1", "2026,2"]);
    }
}

#[test]
fn a_correction_may_equal_another_file() {
    for (flag, rows) in [("--replace", "2"), ("--append", "1 2")] {
        let workdir = Workdir::new();
        workdir.write("in/a.csv", "n\n1\n");
        workdir.write("in/b.csv", "n\n2\n");
        workdir.load("t in", &[]);
        workdir.write("in/a.csv", "n\n2\n");
        workdir.refuses("t in", &["a.csv: has changed"]);
        workdir.load(&format!("t in {flag}"), &["Loaded 0 rows"]);
        workdir.load("t in", &["2 sources already"]);
        assert_eq!(workdir.sql(ALL), [rows]);
    }
}

#[test]
fn a_moved_file_is_corrected_at_its_new_path_and_a_copy_is_not() {
    let workdir = Workdir::new();
    workdir.write("b/x.csv", "n\n1\n");
    workdir.load("t b", &[]);
    workdir.write("b/x.csv", "n\n1\n2\n");
    workdir.load("t b", &[]);
    std::fs::remove_dir_all(workdir.0.path().join("b")).unwrap();
    workdir.write("b2/x.csv.gz", gzip("n\n1\n2\n"));
    workdir.write("copy.csv", "n\n1\n2\n");
    workdir.load("t b2", &["already loaded"]);
    workdir.load("t copy.csv", &["already loaded"]);
    workdir.write("copy.csv", "n\n7\n");
    workdir.write("b/x.csv", "n\n8\n");
    workdir.load("t copy.csv b --replace", &[]);
    assert_eq!(workdir.sql(ALL), ["1 2 7 8"]);

    workdir.write("b2/x.csv.gz", gzip("n\n1\n3\n"));
    workdir.refuses("t b2", &["has changed"]);
    workdir.load("t b2 --replace", &["Replaced 2 rows"]);
    assert_eq!(workdir.sql(ALL), ["1 3 7 8"]);
}
