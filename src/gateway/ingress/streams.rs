//! Takes the reads of serial ports and sockets to the engine, and counts the frames that a pause or a failure tears.

use crate::engine::Input;
use crate::gateway::Gateway;
use crate::model::time::Moment;
use crate::storage::Result;

#[derive(Clone, Copy, Default)]
pub(in crate::gateway) struct StreamState {
    /// Its last byte ended no frame.
    is_mid_frame: bool,
    /// The engine has not seen the start of that frame.
    is_torn: bool,
    /// Bytes were dropped, so the frame that the engine has begun will never be whole.
    has_gap: bool,
}

impl StreamState {
    /// The engine has been rebuilt.
    pub fn tear(&mut self) {
        self.is_torn = self.is_mid_frame;
    }
}

impl Gateway {
    pub(in crate::gateway) fn take_bytes(
        &mut self,
        source: usize,
        peer: &str,
        mut bytes: &[u8],
        now: Moment,
    ) -> Result<()> {
        // A socket is read no further during a pause, so the little that is under way may pass the outbox's limit.
        let can_wait = self.plan.sources.get(source).is_some_and(|plan| plan.transport.has_back_pressure());
        let is_paused = self.fault.is_some() || self.is_full && !can_wait;
        let Some((state, plan)) = self.sources.get_mut(source).zip(self.plan.sources.get(source)) else {
            return Ok(());
        };
        let (stream, framing, mut frames) = (state.streams.entry_ref(peer).or_default(), plan.decoding.framing, 0);
        for &byte in bytes {
            frames += u64::from(framing.is_end(byte) && stream.is_mid_frame);
            stream.is_mid_frame = !framing.is_end(byte);
        }
        let Some(durable) = self.durable.as_mut().filter(|_| !is_paused) else {
            (state.lost, stream.has_gap, stream.is_torn) = (state.lost + frames, true, stream.is_mid_frame);
            return Ok(());
        };
        if std::mem::take(&mut stream.has_gap) {
            durable.input(now, Input::Gap { source, peer })?;
        }
        if stream.is_torn {
            let Some(end) = framing.find_end(bytes) else { return Ok(()) };
            (bytes, frames, state.lost, stream.is_torn) =
                (&bytes[end..], frames.saturating_sub(1), state.lost + 1, false);
        }
        state.unsaved += frames;
        durable.input(now, Input::Bytes { source, peer, bytes })?;
        self.commit_if_heavy()
    }

    pub(in crate::gateway) fn end_stream(&mut self, source: usize, peer: &str, now: Moment) -> Result<()> {
        let Some(state) = self.sources.get_mut(source) else { return Ok(()) };
        let Some(stream) = state.streams.remove(peer) else { return Ok(()) };
        state.lost += u64::from(stream.is_torn);
        if stream.has_gap {
            self.tell(now, Input::Gap { source, peer })?;
        }
        self.tell(now, Input::HangUp { source, peer })
    }
}
