//! Folders whose names are columns, and folders whose files are not their rows.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;

use super::Workdir;
use super::adobe::zip;
use super::files::parquet;

fn numbers(values: &[i64]) -> Vec<u8> {
    parquet(vec![("n", Arc::new(Int64Array::from(values.to_vec())))])
}

#[test]
fn partition_folders_are_columns_and_part_equal_files() {
    let workdir = Workdir::new();
    for folder in [
        "day=2024-03-01/_k=a%2Fb%20c",
        "day=2024-03-02/_k=a%2Fb%20c/attempt",
        "day=2024-03-02/_k=__HIVE_DEFAULT_PARTITION__",
    ] {
        workdir.write(&format!("env=test/x/out/{folder}/part-0.parquet"), numbers(&[1]));
    }
    let rows = ["1,2024-03-01,a/b c", "1,2024-03-02,a/b c", "1,2024-03-02,"];
    workdir.load("t env=test/x/out", &["(n bigint, day date, _k text)", "Loaded 3 rows"]);
    workdir.sql("CREATE TABLE u (n int, day date, _k text); COPY u FROM 'env=test/x/out'");
    for source in ["t", "u", "read_file('env=test/x/out')", "read_file('env=test/x/out/**/*.p*')"] {
        assert_eq!(workdir.sql(&format!("SELECT * FROM {source} ORDER BY 2, 3")), rows, "{source}");
    }
    // A file has the same values however it is reached.
    workdir.load("t env=test/x/out/day=2024-03-02", &["Loaded 0 rows"]);
    workdir.load("t env=test/x/out/day=2024-03-01/_k=a%2Fb%20c/part-0.parquet", &["Loaded 0 rows"]);
    let days = "SELECT count(DISTINCT day) FROM read_file('env=test/x/out')";
    assert_eq!(workdir.sql(days), ["2"]);
}

#[test]
fn a_folders_value_is_plain_text_and_gives_way_to_the_files() {
    let workdir = Workdir::new();
    workdir.write("in/rate=1.5/month=03/n=9/a.csv", "n;x\n1;1.000,5\n");
    workdir.write("in/rate=2/more.zip", zip(&[("month=10/a.csv", b"n;x\n2;3\n")]));
    workdir.load("t in", &["n bigint, x double precision, rate double precision, month text"]);
    assert_eq!(workdir.sql("SELECT * FROM t ORDER BY 1"), ["1,1000.5,1.5,03", "2,3,2,10"]);
}

#[test]
fn a_data_lakes_table_is_refused() {
    let workdir = Workdir::new();
    workdir.sql("CREATE TABLE t (n bigint)");
    for (format, log) in [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ] {
        let table = format!("{format}/sales");
        workdir.write(&format!("{table}/{log}"), "{}");
        let [removed, live] = ["a", "b"].map(|name| format!("{table}/data/{name}.parquet"));
        workdir.write(&removed, numbers(&[1]));
        workdir.write(&live, numbers(&[2]));
        let says = format!("table of {format}");
        for path in [format, &table, &format!("{table}/data"), &format!("{removed} {live}")] {
            workdir.refuses(&format!("t {path}"), &[&says]);
        }
        workdir.refuses(&format!("t --follow {table}"), &[&says]);
        workdir.fails(&format!("SELECT * FROM read_file('{table}/*/b*.parquet')"), &[&says]);
        workdir.fails(&format!("COPY t FROM '{table}'"), &[&says]);
        assert_eq!(workdir.sql(&format!("SELECT * FROM read_file('{live}')")), ["2"]);
    }
}

#[test]
fn a_store_is_no_source_of_files() {
    let workdir = Workdir::new();
    workdir.write("data/orders.csv", "n\n1\n");
    workdir.load("orders .", &["Loaded 1 row"]);
    workdir.run(&["backup", "backups/monday"], b"").unwrap();
    workdir.load("orders .", &["Loaded 0 rows", "./skein-data: a skein store", "backups/monday"]);
    workdir.refuses("orders skein-data/data", &["part of a skein store"]);
    workdir.refuses("orders skein-data", &["holds no files"]);
    workdir.write("more.parquet", numbers(&[5]));
    for path in [".", "**/*.parquet"] {
        assert_eq!(workdir.sql(&format!("SELECT * FROM read_file('{path}')")), ["5"], "{path}");
    }
    let segment = workdir.sql("SELECT path FROM skein.segments").remove(0);
    assert_eq!(workdir.sql(&format!("SELECT n FROM read_file('skein-data/{segment}')")), ["1"]);
}

#[test]
fn a_padded_number_in_a_later_folder_joins_a_guessed_integer_column() {
    let workdir = Workdir::new();
    workdir.write("in/month=12/a.csv", "n\n1\n");
    workdir.load("t in", &["month bigint"]);
    workdir.write("in/month=01/a.csv", "n\n2\n");
    workdir.load("t in", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT month, n FROM t ORDER BY n"), ["12,1", "1,2"]);
}
