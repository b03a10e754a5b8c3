//! Why a resource is not as its spec asks, in the words of its status. Never put a secret's value in one.

use std::fmt;

const MAX_MESSAGE_CHARACTERS: usize = 2000;

pub type Attempt<T> = Result<T, Trouble>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidSpec,
    ImmutableField,
    NamespaceNotAllowed,
    MissingReference,
    /// Something that belongs to another has the name.
    NameTaken,
    RefusedByBroker,
    BrokerUnavailable,
    KubernetesError,
    Paused,
    Starting,
    Rolling,
    ScalingDown,
    QuorumCritical,
    ClassicQueuesInTheWay,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl AsRef<str>) -> Trouble {
        Trouble { reason: self, message: message.as_ref().chars().take(MAX_MESSAGE_CHARACTERS).collect() }
    }

    /// Otherwise it takes an edit, which is noticed without trying again.
    pub fn may_pass(self) -> bool {
        !matches!(self, Self::InvalidSpec | Self::ImmutableField | Self::Paused)
    }
}

impl From<kube::Error> for Trouble {
    fn from(error: kube::Error) -> Self {
        Reason::KubernetesError.because(match error {
            kube::Error::Api(status) => status.message,
            other => other.to_string(),
        })
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.reason, self.message.escape_debug())
    }
}

impl std::error::Error for Trouble {}
