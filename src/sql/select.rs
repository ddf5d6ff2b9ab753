//! Compiles `WITH`, `FROM`, `WHERE`, the selected columns and `ORDER BY`.

use sqlparser::ast::{
    self, Distinct, Expr, LimitClause, ObjectName, OrderByExpr, OrderByKind, OrderBySort, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, Spanned, TableFactor, TableWithJoins, Value,
};
use sqlparser::tokenizer::Span;

use super::expression::{Translator, place};
use super::functions::Call;
use super::table::{Body, Column, Table};
use super::{Compiler, Mention, NamedTable, Purpose, Result, SortKey, refuse, unsupported};

const MAX_COLUMNS: usize = 256;
/// Subqueries and named tables within each other.
const MAX_DEPTH: usize = 16;

pub(super) fn single_name(name: &ObjectName) -> Result<&ast::Ident> {
    match &name.0[..] {
        [part] if let Some(name) = part.as_ident() => Ok(name),
        _ => refuse(name.span(), "expected one name; one with a dot in it goes in backticks"),
    }
}

/// A whole number that is written as such.
pub(super) fn count_of(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = expr else { return None };
    if let Value::Number(digits, _) = &value.value { digits.parse().ok() } else { None }
}

pub(super) fn expression_of(item: &SelectItem) -> Option<&Expr> {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item { Some(expr) } else { None }
}

/// The parser takes the clauses of many dialects.
fn refuse_other_clauses(select: &Select) -> Result<()> {
    let clauses = [
        ("TOP", select.top.is_some()),
        ("INTO", select.into.is_some()),
        ("DISTINCT ON", matches!(select.distinct, Some(Distinct::On(_)))),
        ("PREWHERE", select.prewhere.is_some()),
        ("CONNECT BY", !select.connect_by.is_empty()),
        ("CLUSTER BY", !select.cluster_by.is_empty()),
        ("DISTRIBUTE BY", !select.distribute_by.is_empty()),
        ("SORT BY", !select.sort_by.is_empty()),
        ("WINDOW", !select.named_window.is_empty()),
        ("QUALIFY", select.qualify.is_some()),
    ];
    match clauses.iter().find(|(_, is_there)| *is_there) {
        Some((clause, _)) => unsupported(select.select_token.0.span, clause),
        None => Ok(()),
    }
}

/// Gives the later of two columns with one name a number, as Flink does.
fn push_column(columns: &mut Vec<Column>, mut column: Column) {
    let name = column.name.clone();
    for number in 0.. {
        if columns.iter().all(|other| other.name != column.name) {
            break;
        }
        column.name = format!("{name}{number}");
    }
    columns.push(Column::new(column.name, column.value));
}

