use leveret_broker::metadata::{Member, Profile, Roster};
use leveret_links::{LinkId, Plan};
use proptest::prelude::*;

use crate::seeded;

fn roster(size: u64) -> Roster {
    let member = |id| Member { profile: Profile { id, ..Profile::default() }, ..Member::default() };
    Roster { members: (0..size).map(member).collect(), ..Roster::default() }
}

fn hosts(roster: &Roster) -> Vec<u64> {
    (0..600)
        .map(|name| Plan::host_of(&LinkId::shovel(Some("/".into()), name.to_string().into()), roster).unwrap())
        .collect()
}

#[test]
fn links_spread_evenly_and_a_lost_node_moves_only_its_own() {
    let mut roster = roster(3);
    let before = hosts(&roster);
    assert!((0..3).all(|node| (150..250).contains(&before.iter().filter(|host| **host == node).count())));
    roster.share_links(0, true, &[2], &[2]);
    assert!(before.into_iter().zip(hosts(&roster)).all(|(was, is)| is != 2 && (was == 2 || was == is)));
}

#[test]
fn a_static_shovel_runs_only_where_it_is_configured() {
    let (mut roster, link) = (roster(3), LinkId::shovel(None, "s".into()));
    assert_eq!(Plan::host_of(&link, &roster), None);
    roster.members[1].profile.static_shovels.push("s".into());
    assert_eq!(Plan::host_of(&link, &roster), Some(1));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn however_the_network_is_cut_the_hosts_settle_and_reach_each_other(
        cuts in prop::collection::vec((0..5_u64, 0..5_u64), 0..6),
        were_off: [bool; 5],
        order in Just(Vec::from_iter(0..5_u64)).prop_shuffle(),
    ) {
        let mut roster = roster(5);
        roster.members.iter_mut().zip(were_off).for_each(|(member, was_off)| member.is_off_links = was_off);
        let is_cut = |one: u64, other: u64| one != other && (cuts.contains(&(one, other)) || cuts.contains(&(other, one)));
        let mut round = |may_take_over: bool| {
            let mut has_changed = false;
            for node in order.iter().copied() {
                let (down, before) = (Vec::from_iter((0..5).filter(|other| is_cut(node, *other))), roster.clone());
                // Only a node with a majority can commit.
                if down.len() < 3 {
                    let may_relieve = may_take_over || !roster.members[node as usize].is_off_links;
                    roster.share_links(node, true, &down, if may_relieve { &down } else { &[] });
                }
                has_changed |= roster != before;
            }
            has_changed
        };
        // A node that reaches no host takes over, but not again soon.
        round(true);
        prop_assert!((0..10).any(|_| !round(false)), "they take the links from each other for ever");
        let hosts = Vec::from_iter(roster.link_hosts().map(|member| member.profile.id));
        let has_majority = |node: &&u64| (0..5).filter(|other| is_cut(**node, *other)).count() < 3;
        prop_assert!(hosts.iter().filter(has_majority).all(|one| hosts.iter().all(|other| !is_cut(*one, *other))));
        prop_assert!(hosts.iter().any(|it| has_majority(&it)), "{hosts:?}");
    }
}
