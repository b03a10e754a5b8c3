//! All that one step goes by, once the objects in Kubernetes are as they should be.

use serde_json::Value as Json;

use super::identity::Cluster;
use super::nodes::{Pod, Survey};
use crate::secrets::Login;
use crate::trouble::{Attempt, Reason};

pub struct Scene<'a> {
    pub cluster: &'a Cluster<'a>,
    pub login: Login,
    pub set: Json,
    pub pods: &'a [Pod],
    pub survey: Attempt<Survey>,
}

impl Scene<'_> {
    pub fn survey(&self) -> Attempt<&Survey> {
        self.survey.as_ref().map_err(Clone::clone)
    }

    pub fn pod(&self, ordinal: u32) -> Option<&Pod> {
        self.pods.iter().find(|pod| pod.ordinal == ordinal)
    }

    /// Fails, for the given reason, unless the first so many pods are ready members and every replica is in sync.
    pub fn require_whole(&self, nodes: u32, reason: Reason) -> Attempt<()> {
        self.require_whole_with(nodes, reason, Pod::is_ready)
    }

    /// The same, with another demand of the pods than readiness.
    pub fn require_whole_with(&self, nodes: u32, reason: Reason, is_fit: fn(&Pod) -> bool) -> Attempt<()> {
        let waiting = |cause: String| Err(reason.because(format!("waiting, because {cause}")));
        if let Some(ordinal) = (0..nodes).find(|ordinal| !self.pod(*ordinal).is_some_and(is_fit)) {
            let state = self.pod(ordinal).map_or("missing", Pod::why_not_ready);
            return waiting(format!("pod {} is {state}", self.cluster.pod_name(ordinal)));
        }
        let survey = self.survey()?;
        if let Some(ordinal) = (0..nodes).find(|ordinal| survey.member(self.cluster, *ordinal).is_none()) {
            return waiting(format!("pod {} is not in the cluster", self.cluster.pod_name(ordinal)));
        }
        survey.flaw().map_or(Ok(()), waiting)
    }
}
