// The permissions of one user, or in one vhost.

/** @import { Item } from "../api.js" */
/** @import { Field } from "../parts/form.js" */
import { get, names, path, put, remove } from "../api.js";
import { h } from "../parts/dom.js";
import { ask, destroy, vhostField } from "../parts/form.js";
import { button, card, link } from "../parts/layout.js";
import { actions, column, table } from "../parts/table.js";

const KINDS = [
  { kind: "permissions", noun: "permission", title: "Permissions", rights: ["Configure", "Write", "Read"] },
  { kind: "topic-permissions", noun: "topic permission", title: "Topic permissions", rights: ["Write", "Read"] },
];

/** @param {typeof KINDS[number]} kind @param {Item} known */
async function edit({ kind, noun, rights }, known) {
  const isTopic = kind !== "permissions";
  /** @type {Field[]} */
  const fields = [
    {
      name: "user",
      label: "User",
      value: known.user,
      fixed: "user" in known,
      choices: known.user ? [] : await names("users"),
    },
    vhostField(known.vhost),
    ...(isTopic
      ? [{ name: "exchange", label: "Exchange", value: known.exchange ?? "amq.topic", fixed: "exchange" in known }]
      : []),
    ...rights.map((label) => ({ name: label.toLowerCase(), label, value: known[label.toLowerCase()] ?? ".*" })),
  ];
  ask(`Set a ${noun}`, {
    verb: "Save",
    text: isTopic
      ? "Regular expressions for routing keys. They may hold {username} and {vhost}."
      : "Regular expressions for the names of queues and exchanges. An empty one allows nothing.",
    fields,
    run: ({ vhost, user, ...body }) => put(kind + path`/${vhost}/${user}`, body).then(() => `Saved the ${noun}.`),
  });
}

/** @param {{user: string} | {vhost: string}} owner */
export function permissionCards(owner) {
  const [target, other] =
    "user" in owner
      ? [path`users/${owner.user}`, column("Virtual host", "vhost", ({ vhost }) => link(path`vhosts/${vhost}`, vhost))]
      : [path`vhosts/${owner.vhost}`, column("User", "user", ({ user }) => link(path`users/${user}`, user))];
  const cards = KINDS.map(async (each) => {
    const { kind, noun, title, rights } = each;
    const isTopic = kind !== "permissions";
    const clear = (/** @type {Item} */ { vhost, user, exchange }) =>
      destroy(
        "Clear",
        `the ${noun} of ${user} in ${vhost}`,
        isTopic
          ? `Every routing key of ${exchange} is then allowed.`
          : "The user can then no longer use this virtual host.",
        () => remove(kind + path`/${vhost}/${user}` + (isTopic ? path`/${exchange || "amq.default"}` : "")),
      );
    const columns = [
      other,
      ...(isTopic ? [column("Exchange", "exchange")] : []),
      ...rights.map((right) => column(right, right.toLowerCase(), (item) => h("code", {}, item[right.toLowerCase()]))),
      actions((item) => [button("Edit", () => edit(each, item)), clear(item)]),
    ];
    return card(
      title,
      table(`${noun}s`, columns, await get(`${target}/${kind}`)),
      button(`Set ${noun}`, () => edit(each, owner)),
    );
  });
  return Promise.all(cards);
}
