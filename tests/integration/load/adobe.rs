//! Adobe deliveries in each layout.

use std::io::{Cursor, Write};

use md5::{Digest, Md5};
use zip::write::{SimpleFileOptions, ZipWriter};

use super::{Workdir, gzip};

const HEADERS: &[u8] = b"hit_time_gmt\tpost_pagename\tbrowser\n";

fn tar_gz(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, *content).unwrap();
    }
    gzip(archive.into_inner().unwrap())
}

pub(super) fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Writes a multi-file delivery whose manifest promises `records`.
fn deliver(workdir: &Workdir, period: &str, parts: &[&str], records: usize) {
    let mut manifest = format!(
        "Datafeed-Manifest-Version: 1.0\nLookup-Files: 1\nData-Files: {}\nTotal-Records: {records}\n",
        parts.len()
    );
    let mut add = |kind, name: String, content: Vec<u8>| {
        let digest = hex::encode(Md5::digest(&content));
        manifest +=
            &format!("\n{kind}: {name}\nMD5-Digest: {digest}\nFile-Size: {}\n", content.len());
        workdir.write(&format!("feed/{name}"), content);
    };
    add(
        "Lookup-File",
        format!("{period}-lookup_data.tar.gz"),
        tar_gz(&[("column_headers.tsv", HEADERS)]),
    );
    for (hits, number) in parts.iter().zip(1..) {
        add("Data-File", format!("{number:02}-{period}.tsv.gz"), gzip(hits));
    }
    workdir.write(&format!("feed/{period}.txt"), manifest);
}

