//! Starts the real binary on a temporary store and a free port.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

/// The binary, without any `SKEIN_*` variable of the caller's.
pub(crate) fn skein() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skein"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"SKEIN_") {
            command.env_remove(name);
        }
    }
    // Tests count segments and cache hits, so those that want upkeep ask for it.
    command.env("SKEIN_LOG", "error").env("SKEIN_UPKEEP_INTERVAL", "0");
    command
}

/// A running `skein serve`. Dropping it kills the process and removes the store.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    /// Where `--http-listen` or `--collect-listen` was given.
    pub(crate) http_address: Option<SocketAddr>,
    process: Child,
    command: Command,
    store: TempDir,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::start_with(|command| command)
    }

    /// `adjust` adds flags or variables to `skein serve`.
    pub(crate) fn start_with(adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        Self::on(TempDir::new().unwrap(), adjust)
    }

    pub(crate) fn on(store: TempDir, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = skein();
        command.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(store.path());
        adjust(&mut command);
        Self::run(command, store)
    }

    /// A front end and its `N` workers, on a new store.
    pub(crate) fn cluster<const N: usize>() -> (Self, [Worker; N]) {
        let store = TempDir::new().unwrap();
        let workers = std::array::from_fn(|_| Worker::start(store.path()));
        (Self::on(store, |command| command.args(Worker::flags(&workers))), workers)
    }

    /// A second process on this one's store.
    pub(crate) fn beside(&self) -> Self {
        self.beside_with(|command| command)
    }

    pub(crate) fn beside_with(&self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = skein();
        command.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(self.store());
        adjust(&mut command);
        Self::run(command, TempDir::new().unwrap())
    }

    /// `skein demo`, with few visits.
    pub(crate) fn demo() -> Self {
        let temporary = TempDir::new().unwrap();
        let mut command = skein();
        command.args(["demo", "--listen", "127.0.0.1:0", "--visits", "3000"]);
        command.env("TMPDIR", temporary.path());
        Self::run(command, temporary)
    }

    fn run(mut command: Command, store: TempDir) -> Self {
        let (process, address, http_address) = launch(&mut command);
        Self { address, http_address, process, command, store }
    }

    pub(crate) fn store(&self) -> &Path {
        self.store.path()
    }

    /// Kills the process without warning and starts another on the same store.
    pub(crate) fn restart(&mut self) {
        self.kill();
        (self.process, self.address, self.http_address) = launch(&mut self.command);
    }

    /// Sends SIGTERM and waits for the exit.
    pub(crate) fn terminate(&mut self) -> ExitStatus {
        signal(&self.process, "TERM");
        self.process.wait().unwrap()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// How the superuser connects.
    pub(crate) fn config(&self) -> Config {
        let mut config = Config::new();
        config.hostaddr(self.address.ip()).port(self.address.port()).user("skein").dbname("skein");
        config
    }

    pub(crate) async fn connect(&self) -> Client {
        connect(&self.config()).await.unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A running `skein worker`. Dropping it kills the process.
pub(crate) struct Worker {
    pub(crate) address: SocketAddr,
    process: Child,
}

impl Worker {
    pub(crate) fn start(store: &Path) -> Self {
        Self::at(store, SocketAddr::from(([127, 0, 0, 1], 0)))
    }

    pub(crate) fn at(store: &Path, address: SocketAddr) -> Self {
        let mut command = skein();
        command.args(["worker", "--listen", &address.to_string(), "--data"]).arg(store);
        let (process, address, _) = launch(&mut command);
        Self { address, process }
    }

    /// What makes a front end use `workers`.
    pub(crate) fn flags<'a>(workers: impl IntoIterator<Item = &'a Self>) -> [String; 2] {
        let addresses: Vec<_> = workers.into_iter().map(|one| one.address.to_string()).collect();
        ["--workers".into(), addresses.join(",")]
    }

    /// Stops the process where it is, with its connections open.
    pub(crate) fn freeze(&self) {
        signal(&self.process, "STOP");
    }

    /// Asks the process to end, as a service manager does.
    pub(crate) fn terminate(&self) {
        signal(&self.process, "TERM");
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The clock ticks that a process has computed for.
#[cfg(target_os = "linux")]
pub(crate) fn processor_time(pid: u32) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn signal(process: &Child, name: &str) {
    let kill = format!("kill -{name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// Waits for the lines that tell the ports.
fn launch(command: &mut Command) -> (Child, SocketAddr, Option<SocketAddr>) {
    let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
    let mut addresses = lines.filter_map(|line| {
        let line = line.unwrap();
        let port = line.split_once("127.0.0.1")?.1.split([':', ' ']).find_map(|w| w.parse().ok());
        Some(SocketAddr::from(([127, 0, 0, 1], port?)))
    });
    let Some(address) = addresses.next() else {
        panic!("the server did not start: {:?}", process.wait())
    };
    let serves_http =
        command.get_args().any(|arg| arg == "--http-listen" || arg == "--collect-listen");
    let http_address = serves_http.then(|| addresses.next().unwrap());
    (process, address, http_address)
}

pub(crate) async fn connect(config: &Config) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Runs SQL, which must succeed. Each row comes as psql's `-At` shows it, but with NULL spelled out.
pub(crate) async fn rows(client: &Client, sql: &str) -> Vec<String> {
    let messages =
        client.simple_query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    let row = |message: &SimpleQueryMessage| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        Some((0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
    };
    messages.iter().filter_map(row).collect()
}

/// Runs SQL, which must fail, and gives its SQLSTATE.
pub(crate) async fn failure(client: &Client, sql: &str) -> String {
    sqlstate(client.batch_execute(sql).await)
}

/// The SQLSTATE of a call that must have failed.
#[track_caller]
pub(crate) fn sqlstate<T>(outcome: Result<T, tokio_postgres::Error>) -> String {
    let Err(error) = outcome else { panic!("it should have failed") };
    error.code().unwrap_or_else(|| panic!("no SQLSTATE: {error:?}")).code().to_owned()
}
