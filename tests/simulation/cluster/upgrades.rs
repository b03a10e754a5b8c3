//! Two versions side by side.

use futures_util::future::join;
use leveret_engine::peer::Versions;
use leveret_tests::{SimCluster, simulate};

use super::traffic::Traffic;
use crate::pass_seconds;

const OLD: Versions = Versions { oldest: 1, newest: 1 };
const NEW: Versions = Versions { oldest: 1, newest: 2 };

async fn restart_as(cluster: &SimCluster, number: usize, versions: Versions) {
    cluster.take_down(number).unwrap().stop().await;
    cluster.settings.borrow_mut()[number].cluster.versions = versions;
    cluster.start(number);
    pass_seconds(3).await;
}

#[test]
fn going_back_works_until_every_node_has_the_new_version() {
    simulate(1, async |simulation| {
        let (cluster, queue) = (SimCluster::formed(&simulation, 3).await, Traffic::new("work", "quorum"));
        cluster.connect(0).await.unwrap().declare(queue.name, Some(queue.kind)).await.unwrap();
        let upgrade = async {
            for (number, versions, in_force) in [(0, NEW, 1), (1, NEW, 1), (0, OLD, 1), (2, NEW, 1), (0, NEW, 2)] {
                let confirmed = queue.confirmed();
                queue.rush();
                restart_as(&cluster, number, versions).await;
                queue.rush();
                pass_seconds(2).await;
                assert_eq!(cluster.await_whole().await.version, in_force);
                assert!(queue.confirmed() > confirmed);
            }
            queue.should_end.set(true);
        };
        join(upgrade, queue.keep_publishing(&cluster, 2)).await;

        cluster.take_down(1).unwrap().stop().await;
        cluster.settings.borrow_mut()[1].cluster.versions = OLD;
        cluster.start(1);
        let refusal = cluster.take_down(1).unwrap().exit().await.unwrap_err().to_string();
        assert!(refusal.contains("every node has been upgraded to version 2"), "{refusal}");
        queue.audit(cluster.connect(0).await.unwrap()).await;
    });
}

#[test]
fn a_node_that_is_too_old_or_too_new_cannot_join() {
    for (running, joining) in [(NEW, OLD), (OLD, Versions { oldest: 2, newest: 3 })] {
        simulate(1, async move |simulation| {
            let cluster = SimCluster::new(&simulation, 2, 3);
            for (number, versions) in [running, running, joining].into_iter().enumerate() {
                cluster.settings.borrow_mut()[number].cluster.versions = versions;
                cluster.start(number);
            }
            pass_seconds(10).await;
            assert!(cluster.status(2).await.is_none());
            assert_eq!(cluster.status(0).await.unwrap().nodes.len(), 2);
        });
    }
}
