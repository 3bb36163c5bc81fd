//! CSV, TSV, JSON Lines and Parquet.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, StringArray, TimestampNanosecondArray, UInt64Array,
};
use datafusion::parquet::arrow::ArrowWriter;

use super::{Workdir, assert_says, gzip};

const SALES: &str = "CREATE TABLE sales (day date, item text, qty int, price numeric(9, 2))";
const CLEAN: [&str; 2] = ["2024-03-02,\"café, large\",1200,1234.50", "2024-03-13,tea,3,-0.25"];

pub(super) fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

#[test]
fn spindles_layout_loads_with_its_derived_columns() {
    let workdir = Workdir::new();
    let day = |times: [&str; 2]| {
        parquet(vec![
            ("post_pagename", texts(&["Home", ""])),
            ("user_agent", texts(&["Firefox", ""])),
            ("visit_referrer", texts(&["https://news.bbc.co.uk/a", ""])),
            ("post_visid_high", texts(&["18446744073709551615", "2"])),
            ("hit_time_gmt", texts(&times)),
            ("post_purchaseid", texts(&["", "p1"])),
            ("post_product_list", texts(&[";a;1;5;", ";a;2;40;,;b;1;2.5;"])),
        ])
    };
    workdir.write("week/2014-08-14/part-0.parquet", day(["1408060799", "1408060800"]));
    workdir.write("week/2014-08-14/_SUCCESS", "");
    workdir.write("week/2014-08-16/part-0.parquet", day(["1408147200", "soon"]));
    workdir.write("week/notes.json", "{}");
    workdir.refuses(
        "hits week",
        &["2014-08-16/part-0.parquet, row 2, column hit_time_gmt", "\"soon\""],
    );
    assert_eq!(workdir.sql("SELECT count(*) FROM hits"), ["0"]);

    workdir
        .load("hits week --skip-bad-rows", &["Loaded 3 rows", "skipped week/notes.json", "row 2"]);
    assert_eq!(
        workdir.sql("SELECT day, post_visid_high, post_pagename, browser, referrer_domain, revenue FROM hits ORDER BY ts LIMIT 2"),
        ["2014-08-14,18446744073709551615,Home,Firefox,bbc.co.uk,", "2014-08-15,2,,Other,,42.5000"]
    );
}

#[test]
fn a_hits_time_is_given_or_else_derived_and_never_absent() {
    let workdir = Workdir::new();
    workdir.write(
        "a.tsv",
        "ts\thit_time_gmt\tpost_cust_hit_time_gmt\n2024-01-01 09:00\t1\t2\n\t3\t4\n\t5\t0\n\t\t0\n",
    );
    // The table comes back as shipped.
    workdir.sql("DROP TABLE hits CASCADE");
    workdir.write("b.csv", "hit_time_gmt\n1408060799000\n");
    workdir.refuses("hits b.csv", &["b.csv, line 2", "in_seconds"]);
    workdir.refuses("hits a.tsv", &["a.tsv, line 5", "\"ts\"", "--skip-bad-rows"]);
    workdir.load("hits a.tsv --skip-bad-rows --time-zone +09:00", &["Loaded 3 rows", "line 5"]);
    assert_eq!(
        workdir.sql("SELECT ts FROM hits ORDER BY 1"),
        ["1970-01-01 00:00:04+00", "1970-01-01 00:00:05+00", "2024-01-01 00:00:00+00"]
    );
}

#[test]
fn a_file_is_known_by_its_content() {
    let workdir = Workdir::new();
    workdir.write("a.csv", "n\n1\n2\n");
    workdir.write("b.csv.gz", gzip("n\n1\n2\n"));
    workdir.load("t a.csv b.csv.gz", &["Loaded 2 rows", "1 source already loaded"]);
    assert_says(&workdir.run(&["load", "t", "-"], b"n\n1\n2\n").unwrap(), &["Loaded 0 rows"]);
    workdir.load("t a.csv --force", &["Loaded 2 rows"]);
    workdir.load("other a.csv", &["Loaded 2 rows"]);
    assert_eq!(workdir.sql("SELECT count(*) FROM t"), ["4"]);
    workdir.sql("DROP TABLE t");
    workdir.load("t a.csv", &["Loaded 2 rows"]);
    workdir.write("a.csv", "n\n1\n2\n3\n");
    workdir.load("t a.csv", &["Loaded 1 row", "left out lines 1 to 3"]);
}

