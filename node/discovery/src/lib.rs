//! Looking other nodes up in DNS, Consul, AWS and Kubernetes, on a thread of its own.
//!
//! Internal to Leveret: any release may change it. It finds addresses, and leaves it to the node to ask who is there.

mod aws;
mod consul;
mod instance;
mod kubernetes;
mod web;

use std::net::ToSocketAddrs;
use std::sync::mpsc;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use leveret_config::NodeName;
use leveret_config::discovery::Discovery;
use leveret_engine::peer::Address;

pub use consul::Registration;

/// Well over what a cluster may have, so that a name or a tag that is far too wide is refused and not dialled.
const MAX_ADDRESSES: usize = 256;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Within the rates that AWS allows a whole account.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

trait Backend: Send {
    /// For messages.
    fn describe(&self) -> String;
    /// It may block. The list may be empty or incomplete, and may have this node in it.
    fn look_up(&self) -> anyhow::Result<Vec<Address>>;
}

/// The node that is looking. Unless a backend knows better, the others listen on the same port.
#[derive(Clone)]
pub struct Seeker {
    pub name: NodeName,
    pub host_name: String,
    pub peer_port: u16,
}

impl Seeker {
    fn peer_at(&self, host: impl Into<String>) -> Address {
        Address { host: host.into(), port: self.peer_port }
    }
}

struct Dns(String, Seeker);

impl Backend for Dns {
    fn describe(&self) -> String {
        format!("the DNS name {}", self.0)
    }

    fn look_up(&self) -> anyhow::Result<Vec<Address>> {
        Ok((self.0.as_str(), 0).to_socket_addrs()?.map(|found| self.1.peer_at(found.ip().to_string())).collect())
    }
}

/// Never blocks. It gives the latest answer, and sees to it that there will be a later one.
pub type Lookup = Arc<dyn Fn() -> Result<Vec<Address>, String> + Send + Sync>;

/// Nothing is looked up until the node asks, which one that has a cluster never does.
pub fn start(config: &Discovery, seeker: Seeker) -> anyhow::Result<(Lookup, Option<Registration>)> {
    let mut registration = None;
    let backend: Box<dyn Backend> = match config.clone() {
        Discovery::Dns { hostname } => Box::new(Dns(hostname, seeker)),
        Discovery::Aws(config) => Box::new(aws::Ec2::new(config, seeker)?),
        Discovery::Kubernetes(config) => Box::new(kubernetes::Service::new(config, seeker)?),
        Discovery::Consul(config) => {
            let agent = consul::Agent::new(config, seeker)?;
            registration = Some(agent.clone().keep_registered()?);
            Box::new(agent)
        }
    };
    let latest = Arc::new(Mutex::new(Err(format!("{} has not answered yet", backend.describe()))));
    let ((ask, asked), answer) = (mpsc::sync_channel(1), latest.clone());
    thread::Builder::new().name("discovery".to_owned()).spawn(move || {
        let began = Instant::now();
        for () in asked {
            let found = look_up(&*backend).map_err(|error| format!("{error:#}"));
            *answer.lock().unwrap_or_else(PoisonError::into_inner) = found;
            thread::sleep((began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    })?;
    let lookup = move || {
        let _ = ask.try_send(());
        latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    };
    Ok((Arc::new(lookup), registration))
}

fn look_up(backend: &dyn Backend) -> anyhow::Result<Vec<Address>> {
    let found = backend.look_up().with_context(|| format!("cannot look up {}", backend.describe()))?;
    ensure!(!found.is_empty(), "{} has no nodes yet", backend.describe());
    ensure!(found.len() <= MAX_ADDRESSES, "{} has over {MAX_ADDRESSES} addresses", backend.describe());
    Ok(found)
}
