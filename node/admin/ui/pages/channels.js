/** @import { Item } from "../api.js" */
import { get, path, session } from "../api.js";
import { FLOW, rateChart } from "../parts/chart.js";
import { count } from "../parts/format.js";
import { card, facts, figures, flags, heading, link, pairs, queueLink, row, state } from "../parts/layout.js";
import { column, listing, numbers, rates, table } from "../parts/table.js";

/**
 * A stream subscription has no channel, and leads to its connection.
 * @param {Item | undefined} channel
 */
function channelLink(channel) {
  if (!channel?.name) return undefined;
  const { name, connection_name: connection } = channel;
  return link(name === connection ? path`connections/${name}` : path`channels/${name}`, name);
}

/** @param {Item} channel */
const modes = (channel) => flags({ confirm: channel.confirm, transactional: channel.transactional });

export const CHANNEL_COLUMNS = [
  column("Name", "name", channelLink),
  column("Virtual host", "vhost"),
  column("User", "user"),
  column("State", "state", (each) => [state(each.state), modes(each)], "confirm", "transactional"),
  numbers("Consumers", "consumer_count"),
  numbers("Unacked", "messages_unacknowledged"),
  rates("Publish", "publish"),
  rates("Deliver", "deliver_get"),
];

/** @param {Item[]} all @param {"queue" | "channel"} otherEnd */
export function consumersCard(all, otherEnd) {
  const columns = [
    column("Tag", "consumer_tag"),
    otherEnd === "queue"
      ? column("Queue", "queue.name", ({ queue }) => queueLink(queue.vhost, queue.name))
      : column("Channel", "channel_details.name", (each) => channelLink(each.channel_details)),
    column("State", "active", (each) => [
      state(each.active ? "running" : "waiting"),
      flags({ "auto-ack": !each.ack_required, exclusive: each.exclusive }),
    ]),
    column("Arguments", "arguments", (each) => pairs(each.arguments)),
    numbers("Prefetch", "prefetch_count", (limit) => (limit ? count(limit) : "No limit")),
  ];
  return card("Consumers", table("consumers", columns, all));
}

export async function channels() {
  const target = session.vhost ? path`vhosts/${session.vhost}/channels` : "channels";
  return [heading("Channels", "The channels of every connection."), await listing("channels", CHANNEL_COLUMNS, target)];
}

/** @param {string} name */
export async function channel(name) {
  const found = await get(path`channels/${name}`);
  const connection = found.connection_details?.name;
  return [
    heading(name, ["Channel in virtual host ", found.vhost, state(found.state), modes(found)]),
    figures({
      Consumers: count(found.consumer_count),
      Unacked: count(found.messages_unacknowledged),
      Unconfirmed: count(found.messages_unconfirmed),
      Uncommitted: count(found.messages_uncommitted),
    }),
    row(
      rateChart(found, { ...FLOW, Confirm: "confirm" }),
      card(
        "Details",
        facts({
          Connection: connection && link(path`connections/${connection}`, connection),
          User: found.user,
          Node: found.node,
          Prefetch: found.prefetch_count || "No limit",
        }),
      ),
    ),
    consumersCard(found.consumer_details ?? [], "queue"),
  ];
}