#[test]
fn a_file_that_has_grown_adds_only_its_new_rows() {
    let workdir = Workdir::new();
    for (table, name, first, more) in [
        ("crlf", "a.csv", "Title\r\n\r\nn,s\r\n1,\"a\r\nb\"", "\r\n2,c\r\n"),
        ("cr", "b.csv", "n\r1\r", "2\r"),
        ("json", "a.jsonl", "{\"n\": 1}\r\n", "{\"n\": 2}\r\n"),
    ] {
        for content in [first.to_owned(), [first, more].concat()] {
            workdir.write(name, content);
            workdir.load(&format!("{table} {name}"), &["Loaded 1 row"]);
        }
        assert_eq!(workdir.sql(&format!("SELECT n FROM {table} ORDER BY 1")), ["1", "2"]);
    }
    workdir.write("c.csv", "n\n1");
    workdir.write("d.csv", "n\n12\n");
    workdir.load("t c.csv d.csv", &["Loaded 2 rows"]);
    workdir.write("c.csv", "n\n15\n");
    workdir.refuses("t c.csv", &["has changed since", "--replace"]);
}

#[test]
fn ids_that_a_spreadsheet_has_rounded_are_refused_and_odd_prices_named() {
    let workdir = Workdir::new();
    let header = "hit_time_gmt;post_visid_high;post_purchaseid;post_product_list";
    for id in ["1.23E+18", "1,23457E+18", "1E+18"] {
        workdir.write("a.csv", format!("{header}\n1;{id};;\n"));
        workdir.refuses("hits a.csv", &["line 2, column post_visid_high", "lost digits"]);
    }
    workdir.write("a.csv", format!("{header}\n1;7;12e45;\";a;1;5,;;;;\"\n2;7;p;\";a;1;$9.99\"\n"));
    workdir.load("hits a.csv", &["Loaded 2 rows", "a.csv, line 3", "\"$9.99\"", "counts as 0"]);
    workdir.fails("SELECT * FROM retention(unit => 'hour')", &["not by \"hour\""]);
    workdir.sql("INSERT INTO hits (hit_time_gmt, post_visid_high) VALUES (14 * 86400, '7')");
    assert_eq!(workdir.sql("SELECT period FROM retention(unit => 'weeks')"), ["0", "2"]);
}

#[test]
fn files_as_people_save_them_give_the_same_rows() {
    let workdir = Workdir::new();
    workdir.sql(SALES);
    let plain =
        "day,item,qty,price\n2024-03-02,\"café, large\",1200,1234.50\n2024-03-13,tea,3,-0.25\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved: [(&str, Vec<u8>); 8] = [
        ("bom.csv", format!("\u{feff}{}", plain.replace('\n', "\r\n\r\n")).into()),
        ("mac.csv", plain.replace('\n', "\r").into()),
        ("utf16.csv", utf16),
        ("title.CSV", format!("Sales in March,,,\nday,first\n\n{plain},,,\n").into()),
        ("german.csv", "Price;QTY ;Item;Day;\n1.234,5;1.200;café, large;02.03.2024;\n-0,25;3;tea;13.03.2024;".into()),
        ("american.tsv", "day\titem\tqty\tprice\n3/2/2024\tcafé, large\t1,200\t\"1,234.5\"\n3/13/2024\t tea \t3.0\t−0.25\n".into()),
        ("typed.txt", "day, item, qty, price, note\n2 Mar 2024, \"café, large\", 1.2e3, 1234.5, x\n13/03/2024, tea, 3, -.25, y\n".into()),
        ("lines.jsonl", "{\"Day\":\"2024-03-02\",\"item\":\"caf\\u00e9, large\",\"qty\":\"1200\",\"price\":1234.5}\n\n{\"price\":-0.25,\"qty\":3,\"item\":\"tea\",\"Day\":\"2024/03/13\"}".into()),
    ];
    for (name, content) in &saved {
        workdir.write(name, content);
    }
    workdir.load(
        &format!("sales {}", saved.each_ref().map(|(name, _)| *name).join(" ")),
        &["title.CSV: took line 4 as the header", "note"],
    );
    assert_eq!(
        workdir.sql("SELECT *, count(*) FROM sales GROUP BY 1, 2, 3, 4 ORDER BY 1"),
        CLEAN.map(|row| format!("{row},8"))
    );
}

