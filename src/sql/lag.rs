//! Compiles `LAG`.

use sqlparser::ast::{OrderBySort, WindowType};

use super::expression::{Translator, common_kind, place};
use super::functions::Call;
use super::select::count_of;
use super::table::{Body, Readings, Typed};
use super::{Result, refuse, unsupported};
use crate::model::expression::{Node, Scalar};
use crate::plan::query::{DEVICE, EVENT_TIME, Kind, Lag, Lags, passed_name};

const MAX_OFFSET: usize = 100;
const FORM: &str = "LAG(x) OVER (PARTITION BY device ORDER BY event_time)";

impl<'q> Translator<'_, 'q> {
    pub(super) fn lag(&mut self, call: &Call<'q>) -> Result<Typed> {
        let span = call.ident.span;
        if call.name != "LAG" {
            return refuse(span, format!("{} with OVER is not supported; only LAG is", call.name));
        }
        let is_of_readings = matches!(self.table.body, Body::Readings(Readings { level: 0, window: None, .. }));
        if !is_of_readings || self.groups.is_some() {
            return refuse(span, "LAG over windows is not supported; it goes back over a device's readings");
        }
        if !self.takes_lags || !self.compiler.windows.is_empty() {
            return refuse(
                span,
                "LAG can stand only among the columns of one SELECT; to filter by it, make that a subquery",
            );
        }
        let over = match &call.function.over {
            Some(WindowType::WindowSpec(over)) if over.window_frame.is_none() && over.window_name.is_none() => over,
            _ => return refuse(span, format!("write {FORM}")),
        };
        if call.function.filter.is_some() || call.is_distinct {
            return unsupported(span, "FILTER or DISTINCT in LAG");
        }
        let (value, offset, default) = match call.expressions()?[..] {
            [value] => (value, None, None),
            [value, offset] => (value, Some(offset), None),
            [value, offset, default] => (value, Some(offset), Some(default)),
            _ => return call.misused("x, offset, default"),
        };
        let offset = match offset {
            Some(offset) if let Some(count @ 1..=MAX_OFFSET) = count_of(offset) => count,
            Some(offset) => return refuse(place(offset), format!("expected a whole number from 1 to {MAX_OFFSET}")),
            None => 1,
        };

        let mut inner = Translator::new(self.compiler, self.table);
        let value = inner.value(value)?;
        let default = default.map_or(Ok(Typed::new(Kind::Any, Node::Unknown)), |default| inner.value(default))?;
        let partition = over.partition_by.iter().map(|key| Ok(inner.value(key)?.node)).collect::<Result<Vec<_>>>()?;
        let is_by_time = match &over.order_by[..] {
            [key] => {
                key.options.sort != Some(OrderBySort::Desc) && inner.value(&key.expr)?.node == Node::Column(EVENT_TIME)
            }
            _ => false,
        };
        if !is_by_time || !partition.contains(&Node::Column(DEVICE)) {
            return refuse(span, format!("LAG goes back over one device's readings; write {FORM}"));
        }

        let lags = self.compiler.lags.get_or_insert_with(|| Lags {
            filter: None,
            partition: partition.clone(),
            lags: Vec::new(),
        });
        if lags.partition != partition {
            return refuse(span, "every LAG of a query must have the same PARTITION BY");
        }
        let kind = common_kind([&value, &default]);
        // Flink gives the default for an earlier value that is null, too.
        let value = match default.node {
            Node::Unknown => value.node,
            _ => Node::Scalar(Scalar::Coalesce, vec![value.node, default.node.clone()]),
        };
        let lag = Lag { value, offset, default: default.node };
        let index = super::aggregates::index_in(&mut lags.lags, lag);
        Ok(Typed::new(kind, Node::Name(passed_name(index))))
    }
}
