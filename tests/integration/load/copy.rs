//! `COPY` to and from files.

use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::symlink;

use flate2::read::MultiGzDecoder;
use walkdir::WalkDir;

use super::{Workdir, gzip};
use crate::harness::{Server, failure, rows};

impl Workdir {
    pub(super) fn text(&self, name: &str) -> String {
        let file = fs::File::open(self.0.path().join(name)).unwrap();
        match name.ends_with(".gz") {
            true => read_to_string(MultiGzDecoder::new(file)).unwrap(),
            false => read_to_string(file).unwrap(),
        }
    }

    /// The files and empty folders below a folder, hidden ones too.
    fn tree(&self, folder: &str) -> Vec<String> {
        let root = self.0.path().join(folder);
        let entries = WalkDir::new(&root).min_depth(1).sort_by_file_name().into_iter();
        let paths = entries.map(|entry| entry.unwrap().into_path());
        let leaves =
            paths.filter(|path| !path.read_dir().is_ok_and(|mut all| all.next().is_some()));
        leaves.map(|path| path.strip_prefix(&root).unwrap().display().to_string()).collect()
    }
}

#[test]
fn a_name_gives_a_file_for_other_tools_and_a_format_gives_postgresqls() {
    let workdir = Workdir::new();
    let rows = "(SELECT * FROM (VALUES (-1, ' a', true), (2, '=b,\"', NULL)) t (n, s, b))";
    let cases = [
        ("a.csv", "", "n,s,b\n-1,\" a\",true\n2,\"'=b,\"\"\",\n"),
        ("a.tsv.gz", "", "n\ts\tb\n-1\t\" a\"\ttrue\n2\t\"'=b,\"\"\"\t\n"),
        ("b.csv", "(FORMAT csv)", "-1, a,t\n2,\"=b,\"\"\",\n"),
        ("c.csv", "(HEADER false, ESCAPE_FORMULAS false)", "-1,\" a\",true\n2,\"=b,\"\"\",\n"),
        ("a.dat", "", "-1\t a\tt\n2\t=b,\"\t\\N\n"),
    ];
    workdir.sql(
        &cases.map(|(name, options, _)| format!("COPY {rows} TO '{name}' {options};")).concat(),
    );
    for (name, _, expected) in cases {
        assert_eq!(workdir.text(name), expected, "{name}");
    }
    workdir.sql("COPY (SELECT 1 AS n WHERE false) TO 'a.tsv.gz'");
    assert_eq!(workdir.text("a.tsv.gz"), "n\n");
    workdir.fails("COPY (SELECT 1) TO 'a.csv.zst'", &["does not write .zst"]);
    workdir.fails("COPY (SELECT 1) TO 'a.parquet' (DELIMITER ';')", &["does not go with"]);
    workdir.fails("COPY (SELECT 1) TO 'absent/a.csv'", &["folder does not exist"]);
}

#[tokio::test]
async fn every_format_gives_back_what_was_written() {
    let workdir = Workdir::new();
    let server = Server::start_with(|serve| serve.arg("--allow-path").arg(workdir.0.path()));
    let client = server.connect().await;
    let columns = "(n int, s text, b bool, m numeric(9, 2), f float8, ts timestamptz, d date, \
        j jsonb, l text[], y bytea, twice int GENERATED ALWAYS AS (n * 2) STORED)";
    let setup = format!(
        r#"SET TIME ZONE 'Asia/Kolkata'; CREATE TABLE t {columns}; CREATE TABLE u {columns};
        INSERT INTO t VALUES (1, E' é\t"x",\\ ', true, 1.234, 1.234, '2024-03-01 12:00:00.5',
            '2024-03-01', '{{"a": [1, "b"]}}', '{{a,"b c",NULL}}', '\x00ff');
        INSERT INTO t (n, s) VALUES (2, E'two\r\nlines'), (3, NULL)"#
    );
    client.batch_execute(&setup).await.unwrap();
    let named = ["'t.csv'", "'t.tsv.gz'", "'t.csv' (DELIMITER ';')"];
    let exact =
        ["'t.parquet'", "'t'", "'t.gz' BINARY", "'t.csv' CSV HEADER", "'t' (FORMAT parquet)"];
    for (files, more) in [(&named[..], ""), (&exact, "INSERT INTO t (s) VALUES (''), (NULL)")] {
        client.batch_execute(more).await.unwrap();
        for file in files {
            let copy = format!("TRUNCATE u; COPY t TO {file}; COPY u FROM {file}");
            let all = |table| format!("SELECT * FROM {table} ORDER BY n, s");
            rows(&client, &copy).await;
            assert_eq!(rows(&client, &all("u")).await, rows(&client, &all("t")).await, "{file}");
        }
    }
    let computed = "COPY (SELECT avg(n), interval '1 day' AS i, NULL AS z FROM t) TO 'a.parquet';
        SELECT * FROM read_file('a.parquet')";
    assert_eq!(rows(&client, computed).await, ["2.0000000000000000|1 day|NULL"]);
}

