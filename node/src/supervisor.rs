//! What the node tells systemd, or whatever else has set `NOTIFY_SOCKET`. See sd_notify(3).

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

#[derive(Clone, Copy)]
pub enum State {
    Starting,
    /// Also for a standby, and after `stop_app`: the node does all that it has been asked to.
    Ready,
    Restarting,
    Stopping,
}

pub fn notify(state: State) {
    // It stays set, since the node may execute itself again.
    let Some(socket) = env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty()) else { return };
    let message = match state {
        State::Starting => "STATUS=Reading its data and looking for its cluster; the log says what it waits for",
        State::Ready => "READY=1\nSTATUS=Running",
        // After `STOPPING=1`, systemd would kill the process for outliving its time to stop.
        State::Restarting => "STATUS=Restarting, to join or leave a cluster",
        State::Stopping => "STOPPING=1\nSTATUS=Stopping",
    };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    if let Err(error) = address.and_then(|to| UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &to)) {
        tracing::warn!("cannot notify the supervisor at NOTIFY_SOCKET, {}: {error}", socket.display());
    }
}