#[test]
fn what_has_two_readings_or_none_is_refused_by_line() {
    let workdir = Workdir::new();
    workdir.sql(SALES);
    for (content, says) in [
        (&b"day,item\n01/02/2024,a\n"[..], ["line 2, column day", "--date-order"]),
        (b"qty;item\n7;a\n15.000;b\n", ["line 3, column qty", "--decimal-mark"]),
        (b"qty,item\n1,caf\xe9\n", ["line 2, column item", "--encoding"]),
        (b"qty,item\n1,\"two\nlines\"\n2,a,b\n", ["line 4", "this row has 3"]),
        (b"qty,item\n1,\"open\n2,b\n", ["line 2", "quote"]),
        (b"item,qty\na,1\nTotal,1\n", ["line 3", "totals"]),
        (b"1,tea\n2,coffee\n", ["bad.csv", "names no column of sales"]),
        (b"qty,Qty\n1,2\n", ["bad.csv", "each name the column qty"]),
        (b"", ["bad.csv", "is empty"]),
        (b"\x04\x22\x4d\x18\x00", ["bad.csv", "compressed with lz4"]),
        (&gzip("qty\n1\n2\n")[..20], ["bad.csv", "cut short or damaged"]),
    ] {
        workdir.write("bad.csv", content);
        workdir.refuses("sales bad.csv", &says);
    }
    workdir.write("open.csv", b"day;price;item\n01/02/2024;1,234;caf\xe9\n");
    workdir.refuses("sales open.csv --skip-bad-rows --encoding latin1", &["--date-order"]);
    workdir.load(
        "sales open.csv --encoding latin1 --date-order dmy --decimal-mark comma --set qty=4",
        &[],
    );
    assert_eq!(workdir.sql("SELECT * FROM sales"), ["2024-02-01,café,4,1.23"]);
}

#[test]
fn a_missing_table_is_made_from_every_value() {
    let workdir = Workdir::new();
    workdir.write("a.csv", "Report\n\nOrder ID,zip,amount,paid,at,size\n1,06120,5,TRUE,2024-03-01,7\n2,10115,2.5,false,2024-03-02 10:00,XL\n");
    let columns = "order_id bigint, zip text, amount double precision, paid boolean, at timestamp with time zone, size text";
    workdir.load("orders a.csv", &[columns, "column size is text, because a.csv, line 5"]);

    workdir.write("b.jsonl", "{\"id\": 18446744073709551615, \"code\": \"7\"}\n{\"extra\": {\"b\": [1], \"a\": null}, \"code\": \"\"}\n");
    workdir.load("things b.jsonl", &["id text, code text, extra jsonb"]);
    assert_eq!(
        workdir.sql("SELECT id, code, extra->'b' FROM things ORDER BY 1"),
        ["18446744073709551615,7,", ",\"\",[1]"]
    );

    let at = TimestampNanosecondArray::from(vec![1_500_000_000]).with_timezone("+02:00");
    workdir.write(
        "c.parquet",
        parquet(vec![("id", Arc::new(UInt64Array::from(vec![u64::MAX]))), ("at", Arc::new(at))]),
    );
    workdir.load("typed c.parquet", &["id numeric(20,0)"]);
    assert_eq!(
        workdir.sql("SELECT * FROM typed"),
        ["18446744073709551615,1970-01-01 00:00:01.5+00"]
    );

    workdir.write("d.csv", "1,2\n3,4\n");
    workdir.write("e.csv", "From,shop\nBy,export\n\nitem,qty\ntea,3\n");
    workdir.refuses("headless e.csv", &["lines 1 and 4 both look like a header"]);
    workdir.write("f.csv", "what,,amount\nitem,shop,qty\ntea,a,3\n");
    workdir.refuses("headless f.csv", &["lines 1 and 2 both look like a header"]);
    workdir.load("titled e.csv --header-line 4", &["item text, qty bigint"]);
    workdir.refuses("headless d.csv", &["looks like data", "--header-line"]);
    assert_says(
        &workdir.run(&["sql", "-c", "SELECT * FROM headless"], b"").unwrap_err(),
        &["does not exist"],
    );
}

