//! What `slt/` cannot show of sessions: restarts, parameters, plans and the stored files.

use walkdir::WalkDir;

use crate::harness::{Server, connect, failure, rows, sqlstate};

const SHOP: &str = r#"
    CREATE SCHEMA shop;
    SET search_path = shop;
    CREATE TABLE sales (
        ts timestamptz, note text DEFAULT 'a''''b\', amount int,
        doubled int GENERATED ALWAYS AS (amount * 2) STORED
    ) PARTITION BY RANGE (ts);
    INSERT INTO sales (ts, amount) VALUES ('2024-01-01', 1), ('2024-01-02', 2), ('2024-01-03', 4);
    CREATE FUNCTION largest(since timestamptz DEFAULT NULL, n int DEFAULT 1)
    RETURNS TABLE (amount int) LANGUAGE sql AS $$
        SELECT amount FROM sales WHERE since IS NULL OR ts >= since ORDER BY 1 DESC LIMIT n
    $$;
    CREATE VIEW "Largest é" /* as */ AS SELECT * FROM largest();
"#;

#[tokio::test]
async fn definitions_rights_and_comments_survive_a_restart() {
    let mut server = Server::start();
    let more = r#"COMMENT ON TABLE sales IS 'Sold'; CREATE ROLE reader; DROP TABLE public.hits;
        CREATE VIEW most AS SELECT max(amount) FROM sales;
        GRANT USAGE ON SCHEMA shop TO reader; GRANT SELECT ON most, "Largest é" TO reader"#;
    server.connect().await.batch_execute(&format!("{SHOP} {more}")).await.unwrap();
    server.restart();

    let client = server.connect().await;
    rows(&client, "INSERT INTO shop.sales (ts, amount) VALUES ('2024-01-04', 8)").await;
    assert_eq!(rows(&client, "SELECT note FROM shop.sales WHERE doubled = 16").await, [r"a''b\"]);
    assert_eq!(rows(&client, "SELECT obj_description('shop.sales'::regclass)").await, ["Sold"]);
    assert_eq!(failure(&client, "SELECT * FROM hits").await, "42P01");
    assert_eq!(rows(&client, r#"SELECT * FROM shop."Largest é""#).await, ["8"]);
    rows(&client, "SET ROLE reader").await;
    assert_eq!(rows(&client, "SELECT * FROM shop.most").await, ["8"]);
    // As in PostgreSQL, the function in this view runs with the reader's own rights.
    assert_eq!(failure(&client, r#"SELECT * FROM shop."Largest é""#).await, "42501");
    assert_eq!(failure(&client, "SELECT * FROM shop.sales").await, "42501");
}

#[tokio::test]
async fn a_functions_arguments_may_be_parameters_and_still_prune() {
    let server = Server::start();
    let client = server.connect().await;
    client.batch_execute(SHOP).await.unwrap();
    let since = "2024-01-02T00:00:00Z".parse::<chrono::DateTime<chrono::Utc>>().unwrap();

    let query = client.prepare("SELECT * FROM largest($1, n => $2)").await.unwrap();
    assert_eq!(client.query(&query, &[&since, &5]).await.unwrap().len(), 2);
    assert_eq!(client.query(&query, &[&since, &1]).await.unwrap().len(), 1);

    let explain = "EXPLAIN ANALYZE SELECT sum(amount) FROM largest($1, 5)";
    let plan = client.query(explain, &[&since]).await.unwrap();
    assert_eq!(plan[0].columns()[0].name(), "QUERY PLAN");
    let plan = plan.iter().map(|row| row.get(0)).collect::<Vec<&str>>().join("\n");
    assert!(plan.contains("pruned=1") && plan.contains("Execution Time"), "{plan}");
}

#[tokio::test]
async fn a_prepared_insert_finds_its_table_anew() {
    let server = Server::start();
    let client = server.connect().await;
    client.batch_execute("CREATE TABLE t (id int, note text DEFAULT 'old')").await.unwrap();
    let insert = client.prepare("INSERT INTO t VALUES ($1, DEFAULT), ($1 + 1, $2)").await.unwrap();

    client.batch_execute("DROP TABLE t").await.unwrap();
    assert_eq!(sqlstate(client.execute(&insert, &[&1, &"given"]).await), "42P01");
    client.batch_execute("CREATE TABLE t (id int, note text DEFAULT 'new')").await.unwrap();
    assert_eq!(client.execute(&insert, &[&1, &"given"]).await.unwrap(), 2);
    assert_eq!(rows(&client, "SELECT note FROM t ORDER BY id").await, ["new", "given"]);
}

#[tokio::test]
async fn a_session_starts_with_its_roles_settings_under_the_clients_own() {
    let server = Server::start();
    let admin = server.connect().await;
    let role = "CREATE USER reader; ALTER ROLE reader SET timezone = 'Asia/Tokyo';
        ALTER ROLE reader SET statement_timeout = '5s'";
    admin.batch_execute(role).await.unwrap();
    assert_eq!(failure(&admin, "ALTER ROLE reader SET timezone = 'Mars'").await, "22023");

    let mut config = server.config();
    let reader = connect(config.user("reader").options("-c statement_timeout=9s")).await.unwrap();
    let both = "RESET ALL; SHOW timezone; SHOW statement_timeout";
    assert_eq!(rows(&reader, both).await, ["Asia/Tokyo", "9s"]);
    assert_eq!(failure(&reader, "SET ROLE skein").await, "42501");
    assert_eq!(failure(&reader, "SELECT set_config('role', 'skein', false)").await, "42501");
    assert_eq!(sqlstate(connect(config.options("-c role=skein")).await), "42501");
    assert_eq!(sqlstate(connect(config.options("-c is_superuser=on")).await), "55P02");
}

#[tokio::test]
async fn a_password_is_stored_only_as_a_verifier() {
    let server = Server::start();
    rows(&server.connect().await, "CREATE USER reader PASSWORD 'correct horse'").await;

    let files = WalkDir::new(server.store()).into_iter().map(|entry| entry.unwrap().into_path());
    let stored: Vec<u8> =
        files.filter(|path| path.is_file()).flat_map(|path| std::fs::read(path).unwrap()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("SCRAM-SHA-256$") && !stored.contains("horse"));
}