impl<'q> Compiler<'q> {
    pub(super) fn query(&mut self, query: &'q ast::Query) -> Result<Table> {
        let span = match &*query.body {
            SetExpr::Select(select) => select.select_token.0.span,
            other => other.span(),
        };
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return refuse(span, format!("over {MAX_DEPTH} queries are nested within each other"));
        }
        if !query.locks.is_empty() || query.for_clause.is_some() {
            return unsupported(span, "FOR");
        }
        let outer_tables = self.named.len();
        if let Some(with) = &query.with {
            if with.recursive {
                return unsupported(with.with_token.0.span, "WITH RECURSIVE");
            }
            self.named.extend(with.cte_tables.iter().map(|definition| NamedTable { definition, table: None }));
        }
        let order = self.arrange(query, span)?;
        let table = match &*query.body {
            SetExpr::Select(select) => self.select(select, order)?,
            SetExpr::Query(inner) if order.is_empty() => self.query(inner)?,
            _ => return refuse(span, "expected SELECT … FROM …"),
        };
        self.named.truncate(outer_tables);
        self.depth -= 1;
        Ok(table)
    }

    /// Notes the query's `LIMIT` and `OFFSET`, and returns its `ORDER BY`.
    fn arrange(&mut self, query: &'q ast::Query, span: Span) -> Result<&'q [OrderByExpr]> {
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(order)) => &order[..],
            Some(OrderByKind::All(_)) => return unsupported(span, "ORDER BY ALL"),
            None => &[],
        };
        let (limit, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            None => (None, None),
        };
        let limit = match &query.fetch {
            Some(ast::Fetch { with_ties: false, percent: false, quantity: Some(quantity) }) => Some(quantity),
            Some(_) => return unsupported(span, "this form of FETCH"),
            None => limit,
        };
        let clauses = [("ORDER BY", order.first().map(|first| &first.expr)), ("LIMIT", limit), ("OFFSET", offset)];
        let Some((clause, first)) = clauses.into_iter().find_map(|(clause, expr)| Some((clause, expr?))) else {
            return Ok(order);
        };
        if self.purpose == Purpose::Rule {
            return refuse(place(first), format!("{clause} needs an input that ends, so only `tidegate query` has it"));
        }
        if self.depth > 1 {
            return unsupported(place(first), format!("{clause} in a subquery"));
        }
        let count = |expr: &Expr| count_of(expr).map_or_else(|| refuse(place(expr), "expected a whole number"), Ok);
        self.arrangement.limit = limit.map(count).transpose()?;
        self.arrangement.offset = offset.map_or(Ok(0), count)?;
        Ok(order)
    }

    fn select(&mut self, select: &'q Select, order: &'q [OrderByExpr]) -> Result<Table> {
        refuse_other_clauses(select)?;
        let span = select.select_token.0.span;
        let mut table = match &select.from[..] {
            [from] => self.joined_table(from)?,
            [] => return refuse(span, "this SELECT needs a FROM, with the name of a source"),
            [_, second, ..] => return refuse(second.relation.span(), "to join two tables, write JOIN … ON …"),
        };
        if let Some(condition) = &select.selection {
            let mut translator = Translator::new(self, &table);
            translator.later_names = &select.projection;
            let condition = translator.condition(condition)?;
            table.filter(condition);
        }
        if let Some(keys) = self.grouping_keys(select, order)? {
            return self.group(table, keys, select, order);
        }
        let had_lags = self.lags.is_some();
        let mut translator = Translator::new(self, &table);
        translator.takes_lags = !had_lags;
        let (columns, open) = translator.project(select, order)?;
        if let (false, Some(lags), Body::Readings(readings)) = (had_lags, &mut self.lags, &mut table.body) {
            lags.filter = readings.filter.take();
            readings.has_lags = true;
        }
        Ok(Table { columns, open, body: table.body, span })
    }

    fn joined_table(&mut self, from: &'q TableWithJoins) -> Result<Table> {
        let mut table = self.table(&from.relation)?;
        for join in &from.joins {
            let right = self.table(&join.relation)?;
            table = self.join(table, right, &join.join_operator)?;
        }
        Ok(table)
    }

    fn table(&mut self, factor: &'q TableFactor) -> Result<Table> {
        match factor {
            TableFactor::Table { name, alias, args: None, sample: None, with_hints, .. } if with_hints.is_empty() => {
                self.named_table(single_name(name)?)?.aliased(alias.as_ref())
            }
            TableFactor::Table { name, alias, args: Some(arguments), .. } => {
                self.window_function(single_name(name)?, &arguments.args)?.aliased(alias.as_ref())
            }
            TableFactor::TableFunction { expr: Expr::Function(function), alias } => {
                let call = Call::of(function)?;
                self.window_function(call.ident, call.arguments)?.aliased(alias.as_ref())
            }
            TableFactor::Derived { subquery, alias, sample: None, .. } => self.query(subquery)?.aliased(alias.as_ref()),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                self.joined_table(table_with_joins)?.aliased(alias.as_ref())
            }
            other => refuse(other.span(), "expected a source, a subquery, or a window such as TABLE(TUMBLE(…))"),
        }
    }

    /// A table that `WITH` has named, or else a source.
    pub(super) fn named_table(&mut self, name: &ast::Ident) -> Result<Table> {
        let Some(index) = self.named.iter().rposition(|named| named.definition.alias.name.value == name.value) else {
            self.mentions.push(Mention { source: name.value.clone(), column: None, span: name.span });
            return Ok(Table::of_source(name).named(&name.value));
        };
        if let Some(table) = &self.named[index].table {
            return Ok(Table { span: name.span, ..table.clone() });
        }
        // A definition sees only those before it.
        let mut later = self.named.split_off(index);
        let definition = later[0].definition;
        let table = self.query(&definition.query)?.aliased(Some(&definition.alias))?;
        later[0].table = Some(table.clone());
        self.named.append(&mut later);
        Ok(Table { span: name.span, ..table })
    }
}

