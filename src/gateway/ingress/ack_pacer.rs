//! How long one sender's acknowledgements may wait.
//!
//! Waiting groups commits, and so saves wear. But a sender whose window of unacknowledged messages is full has
//! stopped, and a broker then drops what its queue can't hold. MQTT doesn't always say how large that window is, so it
//! is learnt: a sender that had gone quiet, and sends again right after its acks, was waiting for them. Each such round
//! of acks is a *sign*.
//!
//! There are two policies:
//!
//! - A device's acks wait less than a second, so a full window shows by itself. The risk is a device whose fixed rate
//!   looks like waiting, so each false alarm raises the number of signs that are needed.
//! - A broker's acks may wait a whole commit interval, so a broker that seems to have stopped is acknowledged early, as
//!   a test. One sign is enough, and each false alarm doubles the quiet that starts the next test.

use crate::model::time::{Mono, Span};

/// A sender was waiting if it was quiet for at least this long before its acks, and for at most this long after them.
const PROMPT: Span = Span(100);
/// Common clients give up after a second, of which the commit and the network need their share.
const DEVICE_WAIT: Span = Span(520);
/// A waiting device with room in its window gets this long to fill the window.
const GATHER: Span = Span(20);
/// A learnt window is tested again after this long, since answering at once would never show it to be wrong.
const TRUSTED_FOR: Span = Span::MINUTE;
/// Mosquitto's window for MQTT 3.1.1.
const DEFAULT_BROKER_WINDOW: usize = 20;
/// The fewest messages from which a rate is measured.
const MIN_MESSAGES_FOR_RATE: usize = 4;
/// A sender seems to have stopped once it has been quiet for this many of its mean gaps between messages.
const GAPS_UNTIL_STOPPED: i64 = 20;
/// A shorter quiet never counts as a stop, however fast the messages came.
const MIN_STOP: Span = Span(3);
/// This many signs in a row confirm a broker's window.
const SIGNS_TO_CONFIRM: u8 = 5;
/// The most signs in a row that are asked of a device.
const MAX_SIGNS_NEEDED: u8 = 3;

pub(in crate::gateway) struct AckPacer {
    is_broker: bool,
    longest_wait: Span,
    stated_window: Option<usize>,
    learnt_window: Option<LearntWindow>,
    unacknowledged: usize,
    /// When the oldest unsent reply became owed. `Mono::MAX` if no reply is owed.
    owed_since: Mono,
    last_message: Mono,
    /// The latest round of acks, until the next message shows whether the sender was waiting for it.
    last_round: Option<AckRound>,
    /// How many rounds in a row the sender seemed to wait for.
    signs: u8,

    // Only the broker policy uses these three fields.
    /// The most messages that were ever unacknowledged. The window is no smaller.
    peak: usize,
    /// How long a broker must be quiet to be suspected of waiting. The time doubles with each false alarm.
    suspect_after: Span,
    /// While `peak` is exactly this size, a false alarm doesn't lengthen `suspect_after`.
    likely_window: Option<usize>,

    // Only the device policy uses this field.
    /// A device that reports at a fixed rate can seem to wait, by chance. Each time it does, more signs are needed.
    signs_needed: u8,
}

#[derive(Clone, Copy)]
struct LearntWindow {
    size: usize,
    trusted_until: Mono,
}

/// The acks that one commit released.
#[derive(Clone, Copy)]
struct AckRound {
    sent_at: Mono,
    messages: usize,
    /// The time from the last message to the start of the commit.
    quiet_before: Span,
    /// Whether that quiet was far longer than the gaps between the messages.
    had_stopped: bool,
}

impl AckPacer {
    pub fn new(is_broker: bool, stated_window: Option<usize>, commit_interval: Span) -> AckPacer {
        AckPacer {
            is_broker,
            longest_wait: AckPacer::longest_wait(is_broker, commit_interval),
            stated_window,
            learnt_window: None,
            unacknowledged: 0,
            owed_since: Mono::MAX,
            last_message: Mono::MIN,
            last_round: None,
            signs: 0,
            peak: 0,
            suspect_after: PROMPT,
            likely_window: if stated_window.is_none() { Some(DEFAULT_BROKER_WINDOW) } else { None },
            signs_needed: 1,
        }
    }

