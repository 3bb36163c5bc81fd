//! Access logs.

use super::{Workdir, assert_says, gzip};

fn line(target: &str) -> String {
    format!(
        "192.0.2.1 - - [01/Mar/2024:12:00:00 +0530] \"GET {target} HTTP/1.1\" 200 3000000000 \"-\" \"Firefox\"\n"
    )
}

#[test]
fn a_log_that_grows_and_rotates_gives_each_line_once() {
    let workdir = Workdir::new();
    let whole = ["/a", "/b", "/c", "/d"].map(line).concat();
    let one_line = line("/a").len();
    // Met in the middle of its second line, then just before that line's end.
    workdir.write("logs/access.log", &whole[..one_line + 50]);
    workdir.load("access_log logs", &["Loaded 1 row", "access.log, line 2: is cut short"]);
    workdir.write("logs/access.log", &whole[..2 * one_line - 1]);
    workdir.load("access_log logs", &["Loaded 1 row"]);
    workdir.write("logs/access.log", &whole[..3 * one_line]);
    workdir.load("access_log logs", &["Loaded 1 row"]);

    workdir.write("logs/access.log.1.gz", gzip(&whole));
    workdir.write("logs/access.log", line("/e"));
    workdir.write("logs/error.log", "[error] oh\n");
    workdir.load("access_log logs", &["Loaded 2 rows", "skipped logs/error.log"]);
    workdir.load("access_log logs", &["Loaded 0 rows"]);
    assert_eq!(
        workdir.sql("SELECT target FROM access_log ORDER BY 1"),
        ["/a", "/b", "/c", "/d", "/e"]
    );
    assert_eq!(
        workdir.sql("SELECT DISTINCT ts, bytes, referrer, browser FROM access_log"),
        ["2024-03-01 06:30:00+00,3000000000,,Firefox"]
    );
}

#[test]
fn added_fields_need_a_format_and_become_columns() {
    let workdir = Workdir::new();
    workdir.write("access.log", line("/a").replace('\n', " 0.042\r\n"));
    workdir.refuses("access_log access.log", &["line 1", "0.042", "--log-format"]);
    let format = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" $request_time"#;
    assert_says(
        &workdir.run(&["load", "access_log", "access.log", "--log-format", format], b"").unwrap(),
        &["Added 1 column"],
    );
    assert_eq!(workdir.sql("SELECT target, request_time FROM access_log"), ["/a,0.042"]);

    workdir.write("other.log", "started\nstopped\n");
    workdir.refuses("access_log other.log", &["other.log", "--log-format"]);
    workdir.write("mac.log", (line("/b") + &line("/c")).replace('\n', "\r"));
    workdir.refuses("access_log mac.log", &["end in CR alone"]);
    workdir.write("dated.log", line("/b").replace("01/Mar", "31/Feb") + &line("/c"));
    workdir.refuses("access_log dated.log", &["line 1, column ts", "31/Feb/2024"]);
}

/// Lines of unequal length, one for each number.
fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|n| line(&format!("/{n}{}", "x".repeat(n % 3)))).collect()
}

#[test]
fn logs_that_are_joined_or_copied_early_give_each_line_once() {
    let workdir = Workdir::new();
    let counts = || workdir.sql("SELECT count(*), count(DISTINCT target) FROM access_log");
    workdir.write("logs/0-all.log", lines(0..90));
    workdir.write("logs/a.log", lines(0..50));
    workdir.write("logs/b.log", lines(50..90));
    workdir.load("access_log logs", &["Loaded 90 rows"]);
    workdir
        .write("joined.log", [lines(90..92), lines(50..90), lines(92..93), lines(0..50)].concat());
    workdir.load("access_log joined.log", &["Loaded 3 rows"]);
    for length in [1, 7, 43] {
        workdir.write("early.log", lines(0..length) + "192.0.2.1 - - [01/M");
        workdir.load("access_log early.log", &["Loaded 0 rows", "older copy"]);
    }
    workdir.write("middle.log", lines(10..45));
    workdir.refuses("access_log middle.log", &["were loaded as part of", "--force"]);
    assert_eq!(counts(), ["93,93"]);

    // Two servers may log the same first request.
    workdir.write("other.log", lines(50..51) + &lines(100..103));
    workdir.load("access_log other.log", &["Loaded 4 rows"]);
}

