//! The kinds of object that a statement can name, and `DROP`.

use datafusion::sql::sqlparser::parser::Parser;
use skein_base::error::{Error, error};

use super::Command;
use super::words::{ParseResult, ParserExt};

/// As in `DROP TABLE` or `COMMENT ON VIEW`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Schema,
    Table,
    View,
    MaterializedView,
    Sequence,
    Index,
    Function,
}

impl ObjectKind {
    /// Consumes the words that name a kind, if they come next.
    pub(super) fn parse_after(verb: &str, parser: &mut Parser) -> Option<Self> {
        use ObjectKind::*;
        let all = [Schema, Table, View, MaterializedView, Sequence, Index, Function];
        all.into_iter().find(|kind| parser.eat(&format!("{verb} {}", kind.noun())))
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Schema => "schema",
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Sequence => "sequence",
            Self::Index => "index",
            Self::Function => "function",
        }
    }

    /// The command tag of a statement on such an object.
    pub fn tag(self, verb: &str) -> String {
        format!("{verb} {}", self.noun().to_uppercase())
    }

    /// The "does not exist" error for an object of this kind.
    pub fn missing(self, name: &[String]) -> Error {
        let message = format!("{} \"{}\" does not exist", self.noun(), name.join("."));
        match self {
            Self::Schema => error!(InvalidSchemaName, "{message}"),
            Self::Index => error!(UndefinedObject, "{message}"),
            Self::Function => error!(UndefinedFunction, "{message}"),
            _ => error!(UndefinedTable, "{message}"),
        }
    }
}

/// Parses `DROP` of anything but a function, which sqlparser reads with its argument types.
pub(super) fn drop(parser: &mut Parser) -> ParseResult<Option<Command>> {
    if parser.peek_words("drop function") {
        return Ok(None);
    }
    let Some(kind) = ObjectKind::parse_after("drop", parser) else { return Ok(None) };
    let _ = kind == ObjectKind::Index && parser.eat("concurrently");
    let if_exists = parser.eat("if exists");
    let names = parser.parse_comma_separated(ParserExt::dotted_name)?;
    Ok(Some(Command::Drop { kind, names, if_exists, cascade: parser.cascades() }))
}
