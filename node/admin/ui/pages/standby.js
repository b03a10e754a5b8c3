/** @import { Item } from "../api.js" */
import { get, may, post } from "../api.js";
import { h } from "../parts/dom.js";
import { ask } from "../parts/form.js";
import { bytes, count, counted, moment } from "../parts/format.js";
import { button, card, figures, heading, notice, queueLink, state } from "../parts/layout.js";
import { column, grid, numbers, table } from "../parts/table.js";

const MAX_QUEUES = 500;

const OPERATIONS = {
  "Switch over": "The primary closes its connections, and this site takes over with all that it had.",
  Promote: "This site serves at once with what it has. Whatever has not come from the primary is lost to it.",
  Demote: "This site follows the other one. Whatever only this site holds is first set aside in files.",
};

/** @param {keyof typeof OPERATIONS} verb */
function operation(verb) {
  const run = async () => {
    await post(`standby/${verb.toLowerCase().replace(" ", "")}`, { confirm: true });
    return verb === "Demote" ? "This site is a standby." : "This site is the primary.";
  };
  const open = () => ask(`${verb}?`, { verb, text: OPERATIONS[verb], isDestructive: true, run });
  return may("administrator") && button(verb, open);
}

/** @param {number | null | undefined} lag */
const seconds = (lag) => (typeof lag === "number" ? `${lag.toFixed(1)} s` : "unknown");

/** @param {Item} status */
function asStandby(status) {
  const columns = [
    column("Queue", "name", ({ vhost, name }) => queueLink(vhost, name)),
    column("Virtual host", "vhost"),
    column("Type", "type"),
    column("As of", "as_of", ({ as_of }) => (as_of === null ? "not yet copied whole" : moment(as_of))),
    numbers("Lag", "lag_seconds", seconds),
    numbers("Behind", "lag_messages"),
    numbers("Messages", "messages"),
    column("Trouble", "error"),
  ];
  const isCut = status.queue_count > status.queues.length;
  return [
    status.error && notice("bad", `Not connected: ${status.error}`),
    status.missing_vhosts.length > 0 &&
      notice("bad", `Listed in standby.vhosts, but not at the primary: ${status.missing_vhosts.join(", ")}`),
    figures({
      Lag: seconds(status.lag_seconds),
      "Messages behind": status.lag_messages === null ? "unknown" : count(status.lag_messages),
      "Not yet copied whole": counted(status.incomplete_queues, "queue"),
      "Virtual hosts not copied": status.uncopied_vhosts.join(", ") || "none",
    }),
    card(
      "Queues",
      table("queues", columns, status.queues),
      isCut && h("small", {}, `The ${count(MAX_QUEUES)} furthest behind, of ${count(status.queue_count)}`),
    ),
  ];
}

export async function standby() {
  const status = await get(`standby?limit=${MAX_QUEUES}`);
  const isStandby = status.role === "standby";
  const standbyColumns = [
    column("Standby", "standby"),
    numbers("Lag", "lag_seconds", seconds),
    numbers("Behind", "lag_messages"),
    numbers("Sent", "sent_bytes", bytes),
  ];
  return [
    heading(
      "Standby",
      [state(status.role), status.primary && `following ${status.primary}`],
      status.primary && operation("Switch over"),
      isStandby && operation("Promote"),
      status.role === "superseded" && operation("Demote"),
    ),
    isStandby ? asStandby(status) : card("Standbys of this site", grid(standbyColumns, status.standbys, "standbys")),
    status.set_aside.length > 0 &&
      card("Set aside", grid([column("Node", "node"), column("File", "file")], status.set_aside)),
  ];
}
