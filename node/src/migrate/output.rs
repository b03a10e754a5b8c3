//! A migration's plan, progress and outcome, for people.

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use leveret_migrate::{Count, Outcome, Plan, Watcher};

use crate::terminal::{printable, write_table};

const NAMES_SHOWN: usize = 10;
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub fn write_plan(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    writeln!(out, "From {}\nTo   {}", printable(&plan.source), printable(&plan.target))?;
    for (heading, items) in
        [("Carries over", &plan.carried), ("Changes", &plan.changed), ("Cannot carry over", &plan.left)]
    {
        if !items.is_empty() {
            writeln!(out, "\n{heading}:")?;
        }
        for item in items {
            writeln!(out, "  - {}", printable(&item.text))?;
            for name in item.names.iter().take(NAMES_SHOWN) {
                writeln!(out, "      {}", printable(name))?;
            }
            if item.names.len() > NAMES_SHOWN {
                writeln!(out, "      and {} more", item.names.len() - NAMES_SHOWN)?;
            }
        }
    }
    writeln!(out)
}

pub fn write_outcome(out: &mut dyn Write, Outcome { counts, advice, .. }: &Outcome) -> io::Result<()> {
    let number = |count: Option<u64>| count.map(|it| it.to_string()).unwrap_or_default();
    let held: Vec<_> =
        counts.iter().filter(|it| it.moved > 0 || it.on_source != Some(0) || it.on_target != Some(0)).collect();
    if !held.is_empty() {
        let row = |it: &&Count| {
            [
                it.vhost.clone(),
                it.queue.clone(),
                it.kind.clone(),
                it.moved.to_string(),
                number(it.on_source),
                number(it.on_target),
            ]
        };
        writeln!(out)?;
        write_table(out, ["VHOST", "QUEUE", "TYPE", "MOVED", "SOURCE", "TARGET"], 3, held.iter().map(row))?;
    }
    if !counts.is_empty() {
        let moved: u64 = counts.iter().map(|it| it.moved).sum();
        writeln!(
            out,
            "\nMessages moved or copied: {moved}. Queues that are empty on both sides: {}.",
            counts.len() - held.len()
        )?;
    }
    advice.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))
}

/// A bar on a terminal, and otherwise a line now and then.
pub struct Progress {
    bar: ProgressBar,
    last_line_at: Cell<Instant>,
    should_stop: Arc<AtomicBool>,
}

impl Progress {
    pub fn new(should_stop: Arc<AtomicBool>) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} messages, {eta} left  {wide_msg}");
        let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), last_line_at: Cell::new(Instant::now()), should_stop }
    }
}

impl Watcher for Progress {
    fn step(&self, text: &str) {
        // A closed pipe must not end a migration halfway through a step.
        self.bar.suspend(|| _ = writeln!(io::stdout(), "{}", printable(text)));
    }

    fn expect(&self, messages: u64) {
        self.bar.inc_length(messages);
    }

    fn moved(&self, queue: &str, messages: u64) {
        self.bar.inc(messages);
        let (done, all) = (self.bar.position(), self.bar.length().unwrap_or(0).max(self.bar.position()));
        self.bar.set_length(all);
        self.bar.set_message(printable(queue));
        if self.bar.is_hidden() && self.last_line_at.get().elapsed() >= LINE_INTERVAL {
            self.last_line_at.set(Instant::now());
            self.step(&format!("{done} of {all} messages, now {queue}"));
        }
    }

    fn should_stop(&self) -> bool {
        self.should_stop.load(Ordering::Relaxed)
    }
}