#[test]
fn a_plain_numeric_is_exported_whole_or_refused() {
    let workdir = Workdir::new();
    let export =
        "COPY (SELECT 1 / 3e12 AS small, 1e-60 AS tiny, ARRAY[0.25, 1] AS parts) TO 'a.parquet'";
    workdir.sql(export);
    let same = "SELECT small = 1 / 3e12 AND tiny = 1e-60 AND parts = ARRAY[0.25, 1]
        FROM read_file('a.parquet')";
    assert_eq!(workdir.sql(same), ["t"]);
    workdir.fails("COPY (VALUES (1e40), (1e-40)) TO 'b.parquet'", &["needs 81 digits"]);
}

#[test]
fn awkward_values_come_back_or_are_asked_about() {
    let workdir = Workdir::new();
    workdir.sql(
        r#"CREATE TABLE t (p text, s text); CREATE TABLE j (j jsonb NOT NULL);
        COPY (VALUES ('p', E'x\ny\tz')) TO 'lines.tsv';
        COPY (SELECT 1 AS n, repeat('x', 70000) || '"' AS s) TO 'long.tsv';
        COPY (SELECT * FROM (VALUES ('p', 's'), ('Total', '3')) t (p, s)) TO 'totals.tsv';
        COPY (SELECT 'e;f' AS s) TO 'one.csv';
        INSERT INTO j VALUES ('null'); COPY j TO 'j.parquet'; COPY j TO 'j.csv'"#,
    );
    let count = |quotes: &str| format!("SELECT count(*) FROM read_file('lines.tsv'{quotes})");
    workdir.fails(&count(""), &["line 2", "one value or several rows"]);
    assert_eq!(workdir.sql(&count(", quotes => 'enclose'")), ["1"]);
    assert_eq!(workdir.sql(&count(", quotes => 'text'")), ["2"]);
    assert_eq!(workdir.sql("SELECT length(s) FROM read_file('long.tsv')"), ["70001"]);
    assert_eq!(workdir.sql("SELECT s FROM read_file('one.csv')"), ["e;f"]);
    workdir.sql("COPY t FROM 'totals.tsv' (HEADER, QUOTES enclose)");
    assert_eq!(workdir.sql("SELECT * FROM t ORDER BY s"), ["Total,3", "p,s"]);
    workdir.sql("COPY j FROM 'j.parquet'; COPY j FROM 'j.csv'");
    assert_eq!(workdir.sql("SELECT count(*) FROM j WHERE j = 'null'"), ["3"]);
}

#[test]
fn copy_from_takes_all_its_files_or_none() {
    let workdir = Workdir::new();
    workdir.write("in/a.tsv.gz", gzip("s\tn\n27\" screen\t1\n32\" screen\t2\n"));
    workdir.write("in/b.tsv", "N\ts\n3\tc\n");
    workdir.write("plain/a.csv", "4,d\n");
    workdir.write("plain/b.csv", "5,e\nsix,f\n");
    workdir.sql("CREATE TABLE t (n int, s text, z int DEFAULT 9); COPY t (n, s) FROM 'in'");
    workdir.fails("COPY t FROM 'in/*'", &["has no column \"z\""]);
    workdir.fails("COPY t (n, s) FROM 'plain/*.csv' CSV", &["b.csv: COPY line 2: column n"]);
    workdir.fails("COPY t (n, s) FROM 'plain/a.csv' DELIMITER ','", &["HEADER false"]);
    workdir.sql("BEGIN; COPY t (n, s) FROM 'plain/a.csv' CSV; ROLLBACK");
    assert_eq!(workdir.sql("SELECT n, z FROM t ORDER BY 1"), ["1,9", "2,9", "3,9"]);
}

