//! `leveret serve`: a thread for each shard, and this one to stop them.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;

use leveret_engine::seam::Listener;
use leveret_engine::uring::{self, DirectoryLock};
use leveret_server::{Listeners, Node};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::configuration::{self, Configuration};
use crate::control::Controls;
use crate::departure::{self, Departures};
use crate::listeners::Listening;
use crate::pid_file::PidFile;
use crate::stopping::{self, Afterwards, Event};
use crate::supervisor::{self, State};
use crate::terminal::counted;
use crate::{admin, control, listeners, logging, peering, settings};

#[derive(clap::Args)]
pub struct Options {
    /// A configuration file in rabbitmq.conf syntax; conf.d/*.conf beside it follow [default: $RABBITMQ_CONFIG_FILE]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the node keeps its data; made if it is missing [default: $RABBITMQ_MNESIA_DIR, or leveret-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The node's name, as NAME or NAME@HOST [default: $RABBITMQ_NODENAME, or leveret@HOSTNAME]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
}

impl Options {
    pub fn load(&self) -> anyhow::Result<Configuration> {
        configuration::load(self.config.as_deref(), self.data_dir.as_deref(), self.node_name.as_deref())
    }
}

/// Reads all that the configuration names, as [`run`] does. Returns whether the node would listen for peers.
pub fn check(Configuration { config, name, .. }: &Configuration) -> anyhow::Result<bool> {
    listeners::credentials(&config.tls, name)?;
    admin::check(config)?;
    config.oauth.iter().try_for_each(leveret_oauth::check)?;
    peering::check(name, config)
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let Configuration { config, advanced, name, data_dir, files, warnings } = options.load()?;
    logging::start(&config.log)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    files.iter().for_each(|file| tracing::info!("read {}", file.display()));
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    supervisor::notify(State::Starting);
    uring::probe()?;
    let lock = Arc::new(DirectoryLock::acquire(&data_dir)?);
    let _pid_file = PidFile::write()?;
    let credentials = listeners::credentials(&config.tls, &name)?;
    let (clients, listening): (Vec<_>, Vec<_>) =
        listeners::for_clients(&config, credentials.as_ref())?.into_iter().unzip();
    let (standby, for_standbys) = peering::prepare_standby(&config, credentials.clone())?;
    let (mut cluster, peers, registration) = peering::prepare(&name, &config, credentials)?;
    cluster.stream_addresses = listeners::advertised_for_streams(&config, &name, &listening);
    let departures = Arc::new(Departures::resume(data_dir.clone(), &mut cluster)?);
    let (peer_listener, peer_address): (Option<Box<dyn Listener>>, _) = peers.unzip();
    // At once, unlike the line for clients, which waits until the node has found its cluster.
    peer_address.inspect(|&address| listeners::announce(address, "peers"));
    let (standbys, standby_addresses): (Vec<_>, Vec<_>) = for_standbys.into_iter().unzip();
    standby_addresses.iter().for_each(|&address| listeners::announce(address, "standbys"));

    let admin = admin::prepare(&config, &files, &listening, peer_address, &standby_addresses)?;

    let shards = settings::shards(&config)?;
    let mut settings = settings::for_server(config, advanced, data_dir.clone(), cluster, standby, shards)?;
    settings.starts_paused = departures.is_paused();
    let (directory, memory_mib) = (settings.data_directory.display(), settings.memory_limit_bytes >> 20);
    tracing::info!(
        "Leveret {} starts as {name} in {directory}, with {} and a memory limit of {memory_mib} MiB",
        env!("CARGO_PKG_VERSION"),
        counted(shards, "shard")
    );
    let node = Node::new(settings, (0..shards).map(|_| uring::doorbell()).collect::<io::Result<_>>()?);
    let (events, inbox) = mpsc::channel();
    let controls = admin.start(&node, |admin| Controls {
        name: name.to_string(),
        admin,
        node: node.clone(),
        departures: departures.clone(),
        events: events.clone(),
    })?;
    // A full disk may have no room for the socket, and clients are needed to empty it.
    let control = control::serve(&data_dir, controls)
        .inspect_err(|error| tracing::error!("`leveret cluster` will not reach this node: {error:#}"));

    let on_ready = move || {
        departures.arrive();
        announce(&listening);
    };
    let mut first_shard_duties = Some((Listeners { clients, peers: peer_listener, standbys }, on_ready));
    for index in 0..shards {
        let (node, lock, events, duties) = (node.clone(), lock.clone(), events.clone(), first_shard_duties.take());
        thread::Builder::new().name(format!("shard-{index}")).spawn(move || {
            let shard = async {
                match duties {
                    Some((listeners, on_ready)) => node.run_first_shard(listeners, on_ready).await,
                    None => node.run_other_shard(index).await,
                }
            };
            let outcome = uring::run_shard(Some(&lock), shard).map_err(Into::into).and_then(|outcome| Ok(outcome?));
            let _ = events.send(Event::ShardEnded(outcome));
            // Other shards may still write to this one's doorbell, and the process is about to end.
            loop {
                thread::park();
            }
        })?;
    }
    thread::Builder::new().name("signals".to_owned()).spawn(move || stopping::forward(signals, &events))?;
    let afterwards = stopping::await_stop(&node, &inbox)?;
    drop((control, registration));
    tracing::info!("stopped");
    match afterwards {
        Afterwards::Exit => Ok(()),
        Afterwards::Restart => Err(departure::execute_again()),
    }
}

fn announce(listening: &[Listening]) {
    listening.iter().for_each(Listening::announce);
    tracing::info!("ready");
    supervisor::notify(State::Ready);
}
