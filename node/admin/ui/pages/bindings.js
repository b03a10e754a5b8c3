// The bindings that lead to and from a queue or an exchange.

/** @import { Item } from "../api.js" */
/** @import { Field } from "../parts/form.js" */
import { names, path, post, remove } from "../api.js";
import { ask, destroy } from "../parts/form.js";
import { badge, button, card, exchangeLink, pairs, queueLink } from "../parts/layout.js";
import { actions, column, table } from "../parts/table.js";

/** @param {Item} binding */
const pathOf = ({ vhost, source, destination_type: type, destination }) =>
  path`bindings/${vhost}/e/${source}/${type[0]}/${destination}`;

const COLUMNS = [
  column("Routing key", "routing_key"),
  column("Arguments", "arguments", (binding) => pairs(binding.arguments)),
  actions(
    (binding) =>
      binding.source &&
      destroy(
        "Unbind",
        `${binding.destination} from ${binding.source}`,
        `Messages are no longer routed there by the key “${binding.routing_key}”.`,
        () => remove(pathOf(binding) + path`/${binding.properties_key}`),
      ),
  ),
];

/** @param {string} title @param {Item} known One end. @param {Field[]} otherEnd */
function bind(title, known, otherEnd) {
  ask(title, {
    verb: "Bind",
    fields: [
      ...otherEnd,
      { name: "routing_key", label: "Routing key" },
      { name: "arguments", label: "Arguments", type: "pairs", keys: { "x-match": "string" } },
    ],
    run: async ({ routing_key, arguments: args, ...end }) => {
      await post(pathOf({ ...known, ...end }), { routing_key, arguments: args });
      return "Added the binding.";
    },
  });
}

/** @param {string} vhost @param {"queue" | "exchange"} type @param {string} name @param {Item[]} bindings */
export function incomingCard(vhost, type, name, bindings) {
  const add = async () => {
    const choices = (await names(path`exchanges/${vhost}`)).filter(Boolean);
    bind(`Bind ${name}`, { vhost, destination_type: type, destination: name }, [
      { name: "source", label: "From exchange", choices },
    ]);
  };
  const source = column("From exchange", "source", (binding) => exchangeLink(vhost, binding.source));
  return card(
    type === "queue" ? "Bindings" : "Incoming bindings",
    table("bindings", [source, ...COLUMNS], bindings),
    button("Bind", add),
  );
}

/** @param {string} vhost @param {string} source @param {Item[]} bindings */
export function outgoingCard(vhost, source, bindings) {
  const add = () =>
    bind(`Bind to ${source}`, { vhost, source }, [
      { name: "destination_type", label: "Kind", choices: ["queue", "exchange"] },
      { name: "destination", label: "Destination", required: true },
    ]);
  const destination = column("To", "destination", ({ destination_type: type, destination }) =>
    type === "queue" ? queueLink(vhost, destination) : [exchangeLink(vhost, destination), badge("exchange")],
  );
  return card(
    "Outgoing bindings",
    table("outgoing bindings", [destination, ...COLUMNS], bindings),
    button("Bind", add),
  );
}
