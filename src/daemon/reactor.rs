//! Keeps the sources and sinks running while the gateway waits for the disk.
//!
//! The gateway and the tasks take turns on one thread, since passing each message between threads would cost more than
//! processing it. But the gateway's turn can be long: a card may stall for seconds. So a second thread stands by, and
//! runs the tasks whenever a turn goes on for more than a moment. Ports are then still read, and what they bring is
//! stamped in time.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::Notify;

/// How often the second thread looks at the first. It takes over within two such periods.
const LOOK_EVERY: Duration = Duration::from_millis(25);

/// Wakes the gateway's future.
#[derive(Default)]
struct Signal {
    is_raised: AtomicBool,
    notify: Notify,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_raised.swap(true, SeqCst) {
            self.notify.notify_one();
        }
    }
}

struct Shared {
    runtime: Runtime,
    /// Rises when a turn of the gateway begins and when it ends, so it is odd during a turn.
    turns: AtomicU64,
    /// The second thread runs the tasks, and wants to hear when the turn ends.
    is_standing_in: AtomicBool,
    turn_ended: Notify,
    /// The second thread sleeps until the next turn begins.
    is_asleep: AtomicBool,
    is_over: AtomicBool,
}

impl Shared {
    fn stand_by(&self) {
        let mut seen = 0;
        while !self.is_over.load(SeqCst) {
            thread::sleep(LOOK_EVERY);
            let turns = self.turns.load(SeqCst);
            if std::mem::replace(&mut seen, turns) != turns {
                continue;
            }
            let flag = if turns % 2 == 1 { &self.is_standing_in } else { &self.is_asleep };
            flag.store(true, SeqCst);
            while self.turns.load(SeqCst) == turns && !self.is_over.load(SeqCst) {
                if turns % 2 == 1 { self.runtime.block_on(self.turn_ended.notified()) } else { thread::park() }
            }
            flag.store(false, SeqCst);
            seen = self.turns.load(SeqCst);
        }
    }
}

fn take_turns<T>(shared: &Shared, standby: &JoinHandle<()>, gateway: impl Future<Output = T>) -> T {
    let signal = Arc::<Signal>::default();
    let waker = Waker::from(signal.clone());
    let mut gateway = pin!(gateway);
    let _context = shared.runtime.enter();
    loop {
        shared.turns.fetch_add(1, SeqCst);
        if shared.is_asleep.load(SeqCst) {
            standby.thread().unpark();
        }
        signal.is_raised.store(false, SeqCst);
        let outcome = gateway.as_mut().poll(&mut Context::from_waker(&waker));
        shared.turns.fetch_add(1, SeqCst);
        if shared.is_standing_in.load(SeqCst) {
            shared.turn_ended.notify_one();
        }
        if let Poll::Ready(output) = outcome {
            return output;
        }
        shared.runtime.block_on(async {
            // A gateway that has yielded wants the tasks to have a turn.
            if signal.is_raised.load(SeqCst) {
                tokio::task::yield_now().await;
            }
            while !signal.is_raised.load(SeqCst) {
                signal.notify.notified().await;
            }
        });
    }
}

/// Runs `gateway` to its end, together with the tasks that it spawns. Tasks that are stuck in a system call get
/// `patience` to end.
pub(super) fn run<T>(gateway: impl Future<Output = T>, patience: Duration) -> io::Result<T> {
    let shared = Arc::new(Shared {
        runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        turns: AtomicU64::new(0),
        is_standing_in: AtomicBool::new(false),
        turn_ended: Notify::new(),
        is_asleep: AtomicBool::new(false),
        is_over: AtomicBool::new(false),
    });
    let standby = {
        let shared = shared.clone();
        thread::Builder::new().name("standby".into()).spawn(move || shared.stand_by())?
    };
    let output = take_turns(&shared, &standby, gateway);
    shared.is_over.store(true, SeqCst);
    standby.thread().unpark();
    _ = standby.join();
    if let Some(shared) = Arc::into_inner(shared) {
        shared.runtime.shutdown_timeout(patience);
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_run_while_the_gateway_blocks() {
        let answers = run(
            async {
                let mut answers = Vec::new();
                for round in 0..3 {
                    let (sender, answer) = std::sync::mpsc::channel();
                    tokio::spawn(async move {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                        sender.send(round)
                    });
                    answers.push(answer.recv_timeout(Duration::from_secs(60)));
                    // Long enough for the second thread to fall asleep.
                    tokio::time::sleep(LOOK_EVERY * 4).await;
                }
                answers
            },
            Duration::ZERO,
        );
        assert_eq!(answers.unwrap(), [Ok(0), Ok(1), Ok(2)]);
    }
}
