//! Session statements: settings, transactions, comments and access control.
//!
//! sqlparser reads only some of PostgreSQL's spellings of these, so they are parsed here.

use datafusion::sql::sqlparser::ast::SqlOption;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_base::error::Result;

use super::StatementKind;
use super::access::{self, AccessCommand};
use super::words::{ParseResult, ParserExt};

/// A utility statement that skein parses itself.
#[derive(Clone, Debug)]
pub enum Command {
    /// `SET` in all its forms. Transaction modes are settings too.
    Set {
        assignments: Vec<Assignment>,
        local: bool,
    },
    /// `None` stands for `ALL`.
    Reset(Option<String>),
    /// `None` stands for `ALL`.
    Show(Option<String>),
    DiscardAll,
    /// `REFRESH MATERIALIZED VIEW`.
    Refresh(Vec<String>),
    /// `ALTER MATERIALIZED VIEW ... SET (...)`.
    SetViewOptions {
        view: Vec<String>,
        options: Vec<SqlOption>,
    },
    /// `RESTORE TABLE ... AS OF`, with a time or a version.
    Restore {
        table: Vec<String>,
        moment: String,
    },
    /// An empty `tables` means every table.
    Vacuum {
        full: bool,
        tables: Vec<Vec<String>>,
    },
    /// A no-op that releases something skein never has, such as a notification channel.
    NoOp {
        tag: &'static str,
    },
    Transaction(TransactionCommand),
    Comment {
        target: CommentTarget,
        name: Vec<String>,
        text: Option<String>,
    },
    Access(AccessCommand),
    AlterTable(super::AlterTable),
    Copy(Box<super::FileCopy>),
    /// A statement that PostgreSQL has and skein lacks, with its name for the error message.
    Unsupported(&'static str),
}

/// A setting and its new value, as in `SET`.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub setting: String,
    /// Empty for `DEFAULT`.
    pub values: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum TransactionCommand {
    Begin {
        modes: Vec<Assignment>,
        tag: &'static str,
    },
    /// `COMMIT` or `ROLLBACK`. With `chain`, a new transaction with the same modes follows.
    End {
        commit: bool,
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommentTarget {
    Schema,
    Table,
    View,
    MaterializedView,
    Column,
    Function,
    Role,
}

/// Statements of PostgreSQL's that sqlparser would take for syntax errors.
const UNSUPPORTED_STATEMENTS: [&str; 16] = [
    "ALTER DATABASE",
    "ALTER EXTENSION",
    "ALTER SEQUENCE",
    "ALTER SYSTEM",
    "CHECKPOINT",
    "CLUSTER",
    "CREATE AGGREGATE",
    "CREATE FOREIGN",
    "CREATE OR REPLACE PROCEDURE",
    "CREATE PROCEDURE",
    "CREATE RULE",
    "CREATE UNLOGGED",
    "DO",
    "DROP OWNED",
    "REASSIGN OWNED",
    "REINDEX",
];

pub(super) fn command(parser: &mut Parser) -> Result<Option<StatementKind>> {
    Ok(parse(parser)?.map(StatementKind::Command))
}

fn parse(parser: &mut Parser) -> ParseResult<Option<Command>> {
    Ok(Some(if parser.eat("set") {
        set(parser)?
    } else if parser.eat("reset") {
        Command::Reset(setting_or_all(parser)?)
    } else if parser.eat("show") {
        Command::Show(setting_or_all(parser)?)
    } else if parser.eat("discard") {
        discard(parser)?
    } else if parser.eat("vacuum") {
        vacuum(parser)?
    } else if parser.eat("restore table") {
        let table = parser.dotted_name()?;
        parser.require("as of")?;
        Command::Restore { table, moment: value(parser)? }
    } else if parser.eat("alter materialized view") {
        alter_materialized_view(parser)?
    } else if parser.eat("unlisten") {
        if !parser.consume_token(&Token::Mul) {
            parser.name()?;
        }
        Command::NoOp { tag: "UNLISTEN" }
    } else if parser.eat("comment on") {
        comment(parser)?
    } else if parser.eat("refresh materialized view") {
        parser.eat("concurrently");
        let name = parser.dotted_name()?;
        parser.eat("with data");
        Command::Refresh(name)
    } else if let Some(kind) =
        UNSUPPORTED_STATEMENTS.into_iter().find(|kind| parser.peek_words(kind))
    {
        unsupported(parser, kind)
    } else {
        return match transaction(parser)? {
            None => access::parse(parser),
            command => Ok(command),
        };
    }))
}

/// Skips the rest of a statement that will be refused.
pub(super) fn unsupported(parser: &mut Parser, what: &'static str) -> Command {
    while !parser.at_end() {
        parser.advance_token();
    }
    Command::Unsupported(what)
}

fn alter_materialized_view(parser: &mut Parser) -> ParseResult<Command> {
    let view = parser.dotted_name()?;
    if !parser.peek_words("set") || *parser.peek_nth_token_ref(1) != Token::LParen {
        return Ok(unsupported(parser, "this form of ALTER MATERIALIZED VIEW"));
    }
    Ok(Command::SetViewOptions { view, options: parser.parse_options(Keyword::SET)? })
}

fn set(parser: &mut Parser) -> ParseResult<Command> {
    if parser.eat("session characteristics as transaction") {
        return Ok(Command::Set { assignments: modes(parser, "default_")?, local: false });
    }
    let local = parser.eat("local");
    if !local && !parser.peek_words("session authorization") {
        parser.eat("session");
    }
    if parser.peek_words("transaction snapshot") {
        return Ok(unsupported(parser, "SET TRANSACTION SNAPSHOT"));
    }
    if parser.eat("transaction") {
        return Ok(Command::Set { assignments: modes(parser, "")?, local: true });
    }
    if parser.peek_words("constraints") {
        return Ok(unsupported(parser, "SET CONSTRAINTS"));
    }
    Ok(Command::Set { assignments: vec![assignment(parser)?], local })
}

/// Parses `name {TO | =} value, ...`, or a setting with its own keywords, such as `TIME ZONE`.
pub(super) fn assignment(parser: &mut Parser) -> ParseResult<Assignment> {
    let by_keyword = keyword_setting(parser);
    let setting = match by_keyword {
        Some(setting) => setting.to_owned(),
        None => parser.dotted_name()?.join("."),
    };
    let has_separator = parser.eat("to") || parser.consume_token(&Token::Eq);
    if !has_separator && by_keyword.is_none() {
        return parser.unexpected("TO or =");
    }
    let is_zone = by_keyword == Some("timezone");
    let values = if parser.eat("default") || (is_zone && parser.eat("local")) {
        Vec::new()
    } else if is_zone && parser.eat("interval") {
        let offset = value(parser)?;
        let mut units = [("hour to minute", " to minute"), ("hour", " to hour")].into_iter();
        let unit = units.find(|(words, _)| parser.eat(words)).map_or("", |(_, unit)| unit);
        vec![format!("interval {offset}{unit}")]
    } else {
        parser.parse_comma_separated(value)?
    };
    Ok(Assignment { setting, values })
}

fn keyword_setting(parser: &mut Parser) -> Option<&'static str> {
    if parser.peek_nth_token_ref(1).token == Token::Period {
        return None;
    }
    let settings = [
        ("time zone", "timezone"),
        ("transaction isolation level", "transaction_isolation"),
        ("session authorization", "session_authorization"),
        ("names", "client_encoding"),
        ("schema", "search_path"),
        ("role", "role"),
    ];
    settings.into_iter().find(|(phrase, _)| parser.eat(phrase)).map(|(_, setting)| setting)
}

fn value(parser: &mut Parser) -> ParseResult<String> {
    if let Some(text) = parser.string() {
        return Ok(text);
    }
    let sign = if parser.consume_token(&Token::Minus) { "-" } else { "" };
    let _ = parser.consume_token(&Token::Plus);
    match parser.peek_token().token {
        Token::Number(digits, _) => {
            parser.advance_token();
            Ok(format!("{sign}{digits}"))
        }
        Token::Word(word) if word.value.is_empty() => {
            parser.advance_token();
            Ok(String::new())
        }
        _ if sign.is_empty() => parser.name(),
        _ => parser.unexpected("a number"),
    }
}

pub(super) fn setting_or_all(parser: &mut Parser) -> ParseResult<Option<String>> {
    if parser.eat("all") {
        return Ok(None);
    }
    Ok(Some(match keyword_setting(parser) {
        Some(setting) => setting.to_owned(),
        None => parser.dotted_name()?.join("."),
    }))
}

fn discard(parser: &mut Parser) -> ParseResult<Command> {
    let tag = match parser.name()?.as_str() {
        "all" => return Ok(Command::DiscardAll),
        "plans" => "DISCARD PLANS",
        "sequences" => "DISCARD SEQUENCES",
        "temp" | "temporary" => "DISCARD TEMP",
        _ => {
            parser.prev_token();
            return parser.unexpected("ALL, PLANS, SEQUENCES or TEMP");
        }
    };
    Ok(Command::NoOp { tag })
}

/// Of `VACUUM`'s options only `FULL` matters: statistics are always current and rows never freeze.
fn vacuum(parser: &mut Parser) -> ParseResult<Command> {
    const OPTIONS: [&str; 6] = ["full", "freeze", "verbose", "analyze", "analyse", "skip_locked"];
    let mut full = false;
    let bracketed = parser.consume_token(&Token::LParen);
    while let Some(option) = OPTIONS.into_iter().find(|option| parser.eat(option)) {
        let mut eat_any = |words: [&str; 2]| bracketed && words.iter().any(|word| parser.eat(word));
        let is_on = eat_any(["true", "on"]) || !eat_any(["false", "off"]);
        full |= option == "full" && is_on;
        if bracketed && !parser.consume_token(&Token::Comma) {
            break;
        }
    }
    if bracketed {
        parser.expect_token(&Token::RParen)?;
    }
    let tables = match parser.at_end() {
        true => Vec::new(),
        false => parser.parse_comma_separated(ParserExt::dotted_name)?,
    };
    Ok(Command::Vacuum { full, tables })
}

fn transaction(parser: &mut Parser) -> ParseResult<Option<Command>> {
    use TransactionCommand::{Begin, End, Release, RollbackTo, Savepoint};
    let mut eat_verb = |word| {
        let seen = parser.eat(word);
        let _ = seen && (parser.eat("work") || parser.eat("transaction"));
        seen
    };
    let command = if eat_verb("begin") {
        Begin { modes: modes(parser, "")?, tag: "BEGIN" }
    } else if eat_verb("commit") || eat_verb("end") {
        End { commit: true, chain: and_chain(parser) }
    } else if eat_verb("rollback") || eat_verb("abort") {
        if parser.eat("to") {
            RollbackTo(savepoint(parser)?)
        } else {
            End { commit: false, chain: and_chain(parser) }
        }
    } else if parser.eat("start transaction") {
        Begin { modes: modes(parser, "")?, tag: "START TRANSACTION" }
    } else if parser.eat("savepoint") {
        Savepoint(parser.name()?)
    } else if parser.eat("release") {
        Release(savepoint(parser)?)
    } else {
        return Ok(None);
    };
    Ok(Some(if parser.peek_words("prepared") {
        unsupported(parser, "two-phase commit")
    } else {
        Command::Transaction(command)
    }))
}

fn and_chain(parser: &mut Parser) -> bool {
    !parser.eat("and no chain") && parser.eat("and chain")
}

fn savepoint(parser: &mut Parser) -> ParseResult<String> {
    if parser.eat("savepoint") && parser.at_end() { Ok("savepoint".into()) } else { parser.name() }
}

/// Transaction modes, as assignments to the settings whose names start with `prefix`.
fn modes(parser: &mut Parser, prefix: &str) -> ParseResult<Vec<Assignment>> {
    const MODES: [(&str, &str, &str); 8] = [
        ("isolation level read committed", "isolation", "read committed"),
        ("isolation level read uncommitted", "isolation", "read uncommitted"),
        ("isolation level repeatable read", "isolation", "repeatable read"),
        ("isolation level serializable", "isolation", "serializable"),
        ("read only", "read_only", "on"),
        ("read write", "read_only", "off"),
        ("deferrable", "deferrable", "on"),
        ("not deferrable", "deferrable", "off"),
    ];
    let mut modes = Vec::new();
    while !parser.at_end() {
        let Some((_, mode, value)) = MODES.into_iter().find(|(phrase, ..)| parser.eat(phrase))
        else {
            return parser.unexpected("a transaction mode");
        };
        let setting = format!("{prefix}transaction_{mode}");
        modes.push(Assignment { setting, values: vec![value.to_owned()] });
        let _ = parser.consume_token(&Token::Comma);
    }
    Ok(modes)
}

fn comment(parser: &mut Parser) -> ParseResult<Command> {
    let targets = [
        ("schema", CommentTarget::Schema),
        ("table", CommentTarget::Table),
        ("view", CommentTarget::View),
        ("materialized view", CommentTarget::MaterializedView),
        ("column", CommentTarget::Column),
        ("function", CommentTarget::Function),
        ("role", CommentTarget::Role),
    ];
    let Some((_, target)) = targets.into_iter().find(|(phrase, _)| parser.eat(phrase)) else {
        return Ok(unsupported(parser, "COMMENT ON this kind of object"));
    };
    let name = parser.dotted_name()?;
    // Functions are not overloaded, so the argument types add nothing.
    while target == CommentTarget::Function && !parser.peek_words("is") && !parser.at_end() {
        parser.advance_token();
    }
    parser.require("is")?;
    let text = parser.string();
    if text.is_none() {
        parser.require("null")?;
    }
    Ok(Command::Comment { target, name, text: text.filter(|text| !text.is_empty()) })
}
