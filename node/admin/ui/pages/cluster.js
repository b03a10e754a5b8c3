/** @import { Item } from "../api.js" */
import { get, may, post } from "../api.js";
import { h } from "../parts/dom.js";
import { ask } from "../parts/form.js";
import { count, counted } from "../parts/format.js";
import { badge, button, card, figures, heading, notice, queueLink, state } from "../parts/layout.js";
import { actions, column, grid, numbers, table } from "../parts/table.js";

const MAX_QUEUES = 500;

const OPERATIONS = {
  Drain: "It hands its leads over, and closes and refuses its clients. Its replicas and classic queues go on.",
  Revive: "It takes clients again. Leaders return to it when you rebalance.",
  Rebalance: "Leaders are spread evenly over the nodes. Each queue that moves pauses for a moment.",
};

/** @param {keyof typeof OPERATIONS} verb @param {string} [node] */
function operation(verb, node) {
  const run = async () => {
    const { moved, unmoved } = await post(`cluster/${verb.toLowerCase()}`, { node });
    return `Done: ${counted(moved, "lead")} moved${unmoved.length ? `, and ${count(unmoved.length)} could not` : ""}.`;
  };
  const open = () =>
    ask(`${verb} ${node ?? "the leaders"}?`, { verb, text: OPERATIONS[verb], isDestructive: verb === "Drain", run });
  return may("administrator") && button(verb, open);
}

/** Adds each replica's lag: how many log entries it is behind the one that has most. @param {Item} group @returns {Item} */
function measured(group) {
  /** @type {Item[]} */
  const known = group.replicas.filter((/** @type {Item} */ each) => each.last_index !== null);
  const newest = Math.max(...known.map((each) => each.last_index));
  for (const replica of known) replica.lag = newest - replica.last_index;
  const health = !group.has_majority ? "no_majority" : group.is_whole ? "whole" : "degraded";
  return { ...group, health, lag: Math.max(0, ...known.map((each) => each.lag)) };
}

/** @param {Item} group */
const replicas = ({ replicas, leader }) =>
  replicas.map((/** @type {Item} */ { node, state, lag }) => {
    const notes = [
      node === leader && "leader",
      state !== "in_sync" && state.replace("_", " "),
      lag && `${count(lag)} behind`,
    ];
    const tone = state === "down" ? "bad" : state !== "in_sync" ? "warn" : node === leader ? "info" : "";
    return badge([node, ...notes].filter(Boolean).join(" · "), tone);
  });

export async function cluster() {
  const status = await get(`cluster?limit=${MAX_QUEUES}`);
  /** @type {Item[][]} */
  const [nodes, queues] = [status.nodes, status.queues.map(measured)];
  const metadata = measured(status.metadata);
  const mending = [metadata, ...queues].flatMap((group) =>
    group.replicas.map((/** @type {Item} */ each) => each.state),
  );
  const nodeColumns = [
    column("Node", "name", ({ name }) => [h("span", {}, name), name === status.node && badge("this node")]),
    column("State", "duty", (node) => state(node.is_up ? node.duty : "down")),
    column("Peer address", "address"),
    column("Zone", "zone"),
    numbers("Leaders", "leaders"),
    numbers("Replicas", "replicas"),
    // A node drains only itself.
    actions((node) => node.name === status.node && operation(node.duty === "serving" ? "Drain" : "Revive", node.name)),
  ];
  const groupColumns = [
    column("State", "health", (group) => state(group.health)),
    column("Replicas", "leader", replicas),
    numbers("Term", "term"),
    numbers("Lag", "lag"),
  ];
  const queueColumns = [
    column("Queue", "name", ({ vhost, name }) => queueLink(vhost, name)),
    column("Virtual host", "vhost"),
    column("Type", "type"),
  ];
  const isCut = status.queue_count > queues.length;
  return [
    heading(
      "Cluster",
      [counted(nodes.length, "node"), state(status.is_whole ? "whole" : "degraded")],
      operation("Rebalance"),
    ),
    !metadata.has_majority && notice("bad", "The metadata has no majority: nothing can be declared or deleted."),
    figures({
      "Nodes up": `${nodes.filter((node) => node.is_up).length} of ${nodes.length}`,
      "Without a majority": count(queues.filter((queue) => !queue.has_majority).length),
      "Replicas catching up": count(mending.filter((state) => state === "catching_up").length),
      "Replicas in repair": count(mending.filter((state) => state === "repairing").length),
      "Greatest lag": count(Math.max(metadata.lag, ...queues.map((queue) => queue.lag))),
    }),
    card(
      "Nodes",
      grid(nodeColumns, nodes),
      may("administrator") && h("small", {}, "To drain another node, open its own address"),
    ),
    card("Metadata", grid(groupColumns, [metadata])),
    card(
      "Queues",
      table("queues", [...queueColumns, ...groupColumns], queues),
      h(
        "small",
        {},
        isCut && `${count(queues.length)} of ${count(status.queue_count)}, `,
        isCut ? "those" : "Those",
        " that need attention first",
      ),
    ),
  ];
}
