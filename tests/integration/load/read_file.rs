//! `read_file`, from `skein sql` and over the wire.

use std::os::unix::fs::symlink;

use super::{Workdir, gzip};
use crate::harness::{Server, failure, rows};

#[test]
fn files_are_a_table_with_the_types_of_their_values() {
    let workdir = Workdir::new();
    workdir.write("in/a.tsv.gz", gzip("ID\tzip\tprice\tday\n1\t06120\t2.5\t2024-03-01\n"));
    workdir.write("in/b.tsv", "price\tid\tzip\tnote\n3\t2\t10115\t27\" screen\n");
    workdir.write("in/_SUCCESS", "");
    let both = ["1,06120,2.5,2024-03-01,", "2,10115,3,,\"27\"\" screen\""];
    for path in ["in", "in/*", "**/[ab].tsv*", "i?/**/*"] {
        assert_eq!(workdir.sql(&format!("SELECT * FROM read_file('{path}')")), both, "{path}");
    }
    assert_eq!(workdir.sql("SELECT count(*), sum(id) FROM read_file('in')"), ["2,3"]);
    assert_eq!(
        workdir.sql("SELECT * FROM read_file('in', columns => 'price numeric(5, 2), id text')"),
        ["2.50,1", "3.00,2"]
    );
    workdir.fails("SELECT * FROM read_file('in', columns => 'cost int')", &["no column \"cost\""]);
    workdir.fails("SELECT * FROM read_file('in/*.csv')", &["no file matches"]);
    workdir.fails("SELECT * FROM read_file('in', delim => ',')", &["no option \"delim\""]);
}

#[test]
fn the_manuals_nightly_job_reads_each_input_once() {
    let manual = include_str!("../../../docs/changing-data.md");
    let mut examples = manual.split("```sql\n").skip(1).filter_map(|text| text.split("```").next());
    let (table, job) = (examples.next().unwrap(), examples.next().unwrap());
    let workdir = Workdir::new();
    workdir.write("sales.tsv.gz", gzip("id\tsold\n1\t5\n2\t6\n4\t7\n9\t8\n"));
    workdir.write("withdrawn.tsv.gz", gzip("id\n2\n5\n"));
    workdir.write("new.tsv.gz", gzip("id\ttitle\tprice\n4\td\t4\n5\te\t5\n"));
    let rows = "(1, 'a', 10, 1), (2, 'b', 20, 1), (3, 'c', 0.25, 1)";
    let plan =
        workdir.sql(&format!("{table} INSERT INTO catalogue VALUES {rows}; EXPLAIN ANALYZE {job}"));
    let reads = |operator| plan.iter().filter(|line| line.contains(operator)).count();
    assert_eq!((reads("ReadFileExec"), reads("ScanExec")), (3, 1), "{plan:#?}");
    let after = workdir.sql("SELECT * FROM catalogue ORDER BY id");
    assert_eq!(after, ["1,a,10.20,6", "3,c,0.26,1", "4,d,4.00,7"]);
}

#[test]
fn options_do_what_the_flags_of_a_load_do() {
    let workdir = Workdir::new();
    workdir.write("a.txt", b"01/02/2024 10:00|1,234|caf\xe9\nnever|1|x\n");
    let call = |more: &str| {
        format!(
            "SELECT * FROM read_file('a.txt', header_line => 0, separator => '|', \
             encoding => 'latin1', date_order => 'dmy', decimal_mark => 'comma', \
             time_zone => '+02:00', columns => 'at timestamptz, n float8, s text'{more})"
        )
    };
    workdir.fails(&call(""), &["a.txt, line 2, column at"]);
    assert_eq!(
        workdir.sql(&call(", skip_bad_rows => true")),
        ["2024-02-01 08:00:00+00,1.234,café"]
    );
}

#[test]
fn a_late_value_is_never_bent_to_a_guessed_type() {
    let workdir = Workdir::new();
    let filler = "x".repeat(200);
    let early = format!("7,2024-03-01,\"a\nb\",{filler}\n8,2024-03-01,c,{filler}\n").repeat(3000);
    workdir.write("a.csv", format!("n,day,s,filler\n{early}007,2024-03-01 10:00,d,\n"));
    workdir.fails("SELECT sum(n) FROM read_file('a.csv')", &["line 9002", "\"007\"", "columns =>"]);
    workdir.fails("SELECT max(day) FROM read_file('a.csv', skip_bad_rows => true)", &["\"007\""]);
    workdir.fails("SELECT max(day) FROM read_file('a.csv')", &["line 9002", "is no date"]);
    assert_eq!(
        workdir.sql(
            "SELECT n, count(*) FROM read_file('a.csv', columns => 'n text') GROUP BY 1 ORDER BY 1"
        ),
        ["007,1", "7,3000", "8,3000"]
    );
}

#[tokio::test]
async fn a_server_reads_afresh_for_superusers_in_allowed_folders_only() {
    let workdir = Workdir::new();
    let root = workdir.0.path();
    workdir.write("open/a.csv", "n\n1\n");
    workdir.write("open/links/ok.csv", "n\n1\n");
    workdir.write("opened/private.csv", "n\n9\n");
    symlink("../../opened/private.csv", root.join("open/links/file.csv")).unwrap();
    symlink("../opened", root.join("open/folder")).unwrap();
    let server = Server::start_with(|serve| serve.arg("--allow-path").arg(root.join("open")));
    let client = server.connect().await;

    let sum = "SELECT sum(n) FROM read_file('a.csv')";
    assert_eq!(rows(&client, sum).await, ["1"]);
    workdir.write("open/a.csv", "n\n2\n");
    assert_eq!(rows(&client, sum).await, ["2"]);
    let by_parameter = "SELECT n FROM read_file($1, columns => 'n int')";
    assert_eq!(client.query_one(by_parameter, &[&"a.csv"]).await.unwrap().get::<_, i32>(0), 2);

    let absolute = root.join("opened/private.csv").display().to_string();
    let outside = ["../opened/private.csv", "../absent.csv", "../*/*.csv", "*/../../opened/*"];
    let linked = ["links/file.csv", "links", "links/*", "folder/private.csv", "*/private.csv"];
    for path in outside.into_iter().chain(linked).chain([&*absolute]) {
        let sql = format!("SELECT * FROM read_file('{path}')");
        assert_eq!(failure(&client, &sql).await, "42501", "{path}");
    }
    assert_eq!(failure(&client, "SELECT * FROM read_file('absent.csv')").await, "58P01");

    let setup = "CREATE VIEW v AS SELECT * FROM read_file('a.csv');
        CREATE FUNCTION f() RETURNS TABLE (n bigint) LANGUAGE sql AS $$ SELECT * FROM v $$;
        CREATE ROLE analyst; GRANT SELECT ON v TO analyst";
    client.batch_execute(setup).await.unwrap();
    assert_eq!(rows(&client, "SELECT * FROM f()").await, ["2"]);
    client.batch_execute("SET ROLE analyst").await.unwrap();
    for sql in [sum, "SELECT * FROM v", "SELECT * FROM f()"] {
        assert_eq!(failure(&client, sql).await, "42501", "{sql}");
    }

    let closed = Server::start();
    let sql = format!("SELECT * FROM read_file('{absolute}')");
    assert_eq!(failure(&closed.connect().await, &sql).await, "42501");
}
