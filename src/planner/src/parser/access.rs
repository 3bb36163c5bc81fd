//! The statements that manage roles and privileges.

use std::fmt;

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_catalog::DefaultsKind;

use super::command::{Assignment, Command, assignment, setting_or_all, unsupported};
use super::words::{ParseResult, ParserExt};

#[derive(Clone, Debug)]
pub enum AccessCommand {
    CreateRole {
        name: String,
        options: Vec<RoleOption>,
    },
    AlterRole {
        name: String,
        options: Vec<RoleOption>,
    },
    DropRoles {
        names: Vec<String>,
        if_exists: bool,
    },
    /// `GRANT` or `REVOKE` of privileges, by their lower-case names. An empty list means `ALL`.
    Privileges {
        grant: bool,
        privileges: Vec<String>,
        on: Securables,
        roles: Vec<String>,
    },
    /// `GRANT` or `REVOKE` of roles to roles.
    Membership {
        grant: bool,
        groups: Vec<String>,
        members: Vec<String>,
    },
}

#[derive(Clone, Debug)]
pub enum RoleOption {
    Login(bool),
    Superuser(bool),
    BypassPolicies(bool),
    Password(Option<Password>),
    InRoles(Vec<String>),
    /// A setting that the role's sessions start with.
    Set(Assignment),
    ResetAll,
}

/// A password, which `Debug` does not print.
#[derive(Clone)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// The objects that a `GRANT` or `REVOKE` is on.
#[derive(Clone, Debug)]
pub enum Securables {
    Relations(Vec<Vec<String>>),
    Sequences(Vec<Vec<String>>),
    Functions(Vec<Vec<String>>),
    /// All tables or sequences of these schemas.
    AllIn(DefaultsKind, Vec<String>),
    /// The objects that these roles go on to create in these schemas. No role stands for the
    /// current one, and no schema for all.
    Future {
        kind: DefaultsKind,
        creators: Vec<String>,
        schemas: Vec<String>,
    },
    Schemas(Vec<String>),
    Databases(Vec<String>),
}

pub(super) fn parse(parser: &mut Parser) -> ParseResult<Option<Command>> {
    Ok(Some(if parser.eat("create role") || parser.eat("create group") {
        role(parser, Vec::new(), |name, options| AccessCommand::CreateRole { name, options })?
    } else if parser.eat("create user") {
        let login = vec![RoleOption::Login(true)];
        role(parser, login, |name, options| AccessCommand::CreateRole { name, options })?
    } else if parser.eat("alter role") || parser.eat("alter user") {
        role(parser, Vec::new(), |name, options| AccessCommand::AlterRole { name, options })?
    } else if parser.eat("drop role") || parser.eat("drop user") || parser.eat("drop group") {
        let if_exists = parser.eat("if exists");
        Command::Access(AccessCommand::DropRoles { names: names(parser)?, if_exists })
    } else if parser.eat("grant") {
        grant(parser, true, securables)?
    } else if parser.eat("revoke") {
        grant(parser, false, securables)?
    } else if parser.eat("alter default privileges") {
        default_privileges(parser)?
    } else {
        return Ok(None);
    }))
}

fn names(parser: &mut Parser) -> ParseResult<Vec<String>> {
    parser.parse_comma_separated(ParserExt::name)
}

/// Parses a role's name and options. An error never quotes an unknown option, which could be a
/// password.
fn role(
    parser: &mut Parser,
    mut options: Vec<RoleOption>,
    statement: fn(String, Vec<RoleOption>) -> AccessCommand,
) -> ParseResult<Command> {
    const FIXED_ATTRIBUTES: [&str; 4] = ["inherit", "nocreatedb", "nocreaterole", "noreplication"];
    let name = parser.name()?;
    parser.eat("with");
    while !parser.at_end() {
        if FIXED_ATTRIBUTES.iter().any(|word| parser.eat(word)) {
            continue;
        }
        let no_limit = [Token::Minus, Token::Number("1".into(), false)];
        if parser.eat("connection limit") && parser.consume_tokens(&no_limit) {
            continue;
        }
        match role_option(parser)? {
            Some(option) => options.push(option),
            None => {
                let what = "a role option other than LOGIN, SUPERUSER, BYPASSRLS, PASSWORD 'text', IN ROLE or SET";
                return Ok(unsupported(parser, what));
            }
        }
    }
    Ok(Command::Access(statement(name, options)))
}

