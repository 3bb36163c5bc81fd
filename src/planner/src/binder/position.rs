//! Where in the statement an error lies.

use datafusion::sql::sqlparser::ast::{self, Expr, Spanned, TableFactor};
use datafusion::sql::sqlparser::tokenizer::Span;
use skein_base::error::Error;

use super::Binder;

impl Binder<'_> {
    pub(super) fn in_expression(&self, error: Error, mut expr: &Expr) -> Error {
        // sqlparser's own span of an expression walks all of it, by recursion.
        let span = loop {
            expr = match expr {
                Expr::Identifier(name) => break name.span,
                Expr::CompoundIdentifier(parts) if !parts.is_empty() => break parts[0].span,
                Expr::Function(call) => break call.name.span(),
                Expr::Value(value) => break value.span,
                Expr::BinaryOp { left: first, .. }
                | Expr::Cast { expr: first, .. }
                | Expr::Nested(first)
                | Expr::UnaryOp { expr: first, .. } => first,
                _ => return error,
            }
        };
        self.at_span(error, span)
    }

    pub(super) fn in_table(&self, error: Error, table: &ast::TableFactor) -> Error {
        match table {
            TableFactor::Table { name, .. } | TableFactor::Function { name, .. } => {
                self.at_span(error, name.span())
            }
            _ => error,
        }
    }

    /// The body of a view or function is another text, so its errors lie where it is named.
    fn at_span(&self, error: Error, span: Span) -> Error {
        if self.arguments.is_some() { error } else { error.positioned(span.start) }
    }
}
