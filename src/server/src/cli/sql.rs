//! `skein sql`: statements from arguments, a file or standard input, stopping at the first error.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringViewArray};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use skein_base::codec::{self, Zone};
use skein_base::error::{Error, Result};
use skein_base::memory::Budget;
use skein_base::types::Column;
use skein_engine::activity::{Backend, with_timeout};
use skein_engine::environment::SUPERUSER;
use skein_engine::session::{Outcome, Session};
use skein_planner::parser::{self, Command, Statement, StatementKind};

use super::table::{self, Table};
use super::{StoreArgs, print};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    store: StoreArgs,

    /// The statements to run. May be repeated [default: those on standard input]
    #[arg(short, long, env = "SKEIN_COMMAND", value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// A file of statements to run
    #[arg(short, long, env = "SKEIN_FILE", conflicts_with = "command")]
    file: Option<PathBuf>,

    /// Prints rows as CSV with a header, and nothing else
    #[arg(long, env = "SKEIN_CSV", value_parser = clap::builder::BoolishValueParser::new())]
    csv: bool,

    /// With --csv, whether text that a spreadsheet would run as a formula gets an apostrophe
    #[arg(long, env = "SKEIN_ESCAPE_FORMULAS", value_name = "BOOL", default_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    escape_formulas: bool,

    /// The session's time zone
    #[arg(long, env = "SKEIN_TIME_ZONE", value_name = "ZONE", default_value = "UTC")]
    time_zone: String,
}

pub(super) async fn run(args: Args, memory: Arc<Budget>) -> Result<()> {
    let statements = parser::parse(&args.script()?)?;
    let engine = args.store.open(memory).await?;
    let script = async {
        let zone = ("TimeZone".into(), args.time_zone.clone());
        let mut session = engine.session(SUPERUSER, &[zone]).await?;
        let nowhere = (Ipv4Addr::UNSPECIFIED, 0).into();
        let backend = engine.activity().register(session.pid(), SUPERUSER.into(), nowhere);
        for statement in &statements {
            // Nothing interrupts a commit.
            let is_control =
                matches!(statement.kind, StatementKind::Command(Command::Transaction(_)));
            backend.set_timeout(session.statement_timeout().filter(|_| !is_control));
            execute(&mut session, &backend, statement, &args).await?;
        }
        Ok(())
    };
    let outcome = script.await;
    engine.close().await;
    outcome
}

impl Args {
    fn script(&self) -> Result<String> {
        let text = match &self.file {
            Some(path) if path.as_os_str() != "-" => std::fs::read_to_string(path)
                .map_err(|error| Error::from(error).at(path.display()))?,
            None if !self.command.is_empty() => self.command.join("\n;"),
            _ => {
                if io::stdin().is_terminal() {
                    eprintln!(
                        "Type SQL, then Ctrl-D. For a prompt, run `skein serve` and connect with psql."
                    );
                }
                io::read_to_string(io::stdin())?
            }
        };
        Ok(text.trim_start_matches('\u{feff}').into())
    }
}

async fn execute(
    session: &mut Session,
    backend: &Backend,
    statement: &Statement,
    args: &Args,
) -> Result<()> {
    let outcome = async {
        if backend.time_left().is_some() {
            session.begin_implicit();
            session.set_ends_block(true);
        }
        let outcome =
            with_timeout(backend.time_left(), session.execute(statement, &[], Vec::new())).await?;
        Ok::<_, Error>(session.end_implicit().await?.unwrap_or(outcome))
    };
    let outcome = outcome.await;
    for notice in session.take_notices() {
        eprintln!("{}: {}", if notice.warning { "warning" } else { "notice" }, notice.message);
    }
    match outcome? {
        Outcome::Done(_) | Outcome::Control(_) if args.csv => Ok(()),
        Outcome::Done(tag) => print(format_args!("{tag}\n")).map(drop),
        Outcome::Control(control) => print(format_args!("{}\n", control.command_tag())).map(drop),
        Outcome::Rows { columns, stream, .. } if args.csv => {
            let printing = print_csv(&columns, stream, session.zone(), args.escape_formulas);
            with_timeout(backend.time_left(), printing).await
        }
        Outcome::Rows { columns, stream, .. } => {
            with_timeout(backend.time_left(), print_table(&columns, stream, session.zone())).await
        }
    }
}

async fn print_csv(
    columns: &[Column],
    mut stream: SendableRecordBatchStream,
    zone: Zone,
    escape_formulas: bool,
) -> Result<()> {
    let names = columns.iter().map(|column| (Some(column.name.as_str()), escape_formulas));
    let escapes = || columns.iter().map(|column| escape_formulas && column.ty.is_string());
    let mut text = table::csv_line(names);
    while let Some(batch) = stream.try_next().await? {
        let texts = texts(&batch, columns, zone)?;
        let line = |row| table::csv_line(table::cells(&texts, row).zip(escapes()));
        text.extend((0..batch.num_rows()).map(line));
        if !print(std::mem::take(&mut text))? {
            break;
        }
    }
    print(text).map(drop)
}

async fn print_table(
    columns: &[Column],
    mut stream: SendableRecordBatchStream,
    zone: Zone,
) -> Result<()> {
    let mut table = Table::new(columns);
    while let Some(batch) = stream.try_next().await? {
        table.add(batch.num_rows(), texts(&batch, columns, zone)?);
    }
    print(table).map(drop)
}

fn texts(batch: &RecordBatch, columns: &[Column], zone: Zone) -> Result<Vec<StringViewArray>> {
    let values = batch.columns().iter().zip(columns);
    values.map(|(values, column)| codec::to_text(values, column.ty, zone)).collect()
}
