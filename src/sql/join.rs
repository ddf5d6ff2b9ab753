//! Compiles a join of two tables that have the same windows.

use sqlparser::ast::{JoinConstraint, JoinOperator, ObjectName};

use super::expression::{Translator, place};
use super::select::single_name;
use super::table::{Body, Column, Table, and};
use super::{Compiler, Result, refuse, unsupported};
use crate::model::expression::{Builtin, Node, Operator, Scalar};
use crate::plan::Shape;
use crate::plan::query::{END, Join, Relation, START};

const MAX_WIDTH: usize = 1024;

fn shifted(mut node: Node, by: isize) -> Node {
    node.replace_columns(&|index| Node::Column(index.saturating_add_signed(by)));
    node
}

/// The pairs that a condition finds equal, each with the value of the left side first.
fn equalities(condition: &Node, left_width: usize) -> Vec<(&Node, &Node)> {
    let has_column = |node: &Node, is_left: bool| {
        node.any(&|node| matches!(node, Node::Column(index) if (*index < left_width) == is_left))
    };
    let is_of = |node: &Node, is_left: bool| has_column(node, is_left) && !has_column(node, !is_left);
    let pairs = condition.conjuncts().into_iter().filter_map(|conjunct| match conjunct {
        Node::Binary(Operator::Equal, sides) => Some([(&sides[0], &sides[1]), (&sides[1], &sides[0])]),
        _ => None,
    });
    pairs.flatten().filter(|(left, right)| is_of(left, true) && is_of(right, false)).collect()
}

/// Marks the right side's columns of these names as merged, and returns the condition that they equal the left side's.
fn using(names: &[ObjectName], left: &[Column], right: &mut [Column]) -> Result<Node> {
    let mut condition = None;
    for name in names {
        let name = single_name(name)?;
        let is_named = |column: &Column| column.name == name.value && !column.is_merged;
        let (Some(left), Some(right)) =
            (left.iter().find(|column| is_named(column)), right.iter_mut().find(|column| is_named(column)))
        else {
            return refuse(name.span, "both sides must have this column");
        };
        right.is_merged = true;
        condition = and(condition, Node::binary(Operator::Equal, left.value.node.clone(), right.value.node.clone()));
    }
    Ok(condition.unwrap_or(Node::Unknown))
}

impl<'q> Compiler<'q> {
    pub(super) fn join(&mut self, mut table: Table, right_table: Table, operator: &'q JoinOperator) -> Result<Table> {
        let Table { columns: mut right_columns, body: right_body, span, .. } = right_table;
        let (constraint, is_inner) = match operator {
            JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (constraint, true),
            JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (constraint, false),
            JoinOperator::Right(_) | JoinOperator::RightOuter(_) => {
                return refuse(span, "RIGHT JOIN is not supported; swap the tables, and write LEFT JOIN");
            }
            JoinOperator::FullOuter(_) => return unsupported(span, "FULL JOIN"),
            JoinOperator::CrossJoin(_) => return unsupported(span, "CROSS JOIN"),
            _ => return unsupported(span, "this kind of JOIN"),
        };
        let (Body::Rows(mut left), Body::Rows(mut right)) = (table.body.clone(), right_body) else {
            return refuse(
                span,
                "a JOIN of single readings would keep them without bound; on each side, write a subquery with GROUP BY window_start, window_end",
            );
        };
        if left.level != right.level {
            return unsupported(span, "a JOIN of a window over windows with a window over readings");
        }
        if self.windows.iter().any(|stage| matches!(stage.shape, Shape::Session { .. })) {
            return unsupported(span, "a JOIN of sessions");
        }
        if left.width + right.width > MAX_WIDTH {
            return refuse(span, format!("the joined tables have over {MAX_WIDTH} columns"));
        }

        let offset = left.width;
        let shift = |index| Node::Column(index + offset);
        right_columns.iter_mut().for_each(|column| column.value.node.replace_columns(&shift));
        right.lineage.replace_columns(&shift);
        let left_count = table.columns.len();
        table.columns.append(&mut right_columns);
        let (condition, span) = match constraint {
            JoinConstraint::On(condition) => (Translator::new(self, &table).condition(condition)?, place(condition)),
            JoinConstraint::Using(names) => {
                let (left, right) = table.columns.split_at_mut(left_count);
                (using(names, left, right)?, span)
            }
            _ => return refuse(span, "a JOIN needs ON, or USING"),
        };
        let equal = equalities(&condition, offset);
        let is_same_edge = |(left, right): &(&Node, &Node)| {
            let is_edge = super::table::WindowColumns::OF_ROWS.is_identity(left);
            is_edge && shifted((*left).clone(), offset.cast_signed()) == **right
        };
        // A history without windows has all rows in one.
        let has_windows = self.windows.get(left.level).is_some_and(|stage| !stage.is_all_time);
        if has_windows && !equal.iter().any(is_same_edge) {
            return refuse(
                span,
                "this JOIN would keep every window without bound; add a.window_start = b.window_start AND a.window_end = b.window_end to ON",
            );
        }

        left.lineage.join(right.lineage, &equal, is_inner);
        let right_key = right.key.into_iter().map(|key| shifted(key, offset.cast_signed()));
        left.key.extend(right_key.filter(|key| equal.iter().all(|(_, compared)| *compared != key)));
        for column in &mut table.columns[left_count..] {
            let node = &mut column.value.node;
            if is_inner {
                node.replace_columns(&|index| Node::Column(if index <= offset + END { index - offset } else { index }));
            } else if !matches!(node, Node::Column(_)) {
                let is_matched = Node::Call(Builtin::Has, vec![Node::Column(offset + START)]);
                *node = Node::Scalar(Scalar::Case, vec![is_matched, node.clone()]);
            }
        }
        let sides =
            equal.iter().map(|(left, right)| ((*left).clone(), shifted((*right).clone(), -offset.cast_signed())));
        let (left_keys, right_keys) = sides.unzip();
        let padding = (!is_inner).then_some(right.width);
        let join = Join { left: left.relation, right: right.relation, left_keys, right_keys, condition, padding };
        left.relation = Relation::Join(join.into());
        left.width += right.width;
        left.may_withdraw = true;
        table.body = Body::Rows(left);

        Ok(table)
    }
}
