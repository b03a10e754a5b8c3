// What the pages of shovels and of federation share: a link's status, its buttons, and the forms that define it.

/** @import { Item } from "../api.js" */
/** @import { Child } from "../parts/dom.js" */
/** @import { Field, ValueType } from "../parts/form.js" */
/** @import { Kind } from "../parts/settings.js" */
/** @import { Column } from "../parts/table.js" */
import { get, may, path, put, remove, scoped } from "../api.js";
import { h } from "../parts/dom.js";
import { nameField, vhostField } from "../parts/form.js";
import { rate } from "../parts/format.js";
import { badge, button, card, pairs, state, toast } from "../parts/layout.js";
import { masked, unmasked } from "../parts/passwords.js";
import { actions, column, numbers, table } from "../parts/table.js";
import { refresh } from "../place.js";

/** @param {string} label @param {string} done @param {() => Promise<unknown>} act */
const order = (label, done, act) =>
  button(label, () =>
    act()
      .then(
        () => toast(done),
        (error) => toast(`${label} failed: ${error.message}`),
      )
      .then(() => refresh()),
  );

/** Null for a user who may not see statuses.
 * @param {string} title @param {string} route @param {Column[]} columns @param {(link: Item) => string} pathOf */
export async function statusCard(title, route, columns, pathOf) {
  if (!may("monitoring")) return null;
  const stateOf = (/** @type {Item} */ link) => link.state ?? link.status;
  const buttons = (/** @type {Item} */ link) =>
    stateOf(link) === "stopped"
      ? may("policymaker") && order("Resume", "Resumed.", () => remove(`${pathOf(link)}/pause`))
      : [
          order("Restart", "Restarted.", () => remove(`${pathOf(link)}/restart`)),
          may("policymaker") && order("Pause", "Paused.", () => put(`${pathOf(link)}/pause`)),
        ];
  const standing = (/** @type {Item} */ link) => {
    const reason = link.reason ?? link.error;
    const earlier = link.last_error && `Last error, ${link.last_error_at} UTC: ${link.last_error}`;
    return [
      state(stateOf(link)),
      stateOf(link) === "running" && link.idle && badge("idle"),
      (reason || earlier) && h("small.aside", {}, reason || earlier),
    ];
  };
  const all = [
    ...columns,
    column("State", route === "shovels" ? "state" : "status", standing),
    column("Node", "node"),
    numbers("Rate", "rate", rate),
    numbers("Pending", "pending"),
    numbers("Moved", "forwarded"),
    actions(buttons),
  ];
  return card(title, table(title.toLowerCase(), all, await get(scoped(route))));
}

/** One end: what it is called, above its URI. @param {Child} name @param {string} uri */
export const end = (name, uri) => [name, h("small.aside", {}, uri)];

/** A form has a field for each of the `main` keys, and takes any others as pairs. A key that ends in "uri" takes several.
 * @param {string} component @param {Field[]} main @param {Record<string, ValueType>} keys
 * @returns {Omit<Kind, "title" | "noun" | "consequence">} */
export const definitionKind = (component, main, keys) => ({
  columns: [
    column("Name", "name"),
    column("Virtual host", "vhost"),
    column("Definition", "", ({ value }) => pairs(masked(value))),
  ],
  fields: ({ name, vhost, value = {} }) => {
    const others = Object.entries(masked(value)).filter(([key]) => !main.some((field) => field.name === key));
    return [
      nameField(name),
      vhostField(vhost),
      ...main.map((field) => ({ ...field, value: [masked(value[field.name]) ?? []].flat().join(" ") })),
      { name: "others", label: "Further keys", type: "pairs", keys, value: Object.fromEntries(others) },
    ];
  },
  pathOf: ({ vhost, name }) => path`parameters/${component}/${vhost}/${name}`,
  bodyOf: (values, { value: stored }) => {
    const value = { ...values.others };
    // An empty name or key can mean something, so one that was stored stays.
    for (const { name } of main.filter(({ name }) => values[name] || stored?.[name] === "")) {
      const uris = name.endsWith("uri") ? values[name].trim().split(/\s+/) : [values[name]];
      value[name] = uris.length === 1 ? uris[0] : uris;
    }
    return { value: unmasked(value, stored) };
  },
});

/** @param {string} name @param {string} label @returns {Field} */
export const uriField = (name, label) => ({
  name,
  label,
  required: true,
  hint: "amqp://user:password@host/vhost, or amqp:// for this cluster. Separate several with spaces.",
});

/** @param {string} component @returns {Promise<Item[]> | null} */
export const definitionsOf = (component) => (may("policymaker") ? get(scoped(`parameters/${component}`)) : null);
