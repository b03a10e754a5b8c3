/** @import { Item } from "../api.js" */
import { get, path, put, remove, scoped } from "../api.js";
import { rateChart } from "../parts/chart.js";
import { ask, destroy, nameField, vhostField } from "../parts/form.js";
import { button, card, exchangeLink, facts, flags, heading, pairs, row } from "../parts/layout.js";
import { column, listing, rates } from "../parts/table.js";
import { go } from "../place.js";
import { incomingCard, outgoingCard } from "./bindings.js";
import { publishButton } from "./messages.js";

const TYPES = ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-local-random", "x-delayed-message"];

/** @param {Item} exchange */
const features = ({ durable, auto_delete, internal }) => flags({ durable, "auto-delete": auto_delete, internal });

function create() {
  ask("New exchange", {
    verb: "Create",
    fields: [
      nameField(),
      vhostField(),
      { name: "type", label: "Type", choices: TYPES },
      { name: "durable", label: "Durable", type: "checkbox", value: true },
      { name: "auto_delete", label: "Delete when its last binding goes", type: "checkbox" },
      { name: "internal", label: "Internal: clients cannot publish to it", type: "checkbox" },
      {
        name: "arguments",
        label: "Arguments",
        type: "pairs",
        keys: {
          "alternate-exchange": "string",
          "x-delayed-type": "string",
          "hash-header": "string",
          "hash-property": "string",
        },
      },
    ],
    run: async ({ vhost, name, ...settings }) => {
      await put(path`exchanges/${vhost}/${name}`, settings);
      return () => go(path`exchanges/${vhost}/${name}`);
    },
  });
}

export async function exchanges() {
  const columns = [
    column("Name", "name", ({ vhost, name }) => exchangeLink(vhost, name)),
    column("Virtual host", "vhost"),
    column("Type", "type"),
    column("Features", "durable", features, "auto_delete", "internal"),
    column("Policy", "policy"),
    rates("In", "publish_in"),
    rates("Out", "publish_out"),
  ];
  return [
    heading("Exchanges", "They route what is published to queues.", button("New exchange", create, "primary")),
    await listing("exchanges", columns, scoped("exchanges")),
  ];
}

/** @param {string} vhost @param {string} name */
export async function exchange(vhost, name) {
  const target = path`exchanges/${vhost}/${name}`;
  const isDefault = name === "amq.default";
  const bindings = (/** @type {string} */ end) => (isDefault ? [] : get(`${target}/bindings/${end}`));
  const [found, outgoing, incoming] = await Promise.all([get(target), bindings("source"), bindings("destination")]);
  return [
    heading(
      isDefault ? "Default exchange" : name,
      ["Exchange in virtual host ", vhost, features(found)],
      !found.internal && publishButton(vhost, name),
      !name.startsWith("amq.") &&
        destroy("Delete", `exchange ${name}`, "Its bindings go with it.", () =>
          remove(target).then(() => go("exchanges")),
        ),
    ),
    row(
      rateChart(found, { In: "publish_in", Out: "publish_out" }),
      card(
        "Details",
        facts({
          Type: found.type,
          Routes: isDefault ? "To the queue that the routing key names" : null,
          Arguments: pairs(found.arguments) ?? "None",
          Policy: found.policy ?? "None",
        }),
      ),
    ),
    !isDefault && [outgoingCard(vhost, name, outgoing), incomingCard(vhost, "exchange", name, incoming)],
  ];
}
