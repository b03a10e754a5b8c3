/** @import { Item } from "../api.js" */
import { get, may, names, path, post, remove } from "../api.js";
import { depthChart, FLOW, rateChart } from "../parts/chart.js";
import { h } from "../parts/dom.js";
import { ask, destroy } from "../parts/form.js";
import { bytes, count, counted } from "../parts/format.js";
import { badge, button, card, facts, figures, heading, link, pairs, row, state } from "../parts/layout.js";
import { actions, column, grid } from "../parts/table.js";
import { currentPath, go } from "../place.js";
import { incomingCard } from "./bindings.js";
import { consumersCard } from "./channels.js";
import { browserCard, getButton, publishButton } from "./messages.js";
import { features } from "./queues.js";

/** @param {Item} queue */
function top(queue) {
  const { vhost, name, type } = queue;
  const target = path`queues/${vhost}/${name}`;
  const tab = (/** @type {string} */ to, /** @type {string} */ label) =>
    h("a", { href: `#/${to}`, "aria-current": to.split("/")[3] === currentPath().split("/")[3] && "page" }, label);
  const lost = (/** @type {number} */ messages) =>
    `This cannot be undone. It has ${counted(messages, "message")} to lose.`;
  return [
    heading(
      name,
      [
        type === "stream" ? "Stream" : type === "quorum" ? "Quorum queue" : "Classic queue",
        " in virtual host ",
        vhost,
        state(queue.state),
        features(queue),
      ],
      publishButton(vhost, "amq.default", name),
      type !== "stream" && [
        getButton(vhost, name),
        destroy("Purge", `queue ${name}`, lost(queue.messages_ready), () => remove(`${target}/contents`)),
      ],
      destroy("Delete", `queue ${name}`, lost(queue.messages), () => remove(target).then(() => go("queues"))),
    ),
    h(
      "nav.tabs",
      { "aria-label": "Views of the queue" },
      tab(target, "Summary"),
      tab(`${target}/messages`, "Messages"),
    ),
  ];
}

/** @param {Item} queue */
function replicasCard({ vhost, name, type, members, online, leader }) {
  const target = path`queues/quorum/${vhost}/${name}/replicas`;
  const mayChange = type === "quorum" && may("administrator");
  const add = async () => {
    const choices = (await names("nodes")).filter((node) => !members.includes(node));
    ask(`Add a replica of ${name}`, {
      verb: "Add",
      text: !choices.length && "Every node has one already.",
      fields: [{ name: "node", label: "Node", choices, required: true }],
      run: (body) => post(`${target}/add`, body).then(() => `Adding a replica on ${body.node}.`),
    });
  };
  const columns = [
    column("Node", "name", (member) => [h("span", {}, member.name), member.name === leader && badge("leader", "info")]),
    column("State", "", (member) => state(online?.includes(member.name) ? "running" : "down")),
    actions(
      ({ name: node }) =>
        mayChange &&
        members.length > 1 &&
        destroy("Remove", `the replica on ${node}`, "The queue is left with one copy fewer.", () =>
          remove(`${target}/delete`, { node }),
        ),
    ),
  ];
  const replicas = members.map((/** @type {string} */ name) => ({ name }));
  return card("Replicas", grid(columns, replicas), mayChange && button("Add replica", add));
}

/** @param {string} vhost @param {string} name */
export async function queue(vhost, name) {
  const target = path`queues/${vhost}/${name}`;
  const [found, bindings] = await Promise.all([get(target), get(`${target}/bindings`)]);
  const owner = found.owner_pid_details?.name;
  const details = facts({
    Node: found.node,
    Owner: owner && link(path`connections/${owner}`, owner),
    Arguments: pairs(found.arguments) ?? "None",
    Policy: found.policy ?? "None",
    "Operator policy": found.operator_policy,
    "Set by policies": pairs(found.effective_policy_definition),
  });
  return [
    top(found),
    figures({
      Ready: count(found.messages_ready),
      Unacked: count(found.messages_unacknowledged),
      Consumers: count(found.consumers),
      Size: bytes(found.message_bytes),
    }),
    row(depthChart(found), rateChart(found, FLOW)),
    row(card("Details", details), found.members?.length > 0 && replicasCard(found)),
    consumersCard(found.consumer_details ?? [], "channel"),
    incomingCard(vhost, "queue", name, bindings),
  ];
}

/** @param {string} vhost @param {string} name */
export async function queueMessages(vhost, name) {
  const found = await get(path`queues/${vhost}/${name}`);
  return [top(found), await browserCard(found)];
}