impl<'q> Translator<'_, 'q> {
    /// The columns of a `SELECT`, with those that it sorts by at the end, and the source whose other fields it selects.
    pub(super) fn project(
        &mut self,
        select: &'q Select,
        order: &'q [OrderByExpr],
    ) -> Result<(Vec<Column>, Option<String>)> {
        let mut columns = Vec::new();
        let mut open = None;
        for (index, item) in select.projection.iter().enumerate() {
            let (expr, name) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone()),
                SelectItem::UnnamedExpr(expr) => (expr, self.name_of(expr, index)),
                _ => {
                    for column in self.wildcard(item)? {
                        push_column(&mut columns, column);
                    }
                    open.clone_from(&self.table.open);
                    continue;
                }
            };
            if columns.len() >= MAX_COLUMNS {
                return refuse(place(expr), format!("a query has {MAX_COLUMNS} columns at most"));
            }
            push_column(&mut columns, Column::new(name, self.translate(expr)?));
        }
        let shown = columns.len();
        for OrderByExpr { expr, options, .. } in order {
            let is_named = |column: &Column| matches!(expr, Expr::Identifier(name) if name.value == column.name);
            let column = match (count_of(expr), columns[..shown].iter().position(is_named)) {
                (Some(position), _) if (1..=shown).contains(&position) => position - 1,
                (Some(_), _) => return refuse(place(expr), format!("the query has {shown} columns")),
                (None, Some(column)) => column,
                (None, None) => {
                    self.aliases = columns[..shown].to_vec();
                    columns.push(Column::new(format!("\0{}", columns.len()), self.translate(expr)?));
                    self.compiler.arrangement.hidden_columns += 1;
                    columns.len() - 1
                }
            };
            let is_descending = options.sort == Some(OrderBySort::Desc);
            let has_nulls_first = options.nulls_first.unwrap_or(!is_descending);
            self.compiler.arrangement.order.push(SortKey { column, is_descending, has_nulls_first });
        }
        Ok((columns, open))
    }

    fn name_of(&self, expr: &Expr, index: usize) -> String {
        match expr {
            Expr::Identifier(name) => name.value.clone(),
            Expr::CompoundIdentifier(parts) if let Some(last) = parts.last() => last.value.clone(),
            Expr::Nested(inner) => self.name_of(inner, index),
            _ if self.compiler.purpose == Purpose::Rule => format!("EXPR${index}"),
            _ => expr.to_string(),
        }
    }

    fn wildcard(&self, item: &SelectItem) -> Result<Vec<Column>> {
        let columns = self.table.columns.iter().cloned();
        match item {
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) if self.groups.is_some() => {
                refuse(options.wildcard_token.0.span, "a query that groups has to name its columns")
            }
            SelectItem::Wildcard(_) => Ok(columns.filter(|column| !column.is_merged).collect()),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                let name = single_name(name)?;
                if !self.table.has_qualifier(&name.value) {
                    return refuse(name.span, "no table in FROM has this name");
                }
                Ok(columns.filter(|column| column.qualifier.as_ref() == Some(&name.value)).collect())
            }
            other => refuse(other.span(), "expected an expression, or *"),
        }
    }
}
