/** @import { Kind } from "../parts/settings.js" */
import { path } from "../api.js";
import { nameField, vhostField } from "../parts/form.js";
import { exchangeLink, heading, queueLink } from "../parts/layout.js";
import { settingsCard } from "../parts/settings.js";
import { column } from "../parts/table.js";
import { definitionKind, definitionsOf, end, statusCard, uriField } from "./links.js";

const UPSTREAM = {
  title: "Upstreams",
  noun: "upstream",
  consequence: "Its links end, and the messages that wait for them upstream are deleted.",
  ...definitionKind("federation-upstream", [uriField("uri", "URI")], {
    exchange: "string",
    queue: "string",
    expires: "number",
    "message-ttl": "number",
    "max-hops": "number",
    "queue-type": "string",
    "prefetch-count": "number",
    "reconnect-delay": "number",
    "ack-mode": "string",
    "trust-user-id": "boolean",
  }),
};

/** @type {Kind} */
const SET = {
  title: "Upstream sets",
  noun: "upstream set",
  consequence: "The links of the policies that name it end.",
  columns: [
    column("Name", "name"),
    column("Virtual host", "vhost"),
    column("Upstreams", "value", ({ value }) =>
      [value]
        .flat()
        .map((member) => member?.upstream)
        .join(", "),
    ),
  ],
  fields: ({ name, vhost, value = [{ upstream: "" }] }) => [
    nameField(name),
    vhostField(vhost),
    { name: "value", label: "Members", type: "json", value, required: true },
  ],
  pathOf: ({ vhost, name }) => path`parameters/federation-upstream-set/${vhost}/${name}`,
};

const COLUMNS = [
  column("Here", "vhost", ({ vhost, queue, exchange, type }) =>
    end(queue === undefined ? exchangeLink(vhost, exchange) : queueLink(vhost, queue), `${type} in ${vhost}`),
  ),
  column("Upstream", "upstream", (link) =>
    end(`${link.upstream} · ${link.upstream_queue ?? link.upstream_exchange}`, link.uri),
  ),
];

export async function federation() {
  const [status, upstreams, sets] = await Promise.all([
    statusCard("Links", "federation-links", COLUMNS, ({ vhost, id }) => path`federation-links/vhost/${vhost}/${id}`),
    definitionsOf("federation-upstream"),
    definitionsOf("federation-upstream-set"),
  ]);
  return [
    heading("Federation", "A policy with federation-upstream or federation-upstream-set links what it matches."),
    status,
    upstreams && settingsCard(UPSTREAM, upstreams),
    sets && settingsCard(SET, sets),
  ];
}
