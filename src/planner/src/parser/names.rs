//! What identifiers and type names stand for, before any table is looked at.

use datafusion::sql::sqlparser::ast::{self, DataType as Sql, ExactNumberInfo, TimezoneInfo};
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;

use crate::postgres;

/// An identifier's name: folded to lower case unless it is quoted.
pub fn identifier(ident: &ast::Ident) -> String {
    match ident.quote_style {
        Some(_) => ident.value.clone(),
        None => ident.value.to_ascii_lowercase(),
    }
}

pub fn qualified_name(name: &ast::ObjectName) -> Result<Vec<String>> {
    let parts = name.0.iter().map(|part| part.as_ident().map(identifier));
    parts.collect::<Option<_>>().ok_or_else(|| error!(SyntaxError, "improper name {name}"))
}

/// The type that a type name stands for.
pub fn pg_type(ty: &Sql) -> Result<PgType> {
    Ok(match ty {
        Sql::Bool | Sql::Boolean => PgType::Bool,
        Sql::SmallInt(None) | Sql::Int2(None) => PgType::Int2,
        Sql::Int(None) | Sql::Integer(None) | Sql::Int4(None) => PgType::Int4,
        Sql::BigInt(None) | Sql::Int8(None) => PgType::Int8,
        Sql::Real | Sql::Float4 | Sql::Float(ExactNumberInfo::Precision(1..=24)) => PgType::Float4,
        Sql::Float(_) | Sql::Float8 | Sql::DoublePrecision => PgType::Float8,
        Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => numeric(digits)?,
        Sql::Text => PgType::Text,
        Sql::Varchar(n) | Sql::CharacterVarying(n) | Sql::CharVarying(n) => {
            PgType::Varchar(length(n)?)
        }
        Sql::Char(n) | Sql::Character(n) => PgType::Bpchar(length(n)?.or(Some(1))),
        Sql::Bytea => PgType::Bytea,
        Sql::Date => PgType::Date,
        Sql::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => PgType::Time,
        Sql::Timestamp(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => PgType::Timestamp,
        Sql::Timestamp(..) => PgType::Timestamptz,
        Sql::Interval { fields: None, .. } => PgType::Interval,
        Sql::JSON => PgType::Json,
        Sql::JSONB => PgType::Jsonb,
        Sql::Uuid => PgType::Uuid,
        Sql::Regclass => PgType::Regclass,
        Sql::Trigger => PgType::Trigger,
        Sql::Array(ast::ArrayElemTypeDef::SquareBracket(element, _)) => {
            pg_type(element)?
                .array()
                .ok_or_else(|| error!(FeatureNotSupported, "this array type is not supported"))?
        }
        Sql::Custom(name, modifiers) => named_type(&qualified_name(name)?, modifiers)?,
        Sql::Time(..)
        | Sql::Interval { .. }
        | Sql::Bit(_)
        | Sql::BitVarying(_)
        | Sql::VarBit(_)
        | Sql::TsVector
        | Sql::TsQuery => {
            bail!(FeatureNotSupported, "type {} is not supported", ty.to_string().to_lowercase())
        }
        _ => bail!(UndefinedObject, "type \"{}\" does not exist", ty.to_string().to_lowercase()),
    })
}

/// The places of a second that a time or interval type names, if fewer than all.
pub fn precision(ty: &Sql) -> Option<u8> {
    match *ty {
        Sql::Time(digits, _)
        | Sql::Timestamp(digits, _)
        | Sql::Interval { precision: digits, .. } => {
            digits.filter(|digits| *digits < 6).map(|digits| digits as u8)
        }
        _ => None,
    }
}

fn named_type(name: &[String], modifiers: &[String]) -> Result<PgType> {
    let ty = match name {
        [name] => PgType::from_name(name),
        [schema, name] if schema == "pg_catalog" => PgType::from_name(name),
        _ => None,
    };
    let numbers: Option<Vec<u32>> = modifiers.iter().map(|m| m.parse().ok()).collect();
    match (ty, numbers.as_deref()) {
        (Some(ty), Some([])) => Ok(ty),
        (Some(PgType::Varchar(_)), Some(&[n])) => Ok(PgType::Varchar(Some(n))),
        (Some(PgType::Bpchar(_)), Some(&[n])) => Ok(PgType::Bpchar(Some(n))),
        (Some(PgType::Numeric(_)), Some(&[p, s])) => {
            numeric(&ExactNumberInfo::PrecisionAndScale(p.into(), s.into()))
        }
        (Some(ty), _) => bail!(SyntaxError, "invalid modifier for type {ty}"),
        (None, _)
            if let Some(name) = name.last().filter(|name| postgres::is_lacking_type(name)) =>
        {
            bail!(FeatureNotSupported, "type {name} is not supported")
        }
        (None, _) => bail!(UndefinedObject, "type \"{}\" does not exist", name.join(".")),
    }
}

fn numeric(digits: &ExactNumberInfo) -> Result<PgType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => return Ok(PgType::Numeric(None)),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if !(1..=38).contains(&precision) || !(0..=precision as i64).contains(&scale) {
        bail!(
            FeatureNotSupported,
            "numeric needs a precision from 1 to 38 and a scale from 0 to its precision"
        );
    }
    Ok(PgType::Numeric(Some((precision as u8, scale as i8))))
}

fn length(length: &Option<ast::CharacterLength>) -> Result<Option<u32>> {
    match length {
        None => Ok(None),
        Some(ast::CharacterLength::IntegerLength { length: n @ 1..=10_485_760, .. }) => {
            Ok(Some(*n as u32))
        }
        Some(_) => bail!(InvalidParameterValue, "a length must be from 1 to 10485760"),
    }
}