#[test]
fn a_split_keeps_any_value_inside_its_folder() {
    let workdir = Workdir::new();
    workdir.write("out/.keep", "");
    let values = "(VALUES ('../../x', 1), ('..', 2), ('', 3), (NULL, 4), ('é b%', 5), ('..', 6))";
    let copy = |options: &str| {
        format!("COPY (SELECT * FROM {values} t (_k, n)) TO 'out/by' (PARTITION_BY {options})")
    };
    workdir.sql(&copy("_k, FORMAT tsv, COMPRESSION gzip"));
    let folders = ["", "..", "..%2F..%2Fx", "__HIVE_DEFAULT_PARTITION__", "é%20b%25"];
    assert_eq!(workdir.tree("out")[1..], folders.map(|name| format!("by/%5Fk={name}/data.tsv.gz")));
    assert_eq!(workdir.text("out/by/%5Fk=../data.tsv.gz"), "_k\tn\n..\t2\n..\t6\n");

    workdir.fails(&copy("n"), &["OVERWRITE"]);
    workdir.sql(&copy("(n, _k), FORMAT parquet, OVERWRITE"));
    assert_eq!(workdir.tree("out/by")[2], "n=3/%5Fk=/data.parquet");
    assert_eq!(workdir.sql("SELECT count(*), sum(n) FROM read_file('out/by')"), ["6,21"]);
    workdir.write("out/by/notes.txt", "mine");
    workdir.fails(&copy("n, OVERWRITE"), &["notes.txt"]);
    workdir.fails("COPY (SELECT repeat('x', 300) k) TO 'out/l' (PARTITION_BY k)", &["255 bytes"]);
    let many = "COPY (SELECT * FROM generate_series(1, 10001) n) TO 'out/m' (PARTITION_BY n)";
    workdir.fails(many, &["10000 files"]);
    assert_eq!(workdir.tree("out").len(), 8);
}

#[test]
fn a_long_export_keeps_its_order_and_a_failed_one_leaves_nothing() {
    let workdir = Workdir::new();
    workdir.write("out/a.csv.gz", gzip("old"));
    let run = |sql: &str| workdir.run(&["sql", "--memory-limit", "256MB", "-c", sql], b"");
    let source = |value| {
        format!(
            "(SELECT {value} AS n, n % 2 AS k, repeat('x', 100) || n AS s FROM generate_series(1, 50000) n)"
        )
    };
    for to in ["'out/a.csv.gz'", "'out/by' (PARTITION_BY k)"] {
        let failed = run(&format!("COPY {} TO {to}", source("1 / (50000 - n)"))).unwrap_err();
        assert!(failed.contains("division by zero"), "{failed}");
    }
    assert_eq!((workdir.tree("out").len(), &*workdir.text("out/a.csv.gz")), (1, "old"));

    let ordered = format!("(SELECT * FROM {} t ORDER BY n)", source("n"));
    run(&format!("COPY {ordered} TO 'out/a.csv.gz'")).unwrap();
    let text = workdir.text("out/a.csv.gz");
    let numbers =
        text.lines().skip(1).map(|line| line.split(',').next().unwrap().parse::<i32>().unwrap());
    assert!(numbers.eq(1..=50000));
    run(&format!("COPY {ordered} TO 'out/by.parquet' (PARTITION_BY k)")).unwrap();
    let odd = "SELECT count(*), sum(n) FROM read_file('out/by.parquet/k=1')";
    assert_eq!(workdir.sql(odd), ["25000,625000000"]);
}

#[tokio::test]
async fn a_server_copies_for_superusers_in_allowed_folders_only() {
    let workdir = Workdir::new();
    let root = workdir.0.path();
    workdir.write("open/a.csv", "n\n1\n");
    workdir.write("opened/private.csv", "n\n9\n");
    symlink("../opened/private.csv", root.join("open/file.csv")).unwrap();
    symlink("../opened/new.csv", root.join("open/dangling.csv")).unwrap();
    symlink("../opened", root.join("open/folder")).unwrap();
    let server = Server::start_with(|serve| serve.arg("--allow-path").arg(root.join("open")));
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int); COPY t FROM 'a.csv'; COPY t TO 'b.csv'").await;
    assert_eq!(workdir.text("open/b.csv"), "n\n1\n");

    let statements = |path: &str| {
        let forms = ["TO '?'", "TO '?' (PARTITION_BY n, OVERWRITE)", "FROM '?'", "FROM '?' CSV"];
        forms.map(|form| format!("COPY t {}", form.replace('?', path)))
    };
    let absolute = root.join("opened/private.csv").display().to_string();
    let outside = ["../opened/private.csv", "absent/../../opened/new.csv", "..", &absolute];
    let linked = ["file.csv", "dangling.csv", "folder", "folder/new.csv", "folder/../new.csv"];
    for sql in outside.into_iter().chain(linked).flat_map(statements) {
        assert_eq!(failure(&client, &sql).await, "42501", "{sql}");
    }
    assert_eq!(failure(&client, "COPY t TO PROGRAM 'true'").await, "42501");
    rows(&client, "CREATE ROLE analyst; GRANT ALL ON t TO analyst; SET ROLE analyst").await;
    let closed = Server::start();
    let unallowed = closed.connect().await;
    rows(&unallowed, "CREATE TABLE t (n int)").await;
    for sql in statements(&root.join("open/a.csv").display().to_string()) {
        assert_eq!(failure(&client, &sql).await, "42501", "{sql}");
        assert_eq!(failure(&unallowed, &sql).await, "42501", "{sql}");
    }
    assert_eq!(workdir.tree("opened"), ["private.csv"]);
    assert_eq!(workdir.text("opened/private.csv"), "n\n9\n");
}
