//! A run from start to finish.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use super::cycle::Client;
use super::options::Options;
use super::report::Report;
use crate::amqp::client::Connection;
use crate::interrupt::stop_on_signal;
use crate::latency::Latencies;
use crate::progress::INTERVAL;
use crate::span::Span;
use crate::units::format_count;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

pub fn run(options: &Options) -> Result<()> {
    let uri = options.uri.parse_trusting(options.ca_file.as_deref()).context("--uri")?;
    let (stop, hdr_log) = (stop_on_signal()?, options.output.create_hdr_log()?);
    let connection = Connection::open(&uri, options.stall_timeout)?;
    let broker = connection.broker(&uri);
    connection.close()?;

    let mut clients = (0..options.clients).map(|_| Client::open(&uri, options)).collect::<Result<Vec<_>>>()?;
    let start = SystemTime::now();
    let (latencies, load) = Span::of(|| drive(&mut clients, options, &stop))?;
    clients.into_iter().try_for_each(Client::close)?;

    if let Some(mut log) = hdr_log {
        log.begin(start)?;
        log.write("cycle", Duration::ZERO..Duration::from_secs_f64(load.seconds), &latencies)?;
    }
    let interrupted = stop.load(Relaxed);
    options.output.print(&Report::new(broker, options, &latencies, load, interrupted))?;
    ensure!(!interrupted, "interrupted");
    Ok(())
}

/// Runs each client on a thread, and shows progress on this one. A failure of any stops them all.
fn drive(clients: &mut [Client], options: &Options, stop: &AtomicBool) -> Result<Latencies> {
    let duration = options.duration.unwrap_or(if options.cycles.is_some() { Duration::MAX } else { DEFAULT_DURATION });
    let (run, begun, start) = (rand::random(), AtomicU64::new(0), Instant::now());
    let repeat = |client: &mut Client| {
        let mut latencies = Latencies::default();
        loop {
            let (number, cycle_start) = (begun.fetch_add(1, Relaxed), Instant::now());
            if stop.load(Relaxed) || cycle_start - start >= duration || options.cycles.is_some_and(|all| number >= all)
            {
                return anyhow::Ok(latencies);
            }
            client.cycle(run, number).inspect_err(|_| stop.store(true, Relaxed))?;
            latencies.record_ns(cycle_start.elapsed().as_nanos() as u64);
        }
    };
    thread::scope(|scope| {
        let (sender, outcomes) = channel();
        for client in clients {
            let (sender, repeat) = (sender.clone(), &repeat);
            scope.spawn(move || _ = sender.send(repeat(client)));
        }
        drop(sender);
        let (mut all, mut progress) = (Latencies::default(), options.output.progress());
        loop {
            match outcomes.recv_timeout(INTERVAL) {
                Ok(latencies) => all.add(&latencies?),
                Err(RecvTimeoutError::Timeout) => {
                    progress.update(start.elapsed(), &format!("{} cycles", format_count(begun.load(Relaxed))));
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(all),
            }
        }
    })
}
