//! Access logs.

use super::{Desk, assert_says, gzip};

fn line(target: &str) -> String {
    format!(
        "192.0.2.1 - - [01/Mar/2024:12:00:00 +0530] \"GET {target} HTTP/1.1\" 200 3000000000 \"-\" \"Firefox\"\n"
    )
}

#[test]
fn a_log_that_grows_and_rotates_gives_each_line_once() {
    let desk = Desk::new();
    let whole = ["/a", "/b", "/c", "/d"].map(line).concat();
    let one_line = line("/a").len();
    // Met in the middle of its second line, then just before that line's end.
    desk.write("logs/access.log", &whole[..one_line + 50]);
    desk.load("access_log logs", &["Loaded 1 row", "access.log, line 2: is cut short"]);
    desk.write("logs/access.log", &whole[..2 * one_line - 1]);
    desk.load("access_log logs", &["Loaded 1 row"]);
    desk.write("logs/access.log", &whole[..3 * one_line]);
    desk.load("access_log logs", &["Loaded 1 row"]);

    desk.write("logs/access.log.1.gz", gzip(&whole));
    desk.write("logs/access.log", line("/e"));
    desk.write("logs/error.log", "[error] oh\n");
    desk.load("access_log logs", &["Loaded 2 rows", "skipped logs/error.log"]);
    desk.load("access_log logs", &["Loaded 0 rows"]);
    assert_eq!(
        desk.sql("SELECT target FROM access_log ORDER BY 1"),
        ["/a", "/b", "/c", "/d", "/e"]
    );
    assert_eq!(
        desk.sql("SELECT DISTINCT ts, bytes, referrer, browser FROM access_log"),
        ["2024-03-01 06:30:00+00,3000000000,,Firefox"]
    );
}

#[test]
fn added_fields_need_a_format_and_become_columns() {
    let desk = Desk::new();
    desk.write("access.log", line("/a").replace('\n', " 0.042\r\n"));
    desk.refuses("access_log access.log", &["line 1", "0.042", "--log-format"]);
    let format = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" $request_time"#;
    assert_says(
        &desk.run(&["load", "access_log", "access.log", "--log-format", format], b"").unwrap(),
        &["Added 1 column"],
    );
    assert_eq!(desk.sql("SELECT target, request_time FROM access_log"), ["/a,0.042"]);

    desk.write("other.log", "started\nstopped\n");
    desk.refuses("access_log other.log", &["other.log", "--log-format"]);
    desk.write("dated.log", line("/b").replace("01/Mar", "31/Feb") + &line("/c"));
    desk.refuses("access_log dated.log", &["line 1, column ts", "31/Feb/2024"]);
}
