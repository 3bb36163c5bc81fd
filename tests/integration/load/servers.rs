//! The logs of the usual servers, without a format.

use super::Workdir;

const LINE: &str =
    r#"192.0.2.1 - - [01/Mar/2024:12:00:00 +0000] "GET /a?b=1 HTTP/1.1" 200 5 "-" "UA/1 (x)""#;
const REQUESTS: &str = "SELECT ts, client, method, target, status, user_agent FROM access_log";
const REQUEST: &str = "2024-03-01 12:00:00+00,192.0.2.1,GET,/a?b=1,200,UA/1 (x)";

#[test]
fn each_server_gives_the_same_request_and_keeps_its_further_fields() {
    let caddy = r#"{"level":"info","ts":1709294399,"msg":"serving"}
{"level":"info","ts":1709294400.0,"logger":"http.log.access.log0","msg":"handled request","request":{"client_ip":"192.0.2.1","proto":"HTTP/2.0","method":"GET","host":"a.example","uri":"/a?b=1","headers":{"User-Agent":["UA/1 (x)"]}},"status":200}"#;
    let traefik = r#"{"ClientHost":"192.0.2.1","DownstreamStatus":200,"Duration":2500000,"RequestMethod":"GET","RequestPath":"/a?b=1","StartUTC":"2024-03-01T12:00:00Z","request_User-Agent":"UA/1 (x)"}"#;
    let iis = "#Software: IIS\r\n#Fields: date time cs-method\r\n#Date: 2024-03-01 12:00:00\r\n\
        #Fields: date time cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) sc-status time-taken\r\n\
        2024-03-01 12:00:00 GET /a b=1 192.0.2.1 UA/1+(x) 200 7";
    let cloudfront = "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-method cs-uri-stem sc-status cs(User-Agent) cs-uri-query\n\
        2024-03-01\t12:00:00\tLAX1\t192.0.2.1\tGET\t/a\t200\tUA/1%2520(x)\tb=1\n";
    for (name, log, column, value) in [
        ("access.log", format!("{LINE} \"198.51.100.7\""), "http_x_forwarded_for", "198.51.100.7"),
        (
            "access.log",
            format!("{LINE} 9 \"web@docker\" \"http://10.0.0.2\" 3ms\n"),
            "router",
            "web@docker",
        ),
        ("access.log", caddy.into(), "server_name", "a.example"),
        ("access.json", traefik.into(), "request_time", "0.0025"),
        ("u_ex240301.log", iis.into(), "time_taken", "7"),
        ("E2A.2024-03-01-12.ab12", cloudfront.into(), "x_edge_location", "LAX1"),
    ] {
        let workdir = Workdir::new();
        workdir.write(name, &log);
        workdir.load(&format!("access_log {name} --time-zone Asia/Tokyo"), &["Loaded 1 row"]);
        assert_eq!(workdir.sql(REQUESTS), [REQUEST], "{log}");
        assert_eq!(workdir.sql(&format!("SELECT {column} FROM access_log")), [value]);
        workdir.load(&format!("hits {name}"), &["Loaded 1 row"]);
    }
}

#[test]
fn a_w3c_log_grows_and_is_rotated_under_the_same_directives() {
    let workdir = Workdir::new();
    let log = |lines: &str| {
        workdir
            .write("a.log", format!("#Version: 1.0\n#Fields: date time cs-uri-stem c-ip\n{lines}"))
    };
    log("2024-03-01 12:00:00 /a 192.0.2.1\n2024-03-01 12:00:01 /b");
    workdir.load("access_log a.log", &["Loaded 1 row", "line 4: is cut short"]);
    log("2024-03-01 12:00:00 /a 192.0.2.1\n2024-03-01 12:00:01 /bc 192.0.2.1\n");
    workdir.load("access_log a.log", &["Loaded 1 row"]);
    log("2024-03-02 12:00:00 /d 192.0.2.1\n");
    workdir.load("access_log a.log", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT target FROM access_log ORDER BY ts"), ["/a", "/bc", "/d"]);
}

#[test]
fn a_format_may_be_pasted_as_it_stands_in_the_configuration() {
    for format in [
        "log_format  main escape=default '$remote_addr - $remote_user [$time_local] \"$request\" '\n    '$status $body_bytes_sent \"$http_referer\" '\n    '\"$http_user_agent\"';",
        r#"LogFormat "%h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\"" combined"#,
    ] {
        let workdir = Workdir::new();
        workdir.run(&["load", "access_log", "-", "--log-format", format], LINE.as_bytes()).unwrap();
        assert_eq!(workdir.sql(REQUESTS), [REQUEST]);
    }
}
