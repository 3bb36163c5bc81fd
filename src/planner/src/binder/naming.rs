//! The name that PostgreSQL gives to a column of a result that has no alias.

use datafusion::sql::sqlparser::ast;

use crate::parser::{identifier, pg_type};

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
