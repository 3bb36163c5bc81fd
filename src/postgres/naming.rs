//! What names in a statement stand for before any table is looked at: identifiers, type names,
//! and the names that PostgreSQL gives to result columns.

use datafusion::sql::sqlparser::ast::{self, DataType as Sql, ExactNumberInfo, TimezoneInfo};

use crate::error::{Result, bail, error};
use crate::pg_type::PgType;

/// An identifier's name: folded to lower case unless it is quoted.
pub(crate) fn identifier(ident: &ast::Ident) -> String {
    match ident.quote_style {
        Some(_) => ident.value.clone(),
        None => ident.value.to_ascii_lowercase(),
    }
}

pub(crate) fn qualified_name(name: &ast::ObjectName) -> Result<Vec<String>> {
    let parts = name.0.iter().map(|part| part.as_ident().map(identifier));
    parts.collect::<Option<_>>().ok_or_else(|| error!(SyntaxError, "improper name {name}"))
}

pub(crate) fn pg_type(ty: &Sql) -> Result<PgType> {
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
        Sql::Interval { fields: None, precision: None } => PgType::Interval,
        Sql::JSON => PgType::Json,
        Sql::JSONB => PgType::Jsonb,
        Sql::Uuid => PgType::Uuid,
        Sql::Regclass => PgType::Regclass,
        Sql::Array(ast::ArrayElemTypeDef::SquareBracket(element, _)) => {
            pg_type(element)?
                .array()
                .ok_or_else(|| error!(FeatureNotSupported, "this array type is not supported"))?
        }
        Sql::Custom(name, modifiers) => named_type(&qualified_name(name)?, modifiers)?,
        Sql::Time(..) | Sql::Interval { .. } | Sql::Bit(_) | Sql::TsVector | Sql::TsQuery => {
            bail!(FeatureNotSupported, "type {} is not supported", ty.to_string().to_lowercase())
        }
        _ => bail!(UndefinedObject, "type \"{}\" does not exist", ty.to_string().to_lowercase()),
    })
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

/// The name of a result column that has no alias.
pub(super) fn column_name(expr: &ast::Expr) -> String {
    own_name(expr).or_else(|| fallback_name(expr)).unwrap_or_else(|| "?column?".into())
}

/// The name of a column or function, which shows through casts and ELSE.
fn own_name(expr: &ast::Expr) -> Option<String> {
    use ast::Expr::*;
    let name = match expr {
        Identifier(name) => return Some(identifier(name)),
        CompoundIdentifier(parts) => return parts.last().map(identifier),
        Function(call) => return call.name.0.last()?.as_ident().map(identifier),
        Nested(inner) | Cast { expr: inner, .. } | Case { else_result: Some(inner), .. } => {
            return own_name(inner);
        }
        CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|access| match access {
                ast::AccessExpr::Dot(field) => Some(field),
                ast::AccessExpr::Subscript(_) => None,
            });
            return own_name(field.unwrap_or(root));
        }
        Subquery(query) => return first_column_name(&query.body),
        Exists { negated: false, .. } => "exists",
        BinaryOp { op: ast::BinaryOperator::Overlaps, .. } => "overlaps",
        Array(_) => "array",
        Tuple(_) => "row",
        Extract { .. } => "extract",
        AtTimeZone { .. } => "timezone",
        Position { .. } => "position",
        Substring { .. } => "substring",
        Overlay { .. } => "overlay",
        Trim { trim_where, .. } => trim_function(trim_where),
        _ => return None,
    };
    Some(name.into())
}

pub(super) fn trim_function(side: &Option<ast::TrimWhereField>) -> &'static str {
    match side {
        Some(ast::TrimWhereField::Leading) => "ltrim",
        Some(ast::TrimWhereField::Trailing) => "rtrim",
        _ => "btrim",
    }
}

fn fallback_name(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Nested(inner) | ast::Expr::CompoundFieldAccess { root: inner, .. } => {
            fallback_name(inner)
        }
        ast::Expr::Case { .. } => Some("case".into()),
        ast::Expr::Interval(_) => Some("interval".into()),
        ast::Expr::Cast { data_type, .. }
        | ast::Expr::TypedString(ast::TypedString { data_type, .. }) => {
            Some(pg_type(data_type).ok()?.name().trim_start_matches('_').into())
        }
        _ => None,
    }
}

fn first_column_name(body: &ast::SetExpr) -> Option<String> {
    match body {
        ast::SetExpr::Select(select) => match select.projection.first()? {
            ast::SelectItem::UnnamedExpr(expr) => Some(column_name(expr)),
            ast::SelectItem::ExprWithAlias { alias, .. } => Some(identifier(alias)),
            _ => None,
        },
        ast::SetExpr::Query(query) => first_column_name(&query.body),
        ast::SetExpr::SetOperation { left, .. } => first_column_name(left),
        ast::SetExpr::Values(_) => Some("column1".into()),
        _ => None,
    }
}
