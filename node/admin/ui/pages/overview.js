/** @import { Item } from "../api.js" */
import { get, may } from "../api.js";
import { depthChart, FLOW, latencyChart, rateChart } from "../parts/chart.js";
import { h } from "../parts/dom.js";
import { bytes, count, duration } from "../parts/format.js";
import { card, figures, heading, link, notice, queueLink, row, state } from "../parts/layout.js";
import { column, grid, numbers } from "../parts/table.js";

const DEEPEST = "queues?page=1&page_size=5&sort=messages&sort_reverse=true&columns=vhost,name,messages,consumers";

/** @param {Item} node */
function alarms({ name, running, not_serving, mem_alarm, disk_free_alarm }) {
  return [
    !running && notice("bad", `${name} is down or out of reach.`),
    running && not_serving && notice("warn", `${name} takes no clients: ${not_serving}.`),
    mem_alarm && notice("bad", `Memory alarm on ${name}: publishers are blocked.`),
    disk_free_alarm && notice("bad", `Disk alarm on ${name}: publishers are blocked.`),
  ];
}

/** @param {Item} node */
function memory({ mem_used: used, mem_limit: limit }) {
  const meter = h("meter", { value: used / limit, high: 0.8, optimum: 0, "aria-label": "Share of the memory limit" });
  return limit > 0 && h("span.gauge", { title: `The alarm is at ${bytes(limit)}` }, meter, bytes(used));
}

/** @param {Item} node */
const health = (node) =>
  !node.running
    ? "down"
    : node.mem_alarm || node.disk_free_alarm
      ? "blocked"
      : node.being_drained
        ? "drained"
        : "running";

export async function overview() {
  const [all, deepest, nodes] = await Promise.all([
    get("overview"),
    get(DEEPEST),
    may("monitoring") ? get("nodes") : [],
  ]);
  const totals = ["Connections", "Channels", "Exchanges", "Queues", "Consumers"].map((label) => {
    const kind = label.toLowerCase();
    return [
      label,
      link(kind === "consumers" ? "queues?queues.sort=-consumers" : kind, count(all.object_totals?.[kind])),
    ];
  });
  const queueColumns = [
    column("Queue", "name", (queue) => queueLink(queue.vhost, queue.name)),
    numbers("Consumers", "consumers"),
    numbers("Messages", "messages"),
  ];
  const nodeColumns = [
    column("Node", "name"),
    column("State", "running", (node) => state(health(node))),
    column("Memory", "mem_used", memory),
    numbers("Free disk", "disk_free", bytes),
    numbers("Uptime", "uptime", duration),
  ];
  return [
    heading("Overview", [`Leveret ${all.leveret_version}`, all.node && ` on ${all.node}`]),
    nodes.map(alarms),
    figures(Object.fromEntries(totals)),
    row(
      rateChart(all, FLOW),
      depthChart(all.queue_totals ?? {}),
      all.confirm_latency && latencyChart(all.confirm_latency),
    ),
    row(
      nodes.length > 0 && card("Nodes", grid(nodeColumns, nodes), link("cluster", "Cluster")),
      card(
        "Deepest queues",
        deepest.items.length ? grid(queueColumns, deepest.items) : h("p.empty", {}, "No queues."),
        link("queues?queues.sort=-messages", "All queues"),
      ),
    ),
  ];
}
