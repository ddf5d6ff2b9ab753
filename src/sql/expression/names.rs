//! Finds the column that a name stands for.

use sqlparser::ast::{Expr, Ident, SelectItem};
use sqlparser::tokenizer::Span;

use super::{Translator, measure, mentions};
use crate::model::expression::Node;
use crate::plan::query::Kind;
use crate::sql::aggregates::has_aggregate;
use crate::sql::table::Typed;
use crate::sql::{Mention, Result, refuse};

/// Nodes that a whole query may copy out of its subqueries.
const MAX_COPIED: usize = 200_000;

impl<'q> Translator<'_, 'q> {
    /// Among groups: the expression as one of their keys, if it is one.
    pub(super) fn as_key(&mut self, expr: &'q Expr) -> Option<Typed> {
        let groups = self.groups.as_ref()?;
        let is_name = |node: &Node| matches!(node, Node::Name(_) | Node::Column(_));
        let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        if !is_column && (groups.aggregation.keys.iter().all(is_name) || has_aggregate(expr)) {
            return None;
        }
        // A name that is no key may be that of a selected column, and not of a field.
        let mentions = self.compiler.mentions.len();
        let value = Translator::new(self.compiler, self.table).translate(expr);
        self.compiler.mentions.truncate(mentions);
        groups.key(&value.ok()?)
    }

    pub(super) fn column(&mut self, parts: &[Ident]) -> Result<Typed> {
        let span = Span::union_iter(parts.iter().map(|part| part.span));
        let (qualifier, parts) = match parts {
            [first, rest @ ..] if !rest.is_empty() && self.table.has_qualifier(&first.value) => {
                (Some(&first.value), rest)
            }
            _ => (None, parts),
        };
        let name = Vec::from_iter(parts.iter().map(|part| &*part.value)).join(".");
        if let Some(alias) = self.aliases.iter().find(|alias| qualifier.is_none() && alias.name == name) {
            return self.copy(alias.value.clone(), span);
        }
        let mut found = self.table.columns.iter().filter(|column| {
            column.name == name
                && if qualifier.is_some() { column.qualifier.as_ref() == qualifier } else { !column.is_merged }
        });
        let value = match (found.next(), found.next(), &self.table.open) {
            (Some(_), Some(_), _) => {
                return refuse(span, format!("both tables have `{name}`; put the name of one and a dot before it"));
            }
            (Some(column), ..) => column.value.clone(),
            (None, _, Some(source)) => self.field(source, name.clone(), qualifier.is_some(), span)?,
            (None, _, None) => {
                let known = Vec::from_iter(self.table.columns.iter().map(|column| &*column.name));
                return refuse(span, format!("there is no column `{name}`; there are `{}`", known.join("`, `")));
            }
        };
        if self.groups.is_some() {
            return refuse(span, format!("`{name}` must be in GROUP BY, or within an aggregate such as MAX(…)"));
        }
        self.copy(value, span)
    }

    fn copy(&mut self, value: Typed, span: Span) -> Result<Typed> {
        self.compiler.copied_nodes += measure(&value.node).0 - 1;
        if self.compiler.copied_nodes > MAX_COPIED {
            return refuse(span, "the query is too long, with the expressions that its names stand for");
        }
        Ok(value)
    }

    /// Any name may be a field, so the likely mistakes are refused here. They would only give nulls.
    fn field(&mut self, source: &str, name: String, is_qualified: bool, span: Span) -> Result<Typed> {
        let is_defined_later = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { expr, alias } if alias.value == name && !mentions(expr, &name));
        if !is_qualified && self.later_names.iter().any(is_defined_later) {
            return refuse(
                span,
                format!(
                    "WHERE comes before SELECT has given the name `{name}`; repeat the expression, or use HAVING for an aggregate. A field of that name is `{source}`.`{name}`"
                ),
            );
        }
        if ["window_start", "window_end", "window_time"].contains(&&*name) {
            return refuse(
                span,
                format!(
                    "only a table such as TABLE(TUMBLE(…)) has `{name}`; with a window in GROUP BY, use TUMBLE_START and its kin"
                ),
            );
        }
        self.compiler.mentions.push(Mention { source: source.into(), column: Some(name.clone()), span });
        Ok(Typed::new(Kind::Any, Node::Name(name)))
    }

    pub(in crate::sql) fn note_optional(&mut self, node: &Node) {
        let mut names = Vec::new();
        node.collect_names(&mut names);
        self.compiler.optional_names.extend(names.into_iter().map(Into::into));
    }
}
