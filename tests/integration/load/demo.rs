//! `skein demo`, and the examples that it and the manual offer.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use tempfile::TempDir;

use crate::harness::{connect, rows, skein};

const MANUAL: &str = include_str!("../../../docs/analytics.md");

struct Demo(Child);

impl Drop for Demo {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[tokio::test]
async fn the_demo_ends_now_and_answers_every_example() {
    let scratch = TempDir::new().unwrap();
    let mut command = skein();
    command
        .args(["demo", "--listen", "127.0.0.1:0"])
        .env("SKEIN_VISITS", "1000")
        .env("TMPDIR", scratch.path());
    let mut demo = Demo(command.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(demo.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let welcome = lines.take_while(|line| !line.starts_with("Ctrl-C"));
    let offered: Vec<_> = welcome.filter(|line| line.starts_with("    ")).collect();
    let port = offered[0].split_whitespace().nth(4).unwrap();
    let client =
        connect(&format!("host=127.0.0.1 port={port} user=skein").parse().unwrap()).await.unwrap();

    for table in ["hits", "metrics"] {
        let span = format!(
            "SELECT now() - max(ts) < '6 hours', now() - min(ts) BETWEEN '6 days' AND '8 days' FROM {table}"
        );
        assert_eq!(rows(&client, &span).await, ["t|t"]);
    }
    for query in &offered[1..] {
        assert!(!rows(&client, query).await.is_empty(), "{query}");
    }
    for block in MANUAL.split("```sql").skip(1) {
        let (example, _) = block.split_once("```").unwrap();
        assert!(!rows(&client, example).await.is_empty(), "{example}");
    }
}
