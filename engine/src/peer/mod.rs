//! Connections between nodes: [`greet`] decides who is at the other end, and a [`Wire`] then carries messages.
//!
//! It knows nothing of what the messages mean, and reaches the world only through the seam. Peers are authenticated
//! when they connect; what they send afterwards is encrypted and signed only if the socket does that.

mod frame;
mod greeting;
mod identity;
mod output;
mod proof;
mod wire;

pub use frame::{FrameError, MAX_FRAME_BYTES, Splitter, decode, encode};
pub use greeting::{GreetingError, greet};
pub use identity::{Address, Hello, Side, Versions};
pub use proof::{MAX_SECRETS, Secret};
pub use wire::{Wire, WireError};
