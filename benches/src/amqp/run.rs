//! A run from start to finish: set up, load, report, clean up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, SystemTime};
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::body::RunId;
use super::client::Uri;
use super::exchange;
use super::lane::Lane;
use super::options::Options;
use super::queues::{self, Declared};
use super::report::{Phases, Report, status_line};
use super::tally::{Clock, Tally};
use super::worker::Worker;
use super::workload::Workload;
use crate::hdr_log::HdrLog;
use crate::interrupt::stop_on_signal;
use crate::output::Output;
use crate::progress::Progress;
use crate::span::Span;

/// How many intervals a worker may run ahead of a stuck terminal before it has to wait.
const MAX_WAITING_TALLIES: usize = 64;

pub fn run(options: &Options) -> Result<()> {
    let ca_file = options.ca_file.as_deref();
    let uri = options.uri.parse_trusting(ca_file).context("--uri")?;
    let consumer_uri = options.consumer_uri.as_ref().map(|uri| uri.parse_trusting(ca_file));
    let consumer_uri = consumer_uri.transpose().context("--consumer-uri")?;
    let workload = Workload::new(options, RunId::new(options.run_id.unwrap_or_else(rand::random)))?;
    let stop = stop_on_signal()?;
    // If this fails, only a run that needs the files will, and that says so.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let mut declared = Declared::default();
    let uris = [&uri, consumer_uri.as_ref().unwrap_or(&uri)];
    let outcome = measure(uris, &workload, &options.output, &mut declared, &stop);
    let names = format!("`{}-*`", workload.queue_prefix);
    if options.keep_queues {
        if declared.created_any() {
            options.output.progress().note(&format!("kept the queues {names}"));
        }
    } else if let Err(error) = queues::delete_created(&uri, &workload, &declared) {
        options.output.progress().note(&format!("warning: could not delete the queues {names}: {error:#}"));
    }
    outcome
}

fn measure(
    [uri, consumer_uri]: [&Uri; 2],
    workload: &Workload,
    output: &Output,
    declared: &mut Declared,
    stop: &AtomicBool,
) -> Result<()> {
    let stopped = || stop.load(Ordering::Relaxed);
    let hdr_log = output.create_hdr_log()?;
    let broker = queues::declare(uri, workload, declared, stopped)?;
    let queues = &declared.queues;
    let bind = workload.exchange.map(|_| Span::of(|| exchange::bind(uri, workload, queues, stopped)));
    let bind = bind.transpose().context("binding the queues")?.map(|((), span)| span);

    let mut lanes: Vec<_> = (0..workload.threads).map(|_| Vec::new()).collect();
    let ((), connect) = Span::of(|| {
        for (queues, thread) in queues.chunks(workload.queues_per_lane().into()).zip((0..lanes.len()).cycle()) {
            ensure!(!stopped(), "interrupted");
            lanes[thread].push(Lane::open(uri, consumer_uri, workload, queues)?);
        }
        Ok(())
    })?;
    let workers = lanes.into_iter().map(Worker::new).collect::<Result<_>>()?;

    let (total, load) =
        drive(workers, stop, |tallies| Span::of(|| follow(tallies, workload, output.progress(), hdr_log)))?;
    let interrupted = stopped();
    output.print(&Report::new(broker, workload, &total, Phases { bind, connect, load }, interrupted))?;
    ensure!(!interrupted, "interrupted");
    Ok(())
}

/// Runs each worker on a thread, and `follow` on this one. A failure of any stops them all.
fn drive<T>(
    workers: Vec<Worker>,
    stop: &AtomicBool,
    follow: impl FnOnce(Vec<Receiver<Tally>>) -> Result<T>,
) -> Result<T> {
    let stop_all = |_: &anyhow::Error| stop.store(true, Ordering::Relaxed);
    let clock = Clock::start();
    thread::scope(|scope| {
        let (threads, tallies): (Vec<_>, Vec<_>) = workers
            .into_iter()
            .map(|worker| {
                let (sender, receiver) = sync_channel(MAX_WAITING_TALLIES);
                (scope.spawn(move || worker.run(clock, stop, sender).inspect_err(stop_all)), receiver)
            })
            .unzip();
        let total = follow(tallies).inspect_err(stop_all)?;
        for thread in threads {
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?;
        }
        Ok(total)
    })
}

/// Shows and logs each interval once every worker has handed it in, and returns the sum of them all.
fn follow(
    workers: Vec<Receiver<Tally>>,
    workload: &Workload,
    mut progress: Progress,
    mut hdr_log: Option<HdrLog>,
) -> Result<Tally> {
    if let Some(log) = &mut hdr_log {
        log.begin(SystemTime::now())?;
    }
    let (mut total, mut was_blocked) = (Tally::default(), false);
    loop {
        let mut tallies = workers.iter().filter_map(|worker| worker.recv().ok());
        let Some(mut interval) = tallies.next() else { return Ok(total) };
        tallies.for_each(|tally| interval.add(&tally));
        let span = Duration::from_nanos(total.end_ns)..Duration::from_nanos(interval.end_ns);

        match &interval.blocked_reason {
            Some(reason) if !was_blocked => progress.note(&format!("the broker blocked publishing: {reason}")),
            None if was_blocked => progress.note("the broker unblocked publishing"),
            _ => {}
        }
        was_blocked = interval.blocked_reason.is_some();
        progress.update(span.end, &status_line(workload, &interval, span.end.saturating_sub(span.start)));
        if let Some(log) = &mut hdr_log {
            log.write("confirm", span.clone(), &interval.confirm_latencies)?;
            log.write("delivery", span, &interval.delivery_latencies)?;
        }
        total.add(&interval);
    }
}
