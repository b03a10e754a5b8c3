/** @import { Item } from "../api.js" */
/** @import { Field } from "../parts/form.js" */
/** @import { Kind } from "../parts/settings.js" */
import { get, path, session } from "../api.js";
import { h } from "../parts/dom.js";
import { nameField, vhostField } from "../parts/form.js";
import { heading, pairs } from "../parts/layout.js";
import { masked, unmasked } from "../parts/passwords.js";
import { settingsCard } from "../parts/settings.js";
import { column } from "../parts/table.js";

/** These components have pages of their own. */
const ELSEWHERE = ["operator_policy", "vhost-limits"];

const VALUE = column("Value", "", ({ value }) =>
  value?.constructor === Object ? pairs(masked(value)) : h("code", {}, JSON.stringify(masked(value))),
);

/** @type {Kind["bodyOf"]} */
const bodyOf = (values, parameter) => ({ value: unmasked(values.value, parameter.value) });

/** @param {Item} parameter @returns {Field} */
const valueField = ({ value }) => ({
  name: "value",
  label: "Value",
  type: "json",
  value: masked(value),
  required: true,
  hint: "In JSON, so a text needs its quotes.",
});

/** @type {Kind} */
const IN_VHOSTS = {
  title: "Parameters",
  noun: "parameter",
  columns: [column("Name", "name"), column("Virtual host", "vhost"), column("Component", "component"), VALUE],
  fields: (parameter) => [
    nameField(parameter.name),
    vhostField(parameter.vhost),
    {
      ...nameField(parameter.component),
      name: "component",
      label: "Component",
      hint: "Such as shovel or federation-upstream.",
    },
    valueField(parameter),
  ],
  pathOf: ({ component, vhost, name }) => path`parameters/${component}/${vhost}/${name}`,
  bodyOf,
  consequence: "Its component loses this setting.",
};

/** @type {Kind} */
const GLOBAL = {
  title: "Global parameters",
  noun: "global parameter",
  columns: [column("Name", "name"), VALUE],
  fields: (parameter) => [nameField(parameter.name), valueField(parameter)],
  pathOf: ({ name }) => path`global-parameters/${name}`,
  bodyOf,
  consequence: "The whole cluster loses this setting.",
};

export async function parameters() {
  /** @type {Item[][]} */
  const [inVhosts, global] = await Promise.all([get("parameters"), get("global-parameters")]);
  return [
    heading("Parameters", "Settings that the cluster keeps, for a virtual host or for all."),
    settingsCard(
      IN_VHOSTS,
      inVhosts.filter(
        ({ vhost, component }) => !ELSEWHERE.includes(component) && (!session.vhost || vhost === session.vhost),
      ),
    ),
    settingsCard(GLOBAL, global),
  ];
}
