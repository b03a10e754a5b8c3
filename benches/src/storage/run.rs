//! A run from start to finish: the engine's cases, then the raw disk, then the report.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::{panic, thread};

use anyhow::{Context, Result};
use leveret_engine::{GroupOptions, Replication, Store, uring};

use super::case::Case;
use super::logs::Logs;
use super::meter::{Meter, Tally};
use super::options::Options;
use super::raw::{self, RawResult};
use super::report::{CaseResult, Report};
use super::scratch::Scratch;
use super::store;
use crate::interrupt::stop_on_signal;

/// The store's reserve, and a segment that is being copied out of the journal.
const STORE_OVERHEAD_BYTES: u64 = 128 << 20;
const WARM_UP: Case = Case { entry_bytes: 16 << 10, batch_entries: 64, logs: 1 };

pub fn run(options: &Options) -> Result<()> {
    let cases = Case::matrix(options)?;
    uring::probe()?;
    let mut meter = Meter::start(&options.output, options.duration, stop_on_signal()?)?;
    // Twice, because compaction may hold a case's entries in old and new segments at once.
    let needed_bytes =
        options.max_bytes.saturating_mul(2).saturating_add(store::journal_bytes() + STORE_OVERHEAD_BYTES);
    let scratch = Scratch::create(&options.dir, needed_bytes)?;

    let results = on_new_shard(&mut meter, async |meter| {
        if options.raw_only {
            return Ok(Vec::new());
        }
        let work = async |store: &Rc<Store>, folder: &Path| measure_engine(store, folder, &cases, options, meter).await;
        store::with_store(scratch.path(), work).await
    })?;
    let raw = on_new_shard(&mut meter, async |meter| measure_disk(scratch.path(), &cases, options, meter).await)?;

    let report = Report::new(options, meter.elapsed(), results, raw);
    drop((meter, scratch));
    options.output.print(&report)
}

/// A store's background work ends only with its shard, and a thread has one shard in its life.
fn on_new_shard<T: Send>(meter: &mut Meter, work: impl AsyncFnOnce(&Meter) -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let shard = scope.spawn(move || uring::run_shard(None, work(meter))?);
        shard.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

async fn measure_engine(
    store: &Rc<Store>,
    folder: &Path,
    cases: &[Case],
    options: &Options,
    meter: &Meter,
) -> Result<Vec<CaseResult>> {
    let replication =
        if options.raft { Replication::Raft(GroupOptions::alone(store.raft_id())) } else { Replication::Single };
    let mut next_id = 1;
    let mut open = async |case: Case| {
        let ids = next_id..next_id + u64::from(case.logs);
        next_id = ids.end;
        Logs::open(store, case, ids, replication.clone()).await
    };

    // A node that has run for a while has journal files to recycle, and so should the first case.
    let (mut logs, unreported) = (open(WARM_UP).await, Tally::default());
    let phase = meter.begin("warming up".to_owned());
    logs.write(store::journal_bytes().min(options.max_bytes), &phase, &Tally::default(), &unreported).await?;
    logs.erase().await;

    let mut results = Vec::new();
    for (number, &case) in (1..).zip(cases) {
        store::wait_until_clear(folder).await?;
        let mut logs = open(case).await;
        let step = format!("case {number} of {}, {case}", cases.len());
        let [appends, syncs, reads] = std::array::from_fn(|_| Tally::default());

        let phase = meter.begin(format!("{step}: write"));
        logs.write(options.max_bytes, &phase, &appends, &syncs).await?;
        let (elapsed, appending) = (phase.elapsed(), appends.busy());
        let append = phase.conclude(&case.tag("append"), appends, appending)?;
        let sync = phase.conclude(&case.tag("sync"), syncs, elapsed)?;

        let phase = meter.begin(format!("{step}: read"));
        logs.read(&phase, &reads).await?;
        let read = phase.conclude(&case.tag("read"), reads, phase.elapsed())?;

        logs.erase().await;
        results.push(CaseResult { case, append, sync, read });
    }
    store::wait_until_clear(folder).await?;
    Ok(results)
}

async fn measure_disk(folder: &Path, cases: &[Case], options: &Options, meter: &Meter) -> Result<Vec<RawResult>> {
    let sizes: BTreeSet<u64> = cases.iter().map(Case::write_bytes).collect();
    let (path, mut results) = (folder.join("raw"), Vec::new());
    for (number, &call_bytes) in (1..).zip(&sizes) {
        let step = format!("raw disk {number} of {}", sizes.len());
        let result = raw::measure(&path, call_bytes, options.max_bytes, meter, &step).await;
        results.push(result.with_context(|| format!("measuring {}", path.display()))?);
    }
    Ok(results)
}
