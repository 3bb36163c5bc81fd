//! Text that a spreadsheet would run, in the CSV that skein chooses.

use super::Workdir;

const SETUP: &str = r#"CREATE TABLE t (n int, "=s" text); CREATE TABLE u (n int, "=s" text);
    INSERT INTO t VALUES (-1, '=1+1'), (2, '''=1+1'), (3, '''''@a,b'), (4, '''tis'), (5, '-5'),
        (6, ' +x'), (7, E'\t1'), (8, '=HYPERLINK("a","b")'), (9, ''''), (10, ''), (11, NULL),
        (12, '\N'), (13, 'a=b')"#;
const DIFFERENCES: &str = "SELECT count(*) FROM ((SELECT * FROM t EXCEPT ALL SELECT * FROM u)
    UNION ALL (SELECT * FROM u EXCEPT ALL SELECT * FROM t)) d";

#[test]
fn formulas_are_escaped_unless_turned_off_or_the_format_is_postgresqls() {
    let workdir = Workdir::new();
    let query = r#"SELECT -1 AS n, '=1+1' AS "@s", 'a-b' AS t"#;
    let (escaped, plain) = ("n,\"'@s\",t\n-1,\"'=1+1\",a-b\n", "n,@s,t\n-1,=1+1,a-b\n");
    for (options, expected) in
        [("", escaped), ("(ESCAPE_FORMULAS false)", plain), ("(FORMAT csv, HEADER)", plain)]
    {
        workdir.sql(&format!("COPY ({query}) TO 'a.csv' {options}"));
        assert_eq!(workdir.text("a.csv"), expected, "{options}");
    }
    workdir.sql(&format!("COPY ({query}) TO 'by' (PARTITION_BY t)"));
    assert_eq!(workdir.text("by/t=a-b/data.csv"), escaped);
    assert_eq!(workdir.run(&["sql", "--csv", "-c", query], b"").unwrap(), escaped);
    let off = ["sql", "--csv", "--escape-formulas", "false", "-c", query];
    assert_eq!(workdir.run(&off, b"").unwrap(), plain);
}

#[test]
fn a_row_of_nulls_is_read_back() {
    let workdir = Workdir::new();
    workdir.sql(
        "CREATE TABLE t (n int, s text); CREATE TABLE u (n int, s text);
        INSERT INTO t VALUES (1, 'a'), (NULL, NULL);
        COPY t TO 'a.csv'; COPY t TO 'a.tsv'; COPY t TO 'semi.csv' (DELIMITER ';')",
    );
    for source in ["'a.csv'", "'a.tsv'", "'semi.csv' (DELIMITER ';')"] {
        let read = format!("TRUNCATE u; COPY u FROM {source}; {DIFFERENCES}");
        assert_eq!(workdir.sql(&read), ["0"], "{source}");
    }
}

#[test]
fn skein_reads_its_own_csv_back_unchanged() {
    let workdir = Workdir::new();
    workdir.sql(SETUP);
    workdir.sql(
        "COPY t TO 'a.csv'; COPY t TO 'a.tsv.gz'; COPY t TO 'semi.csv' (DELIMITER ';');
        COPY t TO 'bare.csv' (HEADER false); COPY t TO 'off.csv' (ESCAPE_FORMULAS false)",
    );
    let printed = workdir.run(&["sql", "--csv", "-c", "SELECT * FROM t"], b"").unwrap();
    workdir.write("printed.csv", printed);
    for read in [
        "COPY u FROM 'a.csv'",
        "COPY u FROM 'a.tsv.gz'",
        "COPY u FROM 'semi.csv' (DELIMITER ';')",
        "COPY u FROM 'bare.csv' (HEADER false)",
        "COPY u FROM 'off.csv' (ESCAPE_FORMULAS false)",
        "INSERT INTO u SELECT * FROM read_file('printed.csv')",
    ] {
        assert_eq!(workdir.sql(&format!("TRUNCATE u; {read}; {DIFFERENCES}")), ["0"], "{read}");
    }
    for file in ["a.csv", "printed.csv", "off.csv --escape-formulas false"] {
        workdir.sql("TRUNCATE u");
        workdir.load(&format!("u {file}"), &["Loaded 13 rows"]);
        assert_eq!(workdir.sql(DIFFERENCES), ["0"], "{file}");
    }
}

#[test]
fn other_peoples_apostrophes_stay() {
    let workdir = Workdir::new();
    workdir.write("plain.csv", "n,s\n1,'=1+1\n2,'+49\n3,\"'a,b\"\n");
    workdir.write("quoted.csv", "\"n\",\"s\"\n1,\"'=1+1\"\n2,\"'+49\"\n3,\"'a,b\"\n");
    workdir.sql("CREATE TABLE t (n int, s text)");
    workdir.load("t plain.csv quoted.csv", &[]);
    workdir
        .sql("COPY t FROM 'plain.csv' (DELIMITER ','); COPY t FROM 'quoted.csv' (DELIMITER ',')");
    assert_eq!(workdir.sql("SELECT count(*) FROM t WHERE s LIKE '''%'"), ["12"]);
}
