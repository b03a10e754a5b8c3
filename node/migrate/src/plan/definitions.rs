//! What the plan says of definitions and links.

use leveret_links::UPSTREAM;
use serde_json::Value as Json;

use super::{Plan, list, say};
use crate::Mode;
use crate::definitions::{SECTIONS, named, place, queue_kind, text};
use crate::links::LinkName;
use crate::survey::Survey;

pub fn describe(survey: &Survey, plan: &mut Plan) {
    let counts = SECTIONS.iter().map(|section| (section.replace('_', " "), survey.definitions.of(section).len()));
    let counts: Vec<_> =
        counts.filter(|(_, count)| *count > 0).map(|(section, count)| format!("{section} {count}")).collect();
    say(&mut plan.carried, format!("Definitions: {}", counts.join(", ")));
    mirrors(survey, plan);
    what_the_target_has(survey, plan);
    links(survey, plan);
    federation(survey, plan);
    let loans = survey
        .loans
        .iter()
        .map(|it| format!("vhost '{}' on the {}", it.vhost, if it.is_on_source { "source" } else { "target" }));
    list(&mut plan.changed, "Permissions", "the migration's users get full ones there, until it ends", loans);
    list(&mut plan.changed, "Remarks", "the target says this of the definitions", survey.remarks.clone());
    list(
        &mut plan.left,
        "Definitions",
        "the target cannot take them, so they and any messages in them stay on the source",
        survey.refusals.clone(),
    );
    let name = survey.on_source.of("global_parameters").iter().find(|it| it["name"] == "cluster_name");
    if let Some(name) = name {
        say(
            &mut plan.left,
            format!("The cluster's name, '{}': federation needs the two to differ", text(name, "value")),
        );
    }
}

fn mirrors(survey: &Survey, plan: &mut Plan) {
    let conversion = &survey.conversion;
    let declaring = match survey.target.is_leveret() {
        true => "applications may go on declaring them with no type",
        false => "applications must declare them with x-queue-type: quorum",
    };
    let consequence =
        format!("they become quorum queues, which give a message up after 20 failed deliveries; {declaring}");
    for (subject, consequence, names) in [
        ("Mirrored queues", &*consequence, &conversion.to_quorum),
        (
            "Mirrored queues with x-queue-type: classic",
            "applications must stop naming that type",
            &conversion.named_classic,
        ),
        (
            "Mirrored queues that cannot be quorum queues",
            "they become classic queues on one node",
            &conversion.unmirrored,
        ),
        (
            "Policies that mirror",
            "they lose their ha-* keys, and those that tune only classic queues",
            &conversion.trimmed_policies,
        ),
        ("Policies that only mirror", "they are left out", &conversion.dropped_policies),
        ("Queues that come under another policy", "check that its limits suit them", &conversion.under_other_policy),
    ] {
        list(&mut plan.changed, subject, consequence, names.clone());
    }
}

fn what_the_target_has(survey: &Survey, plan: &mut Plan) {
    let user = &survey.target.credentials.user;
    if survey.on_source.has_user(user) && survey.on_target.has_user(user) {
        say(
            &mut plan.left,
            format!("The password and tags of user '{user}': the migration is logged in to the target as that user"),
        );
    }
    let compared: [(&str, &[&str]); 3] = [
        ("users", &["password_hash", "tags"]),
        ("policies", &["pattern", "definition", "priority", "apply-to"]),
        ("parameters", &["value"]),
    ];
    let mut replaced = Vec::new();
    for (section, keys) in compared {
        let theirs: std::collections::BTreeMap<_, _> =
            survey.on_target.of(section).iter().map(|it| (named(it), it)).collect();
        let differs =
            |entry: &&Json| theirs.get(&named(entry)).is_some_and(|it| keys.iter().any(|key| it[key] != entry[key]));
        replaced.extend(
            survey.definitions.of(section).iter().filter(differs).map(|it| format!("{section}: {}", named(it))),
        );
    }
    list(&mut plan.changed, "Definitions that the target has with other values", "the source's replace them", replaced);
    let theirs = survey.on_target.by_place("queues");
    let of_other_kind = survey.definitions.of("queues").iter().filter_map(|queue| {
        let kind = queue_kind(theirs.get(&place(queue))?);
        (kind != queue_kind(queue)).then(|| format!("{}: {kind}", named(queue)))
    });
    list(&mut plan.changed, "Queues that the target has with another type", "they keep it", of_other_kind);
}

fn links(survey: &Survey, plan: &mut Plan) {
    let running = survey.running_links();
    let consequence = match (survey.mode, survey.source.is_leveret(), survey.target.is_leveret()) {
        (Mode::CutOver, true, _) => "they are paused on the source, and start on the target with the same URIs",
        (Mode::CutOver, false, _) => "they are deleted on the source, and start on the target with the same URIs",
        (_, _, true) => "they go on running on the source, and arrive paused until --cut-over",
        (_, _, false) => "they go on running on the source, and are withheld from the target until --cut-over",
    };
    let stopped = survey.record.stopped_links.iter().map(|link| &link.name).filter(|_| survey.mode == Mode::CutOver);
    let names: std::collections::BTreeSet<_> =
        running.iter().map(|it| LinkName::of(it)).chain(stopped.cloned()).collect();
    list(&mut plan.changed, "Shovels and upstreams", consequence, names.iter().map(ToString::to_string));
    let paused = survey.paused_links.iter().map(ToString::to_string);
    match survey.target.is_leveret() {
        true => list(&mut plan.changed, "Links that are paused on the source", "no cut-over starts them", paused),
        false => list(&mut plan.left, "Links that are paused on the source", "RabbitMQ would run them", paused),
    }
    let readers = running.iter().filter(|it| !it["value"]["src-consumer-args"]["x-stream-offset"].is_null());
    let consequence = "on the target they begin again at their x-stream-offset";
    list(&mut plan.left, "Places of shovels in streams", consequence, readers.map(|it| named(it)));
    let upstreams = survey.definitions.of("parameters").iter().filter(|it| it["component"] == UPSTREAM);
    let consequence =
        "an exchange federated from these misses what waits upstream at the cut-over, or is published there during it";
    list(&mut plan.left, "Messages at upstreams", consequence, upstreams.map(named));
}

fn federation(survey: &Survey, plan: &mut Plan) {
    let vhost = |name: &String| format!("vhost '{name}'");
    let consequence = "the upstream and policies of the live migration are removed";
    list(&mut plan.changed, "Federation on the source", consequence, survey.live_on_source.iter().map(vhost));
    match survey.mode {
        Mode::Move => {}
        Mode::CutOver => {
            list(&mut plan.changed, "Federation on the target", consequence, survey.live_on_target.iter().map(vhost))
        }
        Mode::Live => {
            let consequence = format!(
                "until --cut-over, the target's queues draw on the source's as their consumers need messages. The \
                 target stores the source's login for that, and must reach {}",
                survey.source.amqp
            );
            list(&mut plan.changed, "Federation", &consequence, survey.definitions.vhosts().iter().map(vhost));
            let waiting = survey
                .definitions
                .of("queues")
                .iter()
                .filter(|it| queue_kind(it) == "stream" || it["auto_delete"] == true);
            list(
                &mut plan.changed,
                "Streams and auto-delete queues",
                "they do not federate, and their messages wait for --cut-over",
                waiting.map(named),
            );
        }
    }
}