#[test]
fn a_key_that_an_object_lacks_takes_the_default() {
    let workdir = Workdir::new();
    workdir.sql("CREATE TABLE t (id int, state text DEFAULT 'new', tags text[])");
    workdir.write(
        "a.jsonl",
        "{\"id\": 1, \"state\": \"old\", \"tags\": [\"a\", null]}\n{\"id\": 2}\n",
    );
    workdir.load("t a.jsonl", &[]);
    assert_eq!(workdir.sql("SELECT * FROM t ORDER BY 1"), ["1,old,\"{a,NULL}\"", "2,new,"]);
}

#[test]
fn a_time_keeps_the_offset_that_its_writer_meant() {
    let workdir = Workdir::new();
    let noon = [
        "2024-03-01 13:00:00 GMT+01:00",
        "2024-03-01T17:30:00 UTC+0530",
        "1 Mar 2024 4:00 AM gmt-8",
        "Fri Mar 01 2024 06:00:00 GMT-0600 (Central Standard Time)",
        "2024-03-01 13:00:00 +0100 CET",
        "2024-03-01 11:00:00 Etc/GMT+1",
        "\"2024-03-01 12:00:00,000\"",
        "1709294400000000",
        "1709294400000000000",
    ];
    workdir.write("a.csv", format!("n,ts\n{}", noon.map(|time| format!("1,{time}\n")).concat()));
    workdir.sql("CREATE TABLE t (n int, ts timestamptz)");
    workdir.load("t a.csv", &[]);
    assert_eq!(workdir.sql("SELECT ts, sum(n) FROM t GROUP BY 1"), ["2024-03-01 12:00:00+00,9"]);
}

#[test]
fn a_dumps_null_is_null_and_no_text_holds_nul() {
    let workdir = Workdir::new();
    workdir.write("dump.tsv", "n\ts\n1\t\\N\n2\t\"\\N\"\n\\N\t\\N\n");
    workdir.load("t dump.tsv", &["Loaded 3 rows"]);
    assert_eq!(workdir.sql("SELECT n, length(s) FROM t ORDER BY 1"), ["1,", "2,2", ","]);

    workdir.write("a.csv", "s\na\0b\n");
    workdir.write("a.jsonl", r#"{"s": "a\u0000b"}"#);
    workdir.write("a.parquet", parquet(vec![("s", texts(&["a\0b"]))]));
    for file in ["a.csv", "a.jsonl", "a.parquet"] {
        workdir.refuses(&format!("t {file}"), &["column s", "NUL"]);
        workdir.fails(&format!("SELECT s FROM read_file('{file}')"), &["NUL"]);
    }
    workdir.write("spark.csv", "n,s\n1,\"a 10\\\" tablet, black\"\n");
    workdir.refuses("t spark.csv", &["line 2", "backslash"]);
}
