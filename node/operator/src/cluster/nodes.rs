//! A cluster's pods as Kubernetes sees them, and its nodes as they see themselves.

use serde_json::Value as Json;

use super::identity::{Cluster, MANAGER_LABEL, NAME_LABEL, SERVING_LABEL};
use super::stateful_set::{API_PORT_ANNOTATION, API_PREFIX_ANNOTATION, CONTAINER, TLS_VOLUME};
use super::{credentials, ports};
use crate::admin::{Admin, Tls};
use crate::kubernetes::{Fields, Kind, Namespace, OPERATOR};
use crate::secrets::Login;
use crate::trouble::{Attempt, Reason};

pub struct Pod {
    pub ordinal: u32,
    pub object: Json,
}

/// In order of their numbers.
pub async fn pods(namespace: &Namespace, cluster: &str) -> Attempt<Vec<Pod>> {
    let listed = namespace.list(Kind::POD, &format!("{NAME_LABEL}={cluster},{MANAGER_LABEL}={OPERATOR}")).await?;
    let numbered = |object: Json| {
        let ordinal = object.name().strip_prefix(cluster)?.strip_prefix("-server-")?.parse().ok()?;
        Some(Pod { ordinal, object })
    };
    let mut pods: Vec<Pod> = listed.into_iter().filter_map(numbered).collect();
    pods.sort_by_key(|pod| pod.ordinal);
    Ok(pods)
}

impl Pod {
    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn is_ready(&self) -> bool {
        let conditions = self.object["status"]["conditions"].items();
        !self.object.is_being_deleted() && conditions.iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    pub fn is_serving(&self) -> bool {
        self.object["metadata"]["labels"][SERVING_LABEL] == "true"
    }

    fn state(&self) -> &Json {
        let containers = self.object["status"]["containerStatuses"].items();
        containers.iter().find(|it| it["name"] == CONTAINER).map_or(&Json::Null, |it| &it["state"])
    }

    pub fn is_running(&self) -> bool {
        !self.state()["running"].is_null()
    }

    /// Such as `CrashLoopBackOff`.
    pub fn why_not_ready(&self) -> &str {
        let unscheduled = self.object["status"]["conditions"].items().iter().find(|it| it["type"] == "PodScheduled");
        let reasons = [&self.state()["waiting"]["reason"], unscheduled.map_or(&Json::Null, |it| &it["reason"])];
        match reasons.into_iter().find_map(Json::as_str) {
            _ if self.object.is_being_deleted() => "stopping",
            reason => reason.unwrap_or("not ready"),
        }
    }

    /// By its address, so that the answer is this very node's.
    pub async fn admin(&self, cluster: &Cluster<'_>, login: &Login) -> Attempt<Admin> {
        let annotations = &self.object["metadata"]["annotations"];
        let port = annotations[API_PORT_ANNOTATION].text().parse().ok();
        let Some((host, port)) = self.object["status"]["podIP"].as_str().zip(port) else {
            return Err(Reason::BrokerUnavailable.because(format!("pod {} has no address yet", self.name())));
        };
        let mut tls = None;
        if port == ports::HTTPS.number {
            let volumes = self.object["spec"]["volumes"].items().iter().filter(|it| it["name"] == TLS_VOLUME);
            let sources = volumes.flat_map(|volume| volume["projected"]["sources"].items());
            let mut names: Vec<&str> = sources.filter_map(|source| source["secret"]["name"].as_str()).collect();
            names.dedup();
            let authorities = credentials::authorities(cluster, &names).await?;
            tls = Some(Tls { server_name: cluster.service_host(), authorities });
        }
        let prefix = annotations[API_PREFIX_ANNOTATION].text().to_owned();
        Ok(Admin { host: host.to_owned(), port, prefix, tls, login: login.clone() })
    }
}

/// What a node says of the whole cluster while the metadata has a majority.
pub struct Survey {
    pub admin: Admin,
    pub report: Json,
}

impl Survey {
    /// A node that has left is a cluster of its own, so only the known cluster counts, unless every node is in another.
    pub async fn take(
        cluster: &Cluster<'_>,
        login: &Login,
        pods: &[&Pod],
        known: Option<&str>,
        size: u32,
    ) -> Attempt<Self> {
        let mut trouble = Reason::Starting.because("no node is running");
        let mut witnesses: Vec<&Pod> = pods.iter().copied().filter(|pod| pod.is_running()).collect();
        witnesses.sort_by_key(|pod| !pod.is_ready());
        for (turn, pod) in witnesses.into_iter().enumerate() {
            let failure = match Self::ask(cluster, login, pod).await {
                Ok(survey) if known.is_none_or(|id| id == survey.id()) => return Ok(survey),
                Ok(survey) if survey.members().len() == size as usize => return Ok(survey),
                Ok(_) => Reason::BrokerUnavailable.because(format!("pod {} is in another cluster", pod.name())),
                Err(failure) => failure,
            };
            if turn == 0 {
                trouble = failure;
            }
        }
        Err(trouble)
    }

    async fn ask(cluster: &Cluster<'_>, login: &Login, pod: &Pod) -> Attempt<Self> {
        let admin = pod.admin(cluster, login).await?;
        let report = admin.get("cluster?limit=1").await?;
        if report["metadata"]["has_majority"] != true {
            return Err(Reason::BrokerUnavailable.because(format!("pod {} cannot reach a majority", pod.name())));
        }
        Ok(Self { admin, report })
    }

    pub fn id(&self) -> &str {
        self.report["cluster"].text()
    }

    pub fn members(&self) -> &[Json] {
        self.report["nodes"].items()
    }

    pub fn member(&self, cluster: &Cluster, ordinal: u32) -> Option<&Json> {
        let name = cluster.node_name(&cluster.pod_name(ordinal));
        self.members().iter().find(|member| member["name"] == *name)
    }

    /// `None` if every node is up and every replica in sync.
    pub fn flaw(&self) -> Option<String> {
        let queue = &self.report["queues"][0];
        Some(match self.members().iter().find(|member| member["is_up"] != true) {
            Some(member) => format!("node {} is down", member["name"].text()),
            None if self.report["is_whole"] == true => return None,
            None if queue["is_whole"] == false => format!("{} is not whole", name_queues(std::slice::from_ref(queue))),
            None => "the metadata is not whole".to_owned(),
        })
    }
}

pub fn name_queues(queues: &[Json]) -> String {
    const MAX_NAMED: usize = 5;
    let named = queues.iter().take(MAX_NAMED).map(|it| format!("queue {} in vhost {}", it["name"], it["vhost"]));
    let rest = queues.len().checked_sub(MAX_NAMED).filter(|count| *count > 0).map(|count| format!("{count} more"));
    named.chain(rest).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_list_of_queues_is_cut_short() {
        let queues = vec![json!({ "name": "a\nb", "vhost": "/" }); 7];
        assert_eq!(name_queues(&queues[..1]), r#"queue "a\nb" in vhost "/""#);
        assert!(name_queues(&queues).ends_with(", 2 more"));
    }
}