    fn longest_wait(is_broker: bool, commit_interval: Span) -> Span {
        if is_broker { commit_interval } else { commit_interval.min(DEVICE_WAIT) }
    }

    pub fn set_interval(&mut self, commit_interval: Span) {
        self.longest_wait = AckPacer::longest_wait(self.is_broker, commit_interval);
    }

    /// The size of the window, if the window is full.
    pub fn full_window(&self) -> Option<usize> {
        if let Some(window) = self.learnt_window
            && self.unacknowledged >= window.size
        {
            return Some(window.size);
        }
        self.stated_window.filter(|size| self.unacknowledged >= *size)
    }

    /// Notes that a reply is owed, without counting it towards the window.
    pub fn owe(&mut self, now: Mono) {
        self.owed_since = self.owed_since.min(now);
    }

    /// Notes a message that needs an ack.
    pub fn message(&mut self, now: Mono) {
        self.judge_last_round(now);
        self.owe(now);
        self.unacknowledged += 1;
        if self.is_broker {
            self.raise_peak(now);
        }
        self.last_message = now;
        self.revise_learnt_window(now);
    }

    /// Decides, at the first message after a round of acks, whether the sender was waiting for those acks.
    fn judge_last_round(&mut self, now: Mono) {
        let Some(round) = self.last_round.take() else { return };
        if self.is_broker {
            self.judge_broker_round(round, now);
        } else {
            self.judge_device_round(round, now);
        }
    }

    fn judge_device_round(&mut self, round: AckRound, now: Mono) {
        if now - round.sent_at > PROMPT {
            self.note_device_not_waiting();
            return;
        }
        if self.learnt_window.is_some() {
            // These acks were hurried, so no quiet is expected before them.
            self.count_sign();
            return;
        }
        if round.quiet_before < PROMPT {
            self.note_device_not_waiting();
            return;
        }
        self.count_sign();
        if self.signs >= self.signs_needed {
            self.learn_window(round, now);
        }
    }

    fn note_device_not_waiting(&mut self) {
        // A window that no later sign has confirmed was learnt by chance.
        if self.learnt_window.is_some() && self.signs <= self.signs_needed {
            self.signs_needed = (self.signs_needed + 1).min(MAX_SIGNS_NEEDED);
        }
        self.forget_window();
    }

    fn judge_broker_round(&mut self, round: AckRound, now: Mono) {
        if now - round.sent_at > PROMPT {
            self.note_broker_not_waiting(round);
            return;
        }
        if let Some(window) = self.learnt_window {
            self.count_sign();
            if self.signs >= SIGNS_TO_CONFIRM {
                self.likely_window = Some(window.size);
                self.suspect_after = PROMPT;
            }
            return;
        }
        if !self.was_broker_stalled(round) {
            self.note_broker_not_waiting(round);
            return;
        }
        self.count_sign();
        self.learn_window(round, now);
    }

    /// Whether the broker had stopped sending before this round of acks.
    fn was_broker_stalled(&self, round: AckRound) -> bool {
        if round.quiet_before < PROMPT {
            return false;
        }
        if round.messages < MIN_MESSAGES_FOR_RATE {
            // There is no rate to compare the quiet with.
            return round.messages == self.peak;
        }
        // A busy broker is always prompt, so a short lull shows nothing, even at the peak.
        round.had_stopped
    }

    fn note_broker_not_waiting(&mut self, round: AckRound) {
        self.forget_window();
        if self.likely_window == Some(self.peak) {
            return;
        }
        let is_false_alarm = round.messages == self.peak || round.had_stopped;
        if is_false_alarm {
            self.suspect_after = (self.suspect_after * 2).min(self.longest_wait);
        }
    }

