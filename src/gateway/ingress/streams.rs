//! Takes the reads of serial ports and sockets to the engine, and counts the frames that a pause or a failure tears.

use std::convert::Infallible;

use crate::decode::{Decoding, Frame, Framer};
use crate::engine::Input;
use crate::gateway::Gateway;
use crate::model::time::Moment;
use crate::storage::Result;

#[derive(Clone, Default)]
pub(in crate::gateway) struct StreamState {
    /// The stream's last byte did not end a frame.
    is_mid_frame: bool,
    /// The engine has not seen the start of the current frame.
    is_torn: bool,
    /// Bytes were dropped, so the frame that the engine has begun will never be whole.
    has_gap: bool,
    /// Counts the frames of a stream that finds its next frame by itself after a gap.
    framer: Option<Box<Framer>>,
}

impl StreamState {
    /// How many frames these bytes complete.
    fn count_frames(&mut self, decoding: &Decoding, bytes: &[u8]) -> u64 {
        let mut frames = 0;
        if let Some([one, other]) = decoding.framing.last_bytes() {
            for &byte in bytes {
                let is_end = byte == one || byte == other;
                frames += u64::from(is_end && self.is_mid_frame);
                self.is_mid_frame = !is_end;
            }
            return frames;
        }
        let framer =
            self.framer.get_or_insert_with(|| Framer::new(decoding.framing.clone(), decoding.max_payload).into());
        let Ok(()) = framer.feed::<Infallible>(bytes, |frame| {
            frames += u64::from(matches!(frame, Frame::Whole(_)));
            Ok(())
        });
        frames
    }

    /// Notes that the engine is being rebuilt, and so loses the start of the current frame.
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
        // A socket is not read during a pause, so the few bytes that are under way may exceed the outbox's limit.
        let can_wait = self.plan.sources.get(source).is_some_and(|plan| plan.transport.has_back_pressure());
        let is_paused = if can_wait { self.fault.is_some() } else { self.must_drop_input() };
        let Some((state, plan)) = self.sources.get_mut(source).zip(self.plan.sources.get(source)) else {
            return Ok(());
        };
        let stream = state.streams.entry_ref(peer).or_default();
        let mut frames = stream.count_frames(&plan.decoding, bytes);
        let Some(durable) = self.durable.as_mut().filter(|_| !is_paused) else {
            state.lost += frames;
            stream.has_gap = true;
            stream.is_torn = stream.is_mid_frame;
            return Ok(());
        };
        if std::mem::take(&mut stream.has_gap) {
            durable.input(now, Input::Gap { source, peer })?;
        }
        if stream.is_torn {
            let Some(end) = plan.decoding.framing.find_end(bytes) else { return Ok(()) };
            // The rest of the torn frame is skipped.
            bytes = &bytes[end + 1..];
            frames = frames.saturating_sub(1);
            state.lost += 1;
            stream.is_torn = false;
        }
        state.unsaved += frames;
        durable.input(now, Input::Bytes { source, peer, bytes })?;
        self.commit_if_heavy()
    }

    pub(in crate::gateway) fn end_stream(&mut self, source: usize, peer: &str, now: Moment) -> Result<()> {
        let Some(state) = self.sources.get_mut(source) else { return Ok(()) };
        let Some(stream) = state.streams.remove(peer) else { return Ok(()) };
        if stream.is_torn {
            state.lost += 1;
        }
        if stream.has_gap {
            self.tell(now, Input::Gap { source, peer })?;
        }
        self.tell(now, Input::HangUp { source, peer })
    }
}
