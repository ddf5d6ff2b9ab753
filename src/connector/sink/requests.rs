//! The link of a protocol that has one request under way at a time.

use std::pin::Pin;
use std::sync::Arc;

use super::driver::{Answer, Failure, Link, MessageId, Sent, Signal, Terms, Unsent};
use super::transport::Exchange;
use crate::gateway::OutboundRecord;
use crate::model::time::Span;

pub(super) trait Protocol: Send + Sync + 'static {
    /// An open connection. It is dropped after a failure.
    type Session: Send;
    type Request: Send;

    fn connect(&self) -> impl Future<Output = Result<(Self::Session, Terms), Failure>> + Send;

    fn go_together(&self, _one: &OutboundRecord, _other: &OutboundRecord) -> bool {
        true
    }

    /// The request and about its size, unless there is nothing to say. The error says why the records can never be
    /// sent.
    fn compose(&self, records: &[&OutboundRecord]) -> Result<Option<(Self::Request, usize)>, String>;

    /// The request may take `extra` longer than the protocol's timeout.
    fn send(
        &self,
        session: &mut Self::Session,
        request: Self::Request,
        extra: Span,
    ) -> impl Future<Output = Result<Answer, Failure>> + Send;
}

type Work<S> = Pin<Box<dyn Future<Output = Result<(S, Signal), Failure>> + Send>>;

pub(super) struct OneAtATime<P: Protocol> {
    protocol: Arc<P>,
    /// Absent while `work` has it, and after a failure.
    session: Option<P::Session>,
    /// The request that starts next, and its extra time.
    next: Option<(MessageId, P::Request, Span)>,
    work: Option<Work<P::Session>>,
}

impl<P: Protocol> OneAtATime<P> {
    pub fn new(protocol: P) -> OneAtATime<P> {
        OneAtATime { protocol: protocol.into(), session: None, next: None, work: None }
    }
}

impl<P: Protocol> Link for OneAtATime<P> {
    fn connect(&mut self) {
        let protocol = self.protocol.clone();
        self.work = Some(Box::pin(async move {
            let (session, terms) = protocol.connect().await?;
            Ok((session, Signal::Connected(terms)))
        }));
    }

    fn hang_up(&mut self) {
        self.session = None;
        self.next = None;
        self.work = None;
    }

    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool {
        self.protocol.go_together(one, other)
    }

    fn send(&mut self, id: MessageId, records: &[&OutboundRecord], max_bytes: usize) -> Result<Sent, Unsent> {
        let Some((request, bytes)) = self.protocol.compose(records).map_err(Unsent::Impossible)? else {
            return Ok(Sent { bytes: 0, packets: 0 });
        };
        if bytes > max_bytes {
            return Err(Unsent::TooLarge { bytes, max_bytes });
        }
        self.next = Some((id, request, Span::ZERO));
        Ok(Sent { bytes, packets: 1 })
    }

    fn allow(&mut self, extra: Span) {
        if let Some((.., allowed)) = &mut self.next {
            *allowed = *allowed + extra;
        }
    }
}

impl<P: Protocol> Exchange for OneAtATime<P> {
    const MAX_WAIT: Span = Span::seconds(30);

    async fn exchange(&mut self, signals: &mut Vec<Signal>) {
        if let Some((id, request, extra)) = self.next.take()
            && let Some(mut session) = self.session.take()
        {
            let protocol = self.protocol.clone();
            self.work = Some(Box::pin(async move {
                let answer = protocol.send(&mut session, request, extra).await?;
                Ok((session, Signal::Answer(id, answer)))
            }));
        }
        let Some(work) = &mut self.work else { return std::future::pending().await };
        let outcome = work.await;
        self.work = None;
        signals.push(match outcome {
            Ok((session, signal)) => {
                self.session = Some(session);
                signal
            }
            Err(failure) => Signal::Failed(failure),
        });
    }
}