    fn count_sign(&mut self) {
        self.signs = self.signs.saturating_add(1);
    }

    fn learn_window(&mut self, round: AckRound, now: Mono) {
        self.learnt_window = Some(LearntWindow { size: round.messages, trusted_until: now + TRUSTED_FOR });
    }

    fn forget_window(&mut self) {
        self.learnt_window = None;
        self.signs = 0;
    }

    /// A broker that passes its peak in a burst may be about to fill its window, so earlier false alarms are forgotten.
    fn raise_peak(&mut self, now: Mono) {
        if self.unacknowledged <= self.peak {
            return;
        }
        self.peak = self.unacknowledged;
        if now - self.last_message < PROMPT {
            self.suspect_after = PROMPT;
        }
    }

    /// Drops or widens a learnt window that has expired, or that the sender has exceeded.
    fn revise_learnt_window(&mut self, now: Mono) {
        let Some(window) = &mut self.learnt_window else { return };
        if now > window.trusted_until {
            self.learnt_window = None;
            return;
        }
        if self.unacknowledged <= window.size {
            return;
        }
        if self.is_broker {
            // A broker may count its window in bytes, so the number of messages that fit can vary.
            window.size = self.unacknowledged;
        } else {
            self.learnt_window = None;
        }
    }

    /// When the quiet will be far longer than the mean gap between the unacknowledged messages, if they have a rate.
    fn seems_stopped_at(&self) -> Option<Mono> {
        if self.unacknowledged < MIN_MESSAGES_FOR_RATE {
            return None;
        }
        let gaps = i64::try_from(self.unacknowledged).ok()? - 1;
        let quiet = (self.last_message - self.owed_since) * GAPS_UNTIL_STOPPED / gaps;
        Some(self.last_message + quiet.max(MIN_STOP))
    }

    /// Notes that a commit, which ran from `began` to `now`, has released every reply.
    pub fn answered(&mut self, began: Mono, now: Mono) {
        if self.unacknowledged > 0 {
            self.last_round = Some(AckRound {
                sent_at: now,
                messages: self.unacknowledged,
                quiet_before: began - self.last_message,
                had_stopped: self.seems_stopped_at().is_some_and(|stopped_at| stopped_at <= began),
            });
        } else if let Some(round) = &mut self.last_round {
            // With QoS 2, the sender may go on only after this second reply.
            round.sent_at = now;
        }
        self.unacknowledged = 0;
        self.owed_since = Mono::MAX;
    }

    /// When the commit that releases the replies is due.
    pub fn deadline(&self) -> Mono {
        let at_once = self.owed_since;
        let latest = self.owed_since + self.longest_wait;
        if self.full_window().is_some() {
            return at_once;
        }
        if self.unacknowledged == 0 {
            // At most the second step of QoS 2 is owed. A sender that waits for its acks waits for that step too.
            return if self.learnt_window.is_some() { at_once } else { latest };
        }
        let early = if self.is_broker { self.early_broker_deadline() } else { self.early_device_deadline() };
        early.map_or(latest, |early| early.min(latest))
    }

    /// When to acknowledge a device that is known to wait, though its window has room.
    fn early_device_deadline(&self) -> Option<Mono> {
        if self.learnt_window.is_some() { Some(self.owed_since + GATHER) } else { None }
    }

