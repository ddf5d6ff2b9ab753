//! How long one sender's acknowledgements may wait.
//!
//! Waiting groups commits, and so saves wear. But a sender whose window of unacknowledged messages is full has
//! stopped, and a broker then drops what its queue can't hold. MQTT doesn't say how large that window is, so it is
//! learnt: a sender that had gone quiet, and sends again right after its acks, was waiting for them.

use crate::model::time::{Mono, Span};

/// So long a quiet before the acks, and so short a one after them, show a sender that was waiting.
const PROMPT: Span = Span(100);
/// A device is answered within a second, commit included.
const DEVICE_WAIT: Span = Span(800);
/// A waiting sender with room in its window gets this long to fill it.
const GATHER: Span = Span(20);
/// A learnt window is tested again after this, since answering at once would never show it to be wrong.
const TRUSTED_FOR: Span = Span::MINUTE;
/// Mosquitto's window for MQTT 3.1.1.
const USUAL_BROKER_WINDOW: usize = 20;
/// So many messages have a rate.
const MEASURABLE: usize = 4;
/// So many signs in a row are no accident.
const CERTAIN: u8 = 5;

pub(in crate::gateway) struct AckPacer {
    is_broker: bool,
    longest_wait: Span,
    stated_window: Option<usize>,
    /// The size of the window, and until when that is believed.
    learnt: Option<(usize, Mono)>,
    /// The most that were ever unacknowledged. The window is no smaller.
    most: usize,
    /// How much quiet at `most` makes a broker a suspect. It doubles with each false alarm.
    suspect_after: Span,
    /// A broker that stops at just this many is always suspected at once.
    likely_window: Option<usize>,
    unacknowledged: usize,
    first: Mono,
    last: Mono,
    answered: Option<AckRound>,
    signs: u8,
    /// A device that reports at a fixed rate can look as if it waits, by chance. Each time it does, more signs are needed.
    signs_needed: u8,
}

#[derive(Clone, Copy)]
struct AckRound {
    at: Mono,
    messages: usize,
    quiet_before: Span,
    had_stopped: bool,
}

impl AckPacer {
    fn longest_wait(is_broker: bool, commit_interval: Span) -> Span {
        if is_broker { commit_interval } else { commit_interval.min(DEVICE_WAIT) }
    }

    pub fn set_interval(&mut self, commit_interval: Span) {
        self.longest_wait = AckPacer::longest_wait(self.is_broker, commit_interval);
    }

    pub fn new(is_broker: bool, stated_window: Option<usize>, commit_interval: Span) -> AckPacer {
        AckPacer {
            is_broker,
            longest_wait: AckPacer::longest_wait(is_broker, commit_interval),
            stated_window,
            learnt: None,
            most: 0,
            suspect_after: PROMPT,
            likely_window: stated_window.is_none().then_some(USUAL_BROKER_WINDOW),
            unacknowledged: 0,
            first: Mono::MAX,
            last: Mono::MIN,
            answered: None,
            signs: 0,
            signs_needed: 1,
        }
    }

    /// The size of the window, if it is full now.
    pub fn full_window(&self) -> Option<usize> {
        let learnt = self.learnt.map(|(window, _)| window);
        [learnt, self.stated_window].into_iter().flatten().find(|window| self.unacknowledged >= *window)
    }

    /// Something is owed an answer that says nothing about the window.
    pub fn owe(&mut self, now: Mono) {
        self.first = self.first.min(now);
    }

    /// A message came that needs an ack.
    pub fn message(&mut self, now: Mono) {
        if let Some(round) = self.answered.take() {
            self.judge(round, now);
        }
        self.owe(now);
        self.unacknowledged += 1;
        if self.unacknowledged > self.most && now - self.last < PROMPT {
            self.suspect_after = PROMPT;
        }
        (self.most, self.last) = (self.most.max(self.unacknowledged), now);
        // A broker may count its window in bytes. From a device, more than the window holds disproves it.
        self.learnt.take_if(|(window, until)| now > *until || !self.is_broker && self.unacknowledged > *window);
        self.learnt.iter_mut().for_each(|(window, _)| *window = self.unacknowledged.max(*window));
    }

