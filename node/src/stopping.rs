//! What the main thread does while the node runs: it waits for a reason to stop, and then for the shards.

use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use leveret_server::Node;
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;

use crate::supervisor::{self, State};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// Wrappers such as `timeout` signal both the process and its group, which is one request.
const SIGNAL_ECHO: Duration = Duration::from_secs(1);

pub enum Event {
    Signal,
    StopRequested,
    DepartureRecorded,
    ShardEnded(anyhow::Result<()>),
}

pub enum Afterwards {
    Exit,
    Restart,
}

pub fn forward(mut signals: Signals, events: &Sender<Event>) {
    // RabbitMQ ignores SIGHUP too, which log rotation scripts rely on.
    signals.forever().filter(|signal| *signal != SIGHUP).for_each(|_| _ = events.send(Event::Signal));
}

/// A signal or a request to stop wins over a restart. The departure is then finished at the next start.
pub fn await_stop(node: &Node, events: &Receiver<Event>) -> anyhow::Result<Afterwards> {
    let (mut running, mut signalled_at, mut deadline) = (node.shards(), None::<Instant>, None::<Instant>);
    let mut afterwards = Afterwards::Restart;
    while running > 0 {
        let event = match deadline {
            None => events.recv()?,
            Some(deadline) => {
                events.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok().with_context(|| {
                    format!(
                        "the disk kept the node from stopping cleanly within {STOP_TIMEOUT:?}; nothing that was \
                         confirmed is lost"
                    )
                })?
            }
        };
        match event {
            Event::ShardEnded(outcome) => {
                outcome?;
                running -= 1;
                continue;
            }
            Event::Signal if signalled_at.is_some_and(|first| first.elapsed() > SIGNAL_ECHO) => {
                bail!("stopped at once by a second signal; nothing that was confirmed is lost")
            }
            Event::Signal => _ = signalled_at.get_or_insert_with(Instant::now),
            Event::StopRequested => afterwards = Afterwards::Exit,
            Event::DepartureRecorded => {}
        }
        let will_exit = signalled_at.is_some() || matches!(afterwards, Afterwards::Exit);
        supervisor::notify(if will_exit { State::Stopping } else { State::Restarting });
        deadline.get_or_insert_with(|| {
            tracing::info!("stopping");
            node.stop();
            Instant::now() + STOP_TIMEOUT
        });
    }
    Ok(if signalled_at.is_some() { Afterwards::Exit } else { afterwards })
}
