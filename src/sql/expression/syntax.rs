//! Questions about an expression as it is written.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, SetExpr, Spanned};
use sqlparser::tokenizer::Span;

/// The expressions directly within one of those that are supported.
fn parts(whole: &Expr) -> Vec<&Expr> {
    match whole {
        Expr::Nested(expr)
        | Expr::UnaryOp { expr, .. }
        | Expr::Cast { expr, .. }
        | Expr::Extract { expr, .. }
        | Expr::Floor { expr, .. }
        | Expr::Ceil { expr, .. }
        | Expr::IsNull(expr)
        | Expr::IsNotNull(expr)
        | Expr::IsUnknown(expr)
        | Expr::IsNotUnknown(expr)
        | Expr::IsTrue(expr)
        | Expr::IsNotTrue(expr)
        | Expr::IsFalse(expr)
        | Expr::IsNotFalse(expr) => vec![expr],
        Expr::BinaryOp { left, right, .. }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::Like { expr: left, pattern: right, .. }
        | Expr::Position { expr: left, r#in: right } => vec![left, right],
        Expr::Between { expr, low, high, .. } => vec![expr, low, high],
        Expr::In { expr, target: InTarget::List(list), .. } => std::iter::once(&**expr).chain(list).collect(),
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            [Some(&**expr), substring_from.as_deref(), substring_for.as_deref()].into_iter().flatten().collect()
        }
        Expr::Trim { expr, trim_what, .. } => std::iter::once(&**expr).chain(trim_what.as_deref()).collect(),
        Expr::Case { operand, conditions, else_result, .. } => {
            let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
            operand.as_deref().into_iter().chain(branches).chain(else_result.as_deref()).collect()
        }
        Expr::Function(function) if let FunctionArguments::List(list) = &function.args => {
            let expressions = list.args.iter().filter_map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
                _ => None,
            });
            expressions.collect()
        }
        _ => Vec::new(),
    }
}

/// Whether an expression, or one within it, passes a test.
pub(in crate::sql) fn any_part(expr: &Expr, test: &impl Fn(&Expr) -> bool) -> bool {
    test(expr) || parts(expr).into_iter().any(|part| any_part(part, test))
}

pub(in crate::sql) fn mentions(expr: &Expr, name: &str) -> bool {
    any_part(expr, &|part| matches!(part, Expr::Identifier(ident) if ident.value == name))
}

/// The word that an error about an expression points at.
pub(in crate::sql) fn place(mut expr: &Expr) -> Span {
    loop {
        match expr {
            Expr::Function(function) => return function.name.span(),
            Expr::Case { case_token, .. } => return case_token.0.span,
            Expr::Subquery(query) if let SetExpr::Select(select) = &*query.body => return select.select_token.0.span,
            _ if let Some(first) = parts(expr).first() => expr = first,
            _ => return expr.span(),
        }
    }
}