#[test]
fn a_cut_line_never_passes_for_a_whole_one() {
    let workdir = Workdir::new();
    let whole = line("/a") + &line("/b");
    workdir.write("access.log", &whole[..whole.rfind("0000000 ").unwrap()]);
    workdir.load("access_log access.log", &["Loaded 1 row", "line 2: is cut short"]);
    workdir.write("access.log", &whole);
    workdir.load("access_log access.log", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT bytes FROM access_log"), ["3000000000"; 2]);

    // Cut anywhere from its time on, and glued to the next.
    let cut = line("/cut");
    let positions = cut.find('[').unwrap() + 1..cut.len();
    let glued: String = positions.clone().map(|at| cut[..at].to_owned() + &line("/next")).collect();
    workdir.write("glued.log", glued);
    workdir.load("access_log glued.log", &["line 1: is cut short and runs into the next"]);
    assert_eq!(
        workdir.sql(
            "SELECT target, count(*), count(client) FROM access_log WHERE target > '/b' GROUP BY 1"
        ),
        [format!("/next,{},0", positions.len())]
    );
}

#[test]
fn a_log_with_virtual_hosts_needs_its_format() {
    let workdir = Workdir::new();
    let signed_in = line("/b").replace("- - [", "- ann [");
    workdir
        .write("access.log", format!("shop.example:443 {}blog.example:80 {signed_in}", line("/a")));
    workdir.refuses("access_log access.log", &["line 1", "--log-format"]);
    workdir.load("access_log access.log --log-format vhost_combined", &["Loaded 2 rows"]);
    assert_eq!(
        workdir.sql("SELECT server_name, client, remote_user FROM access_log ORDER BY 1"),
        ["blog.example,192.0.2.1,ann", "shop.example,192.0.2.1,"]
    );
}

#[test]
fn every_time_field_of_a_format_counts() {
    let workdir = Workdir::new();
    let formats = [
        ("[%{%d/%b/%Y:%H:%M:%S}t.%{msec_frac}t %{%z}t]", "[01/Mar/2024:13:00:00.250 +0100]"),
        ("%{%d/%m/%Y}t %{%I:%M:%S %p}t.%{usec_frac}t %{%Z}t", "01/03/2024 07:00:00 AM.250000 EST"),
        ("%t %{msec_frac}t", "[01/Mar/2024:12:00:00 +0000] 250"),
        ("%{%Y%m%d %T}t%{%z}t %{msec_frac}t", "20240301 17:30:00+0530 250"),
        ("%{sec}t.%{msec_frac}t", "1709294400.250"),
        ("%{usec}t", "1709294400250000"),
        ("%{end:msec}t %{begin:msec}t", "1709294409000 1709294400250"),
        ("%{end:msec}t", "1709294400250"),
    ];
    let apache = formats.map(|(format, time)| (format!("%h {format} %>s"), time));
    let nginx = "$remote_addr [$time_local] $msec $status".to_owned();
    let nginx = (nginx, "[01/Mar/2024:12:00:00 +0000] 1709294400.250");
    for (format, time) in apache.into_iter().chain([nginx]) {
        let load = ["load", "access_log", "-", "--force", "--log-format", &format];
        workdir.run(&load, format!("::1 {time} 200\n").as_bytes()).unwrap();
    }
    assert_eq!(
        workdir.sql("SELECT ts, status, count(*), max(time_end) FROM access_log GROUP BY 1, 2"),
        ["2024-03-01 12:00:00.25+00,200,9,1709294409000"]
    );
    let clock_only = ["load", "access_log", "-", "--log-format", "%h %{%T}t"];
    assert_says(&workdir.run(&clock_only, b"::1 12:00:00\n").unwrap_err(), &["one date and time"]);
}

#[test]
fn nuls_and_directives_are_no_part_of_a_line() {
    let workdir = Workdir::new();
    workdir.write("access.log", format!("#Version: 1.0\n\0\0\0{}\0\0\n", line("/a")));
    workdir.load("access_log access.log", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT client FROM access_log"), ["192.0.2.1"]);
}
