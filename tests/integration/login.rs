//! Who gets in. `tests/clients` checks TLS itself, with a certificate that it makes.

use tempfile::TempDir;

use crate::harness::{Server, connect, rows, skein, sqlstate};
use crate::raw::{Raw, query, startup};

/// The user that the server takes a login for, or the SQLSTATE with which it refuses.
async fn log_in(server: &Server, user: &str, password: &str) -> String {
    match connect(server.config().user(user).password(password)).await {
        Ok(client) => rows(&client, "SELECT current_user").await.concat(),
        refused => sqlstate(refused),
    }
}

const ROLES: &str = "CREATE ROLE grafana LOGIN PASSWORD 'pässword'; CREATE ROLE open LOGIN; \
                     CREATE ROLE readers PASSWORD 'x'";

#[tokio::test]
async fn a_server_with_a_password_asks_everybody_for_one() {
    let mut server = Server::start_with(|serve| serve.env("SKEIN_PASSWORD", "secret"));
    rows(&connect(server.config().password("secret")).await.unwrap(), ROLES).await;
    server.restart();
    assert_eq!(log_in(&server, "skein", "secret").await, "skein");
    assert_eq!(log_in(&server, "grafana", "pässword").await, "grafana");
    // The answer does not tell a wrong password from a user who is unknown or may not log in.
    for (user, password) in [
        ("skein", "Secret"),
        ("grafana", "secret"),
        ("open", ""),
        ("readers", "x"),
        ("nobody", "x"),
    ] {
        assert_eq!(log_in(&server, user, password).await, "28P01", "{user}");
    }
}

#[tokio::test]
async fn a_server_without_one_trusts_only_roles_without_one() {
    let server = Server::start();
    rows(&server.connect().await, ROLES).await;
    assert_eq!(log_in(&server, "open", "").await, "open");
    assert_eq!(log_in(&server, "grafana", "wrong").await, "28P01");
    assert_eq!(log_in(&server, "readers", "x").await, "28000");
    assert_eq!(log_in(&server, "nobody", "").await, "28000");
}

#[tokio::test]
async fn no_statement_runs_before_the_password() {
    let server = Server::start_with(|serve| serve.env("SKEIN_PASSWORD", "secret"));
    let eager = [startup(0, "user\0skein\0"), query("CREATE TABLE t (n int)")];
    assert!(Raw::open(&server).ask(&eager).ends_with("closed"));
    let client = connect(server.config().password("secret")).await.unwrap();
    assert_eq!(sqlstate(client.batch_execute("SELECT * FROM t").await), "42P01");
}

#[test]
fn an_unsafe_server_does_not_start() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("empty.pem"), "").unwrap();
    for (flags, cause) in [
        ("--listen 0.0.0.0:0", "SKEIN_PASSWORD"),
        ("--listen 127.0.0.1:0 --tls-cert missing.pem --tls-key empty.pem", "missing.pem"),
        ("--listen 127.0.0.1:0 --tls-cert empty.pem --tls-key empty.pem", "empty.pem"),
        ("--listen 127.0.0.1:0 --tls-cert empty.pem", "--tls-key"),
    ] {
        let mut serve = skein();
        let output = serve.current_dir(&directory).arg("serve").args(flags.split(' ')).output();
        let output = output.unwrap();
        assert!(!output.status.success(), "{flags}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}
