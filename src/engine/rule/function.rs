//! Runs a [`Function`] as a rule. A call that fails is undone and reported.

use std::rc::Rc;

use serde_json::{Value, json};

use super::transaction::{Cause, Transaction};
use crate::engine::runtime::context::Context;
use crate::engine::runtime::counters::Disposition;
use crate::engine::runtime::operator::{Element, Operator};
use crate::engine::schema::{Due, Message};
use crate::function::{Call, Expiry, Failure, Function, Outcome, Timing};
use crate::model::reading::Reading;
use crate::model::time::Span;
use crate::storage::Result;

pub(super) struct FunctionOperator {
    /// An error if the function can't be made, as can happen with a removed rule's function.
    pub function: Outcome<Rc<dyn Function>>,
    /// The function is not built in, so the limits apply to it, and it expires only if `expire_after` is set.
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
        let disposition = transaction.disposition;
        transaction.end(outcome.is_ok())?;
        let Err(Failure(reason)) = outcome else { return Ok(disposition) };
        context.report_failure(reason, &input());
        Ok(Disposition::Failed)
    }
}

impl Operator for FunctionOperator {
    fn on_reading(
        &self,
        context: &mut Context,
        &Element { ref sample, is_revision, device_watermark, .. }: &Element,
    ) -> Result<Disposition> {
        let is_taken = self.takes(sample.reading);
        context.note_use(is_taken);
        context.note_input();
        if !is_taken {
            return Ok(Disposition::Filtered);
        }
        let handler = |function: &dyn Function, call: &mut dyn Call| {
            if is_revision { function.on_revision(call, sample) } else { function.on_reading(call, sample) }
        };
        if is_revision && self.function.as_ref().is_ok_and(|function| function.misses_revisions()) {
            context.notice("missed_revision", || {
                "a window was revised, and the script has seen only its earlier figures. To give it the new ones too, add \
                 `fn on_revision(window)`"
                    .into()
            });
        }
        context.is_revising = is_revision;
        let disposition = self.run(context, Cause::Input(sample.timing), handler, || sample.to_item(None).into())?;
        if disposition == Disposition::Late {
            context.count_late();
            // Disorder within `out_of_order` is ordinary.
            if sample.time() <= device_watermark {
                context.notice("missed_backlog", || {
                    format!(
                        "{:?} sent readings behind newer ones. This function acts only on the present, so its records, and any \
                         window that takes them, lack those readings. A window on the source itself takes them",
                        sample.reading.device
                    )
                });
            }
        }
        Ok(disposition)
    }

    fn on_message(&self, context: &mut Context, message: &Message) -> Result<()> {
        context.note_input();
        context.note_state();
        let cause = Cause::Input(message.timing.unwrap_or(context.timing_now()));
        let handler =
            |function: &dyn Function, call: &mut dyn Call| function.on_message(call, &message.from, &message.body);
        self.run(context, cause, handler, || message.body.clone()).map(drop)
    }

    fn takes(&self, reading: &Reading) -> bool {
        self.function.as_ref().map_or(true, |function| function.takes(reading))
    }

    fn on_passed_over(&self, context: &mut Context, Element { sample, .. }: &Element) -> Result<()> {
        let handler = |function: &dyn Function, call: &mut dyn Call| function.on_passed_over(call, sample);
        self.run(context, Cause::Input(sample.timing), handler, || sample.to_item(None).into()).map(drop)
    }

    fn on_reconfigured(&self, context: &mut Context) -> Result<()> {
        let cause = Cause::Input(context.timing_now());
        self.run(context, cause, |function, call| function.on_reconfigured(call), || "new settings".into()).map(drop)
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
        match context.rule.spec.expire_after {
            Some(after) => Some(after),
            None if self.is_user_code => None,
            None => Some(context.forget_after()),
        }
    }

    fn on_expire(&self, context: &mut Context, why: Expiry) -> Result<()> {
        let cause = Cause::Input(context.timing_now());
        self.run(context, cause, |function, call| function.on_expire(call, why), || "expiry".into()).map(drop)
    }
}
