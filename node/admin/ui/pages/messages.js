// Publishing, getting, browsing, and moving dead letters back.

/** @import { Item } from "../api.js" */
/** @import { ValueType } from "../parts/form.js" */
import { get, path, post } from "../api.js";
import { h } from "../parts/dom.js";
import { ask, tell } from "../parts/form.js";
import { bytes, count, counted, moment, text } from "../parts/format.js";
import { badge, button, card, exchangeLink, facts, flags, pairs, queueLink } from "../parts/layout.js";
import { column, grid, numbers } from "../parts/table.js";
import { query, refresh, setQuery } from "../place.js";

const PAGE_SIZE = 20;
const MAX_MOVED = 1_000_000;
const SHOWN_BYTES = 50_000;

/** @type {Record<string, ValueType>} */
const PROPERTIES = {
  content_type: "string",
  content_encoding: "string",
  correlation_id: "string",
  reply_to: "string",
  expiration: "string",
  message_id: "string",
  type: "string",
  user_id: "string",
  app_id: "string",
  priority: "number",
  timestamp: "number",
};

/** @param {string} vhost @param {string} exchange @param {string} [queue] To be reached through the default exchange. */
export function publishButton(vhost, exchange, queue) {
  const open = () =>
    ask(`Publish to ${queue ?? exchange}`, {
      verb: "Publish",
      fields: [
        ...(queue ? [] : [{ name: "routing_key", label: "Routing key" }]),
        { name: "payload", label: "Payload", type: "lines" },
        { name: "isBase64", label: "The payload is in Base64", type: "checkbox" },
        { name: "isPersistent", label: "Persistent", type: "checkbox", value: true },
        { name: "headers", label: "Headers", type: "pairs" },
        { name: "properties", label: "Properties", type: "pairs", keys: PROPERTIES },
      ],
      run: async ({ routing_key = queue, payload, isBase64, isPersistent, headers, properties }) => {
        const { routed } = await post(path`exchanges/${vhost}/${exchange}/publish`, {
          routing_key,
          payload,
          payload_encoding: isBase64 ? "base64" : "string",
          properties: { delivery_mode: isPersistent ? 2 : 1, headers, ...properties },
        });
        if (!routed) throw new Error("The message was published, but no queue took it.");
        return "Published the message.";
      },
    });
  return button("Publish", open);
}

/** @param {string} vhost @param {string} name */
export function getButton(vhost, name) {
  const modes = {
    ack_requeue_true: "Requeue them",
    ack_requeue_false: "Remove them",
    reject_requeue_false: "Reject them, as dead letters",
  };
  const open = () =>
    ask(`Get from ${name}`, {
      verb: "Get",
      isDestructive: true,
      text: "This delivers messages as to a consumer, even if they are requeued. To look without touching them, use the Messages tab.",
      fields: [
        { name: "count", label: "Messages", type: "number", value: 1, required: true },
        { name: "ackmode", label: "Afterwards", choices: modes },
      ],
      run: async (values) => {
        /** @type {Item[]} */
        const got = await post(path`queues/${vhost}/${name}/get`, {
          ...values,
          encoding: "auto",
          truncate: SHOWN_BYTES,
        });
        if (!got.length) return "The queue has no message ready.";
        const shown = got.map((each, index) => message(vhost, { ...each, number: index + 1 }, index === 0));
        return () => tell(`${counted(got.length, "message")} from ${name}`, h("div.messages", {}, shown));
      },
    });
  return button("Get", open);
}

/** A publisher can put anything in this header. @param {Item} message @returns {Item[]} */
function deathsOf({ properties }) {
  const deaths = properties?.headers?.["x-death"];
  const isDeath = (/** @type {Item} */ each) =>
    ["queue", "reason", "exchange"].every((key) => typeof each?.[key] === "string");
  return Array.isArray(deaths) && deaths.every(isDeath) ? deaths : [];
}

