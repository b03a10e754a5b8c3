// Every page. A page is a function from the names in its path to its content, and is called again at each refresh.

/** @import { Tag } from "./api.js" */
/** @import { Child } from "./parts/dom.js" */
/** @import { Icon } from "./parts/icons.js" */
import { channel, channels } from "./pages/channels.js";
import { cluster } from "./pages/cluster.js";
import { connection, connections } from "./pages/connections.js";
import { definitions } from "./pages/definitions.js";
import { exchange, exchanges } from "./pages/exchanges.js";
import { federation } from "./pages/federation.js";
import { limits } from "./pages/limits.js";
import { overview } from "./pages/overview.js";
import { parameters } from "./pages/parameters.js";
import { policies } from "./pages/policies.js";
import { queue, queueMessages } from "./pages/queue.js";
import { queues } from "./pages/queues.js";
import { shovels } from "./pages/shovels.js";
import { standby } from "./pages/standby.js";
import { user, users } from "./pages/users.js";
import { vhost, vhosts } from "./pages/vhosts.js";

/**
 * @typedef {object} Route
 * @property {string} path With "*" for each name.
 * @property {(...names: string[]) => Child | Promise<Child>} page
 * @property {Tag | Tag[]} [tag] What a user needs to see it; of several, any one.
 * @property {[label: string, icon: Icon, group?: "Admin"]} [menu]
 * @property {boolean} [isScoped] It heeds the chosen vhost.
 * @property {boolean} [isStill] It is not polled.
 */

/** The one watches links, and the other defines them. @type {Tag[]} */
const FOR_LINKS = ["monitoring", "policymaker"];

/** @type {Route[]} */
export const ROUTES = [
  { path: "", page: overview, menu: ["Overview", "overview"] },
  { path: "connections", page: connections, menu: ["Connections", "connections"], isScoped: true },
  { path: "connections/*", page: connection },
  { path: "channels", page: channels, menu: ["Channels", "channels"], isScoped: true },
  { path: "channels/*", page: channel },
  { path: "exchanges", page: exchanges, menu: ["Exchanges", "exchanges"], isScoped: true },
  { path: "exchanges/*/*", page: exchange },
  { path: "queues", page: queues, menu: ["Queues", "queues"], isScoped: true },
  { path: "queues/*/*", page: queue },
  { path: "queues/*/*/messages", page: queueMessages, isStill: true },
  { path: "cluster", page: cluster, tag: "monitoring", menu: ["Cluster", "cluster"] },
  { path: "standby", page: standby, tag: "monitoring", menu: ["Standby", "standby"] },
  { path: "users", page: users, tag: "administrator", menu: ["Users", "users", "Admin"] },
  { path: "users/*", page: user, tag: "administrator" },
  { path: "vhosts", page: vhosts, tag: "administrator", menu: ["Virtual hosts", "vhosts", "Admin"] },
  { path: "vhosts/*", page: vhost, tag: "administrator" },
  { path: "policies", page: policies, tag: "policymaker", menu: ["Policies", "policies", "Admin"], isScoped: true },
  { path: "shovels", page: shovels, tag: FOR_LINKS, menu: ["Shovels", "shovels", "Admin"], isScoped: true },
  { path: "federation", page: federation, tag: FOR_LINKS, menu: ["Federation", "federation", "Admin"], isScoped: true },
  { path: "limits", page: limits, tag: "administrator", menu: ["Limits", "limits", "Admin"] },
  {
    path: "parameters",
    page: parameters,
    tag: "policymaker",
    menu: ["Parameters", "parameters", "Admin"],
    isScoped: true,
  },
  {
    path: "definitions",
    page: definitions,
    tag: "administrator",
    menu: ["Definitions", "definitions", "Admin"],
    isStill: true,
  },
];

/** @param {string} path */
export function routeOf(path) {
  const steps = path.split("/");
  const pattern = steps.map((step, index) => (index === 1 || index === 2 ? "*" : step)).join("/");
  return { route: ROUTES.find((route) => route.path === pattern), escapedNames: steps.slice(1, 3) };
}
