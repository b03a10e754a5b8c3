/** @import { Item } from "../api.js" */
import { get, names, path, session } from "../api.js";
import { count } from "../parts/format.js";
import { heading } from "../parts/layout.js";
import { settingsCard } from "../parts/settings.js";
import { column, numbers } from "../parts/table.js";

/** @param {"vhost" | "user"} owner @param {string} label @param {string[]} owners @param {string[]} kinds */
async function limitsCard(owner, label, owners, kinds) {
  /** @type {Item[]} */
  const all = await get(`${owner}-limits`);
  return settingsCard(
    {
      title: `${label} limits`,
      noun: `${label.toLowerCase()} limit`,
      columns: [
        column(label, owner),
        column("Limit", "name"),
        numbers("Value", "value", (value) => (Number(value) < 0 ? "No limit" : count(value))),
      ],
      fields: (limit) => [
        { name: owner, label, choices: owners, value: limit[owner], fixed: owner in limit },
        { name: "name", label: "Limit", choices: kinds, value: limit.name, fixed: owner in limit },
        { name: "value", label: "Value", type: "number", value: limit.value, required: true, hint: "0 allows none." },
      ],
      pathOf: (limit) => path`${owner}-limits/${limit[owner]}/${limit.name}`,
      consequence: "Any number is then allowed.",
    },
    all.flatMap((each) => Object.entries(each.value).map(([name, value]) => ({ [owner]: each[owner], name, value }))),
  );
}

export async function limits() {
  return [
    heading("Limits", "How much a virtual host or a user may have at once."),
    await limitsCard("vhost", "Virtual host", session.vhosts, ["max-connections", "max-queues"]),
    await limitsCard("user", "User", await names("users"), ["max-connections", "max-channels"]),
  ];
}
