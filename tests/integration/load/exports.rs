//! Files as other programs export them.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use super::Workdir;

const POINTS: &str = "SELECT metric, tags->>'host', value FROM metrics ORDER BY 1, 2, ts";

/// Loads a file into a new table, and gives the table's definition and rows.
fn loaded(name: &str, content: impl AsRef<[u8]>) -> (String, Vec<String>) {
    let workdir = Workdir::new();
    workdir.write(name, content);
    let printed = workdir.try_load(&format!("t {name}")).unwrap();
    let columns = printed.split_once("Created table t (").unwrap().1.split_once(").\n").unwrap().0;
    (columns.into(), workdir.sql("SELECT * FROM t"))
}

#[test]
fn each_compressor_is_read_and_its_damage_is_named() {
    let text = b"n\n1\n";
    let bzip2 = hex::decode(
        "425a6839314159265359fa118fff000001c900001020000001200030cc0c7a827177245385090fa118fff0",
    )
    .unwrap();
    let xz = hex::decode("fd377a585a000004e6d6b4460200210116000000742fe5a30100036e0a310a0051fe793cdc5b5e4e00011c046f2c9cc11fb6f37d010000000004595a").unwrap();
    for (name, packed) in [
        ("a.csv.zst", zstd::encode_all(&text[..], 3).unwrap()),
        ("a.csv.bz2", bzip2),
        ("a.csv.xz", xz),
    ] {
        assert_eq!(loaded(name, &packed).1, ["1"]);
        let workdir = Workdir::new();
        workdir.write(name, &packed[..packed.len() - 3]);
        workdir.refuses(
            &format!("t {name}"),
            &[&format!("{name}: is cut short or damaged; fetch it again")],
        );
    }
}

