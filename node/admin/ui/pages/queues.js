/** @import { Item } from "../api.js" */
/** @import { ValueType } from "../parts/form.js" */
import { path, put, scoped } from "../api.js";
import { h } from "../parts/dom.js";
import { ask, nameField, vhostField } from "../parts/form.js";
import { button, flags, heading, queueLink, state } from "../parts/layout.js";
import { column, listing, numbers, rates } from "../parts/table.js";
import { go } from "../place.js";

export const QUEUE_TYPES = ["classic", "quorum", "stream"];

/** What both a policy and, after "x-", an argument can set. @type {Record<string, ValueType>} */
export const QUEUE_KEYS = {
  "message-ttl": "number",
  expires: "number",
  "max-length": "number",
  "max-length-bytes": "number",
  overflow: "string",
  "dead-letter-exchange": "string",
  "dead-letter-routing-key": "string",
  "dead-letter-strategy": "string",
  "delivery-limit": "number",
  "consumer-timeout": "number",
  "delayed-retry-type": "string",
  "delayed-retry-min": "number",
  "delayed-retry-max": "number",
  "max-age": "string",
  "stream-max-segment-size-bytes": "number",
  "queue-leader-locator": "string",
};

/** @type {Record<string, ValueType>} */
const ARGUMENTS = {
  ...Object.fromEntries(Object.entries(QUEUE_KEYS).map(([key, type]) => [`x-${key}`, type])),
  "x-max-priority": "number",
  "x-single-active-consumer": "boolean",
  "x-quorum-initial-group-size": "number",
};

/** Only what is unusual. @param {Item} queue */
export const features = ({ durable, auto_delete, exclusive }) =>
  flags({ transient: durable === false, "auto-delete": auto_delete, exclusive });

function create() {
  ask("New queue", {
    verb: "Create",
    fields: [
      nameField(),
      vhostField(),
      {
        name: "type",
        label: "Type",
        choices: { "": "The virtual host's default", classic: "classic", quorum: "quorum", stream: "stream" },
      },
      { name: "durable", label: "Durable", type: "checkbox", value: true },
      { name: "auto_delete", label: "Delete when its last consumer goes", type: "checkbox" },
      { name: "arguments", label: "Arguments", type: "pairs", keys: ARGUMENTS },
    ],
    run: async ({ vhost, name, type, ...settings }) => {
      if (type) settings.arguments["x-queue-type"] = type;
      await put(path`queues/${vhost}/${name}`, settings);
      return () => go(path`queues/${vhost}/${name}`);
    },
  });
}

export async function queues() {
  const columns = [
    column("Name", "name", ({ vhost, name }) => queueLink(vhost, name)),
    column("Virtual host", "vhost"),
    column(
      "Type",
      "type",
      (queue) => [h("span", {}, queue.type), features(queue)],
      "durable",
      "auto_delete",
      "exclusive",
    ),
    column("Policy", "policy"),
    column("State", "state", (queue) => state(queue.state)),
    numbers("Consumers", "consumers"),
    numbers("Ready", "messages_ready"),
    numbers("Unacked", "messages_unacknowledged"),
    rates("Publish", "publish"),
    rates("Deliver", "deliver_get"),
  ];
  return [
    heading("Queues", "Classic queues, quorum queues and streams.", button("New queue", create, "primary")),
    await listing("queues", columns, scoped("queues")),
  ];
}