    fn judge(&mut self, round: AckRound, now: Mono) {
        let is_prompt = now - round.at <= PROMPT;
        let may_be_full = !self.is_broker || round.messages == self.most || round.had_stopped;
        // A busy broker is always prompt, so a short lull at its highest count shows nothing.
        let had_stopped = !self.is_broker || round.had_stopped || may_be_full && round.messages < MEASURABLE;
        if is_prompt && let Some((window, _)) = self.learnt {
            self.signs = self.signs.saturating_add(1);
            if self.signs >= CERTAIN {
                (self.likely_window, self.suspect_after) = (Some(window), PROMPT);
            }
        } else if is_prompt && had_stopped && round.quiet_before >= PROMPT {
            self.signs = self.signs.saturating_add(1);
            self.learnt = (self.signs >= self.signs_needed).then_some((round.messages, now + TRUSTED_FOR));
        } else {
            if self.learnt.take().is_some() && !self.is_broker && self.signs <= self.signs_needed {
                self.signs_needed = (self.signs_needed + 1).min(3);
            }
            if may_be_full && self.likely_window != Some(self.most) {
                self.suspect_after = (self.suspect_after * 2).min(self.longest_wait);
            }
            self.signs = 0;
        }
    }

    /// When the quiet will be far longer than any gap between these messages.
    fn seems_stopped_at(&self) -> Option<Mono> {
        let gaps = i64::try_from(self.unacknowledged).ok().filter(|_| self.unacknowledged >= MEASURABLE)? - 1;
        Some(self.last + ((self.last - self.first) * 20 / gaps).max(Span(3)))
    }

    /// Everything has been acknowledged.
    pub fn answered(&mut self, began: Mono, now: Mono) {
        if self.unacknowledged > 0 {
            self.answered = Some(AckRound {
                at: now,
                messages: self.unacknowledged,
                quiet_before: began - self.last,
                had_stopped: self.seems_stopped_at().is_some_and(|at| at <= began),
            });
        } else if let Some(round) = &mut self.answered {
            // The second step of QoS 2: only now may the sender go on.
            round.at = now;
        }
        (self.unacknowledged, self.first) = (0, Mono::MAX);
    }

    /// When the commit that releases the answers is due.
    pub fn deadline(&self) -> Mono {
        let latest = self.first + self.longest_wait;
        match self.learnt {
            _ if self.full_window().is_some() => self.first,
            Some(_) if self.unacknowledged == 0 => self.first,
            Some(_) if !self.is_broker => latest.min(self.first + GATHER),
            _ if !self.is_broker || self.unacknowledged == 0 => latest,
            Some((window, _)) if self.unacknowledged >= window / 4 => {
                latest.min(self.seems_stopped_at().unwrap_or(self.last + PROMPT))
            }
            _ if self.unacknowledged == self.most => latest.min(self.last + self.suspect_after),
            _ => self.seems_stopped_at().map_or(latest, |at| latest.min(at.max(self.last + self.suspect_after))),
        }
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

    /// `offered` gives the messages so far at a time, and `window` its size after so many commits.
    fn play_varying(
        mut pacer: AckPacer,
        offered: impl Fn(i64) -> i64,
        window: impl Fn(usize) -> usize,
    ) -> (usize, i64) {
        let (mut sent, mut in_flight, mut commits, mut longest_queue) = (0, 0, 0, 0);
        for now in 0..120_000 {
            commits *= usize::from(now != 60_000);
            let offered = offered(now);
            while sent < offered && in_flight < window(commits) {
                pacer.message(Mono(now));
                (sent, in_flight) = (sent + 1, in_flight + 1);
            }
            longest_queue = longest_queue.max(offered - sent);
            if pacer.deadline() <= Mono(now) {
                pacer.answered(Mono(now), Mono(now));
                (in_flight, commits) = (0, commits + 1);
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
            let mut chance = fastrand::Rng::with_seed(1);
            let arrivals: Vec<i64> = (0..120_000).filter(|_| chance.f64() < per_second / 1000.0).collect();
            let offered = |now| arrivals.partition_point(|at| *at <= now) as i64;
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
    fn a_device_that_never_waits_costs_about_a_commit_a_second() {
        for period in [5, 20, 110, 250, 420, 850, 1000] {
            let (commits, _) = play(device(), period, usize::MAX);
            assert!(commits <= 90, "every {period} ms: {commits} commits");
        }
    }
}
