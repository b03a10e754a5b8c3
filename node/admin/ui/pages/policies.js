/** @import { ValueType } from "../parts/form.js" */
/** @import { Kind } from "../parts/settings.js" */
import { get, may, path, scoped } from "../api.js";
import { h } from "../parts/dom.js";
import { nameField, vhostField } from "../parts/form.js";
import { heading, pairs } from "../parts/layout.js";
import { settingsCard } from "../parts/settings.js";
import { column, numbers } from "../parts/table.js";
import { QUEUE_KEYS } from "./queues.js";

const QUEUES = ["queues", "classic_queues", "quorum_queues", "streams"];
const OPERATOR_KEYS = [
  "message-ttl",
  "expires",
  "max-length",
  "max-length-bytes",
  "overflow",
  "delivery-limit",
  "target-group-size",
];
/** @type {Record<string, ValueType>} */
const KEYS = {
  ...QUEUE_KEYS,
  "target-group-size": "number",
  "alternate-exchange": "string",
  "federation-upstream": "string",
  "federation-upstream-set": "string",
  "federation-upstream-pattern": "string",
};

/** @param {string} route @param {string[]} targets @param {Record<string, ValueType>} keys
 * @returns {Omit<Kind, "title" | "noun">} */
const policyKind = (route, targets, keys) => ({
  columns: [
    column("Name", "name"),
    column("Virtual host", "vhost"),
    column("Pattern", "pattern", (policy) => h("code", {}, policy.pattern)),
    column("Applies to", "apply-to"),
    column("Definition", "definition", (policy) => pairs(policy.definition)),
    numbers("Priority", "priority"),
  ],
  fields: (policy) => [
    nameField(policy.name),
    vhostField(policy.vhost),
    {
      name: "pattern",
      label: "Pattern",
      value: policy.pattern,
      hint: "A regular expression for names, such as ^orders",
    },
    {
      name: "apply-to",
      label: "Applies to",
      choices: [...new Set([...targets, policy["apply-to"] ?? "queues"])],
      value: policy["apply-to"],
    },
    { name: "priority", label: "Priority", type: "number", value: policy.priority ?? 0 },
    { name: "definition", label: "Definition", type: "pairs", keys, value: policy.definition ?? { "": "" } },
  ],
  pathOf: ({ vhost, name }) => route + path`/${vhost}/${name}`,
  consequence: "What it matches falls to the next policy, or to none.",
});

export async function policies() {
  const [ordinary, operators] = await Promise.all([get(scoped("policies")), get(scoped("operator-policies"))]);
  const operatorKind = policyKind(
    "operator-policies",
    QUEUES,
    Object.fromEntries(OPERATOR_KEYS.map((key) => [key, KEYS[key]])),
  );
  return [
    heading("Policies", "Of those that match a name, the one with the highest priority holds."),
    settingsCard(
      { title: "Policies", noun: "policy", ...policyKind("policies", ["all", "exchanges", ...QUEUES], KEYS) },
      ordinary,
    ),
    settingsCard(
      { title: "Operator policies", noun: "operator policy", isReadOnly: !may("administrator"), ...operatorKind },
      operators,
    ),
  ];
}
