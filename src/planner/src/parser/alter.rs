//! `ALTER` of any object but a role, and the statements on policies, which alter their table.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_base::error::{Result, bail};
use skein_catalog::{Identity, Privilege};

use super::client::bracketed;
use super::sequence::{self, SequenceOption};
use super::words::ParserExt;
use super::{Command, ObjectKind, StatementKind, table};

#[derive(Clone, Debug)]
pub struct Alter {
    pub tag: String,
    pub kind: ObjectKind,
    pub name: Vec<String>,
    pub if_exists: bool,
    pub alterations: Vec<Alteration>,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    AddColumn {
        column: ast::ColumnDef,
        if_not_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameColumn {
        old: String,
        new: String,
    },
    SetType {
        name: String,
        ty: ast::DataType,
        using: Option<Box<ast::Expr>>,
    },
    SetDefault(String, Option<ast::Expr>),
    SetNotNull(String, bool),
    AddIdentity(String, Identity, Vec<SequenceOption>),
    /// `SET GENERATED` and the options of the column's sequence.
    SetIdentity(String, Option<Identity>, Vec<SequenceOption>),
    DropIdentity {
        name: String,
        if_exists: bool,
    },
    AddConstraint(ast::TableConstraint),
    DropConstraint {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameConstraint {
        old: String,
        new: String,
    },
    AddIndex(Box<ast::CreateIndex>),
    DropIndex(String),
    RenameIndex {
        old: String,
        new: String,
    },
    EnableRowSecurity(bool),
    ForceRowSecurity(bool),
    AddPolicy(Box<PolicyClauses>),
    SetPolicy(Box<PolicyClauses>),
    RenamePolicy {
        old: String,
        new: String,
    },
    DropPolicy {
        name: String,
        if_exists: bool,
    },
    SetSequence(Vec<SequenceOption>),
    SetOptions(Vec<ast::SqlOption>),
    ResetOptions(Vec<String>),
    Rename(String),
    SetSchema(String),
    SetOwner(String),
}

/// What `CREATE POLICY` or `ALTER POLICY` says.
#[derive(Clone, Debug)]
pub struct PolicyClauses {
    pub name: String,
    pub is_permissive: bool,
    /// `None` stands for `ALL`.
    pub command: Option<Privilege>,
    pub roles: Option<Vec<String>>,
    pub using: Option<ast::Expr>,
    pub check: Option<ast::Expr>,
}

pub(super) fn alter(parser: &mut Parser) -> Result<Option<StatementKind>> {
    let verbs = ["create policy", "alter policy", "drop policy"];
    let alter = if let Some(verb) = verbs.into_iter().find(|verb| parser.eat(verb)) {
        policy(verb, parser)?
    } else if parser.peek_words("alter")
        && let Some(kind) = ObjectKind::parse_after("alter", parser)
    {
        let if_exists = parser.eat("if exists");
        parser.eat("only");
        let name = parser.dotted_name()?;
        if kind == ObjectKind::Function {
            // Functions are not overloaded, so the argument types add nothing.
            parser.skip_brackets();
        }
        let mut alterations = vec![alteration(parser)?];
        while parser.consume_token(&Token::Comma) {
            alterations.push(alteration(parser)?);
        }
        Alter { tag: kind.tag("ALTER"), kind, name, if_exists, alterations }
    } else {
        return Ok(None);
    };
    Ok(Some(StatementKind::Command(Command::Alter(alter))))
}

fn alteration(parser: &mut Parser) -> Result<Alteration> {
    let old_and_new = |parser: &mut Parser| -> Result<_> {
        let old = parser.name()?;
        parser.require("to")?;
        Ok((old, parser.name()?))
    };
    let switches = [
        ("enable row level security", Alteration::EnableRowSecurity(true)),
        ("disable row level security", Alteration::EnableRowSecurity(false)),
        ("force row level security", Alteration::ForceRowSecurity(true)),
        ("no force row level security", Alteration::ForceRowSecurity(false)),
    ];
    Ok(if let Some((_, switch)) = switches.into_iter().find(|(words, _)| parser.eat(words)) {
        switch
    } else if parser.eat("add") {
        if let Some(constraint) = table::constraint(parser)? {
            if parser.peek_words("not valid") {
                bail!(FeatureNotSupported, "NOT VALID is not supported: every row is checked");
            }
            return Ok(Alteration::AddConstraint(constraint));
        }
        parser.eat("column");
        let if_not_exists = parser.eat("if not exists");
        Alteration::AddColumn { if_not_exists, column: parser.parse_column_def()? }
    } else if parser.eat("drop constraint") {
        let (if_exists, name) = (parser.eat("if exists"), parser.name()?);
        Alteration::DropConstraint { name, if_exists, cascade: parser.cascades() }
    } else if parser.eat("drop") {
        parser.eat("column");
        let (if_exists, name) = (parser.eat("if exists"), parser.name()?);
        Alteration::DropColumn { name, if_exists, cascade: parser.cascades() }
    } else if parser.eat("rename to") {
        Alteration::Rename(parser.name()?)
    } else if parser.eat("rename constraint") {
        old_and_new(parser).map(|(old, new)| Alteration::RenameConstraint { old, new })?
    } else if parser.eat("rename column") || parser.eat("rename") {
        old_and_new(parser).map(|(old, new)| Alteration::RenameColumn { old, new })?
    } else if parser.eat("alter column") || parser.eat("alter") {
        alter_column(parser.name()?, parser)?
    } else if parser.eat("owner to") {
        Alteration::SetOwner(parser.name()?)
    } else if parser.eat("set schema") {
        Alteration::SetSchema(parser.name()?)
    } else if parser.peek_words("set") && *parser.peek_nth_token_ref(1) == Token::LParen {
        Alteration::SetOptions(parser.parse_options(Keyword::SET)?)
    } else if *parser.peek_nth_token_ref(1) == Token::LParen && parser.eat("reset") {
        Alteration::ResetOptions(bracketed(parser, |parser| Ok(parser.name()?))?)
    } else if let Some(options) = Some(sequence::options(parser)?).filter(|all| !all.is_empty()) {
        Alteration::SetSequence(options)
    } else if let Token::Word(word) = &parser.peek_token_ref().token {
        bail!(FeatureNotSupported, "this form of ALTER ... {word} is not supported")
    } else {
        parser.unexpected("ADD, ALTER, DROP, RENAME, SET or RESET")?
    })
}

fn alter_column(name: String, parser: &mut Parser) -> Result<Alteration> {
    Ok(if parser.eat("set default") {
        Alteration::SetDefault(name, Some(parser.parse_expr()?))
    } else if parser.eat("drop default") {
        Alteration::SetDefault(name, None)
    } else if parser.eat("set not null") {
        Alteration::SetNotNull(name, true)
    } else if parser.eat("drop not null") {
        Alteration::SetNotNull(name, false)
    } else if parser.eat("type") || parser.eat("set data type") {
        let ty = parser.parse_data_type()?;
        let using = parser.eat("using").then(|| parser.parse_expr().map(Box::new)).transpose()?;
        Alteration::SetType { name, ty, using }
    } else if parser.eat("drop identity") {
        Alteration::DropIdentity { name, if_exists: parser.eat("if exists") }
    } else if parser.eat("add")
        && let Some((kind, options)) = sequence::identity(parser)?
    {
        Alteration::AddIdentity(name, kind, options)
    } else {
        let (mut kind, mut options) = (None, Vec::new());
        while parser.peek_words("restart") || parser.eat("set") {
            kind = sequence::generated(parser, "").or(kind);
            options.extend(sequence::options(parser)?);
        }
        if kind.is_none() && options.is_empty() {
            bail!(FeatureNotSupported, "this form of ALTER COLUMN is not supported");
        }
        Alteration::SetIdentity(name, kind, options)
    })
}

fn policy(verb: &str, parser: &mut Parser) -> Result<Alter> {
    let if_exists = verb == "drop policy" && parser.eat("if exists");
    let name = parser.name()?;
    parser.require("on")?;
    let table = parser.dotted_name()?;
    let alteration = match verb {
        "drop policy" => {
            parser.cascades();
            Alteration::DropPolicy { name, if_exists }
        }
        "alter policy" if parser.eat("rename to") => {
            Alteration::RenamePolicy { old: name, new: parser.name()? }
        }
        "alter policy" => Alteration::SetPolicy(policy_clauses(name, true, None, parser)?),
        _ => {
            use Privilege::{Delete, Insert, Select, Update};
            let is_permissive = parser.eat("as permissive") || !parser.eat("as restrictive");
            let commands = [
                ("for select", Select),
                ("for insert", Insert),
                ("for update", Update),
                ("for delete", Delete),
            ];
            let command = commands.into_iter().find(|(words, _)| parser.eat(words)).map(|c| c.1);
            let _ = command.is_none() && parser.eat("for all");
            Alteration::AddPolicy(policy_clauses(name, is_permissive, command, parser)?)
        }
    };
    let (tag, kind) = (verb.to_uppercase(), ObjectKind::Table);
    Ok(Alter { tag, kind, name: table, if_exists, alterations: vec![alteration] })
}

fn policy_clauses(
    name: String,
    is_permissive: bool,
    command: Option<Privilege>,
    parser: &mut Parser,
) -> Result<Box<PolicyClauses>> {
    let roles =
        parser.eat("to").then(|| parser.parse_comma_separated(ParserExt::name)).transpose()?;
    let mut condition = |words| -> Result<_> {
        if !parser.eat(words) {
            return Ok(None);
        }
        parser.expect_token(&Token::LParen)?;
        let condition = parser.parse_expr()?;
        parser.expect_token(&Token::RParen)?;
        Ok(Some(condition))
    };
    let (using, check) = (condition("using")?, condition("with check")?);
    Ok(Box::new(PolicyClauses { name, is_permissive, command, roles, using, check }))
}
