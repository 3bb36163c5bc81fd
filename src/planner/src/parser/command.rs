//! Session statements: settings, transactions, comments and access control.
//!
//! sqlparser reads only some of PostgreSQL's spellings of these, so they are parsed here.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_base::error::Result;

use super::access::{self, AccessCommand};
use super::words::{ParseResult, ParserExt};
use super::{ObjectKind, SequenceOption, StatementKind, object, sequence};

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
    DiscardTemporary,
    /// `SET TRANSACTION SNAPSHOT`.
    ImportSnapshot(String),
    /// An empty list means every table.
    Analyze(Vec<Vec<String>>),
    Lock {
        tables: Vec<Vec<String>>,
        /// Whether the mode is one that conflicts with changing rows.
        blocks_writers: bool,
        waits: bool,
    },
    CreateSequence {
        name: Vec<String>,
        is_temporary: bool,
        if_not_exists: bool,
        options: Vec<SequenceOption>,
    },
    Drop {
        kind: ObjectKind,
        names: Vec<Vec<String>>,
        if_exists: bool,
        cascade: bool,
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
    Alter(super::Alter),
    Copy(Box<super::FileCopy>),
    /// A statement that PostgreSQL has and skein lacks, with its name for the error message.
    Unsupported(String),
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
    Object(ObjectKind),
    Column,
    Role,
}

/// PostgreSQL's statements that skein lacks, by their first words.
const UNSUPPORTED_STATEMENTS: &str = "ALTER GROUP,CALL,CHECKPOINT,CLUSTER,DO,IMPORT FOREIGN SCHEMA,\
    LISTEN,LOAD,NOTIFY,PREPARE TRANSACTION,REASSIGN OWNED,REINDEX,SECURITY LABEL";

/// PostgreSQL's kinds of object that skein cannot create, alter or drop.
const UNSUPPORTED_OBJECTS: &str = "ACCESS METHOD,AGGREGATE,CAST,COLLATION,CONSTRAINT TRIGGER,\
    CONVERSION,DATABASE,DOMAIN,EVENT TRIGGER,EXTENSION,FOREIGN,LANGUAGE,LARGE OBJECT,OPERATOR,OWNED,\
    PROCEDURE,PUBLICATION,RECURSIVE VIEW,ROUTINE,RULE,SERVER,STATISTICS,SUBSCRIPTION,SYSTEM,\
    TABLESPACE,TEXT SEARCH,TRANSFORM,TRIGGER,TYPE,USER MAPPING";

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
    } else if parser.eat("analyze") || parser.eat("analyse") {
        parser.eat("verbose");
        parser.skip_brackets();
        Command::Analyze(table_list(parser)?)
    } else if parser.eat("lock") {
        lock(parser)?
    } else if parser.eat("create extension if not exists pg_stat_statements")
        || parser.eat("create extension pg_stat_statements")
    {
        Command::NoOp { tag: "CREATE EXTENSION" }
    } else if parser.eat("unlisten") {
        if !parser.consume_token(&Token::Mul) {
            parser.name()?;
        }
        Command::NoOp { tag: "UNLISTEN" }
    } else if parser.peek_words("comment on") {
        comment(parser)?
    } else if parser.eat("refresh materialized view") {
        parser.eat("concurrently");
        let name = parser.dotted_name()?;
        parser.eat("with data");
        Command::Refresh(name)
    } else if let Some(kind) = unsupported_kind(parser) {
        unsupported(parser, &kind)
    } else if parser.peek_words("drop")
        && let Some(command) = object::drop(parser)?
    {
        command
    } else if parser.peek_words("create")
        && let Some(command) = sequence::create_sequence(parser)?
    {
        command
    } else {
        return match transaction(parser)? {
            None => access::parse(parser),
            command => Ok(command),
        };
    }))
}

fn unsupported_kind(parser: &Parser) -> Option<String> {
    let verbs = ["CREATE OR REPLACE", "CREATE", "ALTER", "DROP"];
    let verb = verbs.into_iter().find(|verb| parser.peek_words(verb));
    let objects = verb.into_iter().flat_map(|verb| {
        UNSUPPORTED_OBJECTS.split(',').map(move |object| format!("{verb} {object}"))
    });
    let statement = UNSUPPORTED_STATEMENTS.split(',').find(|words| parser.peek_words(words));
    statement.map(String::from).into_iter().chain(objects).find(|words| parser.peek_words(words))
}

/// Skips the rest of a statement that will be refused.
pub(super) fn unsupported(parser: &mut Parser, what: &str) -> Command {
    while !parser.at_end() {
        parser.advance_token();
    }
    Command::Unsupported(what.into())
}

fn lock(parser: &mut Parser) -> ParseResult<Command> {
    const MODES: [(&str, bool); 8] = [
        ("in access share mode", false),
        ("in row share mode", false),
        ("in row exclusive mode", false),
        ("in share update exclusive mode", false),
        ("in share mode", true),
        ("in share row exclusive mode", true),
        ("in exclusive mode", true),
        ("in access exclusive mode", true),
    ];
    parser.eat("table");
    parser.eat("only");
    let tables = parser.parse_comma_separated(ParserExt::dotted_name)?;
    let mode = MODES.into_iter().find(|(words, _)| parser.eat(words));
    let blocks_writers = mode.is_none_or(|(_, blocks_writers)| blocks_writers);
    Ok(Command::Lock { tables, blocks_writers, waits: !parser.eat("nowait") })
}

/// The tables that `VACUUM` or `ANALYZE` names, if any, without their column lists.
fn table_list(parser: &mut Parser) -> ParseResult<Vec<Vec<String>>> {
    let table = |parser: &mut Parser| parser.dotted_name().inspect(|_| parser.skip_brackets());
    if parser.at_end() { Ok(Vec::new()) } else { parser.parse_comma_separated(table) }
}

fn set(parser: &mut Parser) -> ParseResult<Command> {
    if parser.eat("session characteristics as transaction") {
        return Ok(Command::Set { assignments: modes(parser, "default_")?, local: false });
    }
    let local = parser.eat("local");
    if !local && !parser.peek_words("session authorization") {
        parser.eat("session");
    }
    if parser.eat("transaction snapshot") {
        return Ok(Command::ImportSnapshot(value(parser)?));
    }
    if parser.eat("transaction") {
        return Ok(Command::Set { assignments: modes(parser, "")?, local: true });
    }
    // No constraint is deferrable.
    if parser.eat("constraints all immediate") || parser.eat("constraints all deferred") {
        return Ok(Command::NoOp { tag: "SET CONSTRAINTS" });
    } else if parser.peek_words("constraints") {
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
        "temp" | "temporary" => return Ok(Command::DiscardTemporary),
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
    Ok(Command::Vacuum { full, tables: table_list(parser)? })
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
    let target = match ObjectKind::parse_after("comment on", parser) {
        Some(kind) if kind != ObjectKind::Index => CommentTarget::Object(kind),
        None if parser.eat("comment on column") => CommentTarget::Column,
        None if parser.eat("comment on role") => CommentTarget::Role,
        _ => return Ok(unsupported(parser, "COMMENT ON this kind of object")),
    };
    let name = parser.dotted_name()?;
    // Functions are not overloaded, so the argument types add nothing.
    parser.skip_brackets();
    parser.require("is")?;
    let text = parser.string();
    if text.is_none() {
        parser.require("null")?;
    }
    Ok(Command::Comment { target, name, text: text.filter(|text| !text.is_empty()) })
}
