//! Access logs that are loaded into `hits`.

use super::{Workdir, gzip};

fn line(
    time: &str,
    request: &str,
    status: u16,
    referrer: &str,
    agent: &str,
    behind: &str,
) -> String {
    format!(
        "10.0.0.1 - - [{time} +0000] \"{request} HTTP/1.1\" {status} 5 \"{referrer}\" \"{agent}\" \"{behind}\"\n"
    )
}

fn view(time: &str, page: &str, referrer: &str) -> String {
    line(time, &format!("GET {page}"), 200, referrer, "Firefox/143.0", "192.0.2.1")
}

#[test]
fn a_log_gives_the_same_visits_in_whatever_order_its_files_load() {
    let earlier = [
        view("01/Mar/2024:23:50:00", "/z?token=secret&utm_campaign=x", "https://www.google.com/"),
        view("01/Mar/2024:23:50:00", "/a", "https://shop.example/z"),
        view("01/Mar/2024:23:50:01", "/style.css?v=1", "-"),
        line("01/Mar/2024:23:51:00", "POST /login", 200, "-", "Firefox/143.0", "192.0.2.1"),
        line("01/Mar/2024:23:52:00", "GET /gone", 404, "-", "Firefox/143.0", "192.0.2.1"),
        line("01/Mar/2024:23:53:00", "GET /a", 200, "-", "Googlebot/2.1", "192.0.2.1"),
    ];
    let later = [
        view("02/Mar/2024:00:10:00", "/b", "https://shop.example/a"),
        view("02/Mar/2024:00:50:00", "/c", "https://shop.example/b"),
        line("02/Mar/2024:00:51:00", "GET /d", 304, "-", "Firefox/143.0", "192.0.2.2"),
    ];
    for loads in [&["logs"][..], &["logs/access.log", "logs"], &["logs/access.log.1.gz", "logs"]] {
        let workdir = Workdir::new();
        workdir.write("logs/access.log.1.gz", gzip(earlier.concat()));
        workdir.write("logs/access.log", later.concat());
        workdir.write("logs/error.log", "2024/03/01 [error] oh\n");
        for path in loads {
            workdir.load(
                &format!("hits {path} --set site=shop.example --trusted-proxy 10.0.0.1"),
                &[],
            );
        }
        let visits = "SELECT entry_page, exit_page, hits, referrer_domain FROM visits(site => 'shop.example') ORDER BY started_at";
        assert_eq!(
            workdir.sql(visits),
            ["/z,/b,3,google.com", "/c,/c,1,", "/d,/d,1,"],
            "{loads:?}"
        );
        assert_eq!(workdir.sql("SELECT campaign, source FROM top_campaigns"), ["x,google.com"]);
        assert_eq!(workdir.sql("SELECT max(post_page_url) FROM hits"), ["/z?utm_campaign=x"]);
        assert_eq!(workdir.sql("SELECT count(*) FROM hits WHERE NOT reportable"), ["1"]);
    }
}

#[test]
fn a_log_that_grows_continues_its_visits_and_can_be_replaced() {
    let workdir = Workdir::new();
    let lines = ["12:00:00", "12:10:00", "12:20:00"]
        .map(|time| view(&format!("01/Mar/2024:{time}"), "/", "-"));
    workdir.write("access.log", lines[..2].concat());
    workdir.load("hits access.log", &["Loaded 2 rows"]);
    workdir.write("access.log", lines.concat());
    workdir.load("hits access.log", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT hits FROM visits"), ["3"]);
    workdir.load("hits access.log --replace --force", &["Replaced 3 rows"]);
    assert_eq!(workdir.sql("SELECT visit_page_num FROM hits ORDER BY ts"), ["1", "2", "3"]);
    workdir.refuses("hits access.log --set page=x", &["--set gives a log's hits their site"]);
}
