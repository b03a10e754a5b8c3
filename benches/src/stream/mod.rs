//! Fills streams through the stream protocol, replays them, and checks every message.

mod client;
mod load;
mod options;
mod report;

use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::amqp::Uri;
use crate::interrupt::stop_on_signal;
use client::Client;
use load::Load;
pub use options::Options;
use report::{Phase, Report};

pub fn run(options: &Options) -> Result<()> {
    let (uri, stop) = (options.uri.parse_for_streams().context("--uri")?, stop_on_signal()?);
    let (mut client, mut created) = (Client::open(&uri, options.stall_timeout)?, Vec::new());
    let (product, run) = (client.product.clone(), rand::random::<u32>());
    let names = (0..options.streams).map(|number| format!("leveret-bench-{run:08x}-{number}"));
    let made = names.into_iter().try_for_each(|name| client.create(&name).map(|()| created.push(name)));
    let outcome = made.and_then(|()| measure(&uri, options, &created, &stop));
    if let Err(error) = created.iter().try_for_each(|name| client.delete(name)).and_then(|()| client.close()) {
        eprintln!("warning: could not delete the streams `leveret-bench-{run:08x}-*`: {error:#}");
    }
    let (publish, replay) = outcome?;
    Report { product, address: uri.address, body_bytes: options.body_bytes, publish, replay }.print(options.json)
}

fn measure(uri: &Uri, options: &Options, streams: &[String], stop: &AtomicBool) -> Result<(Phase, Phase)> {
    let load = Load::new(options, stop);
    let timed = |each: u16, work: fn(&Load<'_>, &mut Client, &str) -> Result<()>| -> Result<Phase> {
        let open = |stream| Client::open(uri, options.stall_timeout).map(|client| (client, stream));
        let lanes = streams.iter().flat_map(|stream| (0..each).map(move |_| stream)).map(open);
        let mut lanes: Vec<(Client, &String)> = lanes.collect::<Result<_>>()?;
        let (began, load) = (Instant::now(), &load);
        thread::scope(|scope| {
            let running: Vec<_> =
                lanes.iter_mut().map(|(client, stream)| scope.spawn(move || work(load, client, stream))).collect();
            running.into_iter().try_for_each(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        let phase = Phase::new(load.messages * lanes.len() as u64, options.body_bytes, began.elapsed());
        lanes.into_iter().try_for_each(|(client, _)| client.close()).map(|()| phase)
    };
    let publish = timed(1, |load, client, stream| load.publish(client, stream)).context("while publishing")?;
    let replay =
        timed(options.readers, |load, client, stream| load.replay(client, stream)).context("while replaying")?;
    Ok((publish, replay))
}