#[test]
fn columns_and_lookups_follow_the_deliveries() {
    let workdir = Workdir::new();
    let first = [
        ("hit_data.tsv", &b"100\tone\\\ttab\t70\n"[..]),
        ("browser.tsv", b"70\tOld\n71\tNavigat\xf6r\n"),
        ("column_headers.tsv", HEADERS),
    ];
    workdir.write("feed/shop_2024-03-01.tar.gz", tar_gz(&first));
    let second = [
        ("column_headers.tsv", &b"browser\tapp.perf-name\tdate_time\n"[..]),
        ("hit_data.tsv", b"71\t06\t2024-03-02 20:00:00\n"),
        ("browser.tsv", b"70\tNew\n"),
    ];
    workdir.write("feed/shop_2024-03-02.zip", zip(&second));
    workdir.load("hits feed --time-zone America/New_York", &["Loaded 2 rows", "Added 3 columns"]);
    assert_eq!(
        workdir.sql(r#"SELECT ts, page, "app.perf-name", b.name FROM hits JOIN lookup.browser b ON b.id = browser_id ORDER BY 1"#),
        ["1970-01-01 00:01:40+00,one\ttab,,New", "2024-03-03 01:00:00+00,,06,Navigatör"]
    );
}

#[test]
fn a_resent_delivery_replaces_itself_and_no_other() {
    let workdir = Workdir::new();
    let pages = || workdir.sql("SELECT page FROM hits ORDER BY 1");
    deliver(&workdir, "shop_20240301-010000", &["1\ta\t\n", "90000\tlate\t\n"], 2);
    deliver(&workdir, "blog_20240301-010000", &["1\tb\t\n"], 1);
    // One part stands for its whole delivery.
    workdir.load("hits feed/02-shop_20240301-010000.tsv.gz", &["Loaded 2 rows"]);
    workdir.load("hits feed", &["Loaded 1 row", "1 source already loaded"]);
    workdir.load("hits feed --force", &["Loaded 3 rows"]);
    assert_eq!(pages(), ["a", "b", "late"]);

    deliver(&workdir, "shop_20240301-010000", &["2\tc\t\n"], 1);
    workdir.load(
        "hits feed",
        &["Replaced 2 rows", "02-shop_20240301-010000.tsv.gz: not in the manifest"],
    );
    assert_eq!(pages(), ["b", "c"]);

    deliver(&workdir, "shop_20240301-010000", &[], 0);
    workdir.refuses("hits feed", &["does not list 01-shop_20240301-010000.tsv.gz"]);
    assert_eq!(pages(), ["b", "c"]);
    for part in ["01", "02"] {
        let path = workdir.0.path().join(format!("feed/{part}-shop_20240301-010000.tsv.gz"));
        std::fs::remove_file(path).unwrap();
    }
    workdir.write("feed/01-blog_20240301-010000.tsv.gz.part", "half");
    workdir.load("hits feed", &["Replaced 1 row", ".part: still being uploaded"]);
    assert_eq!(pages(), ["b"]);

    deliver(&workdir, "blog_2024-03-01", &["1\tb\t\n"], 1);
    workdir.load("hits feed", &["blog_2024-03-01 and blog_20240301-010000 cover the same time"]);
    assert_eq!(pages(), ["b"]);
}

#[test]
fn a_delivery_is_still_replaced_after_compaction() {
    let workdir = Workdir::new();
    deliver(&workdir, "shop_20240301-010000", &["1\ta\t\n2\tb\t\n"], 2);
    deliver(&workdir, "blog_20240301-010000", &["1\tblog\t\n"], 1);
    workdir.load("hits feed", &["Loaded 3 rows"]);
    workdir.sql("INSERT INTO hits (hit_time_gmt, post_pagename) VALUES (3, 'typed')");
    workdir.sql("INSERT INTO hits (hit_time_gmt, post_pagename) VALUES (4, 'typed')");
    // A row that moves leaves its segment, and so gives the delivery two to merge.
    workdir.sql("UPDATE hits SET post_visid_high = 'moved' WHERE page = 'b'");
    assert_eq!(workdir.sql("SELECT segments FROM skein.partitions"), ["5"]);
    assert_eq!(workdir.sql("VACUUM FULL; SELECT segments FROM skein.partitions"), ["3"]);

    deliver(&workdir, "shop_20240301-010000", &["5\tc\t\n"], 1);
    workdir.load("hits feed", &["Replaced 2 rows"]);
    assert_eq!(workdir.sql("SELECT page FROM hits ORDER BY 1"), ["blog", "c", "typed", "typed"]);
}

#[test]
fn a_delivery_that_is_not_whole_loads_nothing() {
    let workdir = Workdir::new();
    let remove =
        |name: &str| std::fs::remove_file(workdir.0.path().join("feed").join(name)).unwrap();
    deliver(&workdir, "shop_2024-03-01", &["1\tgood\t\n"], 1);
    deliver(&workdir, "shop_2024-03-02", &["1\ta\t\n", "2\tb\t\n"], 3);
    workdir.refuses("hits feed", &["holds 2 records", "says 3"]);
    workdir.write("feed/01-shop_2024-03-02.tsv.gz", gzip("1\tz\t\n"));
    workdir.refuses("hits feed", &["01-shop_2024-03-02.tsv.gz", "MD5"]);
    remove("01-shop_2024-03-02.tsv.gz");
    workdir.refuses("hits feed", &["lists 01-shop_2024-03-02.tsv.gz, which is missing"]);
    remove("shop_2024-03-02.txt");
    workdir.refuses("hits feed", &["part 01 is missing"]);
    workdir.write("feed/01-shop_2024-03-02.tsv.gz", gzip(b"1\ttwo\\\nlines\t\n2\tcaf\xe9\t\n"));
    workdir.refuses("hits feed", &["01-shop_2024-03-02.tsv.gz, line 3", "--encoding"]);
    assert_eq!(workdir.sql("SELECT count(*) FROM hits"), ["0"]);
    workdir.load("hits feed --encoding ISO-8859-1", &["Loaded 4 rows"]);
}

#[test]
fn a_full_export_loads_unpacked() {
    let workdir = Workdir::new();
    let names: Vec<_> = (1..1200).map(|number| format!("c{number}")).collect();
    workdir.write("day/column_headers.tsv", format!("hit_time_gmt\t{}\n", names.join("\t")));
    workdir.write("day/hit_data.tsv", format!("5{}last\n", "\t".repeat(1199)));
    workdir.write("day/event.tsv", "1\tPurchase\n");
    workdir.load("hits day/event.tsv day/hit_data.tsv", &["Added 1,199 columns"]);
    assert_eq!(workdir.sql("SELECT c1, c1199, name FROM hits, lookup.event"), [",last,Purchase"]);
}

#[test]
fn copies_of_a_delivery_never_double_a_hit() {
    let members = |hits: &'static [u8]| [("column_headers.tsv", HEADERS), ("hit_data.tsv", hits)];
    let (first, resent) = (members(b"1\ta\t\n"), members(b"1\tb\t\n"));
    // In one load, and one by one in either order.
    let one_by_one = ["hit_data.tsv", "backup.zip", "shop_2024-03-01.tar.gz"].into_iter();
    for loads in [vec![".", "."], one_by_one.clone().collect(), one_by_one.rev().collect()] {
        let workdir = Workdir::new();
        first.iter().for_each(|(name, content)| workdir.write(&format!("feed/{name}"), content));
        workdir.write("feed/backup.zip", zip(&first));
        for name in ["01.tar.gz", "01 (1).tar.gz", "01.tar (2).gz", "01 - Copy.tar.gz"] {
            workdir.write(&format!("feed/shop_2024-03-{name}"), tar_gz(&first));
        }
        for path in loads {
            workdir.load(&format!("hits feed/{path}"), &[]);
            assert_eq!(workdir.sql("SELECT page FROM hits"), ["a"], "{path}");
        }
        workdir.write("feed/shop_2024-03-01 (1).tar.gz", tar_gz(&resent));
        workdir.refuses("hits feed", &["(1).tar.gz", "differ"]);
        workdir.write("later/shop_2024-03-01 (1).tar.gz", tar_gz(&resent));
        workdir.load("hits later", &["Replaced 1 row"]);
        assert_eq!(workdir.sql("SELECT page FROM hits"), ["b"]);
    }
}

#[test]
fn hours_that_are_sent_again_as_one_count_once() {
    for ids in ["hitid_high\thitid_low", "post_evar1\tpost_evar2"] {
        let headers =
            format!("{ids}\thit_time_gmt\tpost_visid_high\tpost_event_list\tpost_product_list");
        let order = |id: u32, price: u32| format!("9\t{id}\t{}\t7\t1\t;a;1;{price}\n", id * 3000);
        let (workdir, revenue) = (Workdir::new(), "SELECT sum(revenue)::int FROM hits");
        let write = |period: &str, hits: String| {
            let headers = ("column_headers.tsv", headers.as_bytes());
            let archive = zip(&[headers, ("hit_data.tsv", hits.as_bytes())]);
            workdir.write(&format!("feed/{period}.zip"), archive);
        };
        write("shop_19700101-000000", order(1, 100));
        write("shop_19700101-010000", order(2, 50));
        write("shop_19700101-020000", order(3, 1000));
        write("blog_19700101-010000", order(2, 7));
        workdir.load("hits feed", &["Loaded 4 rows"]);

        write("shop_19700101-000000", order(1, 100) + &order(2, 60));
        workdir.load("hits feed", &["Loaded 2 rows", "Replaced 2 rows"]);
        assert_eq!(workdir.sql(revenue), ["1167"], "{ids}");
        workdir.load("hits feed", &["Loaded 0 rows"]);
        workdir.sql("TRUNCATE hits");
        workdir.load("hits feed", &["Loaded 5 rows", "Replaced 1 row"]);
        assert_eq!(workdir.sql(revenue), ["1167"], "{ids}");
    }
}

#[test]
fn a_feed_without_post_columns_has_page_views() {
    let workdir = Workdir::new();
    let ids = "hit_time_gmt\tvisid_high\tvisid_low";
    let headers = format!("{ids}\tpagename\tpage_event\tevent_list\tproduct_list");
    workdir.write("feed/column_headers.tsv", headers);
    workdir.write(
        "feed/hit_data.tsv",
        "1\t1\t1\tHome\t0\t\t\n2\t2\t2\tCart\t0\t1\t;a;1;5\n3\t2\t2\tCart\t10\t\t\n",
    );
    workdir.load("hits feed", &["took pagename, visid_high", "before Adobe's processing"]);
    assert_eq!(workdir.sql("SELECT visitors, pageviews, revenue::int FROM traffic"), ["2,2,5"]);

    workdir.write("bare.csv", "hit_time_gmt,post_visid_high\n4,3\n");
    workdir.load("hits bare.csv", &["no page views"]);
}
