//! The name that PostgreSQL gives to a column of a result that has no alias.

use datafusion::sql::sqlparser::ast;

use super::Binder;
use crate::parser::{identifier, pg_type};

impl Binder<'_> {
    pub(super) fn column_name(&self, expr: &ast::Expr) -> String {
        self.own_name(expr).or_else(|| fallback_name(expr)).unwrap_or_else(|| "?column?".into())
    }

    /// The name of a column or function, which shows through casts and ELSE.
    fn own_name(&self, expr: &ast::Expr) -> Option<String> {
        use ast::Expr::*;
        let name = match expr {
            Identifier(name) => return Some(identifier(name)),
            CompoundIdentifier(parts) => return parts.last().map(identifier),
            QualifiedWildcard(table, _) => return table.0.last()?.as_ident().map(identifier),
            Function(call) => return call.name.0.last()?.as_ident().map(identifier),
            Nested(inner) | Cast { expr: inner, .. } | Case { else_result: Some(inner), .. } => {
                return self.own_name(inner);
            }
            CompoundFieldAccess { root, access_chain } => {
                let field = access_chain.iter().rev().find_map(|access| match access {
                    ast::AccessExpr::Dot(field) => Some(field),
                    ast::AccessExpr::Subscript(_) => None,
                });
                return self.own_name(field.unwrap_or(root));
            }
            Subquery(query) => {
                // Only binding tells what `*` stands for.
                let bound = || Some(self.query(query).ok()?.columns.into_iter().next()?.name);
                return self.first_column_name(&query.body).or_else(bound);
            }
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

    fn first_column_name(&self, body: &ast::SetExpr) -> Option<String> {
        match body {
            ast::SetExpr::Select(select) => match select.projection.first()? {
                ast::SelectItem::UnnamedExpr(expr) => Some(self.column_name(expr)),
                ast::SelectItem::ExprWithAlias { alias, .. } => Some(identifier(alias)),
                _ => None,
            },
            ast::SetExpr::Query(query) => self.first_column_name(&query.body),
            ast::SetExpr::SetOperation { left, .. } => self.first_column_name(left),
            ast::SetExpr::Values(_) => Some("column1".into()),
            _ => None,
        }
    }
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
