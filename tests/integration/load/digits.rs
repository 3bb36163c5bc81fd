//! A guessed type keeps every digit.

use super::Workdir;

#[test]
fn what_a_double_would_change_is_text() {
    let workdir = Workdir::new();
    let columns = [
        ("client", ["1234567890.1709294400", "1234567890.1709294401"], "text"),
        ("long", ["0.1234567890123456789", "1"], "text"),
        ("mixed", ["9007199254740993", "7.5"], "text"),
        ("v", ["1.10", "1.1"], "text"),
        ("w", ["3.9", "3.10"], "numeric"),
        ("app_version", ["1.10", "1.11"], "text"),
        ("code", ["-007", "-8"], "text"),
        ("tiny", ["1e-400", "1"], "text"),
        ("price", ["12.50", "3.5"], "double precision"),
        ("conversion", ["0.10", "0.25"], "double precision"),
        ("shortest", ["0.30000000000000004", "1709294400.1234567"], "double precision"),
        ("printed", ["0.10000000000000001", "1.000000000000000056e-01"], "double precision"),
        ("qty", ["\"1,500\"", "3"], "bigint"),
    ];
    let line = |cells: [&str; 13]| cells.join(",") + "\n";
    let rows = [0, 1].map(|row| line(columns.map(|(_, values, _)| values[row]))).concat();
    workdir.write("a.csv", line(columns.map(|(name, _, _)| name)) + &rows);
    let types = columns.map(|(name, _, ty)| format!("{name} {ty}")).join(", ");
    workdir.load("t a.csv", &[&types, "column v is text, because its values look like versions"]);
    for source in ["t", "read_file('a.csv')"] {
        assert_eq!(
            workdir.sql(&format!("SELECT client, mixed, v, qty FROM {source} ORDER BY 1")),
            ["1234567890.1709294400,9007199254740993,1.10,1500", "1234567890.1709294401,7.5,1.1,3"]
        );
    }

    workdir.write("a.jsonl", "{\"id\": 1234567890.1709294401, \"n\": 9007199254740993}\n");
    workdir.write("b.jsonl", "{\"id\": 1, \"n\": 0.5}\n");
    workdir.load("j a.jsonl b.jsonl", &["id text, n text"]);
    workdir
        .write("german.csv", "qty;price;id;v\n1.500;2,5;1234567890,1709294401;1,10\n1;1;1;1,1\n");
    workdir.load("g german.csv", &["qty bigint, price double precision, id text, v text"]);
}

#[test]
fn a_late_value_that_would_lose_digits_fails_the_query() {
    let workdir = Workdir::new();
    let early = format!("1.1,{}\n", "x".repeat(200)).repeat(6000);
    for late in ["1234567890.1709294401", "9007199254740993", "1.10"] {
        workdir.write("a.csv", format!("x,filler\n{early}{late},x\n"));
        workdir.fails("SELECT sum(x) FROM read_file('a.csv')", &["column x", "columns =>"]);
    }
}

#[test]
fn prices_stay_numbers_and_versions_stay_apart() {
    let workdir = Workdir::new();
    workdir.write(
        "a.csv",
        "price,cost,x,os\n9.90,1.5,9.90,22.10\n9.5,1.50,9.5,22.04\n100.25,2,100.25,22.1\n",
    );
    workdir.load("t a.csv", &["price double precision, cost double precision, x numeric, os text"]);
    for source in ["t", "read_file('a.csv')"] {
        let figures = format!("SELECT max(price), max(x), count(DISTINCT os) FROM {source}");
        assert_eq!(workdir.sql(&figures), ["100.25,100.25,3"]);
    }
    assert_eq!(workdir.sql("SELECT x FROM t ORDER BY x"), ["9.5", "9.90", "100.25"]);
}

#[test]
fn a_later_load_loses_no_digit_to_a_guessed_type() {
    let workdir = Workdir::new();
    workdir.write("a.csv", "x,n,day\n1.5,1,2024-03-01\n");
    workdir.load("t a.csv", &[]);
    for row in ["1234567890.1709294401,1,", "9007199254740993,1,", "1,007,", "1,1,2024-03-01 10:30"]
    {
        workdir.write("b.csv", format!("x,n,day\n{row}\n"));
        workdir.refuses("t b.csv --skip-bad-rows", &["line 2", "would lose digits"]);
    }
    workdir.write("b.csv", "x,n,day\n2.50,12.0,2024-03-02 00:00\n");
    workdir.load("t b.csv", &["Loaded 1 row"]);

    workdir.sql(
        "COPY (SELECT 1.25::numeric(3, 2) AS d, 0.5::float8 AS x) TO 'a.parquet';
        COPY (SELECT 1.2567::numeric(5, 4) AS d) TO 'b.parquet';
        COPY (SELECT 9007199254740993 AS x) TO 'c.parquet';
        COPY (SELECT 1.5::numeric(5, 4) AS d, 2 AS x) TO 'd.parquet';
        CREATE TABLE declared (d numeric(3, 2))",
    );
    workdir.load("p a.parquet", &[]);
    workdir.refuses("p b.parquet", &["1.2567", "would lose digits"]);
    workdir.refuses("p c.parquet", &["9007199254740993", "would lose digits"]);
    workdir.load("p d.parquet", &["Loaded 1 row"]);
    workdir.load("declared b.parquet", &[]);
    assert_eq!(workdir.sql("SELECT d FROM declared"), ["1.26"]);
}
