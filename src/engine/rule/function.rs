//! Runs a [`Function`] as a rule: each call is undone and reported if it fails.

use std::rc::Rc;

use serde_json::{Value, json};

use super::transaction::{Cause, Transaction};
use crate::engine::runtime::context::Context;
use crate::engine::runtime::counters::Disposition;
use crate::engine::runtime::operator::{Element, Operator};
use crate::engine::schema::{Due, Message};
use crate::function::{Call, Expiry, Failure, Function, Outcome, Timing};
use crate::model::time::Span;
use crate::storage::Result;

pub(super) struct FunctionOperator {
    /// A removed function may be one that this program can no longer make.
    pub function: Outcome<Rc<dyn Function>>,
    /// It is not built in, so it is held to the limits, and never expires unless told to.
    pub is_user_code: bool,
}

impl FunctionOperator {
    fn run(
        &self,
        context: &mut Context,
        cause: Cause,
        handler: impl FnOnce(&dyn Function, &mut dyn Call) -> Outcome,
        input: impl FnOnce() -> Value,
    ) -> Result<Disposition> {
        let mut transaction = Transaction::begin(context, cause, self.is_user_code);
        let outcome = match &self.function {
            Ok(function) => handler(&**function, &mut transaction),
            Err(Failure(reason)) => Err(Failure(reason.clone())),
        };
        transaction.end(outcome.is_ok())?;
        let Err(Failure(reason)) = outcome else { return Ok(Disposition::Accepted) };
        context.report_failure(reason, &input());
        Ok(Disposition::Failed)
    }
}

impl Operator for FunctionOperator {
    fn on_reading(
        &self,
        context: &mut Context,
        &Element { ref sample, is_revision, .. }: &Element,
    ) -> Result<Disposition> {
        context.note_input();
        if self.function.as_ref().is_ok_and(|function| !function.takes(sample.reading)) {
            return Ok(Disposition::Filtered);
        }
        let handler = |function: &dyn Function, call: &mut dyn Call| match is_revision {
            true => function.on_revision(call, sample),
            false => function.on_reading(call, sample),
        };
        context.is_revising = is_revision;
        self.run(context, Cause::Input(sample.timing), handler, || sample.to_item(None).into())
    }

    fn on_message(&self, context: &mut Context, message: &Message) -> Result<()> {
        context.note_input();
        let cause = Cause::Input(message.timing.unwrap_or(context.timing_now()));
        self.run(
            context,
            cause,
            |function, call| function.on_message(call, &message.from, &message.body),
            || message.body.clone(),
        )
        .map(drop)
    }

    fn on_timer(&self, context: &mut Context, name: &str, due: Due) -> Result<()> {
        let cause = match due.event_time() {
            Some(time) => Cause::EventTimer(Timing {
                time,
                corrected: context.is_corrected(),
                unsynced_period: context.unsynced_period(),
            }),
            None => Cause::Input(context.timing_now()),
        };
        self.run(context, cause, |function, call| function.on_timer(call, name), || json!({ "timer": name })).map(drop)
    }

    fn expires_after(&self, context: &Context) -> Option<Span> {
        context.rule.spec.expire_after.or_else(|| (!self.is_user_code).then(|| context.forget_after()))
    }

    fn on_expire(&self, context: &mut Context, why: Expiry) -> Result<()> {
        let cause = Cause::Input(context.timing_now());
        self.run(context, cause, |function, call| function.on_expire(call, why), || "expiry".into()).map(drop)
    }
}