fn role_option(parser: &mut Parser) -> ParseResult<Option<RoleOption>> {
    let flags = [
        ("login", RoleOption::Login(true)),
        ("nologin", RoleOption::Login(false)),
        ("superuser", RoleOption::Superuser(true)),
        ("nosuperuser", RoleOption::Superuser(false)),
        ("bypassrls", RoleOption::BypassPolicies(true)),
        ("nobypassrls", RoleOption::BypassPolicies(false)),
        ("password null", RoleOption::Password(None)),
    ];
    Ok(if let Some((_, option)) = flags.into_iter().find(|(phrase, _)| parser.eat(phrase)) {
        Some(option)
    } else if parser.eat("password") || parser.eat("encrypted password") {
        parser.string().map(|text| RoleOption::Password(Some(Password(text))))
    } else if parser.eat("in role") || parser.eat("in group") {
        Some(RoleOption::InRoles(names(parser)?))
    } else if parser.eat("set") {
        Some(RoleOption::Set(assignment(parser)?))
    } else if parser.eat("reset") {
        let default = |setting| RoleOption::Set(Assignment { setting, values: Vec::new() });
        Some(setting_or_all(parser)?.map_or(RoleOption::ResetAll, default))
    } else {
        None
    })
}

fn default_privileges(parser: &mut Parser) -> ParseResult<Command> {
    let (mut creators, mut schemas) = (Vec::new(), Vec::new());
    loop {
        if parser.eat("for role") || parser.eat("for user") {
            creators = names(parser)?;
        } else if parser.eat("in schema") {
            schemas = names(parser)?;
        } else {
            break;
        }
    }
    let is_grant = parser.eat("grant");
    if !is_grant {
        parser.require("revoke")?;
    }
    grant(parser, is_grant, |parser| {
        use DefaultsKind::{Schemas, Sequences, Tables};
        let kinds = [("on tables", Tables), ("on sequences", Sequences), ("on schemas", Schemas)];
        let kind = kinds.into_iter().find(|(words, _)| parser.eat(words));
        Ok(kind.map(|(_, kind)| Securables::Future { kind, creators, schemas }))
    })
}

fn grant(
    parser: &mut Parser,
    grant: bool,
    securables: impl FnOnce(&mut Parser) -> ParseResult<Option<Securables>>,
) -> ParseResult<Command> {
    if parser.peek_words("grant option") || parser.peek_words("admin option") {
        return Ok(unsupported(parser, "passing rights on"));
    }
    let all = parser.eat("all privileges") || parser.eat("all");
    let granted = if all { Vec::new() } else { names(parser)? };
    if parser.peek_token_ref().token == Token::LParen {
        return Ok(unsupported(parser, "a privilege on single columns"));
    }
    let on = match all || parser.peek_words("on") {
        true => match securables(parser)? {
            None => {
                return Ok(unsupported(parser, "a privilege on this kind of object"));
            }
            on => on,
        },
        false => None,
    };
    parser.require(if grant { "to" } else { "from" })?;
    let roles = names(parser)?;
    if parser.peek_words("with") {
        return Ok(unsupported(parser, "passing rights on"));
    }
    // Who has granted is not recorded.
    if parser.eat("granted by") {
        parser.name()?;
    }
    parser.cascades();
    Ok(Command::Access(match on {
        Some(on) => AccessCommand::Privileges { grant, privileges: granted, on, roles },
        None => AccessCommand::Membership { grant, groups: granted, members: roles },
    }))
}

fn securables(parser: &mut Parser) -> ParseResult<Option<Securables>> {
    parser.require("on")?;
    let others = ["all", "procedure", "routine", "type", "language"];
    Ok(Some(if parser.eat("all tables in schema") {
        Securables::AllIn(DefaultsKind::Tables, names(parser)?)
    } else if parser.eat("all sequences in schema") {
        Securables::AllIn(DefaultsKind::Sequences, names(parser)?)
    } else if parser.eat("sequence") {
        Securables::Sequences(parser.parse_comma_separated(ParserExt::dotted_name)?)
    } else if parser.eat("function") {
        let function =
            |parser: &mut Parser| parser.dotted_name().inspect(|_| parser.skip_brackets());
        Securables::Functions(parser.parse_comma_separated(function)?)
    } else if parser.eat("schema") {
        Securables::Schemas(names(parser)?)
    } else if parser.eat("database") {
        Securables::Databases(names(parser)?)
    } else if others.iter().any(|kind| parser.peek_words(kind)) {
        return Ok(None);
    } else {
        parser.eat("table");
        Securables::Relations(parser.parse_comma_separated(ParserExt::dotted_name)?)
    }))
}