    /// When a broker that sends nothing more will be suspected of waiting.
    fn early_broker_deadline(&self) -> Option<Mono> {
        if let Some(window) = self.learnt_window
            && self.unacknowledged >= window.size / 4
        {
            // A window that is counted in bytes can be full with fewer messages.
            return Some(self.seems_stopped_at().unwrap_or(self.last_message + PROMPT));
        }
        let suspected_at = self.last_message + self.suspect_after;
        if self.unacknowledged == self.peak {
            return Some(suspected_at);
        }
        // Below the peak, the quiet must also be long for the broker's rate.
        let stopped_at = self.seems_stopped_at()?;
        Some(stopped_at.max(suspected_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a sender that has a message every `period` ms and at most `window` unacknowledged, for two minutes.
    /// Returns the commits of the second minute, and the longest queue that it built up.
    fn play(pacer: AckPacer, period: i64, window: usize) -> (usize, i64) {
        play_varying(pacer, |now| now / period + 1, |_| window)
    }

    /// `offered` gives the number of messages up to a time, and `window` the window's size after a number of commits.
    fn play_varying(
        mut pacer: AckPacer,
        offered: impl Fn(i64) -> i64,
        window: impl Fn(usize) -> usize,
    ) -> (usize, i64) {
        let mut sent = 0;
        let mut in_flight = 0;
        let mut commits = 0;
        let mut longest_queue = 0;
        for now in 0..120_000 {
            if now == 60_000 {
                commits = 0;
            }
            let offered = offered(now);
            while sent < offered && in_flight < window(commits) {
                pacer.message(Mono(now));
                sent += 1;
                in_flight += 1;
            }
            longest_queue = longest_queue.max(offered - sent);
            if pacer.deadline() <= Mono(now) {
                pacer.answered(Mono(now), Mono(now));
                in_flight = 0;
                commits += 1;
            }
        }
        (commits, longest_queue)
    }

    fn broker(stated: Option<usize>) -> AckPacer {
        AckPacer::new(true, stated, Span::seconds(5))
    }

    fn device() -> AckPacer {
        AckPacer::new(false, None, Span::seconds(5))
    }

    #[test]
    fn a_broker_with_room_in_its_window_waits_for_the_interval() {
        for period in [1, 10, 150, 1000] {
            let (commits, queue) = play(broker(Some(8192)), period, 8192);
            assert!(commits <= 13 && queue == 0, "every {period} ms: {commits} commits, a queue of {queue}");
        }
    }

    #[test]
    fn a_broker_with_a_small_window_is_kept_up_with() {
        for (stated, window) in [(None, 20), (None, 1), (None, 10), (None, 100), (Some(8192), 32)] {
            let (_, queue) = play(broker(stated), 1, window);
            assert!(queue <= 220, "a window of {window} queued {queue}");
        }
    }

    #[test]
    fn a_broker_that_counts_its_window_in_bytes_is_kept_up_with() {
        let (_, queue) = play_varying(broker(Some(8192)), |now| now, |commits| [40, 25, 31, 18, 55][commits % 5]);
        assert!(queue <= 300, "it queued {queue}");
    }

    #[test]
    fn a_broker_whose_devices_all_report_on_the_second_waits_for_the_interval() {
        let (commits, _) = play_varying(broker(Some(8192)), |now| (now / 1000 + 1) * 100, |_| 8192);
        assert!(commits <= 13, "{commits} commits");
    }

    #[test]
    fn a_broker_whose_messages_come_at_random_is_seldom_taken_to_wait() {
        for per_second in [0.5, 3.0, 10.0, 30.0, 200.0] {
            let mut rng = fastrand::Rng::with_seed(1);
            let arrivals: Vec<i64> = (0..120_000).filter(|_| rng.f64() < per_second / 1000.0).collect();
            let offered = |now| arrivals.partition_point(|arrival| *arrival <= now) as i64;
            let (commits, _) = play_varying(broker(Some(8192)), offered, |_| 8192);
            assert!(commits <= 18, "{per_second} a second: {commits} commits");
        }
    }

    #[test]
    fn a_device_that_waits_for_each_ack_gets_it_at_once_after_the_first() {
        let (_, queue) = play(device(), 5, 1);
        assert!(queue <= 170, "it queued {queue}");
    }

    #[test]
    fn a_device_that_never_waits_costs_about_two_commits_a_second() {
        for period in [5, 20, 110, 250, 420, 850, 1000] {
            let (commits, _) = play(device(), period, usize::MAX);
            assert!(commits <= 130, "every {period} ms: {commits} commits");
        }
    }
}
