//! `leveret serve`: a thread for each shard, and this one for signals.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};
use leveret_config::{Config, Listener};
use leveret_engine::seam;
use leveret_engine::uring::{self, DirectoryLock, SocketOptions};
use leveret_server::Node;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::{logging, machine, settings};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// A configuration file in rabbitmq.conf syntax
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the node keeps its data; made if it is missing
    #[arg(long, value_name = "DIR", default_value = "leveret-data")]
    data_dir: PathBuf,
    /// The node's name [default: leveret@HOSTNAME]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let (config, warnings) = options.config.as_deref().map(leveret_config::load).transpose()?.unwrap_or_default();
    logging::start(&config.log)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    uring::probe()?;
    let lock = Arc::new(DirectoryLock::acquire(&options.data_dir)?);
    let (listeners, addresses): (Vec<_>, Vec<_>) = listen(&config)?.into_iter().unzip();

    let shards = config.shards.map_or_else(|| thread::available_parallelism().map(usize::from), Ok)?;
    let name = options.node_name.unwrap_or_else(|| format!("leveret@{}", machine::host_name()));
    let settings = settings::for_server(config, options.data_dir, name.clone(), shards);
    let (directory, memory_mib) = (settings.data_directory.display(), settings.memory_limit_bytes >> 20);
    tracing::info!(
        "Leveret {} starts as {name:?} in {directory}, with {shards} shards and a memory limit of {memory_mib} MiB",
        env!("CARGO_PKG_VERSION")
    );
    let node = Node::new(settings, (0..shards).map(|_| uring::doorbell()).collect::<io::Result<_>>()?);

    let (outcomes, ended) = mpsc::channel::<anyhow::Result<()>>();
    let mut first_shard_duties = Some((listeners, move || announce(&addresses)));
    for index in 0..shards {
        let (node, lock, outcomes, duties) = (node.clone(), lock.clone(), outcomes.clone(), first_shard_duties.take());
        thread::Builder::new().name(format!("shard-{index}")).spawn(move || {
            let shard = async {
                match duties {
                    Some((listeners, on_ready)) => node.run_first_shard(listeners, on_ready).await,
                    None => node.run_other_shard(index).await,
                }
            };
            let _ = outcomes
                .send(uring::run_shard(Some(&lock), shard).map_err(Into::into).and_then(|outcome| Ok(outcome?)));
            // Other shards may still write to this one's doorbell, and the process is about to end.
            loop {
                thread::park();
            }
        })?;
    }
    thread::Builder::new().name("signals".to_owned()).spawn(move || outcomes.send(stop_on_signal(signals, &node)))?;
    ended.iter().take(shards).collect::<anyhow::Result<()>>()?;
    tracing::info!("stopped");
    Ok(())
}

/// Returns only if the clean stop is not to be waited for.
fn stop_on_signal(mut signals: Signals, node: &Node) -> anyhow::Result<()> {
    // RabbitMQ ignores SIGHUP too, which log rotation scripts rely on.
    let is_request = |signal: &i32| *signal != SIGHUP;
    signals.forever().find(is_request);
    tracing::info!("stopping");
    node.stop();
    let patience = signals.handle();
    thread::spawn(move || {
        thread::sleep(STOP_TIMEOUT);
        patience.close();
    });
    match signals.forever().find(is_request) {
        Some(_) => bail!("stopped at once by a second signal; nothing that was confirmed is lost"),
        None => bail!(
            "the disk kept the node from stopping cleanly within {STOP_TIMEOUT:?}; nothing that was confirmed is lost"
        ),
    }
}

fn announce(addresses: &[SocketAddr]) {
    for address in addresses {
        // A closed stdout is no reason to stop a broker.
        let _ = writeln!(io::stdout(), "Leveret is listening on {address} for AMQP 0-9-1");
    }
    tracing::info!("ready");
}

fn listen(config: &Config) -> anyhow::Result<Vec<(Box<dyn seam::Listener>, SocketAddr)>> {
    let leveret_config::TcpOptions { backlog, nodelay, keepalive, send_buffer_bytes, receive_buffer_bytes } =
        config.tcp;
    let options = SocketOptions { backlog, nodelay, keepalive, send_buffer_bytes, receive_buffer_bytes };
    let mut listeners = Vec::new();
    for Listener { host, port } in &config.listeners {
        let Some(host) = host else {
            let everywhere = match uring::listen((Ipv6Addr::UNSPECIFIED, *port).into(), options) {
                // The machine has no IPv6.
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    uring::listen((Ipv4Addr::UNSPECIFIED, *port).into(), options)
                }
                listener => listener,
            };
            listeners.push(everywhere.with_context(|| format!("cannot listen on port {port}"))?);
            continue;
        };
        let mut addresses: Vec<_> =
            (host.as_str(), *port).to_socket_addrs().with_context(|| format!("cannot resolve {host}"))?.collect();
        addresses.dedup();
        for address in addresses {
            listeners.push(uring::listen(address, options).with_context(|| format!("cannot listen on {address}"))?);
        }
    }
    Ok(listeners)
}
