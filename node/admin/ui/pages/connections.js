/** @import { Item } from "../api.js" */
import { get, may, path, remove, session } from "../api.js";
import { chart } from "../parts/chart.js";
import { destroy } from "../parts/form.js";
import { byteRate, bytes, compact, count, moment } from "../parts/format.js";
import { badge, card, facts, heading, link, pairs, row, state } from "../parts/layout.js";
import { column, listing, numbers, table } from "../parts/table.js";
import { go } from "../place.js";
import { CHANNEL_COLUMNS } from "./channels.js";

/** @param {Item} connection */
const givenName = (connection) => connection.client_properties?.connection_name;

export async function connections() {
  const columns = [
    column("Name", "name", ({ name }) => link(path`connections/${name}`, name)),
    column(
      "Client",
      "client_properties.connection_name",
      (each) => String(givenName(each) ?? each.client_properties?.product ?? ""),
      "client_properties.product",
    ),
    column("Virtual host", "vhost"),
    column("User", "user"),
    column("State", "state", (each) => [state(each.state), each.ssl && badge("TLS")], "ssl"),
    numbers("Channels", "channels"),
    numbers("From client", "recv_oct_details.rate", byteRate),
    numbers("To client", "send_oct_details.rate", byteRate),
  ];
  const target = session.vhost ? path`vhosts/${session.vhost}/connections` : "connections";
  return [heading("Connections", "The clients of every node."), await listing("connections", columns, target)];
}

/** @param {string} name */
export async function connection(name) {
  const target = path`connections/${name}`;
  const [found, channels] = await Promise.all([get(target), get(`${target}/channels`)]);
  const { capabilities, ...properties } = found.client_properties ?? {};
  const close = () => remove(target).then(() => go("connections"));
  return [
    heading(
      name,
      [
        "Connection",
        givenName(found) && ` “${givenName(found)}”`,
        " in virtual host ",
        found.vhost,
        state(found.state),
      ],
      (may("administrator") || found.user === session.user) &&
        destroy(
          "Close",
          `connection ${name}`,
          "Its unacknowledged messages are requeued, and its exclusive queues deleted.",
          close,
        ),
    ),
    row(
      chart(
        "Traffic",
        { "From client": found.recv_oct_details?.rate, "To client": found.send_oct_details?.rate },
        byteRate,
        (value) => `${compact(value)}B`,
      ),
      card(
        "Details",
        facts({
          User: `${found.user} (${found.auth_mechanism})`,
          Node: found.node,
          Protocol: found.protocol,
          TLS: found.ssl ? [found.ssl_protocol, " ", found.ssl_cipher] : "No",
          Certificate: found.peer_cert_subject,
          Connected: moment(found.connected_at),
          Heartbeat: found.timeout ? `${found.timeout} s` : "None",
          "Largest frame": bytes(found.frame_max),
          "Channel limit": count(found.channel_max),
        }),
      ),
    ),
    card("Channels", table("channels", CHANNEL_COLUMNS, channels)),
    card("Client", facts({ Properties: pairs(properties) ?? "None", Capabilities: pairs(capabilities) })),
  ];
}