#[test]
fn json_may_be_an_array_with_numbers_that_json_lacks() {
    let array = "[\n  {\n    \"n\": NaN, \"Text\": \"}],NaN\\\"\"\n  },\n  {\"n\": -Infinity, \"text\": \"b\"}\n]\n";
    assert_eq!(
        loaded("a.json", array),
        (
            "n double precision, text text".into(),
            vec!["NaN,\"}],NaN\"\"\"".into(), "-Infinity,b".into()]
        )
    );
    let workdir = Workdir::new();
    workdir.write("cut.json", &array[..array.len() - 2]);
    workdir.refuses("t cut.json", &["line 5: the array is cut short"]);
    workdir.write(
        "long.json",
        format!(
            "[{}]",
            vec![r#"{"n": 1, "pad": "................................"}"#; 30_000].join(",")
        ),
    );
    assert_eq!(workdir.sql("SELECT sum(n) FROM read_file('long.json')"), ["30000"]);
}

#[test]
fn a_table_that_a_load_made_gains_the_keys_of_json() {
    let workdir = Workdir::new();
    workdir.write("a.jsonl", r#"{"ts": 1709294400, "id": 1}"#);
    workdir.write("b.jsonl", r#"{"ts": 1709380800, "id": 2, "_id": "x", "ID": 3, "Is New": true}"#);
    workdir.load("t a.jsonl --partition-by ts", &["ts timestamp with time zone"]);
    workdir.load("t b.jsonl --partition-by ts", &["Added 3 columns"]);
    assert_eq!(workdir.sql("SELECT id, _id, is_new FROM t ORDER BY ts"), ["1,,", "2,x,t"]);
    assert_eq!(workdir.sql("SELECT count(*) FROM skein.partitions WHERE table_name = 't'"), ["2"]);
    workdir.refuses("t a.jsonl --force --partition-by id", &["--partition-by is for a new table"]);
}

#[test]
fn names_that_collide_find_their_columns_again() {
    let workdir = Workdir::new();
    workdir.write("a.csv", "# Report, of today\n#\nid,Clicks,Clicks %,id\n1,5,0.25,2\n");
    workdir.write("b.csv", "Clicks %,id,id\n0.5,3,4\n");
    workdir.load("t a.csv", &["id bigint, clicks bigint, Clicks % double precision, id_2 bigint"]);
    workdir.load("t b.csv", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT * FROM t ORDER BY 1"), ["1,5,0.25,2", "3,,0.5,4"]);
    assert_eq!(loaded("a.csv", "# saved today\n# x,y\n1,2\n").0, "x bigint, y bigint");
}

#[test]
fn times_are_read_as_programs_print_them() {
    let times = [
        "Fri Mar 01 2024 13:00:00 GMT+0100 (Central European Standard Time)",
        "Fri, 01 Mar 2024 12:00:00 GMT",
        "2024-03-01 15:00:00 +0300 +03",
        "2024-03-01 13:00:00.000000001 +0100 CET m=+0.000123",
        "Fri Mar 01 07:00:00 EST 2024",
        "Fri Mar  1 12:00:00 2024",
        "2024-03-01T13:00+01:00[Europe/Paris]",
        "Mar 1, 2024, 12:00:00\u{202f}PM",
    ];
    let (columns, rows) = loaded("a.tsv", format!("at\tn\n{}\t1\n", times.join("\t1\n")));
    assert_eq!(columns, "at timestamp with time zone, n bigint");
    assert_eq!(rows, ["2024-03-01 12:00:00+00,1"; 8]);
}

#[test]
fn amounts_are_numbers_unless_their_currencies_differ() {
    let (columns, rows) = loaded("a.csv", "paid,mixed\n\"$1,235.50\",$1\n($5.00),€2\n-$3,$3\n");
    assert_eq!(
        (&*columns, rows),
        (
            "paid double precision, mixed text",
            ["1235.5,$1", "-5,€2", "-3,$3"].map(String::from).into()
        )
    );
    assert_eq!(loaded("a.csv", "n;paid\n1;1.235,50 €\n").1, ["1,1235.5"]);
    let workdir = Workdir::new();
    workdir.sql("CREATE TABLE t (paid numeric(9, 2))");
    workdir.write("a.csv", "paid\n1.235 €\n12 €\n");
    workdir.refuses("t a.csv", &["--decimal-mark"]);
    workdir.write("a.csv", "paid\n$1\n£2\n");
    workdir.refuses("t a.csv --skip-bad-rows", &["line 3", "in $ and in £"]);
}

#[test]
fn a_workbook_is_read_as_its_sheet_would_be_as_csv() {
    let text =
        |at: &str, text: &str| format!(r#"<c r="{at}" t="inlineStr"><is><t>{text}</t></is></c>"#);
    let cells = format!(
        r#"<row r="1">{}</row><row r="3">{}{}{}</row>
           <row r="4"><c r="B4" s="1"><v>45352.5</v></c><c r="C4"><v>1.234</v></c>{}</row>"#,
        text("B1", "Sales"),
        text("B3", "When"),
        text("C3", "Kg"),
        text("D3", "Note"),
        text("D4", "a, &quot;b&quot;")
    );
    let office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let link = |id: &str, kind: &str, to: &str| {
        format!(r#"<Relationship Id="{id}" Type="{office}/{kind}" Target="{to}"/>"#)
    };
    let sheets =
        r#"<sheet name="Blank" sheetId="1" r:id="a"/><sheet name="Data" sheetId="2" r:id="b"/>"#;
    let mut workbook = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, xml) in [
        (
            "_rels/.rels",
            format!(
                "<Relationships>{}</Relationships>",
                link("a", "officeDocument", "xl/workbook.xml")
            ),
        ),
        (
            "xl/workbook.xml",
            format!(r#"<workbook xmlns:r="{office}"><sheets>{sheets}</sheets></workbook>"#),
        ),
        (
            "xl/_rels/workbook.xml.rels",
            format!(
                "<Relationships>{}{}</Relationships>",
                link("a", "worksheet", "worksheets/a.xml"),
                link("b", "worksheet", "worksheets/b.xml")
            ),
        ),
        (
            "xl/styles.xml",
            r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#
                .into(),
        ),
        ("xl/worksheets/a.xml", "<worksheet><sheetData/></worksheet>".into()),
        ("xl/worksheets/b.xml", format!("<worksheet><sheetData>{cells}</sheetData></worksheet>")),
    ] {
        workbook.start_file(name, SimpleFileOptions::default()).unwrap();
        workbook.write_all(xml.as_bytes()).unwrap();
    }
    let workdir = Workdir::new();
    workdir.write("a.xlsx", workbook.finish().unwrap().into_inner());
    workdir.refuses("t a.xlsx --sheet Other", &[r#"no sheet "Other", only "Blank", "Data""#]);
    workdir.load(
        "t a.xlsx --decimal-mark comma",
        &["took the sheet \"Data\"", "took line 3 as the header"],
    );
    assert_eq!(workdir.sql("SELECT * FROM t"), [r#"2024-03-01 12:00:00+00,1.234,"a, ""b""""#]);
    workdir.write("old.xls", b"\xd0\xcf\x11\xe0");
    workdir.refuses("t old.xls", &["older format"]);
}

#[test]
fn grafanas_and_influxs_exports_give_their_series() {
    let annotated = "#group,false,false,true,false,false,true,true,true\n\
        ,result,table,_start,_time,_value,_field,_measurement,host\n\
        ,,0,2024-03-01T00:00:00Z,2024-03-01T12:00:00Z,1.5,idle,cpu,a\n\n\
        #group,false,false,false,false,true,true\n,result,table,_time,_value,_field,_measurement\n\
        ,,1,2024-03-01T12:00:00Z,2,user,cpu\n";
    for (name, content) in [
        (
            "a.csv",
            "\"Time\",\"cpu_idle{host=\"\"a\"\"}\",\"cpu_user\"\n1709294400000,1.5,2\n1709294460000,,undefined\n",
        ),
        ("a.csv", annotated),
        (
            "a.csv",
            "name,time,host,idle,user\ncpu,1709294400000000000,a,1.5,\ncpu,1709294400000000000,,,2\n",
        ),
        (
            "a.csv",
            "name,tags,time,idle,user\ncpu,host=a,1709294400000000000,1.5,\ncpu,,1709294400000000000,,2\n",
        ),
        (
            "export",
            "# DDL\nCREATE DATABASE d\n# DML\ncpu,host=a idle=1.5 1709294400000000000\ncpu user=2i 1709294400000000000\n",
        ),
    ] {
        let workdir = Workdir::new();
        workdir.write(name, content);
        workdir.load(&format!("metrics {name}"), &["Loaded 2 rows"]);
        assert_eq!(workdir.sql(POINTS), ["cpu_idle,a,1.5", "cpu_user,,2"], "{content}");
    }
    let workdir = Workdir::new();
    workdir.write("units.csv", "Time,cpu,disk\n1709294400000,1,1.5 GB\n");
    workdir.refuses("metrics units.csv", &["line 2", "1.5 GB"]);
    workdir
        .write("hosts.csv", "Hosts\n\nTime,host_id,cpu\n1709294400000,1,10\n1709294400000,2,20\n");
    workdir.refuses("metrics hosts.csv", &["line 5", "another host_id"]);
    workdir.write("none.csv", "Time,host\n1709294400000,a\n");
    workdir.refuses("metrics none.csv", &["but not value"]);
}