/** @param {string} vhost @param {Item} found @param {boolean} open */
function message(vhost, found, open) {
  const { headers: { ...headers } = {}, ...properties } = found.properties ?? {};
  const deaths = deathsOf(found);
  // The table of deaths says all that these do.
  for (const key of Object.keys(headers))
    if (deaths.length && /^x-(death$|(first|last)-death-)/.test(key)) delete headers[key];
  const deathColumns = [
    column("Died in", "queue", (death) => queueLink(vhost, death.queue)),
    column("Reason", "reason"),
    column("Exchange", "exchange", (death) => exchangeLink(vhost, death.exchange)),
    column("Routing keys", "", (death) => [death["routing-keys"] ?? []].flat().map(text).join(", ")),
    column("First at", "time", (death) => moment(death.time * 1000)),
    numbers("Times", "count"),
  ];
  const isBinary = found.payload_encoding === "base64";
  const summary = h(
    "summary",
    {},
    h("b", {}, `#${found.number}`),
    h("code", {}, found.payload.slice(0, 200)),
    deaths.length > 0 && badge(`${deaths[0].reason} in ${deaths[0].queue}`, "warn"),
    flags({ redelivered: found.redelivered, Base64: isBinary }),
    h("small", {}, bytes(found.payload_bytes)),
  );
  return h(
    "details",
    { "data-key": found.number, open },
    summary,
    facts({
      Exchange: exchangeLink(vhost, found.exchange),
      "Routing key": found.routing_key,
      Properties: pairs(properties),
      Headers: pairs(headers),
      Payload: [
        h("pre", {}, found.payload),
        found.payload_bytes > SHOWN_BYTES && `Only the first ${count(SHOWN_BYTES)} bytes are shown.`,
      ],
    }),
    deaths.length > 0 && grid(deathColumns, deaths),
  );
}

/** @param {Item} queue */
function moveBack({ vhost, name, messages_ready: ready }) {
  ask(`Move dead letters back from ${name}?`, {
    verb: "Move back",
    text: "Each goes back to the queue in which it last died. Other messages, and those whose queue has gone, stay here.",
    fields: [{ name: "count", label: "At most", type: "number", value: Math.min(ready, MAX_MOVED), required: true }],
    run: async (body) => {
      const { moved, skipped } = await post(path`queues/${vhost}/${name}/move-back`, body);
      return `Moved ${counted(moved, "message")} back${skipped ? `, and skipped ${count(skipped)}` : ""}.`;
    },
  });
}

/** @param {Item} queue */
export async function browserCard(queue) {
  const { vhost, name } = queue;
  // Where each page so far began, since the API only pages forwards.
  const starts = query().get("from")?.split(".") ?? [];
  const from = starts.length ? path`&from=${starts[starts.length - 1]}` : "";
  /** @type {{messages: Item[], next: number | null}} */
  const { messages, next } = await get(
    `${path`queues/${vhost}/${name}`}/messages?count=${PAGE_SIZE}&truncate=${SHOWN_BYTES}${from}`,
  );
  const turn = (/** @type {string} */ label, /** @type {boolean} */ can, /** @type {unknown[]} */ to) =>
    h("button", { "aria-disabled": `${!can}`, onclick: () => can && setQuery({ from: to.join(".") }) }, label);
  const turns = [
    turn("Previous", starts.length > 0, starts.slice(0, -1)),
    turn("Next", next !== null, [...starts, next]),
  ];
  return card(
    "Messages",
    [
      messages.length
        ? h(
            "div.messages",
            {},
            messages.map((each) => message(vhost, each, false)),
          )
        : h("p.empty", {}, "No messages."),
      h("footer", {}, `${count(queue.messages_ready)} ready. Browsing consumes nothing.`, h("div.actions", {}, turns)),
    ],
    button("Reload", refresh),
    queue.type !== "stream" &&
      messages.some((each) => deathsOf(each).length) &&
      button("Move dead letters back", () => moveBack(queue), "primary"),
  );
}
