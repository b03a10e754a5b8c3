/** @import { Item } from "../api.js" */
import { get, path, post, put, remove, session } from "../api.js";
import { depthChart, FLOW, rateChart } from "../parts/chart.js";
import { h } from "../parts/dom.js";
import { ask, destroy, nameField } from "../parts/form.js";
import { badge, button, flags, heading, link, row } from "../parts/layout.js";
import { column, numbers, rates, table } from "../parts/table.js";
import { go } from "../place.js";
import { permissionCards } from "./permissions.js";
import { QUEUE_TYPES } from "./queues.js";

/** @param {Item} vhost */
const isProtected = (vhost) => Boolean(vhost.protected_from_deletion);

/** @param {Item} vhost */
const marks = (vhost) => [
  vhost.tags.map((/** @type {string} */ tag) => badge(tag)),
  flags({ protected: isProtected(vhost) }),
];

/** @param {Item} [vhost] */
function edit(vhost) {
  ask(vhost ? `Edit virtual host ${vhost.name}` : "New virtual host", {
    verb: vhost ? "Save" : "Create",
    fields: [
      nameField(vhost?.name),
      { name: "description", label: "Description", value: vhost?.description },
      { name: "tags", label: "Tags", value: vhost?.tags?.join(", "), hint: "With commas." },
      {
        name: "default_queue_type",
        label: "Default queue type",
        choices: QUEUE_TYPES,
        value: vhost?.default_queue_type,
      },
      { name: "protects", label: "Protect it from deletion", type: "checkbox", value: vhost && isProtected(vhost) },
    ],
    run: async ({ name, protects, ...settings }) => {
      if (!vhost && session.vhosts.includes(name)) throw new Error(`Virtual host ${name} exists already.`);
      const target = path`vhosts/${name}`;
      await put(target, settings);
      if (protects !== isProtected(vhost ?? {})) await (protects ? post : remove)(`${target}/deletion/protection`);
      return vhost ? `Saved virtual host ${name}.` : () => go(target);
    },
  });
}

export async function vhosts() {
  const columns = [
    column("Name", "name", (vhost) => [link(path`vhosts/${vhost.name}`, vhost.name), marks(vhost)]),
    column("Description", "description"),
    column("Default queue type", "default_queue_type"),
    numbers("Ready", "messages_ready"),
    numbers("Unacked", "messages_unacknowledged"),
    rates("Publish", "publish"),
    rates("Deliver", "deliver_get"),
  ];
  return [
    heading(
      "Virtual hosts",
      "Each has its own queues, exchanges and permissions.",
      button("New virtual host", () => edit(), "primary"),
    ),
    h("section.card", {}, table("virtual hosts", columns, await get("vhosts"))),
  ];
}

/** @param {string} name */
export async function vhost(name) {
  const target = path`vhosts/${name}`;
  const [found, permissions] = await Promise.all([get(target), permissionCards({ vhost: name })]);
  const consequence = "All its queues, messages, exchanges, policies and permissions are lost. This cannot be undone.";
  return [
    heading(
      name,
      ["Virtual host", found.description && `: ${found.description}`, marks(found)],
      button("Edit", () => edit(found)),
      destroy("Delete", `virtual host ${name}`, consequence, () => remove(target).then(() => go("vhosts"))),
    ),
    row(depthChart(found), rateChart(found, FLOW)),
    permissions,
  ];
}
