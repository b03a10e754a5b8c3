/** @import { Item } from "../api.js" */
import { path } from "../api.js";
import { badge, heading } from "../parts/layout.js";
import { settingsCard } from "../parts/settings.js";
import { column } from "../parts/table.js";
import { definitionKind, definitionsOf, end, statusCard, uriField } from "./links.js";

const SHOVEL = {
  title: "Definitions",
  noun: "shovel",
  consequence: "It stops. Its queues stay.",
  ...definitionKind(
    "shovel",
    [
      uriField("src-uri", "Source URI"),
      { name: "src-queue", label: "Source queue", hint: "Or give src-exchange and src-exchange-key below." },
      uriField("dest-uri", "Destination URI"),
      { name: "dest-queue", label: "Destination queue", hint: "Or give dest-exchange below." },
    ],
    {
      "src-protocol": "string",
      "src-address": "string",
      "src-exchange": "string",
      "src-exchange-key": "string",
      "src-prefetch-count": "number",
      "src-delete-after": "string",
      "src-predeclared": "boolean",
      "src-queue-args": "JSON",
      "src-consumer-args": "JSON",
      "dest-protocol": "string",
      "dest-address": "string",
      "dest-properties": "JSON",
      "dest-application-properties": "JSON",
      "dest-message-annotations": "JSON",
      "dest-exchange": "string",
      "dest-exchange-key": "string",
      "dest-predeclared": "boolean",
      "dest-queue-args": "JSON",
      "dest-publish-properties": "JSON",
      "dest-add-forward-headers": "boolean",
      "dest-add-timestamp-header": "boolean",
      "dest-unroutable": "string",
      "ack-mode": "string",
      "reconnect-delay": "number",
    },
  ),
};

/** @param {"src" | "dest"} side @returns {(shovel: Item) => any} */
const shownEnd = (side) => (shovel) =>
  end(
    shovel[`${side}_address`] ??
      shovel[`${side}_queue`] ??
      [shovel[`${side}_exchange`], shovel[`${side}_exchange_key`]].filter(Boolean).join(" · "),
    shovel[`${side}_uri`],
  );

const COLUMNS = [
  column("Name", "name", ({ name, vhost }) => (vhost === undefined ? [name, " ", badge("static")] : end(name, vhost))),
  column("From", "src_uri", shownEnd("src")),
  column("To", "dest_uri", shownEnd("dest")),
];

/** @param {Item} shovel */
const pathOf = ({ vhost, name }) =>
  vhost === undefined ? path`shovels/static/${name}` : path`shovels/vhost/${vhost}/${name}`;

export async function shovels() {
  const [status, defined] = await Promise.all([
    statusCard("Shovels", "shovels", COLUMNS, pathOf),
    definitionsOf("shovel"),
  ]);
  return [
    heading("Shovels", "Each moves messages from a queue or an exchange to another, here or on any broker."),
    status,
    defined && settingsCard(SHOVEL, defined),
  ];
}
