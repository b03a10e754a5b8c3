// The small pieces that pages are made of.

/** @import { Child } from "./dom.js" */
import { path } from "../api.js";
import { h } from "./dom.js";
import { text } from "./format.js";
import { icon } from "./icons.js";

/** @typedef {"" | "good" | "warn" | "bad" | "info"} Tone */

/** @param {string} title @param {Child} subtitle @param {...Child} actions */
export const heading = (title, subtitle, ...actions) =>
  h(
    "header.heading",
    {},
    h("div", {}, h("h1", { tabindex: -1 }, title), h("p", {}, subtitle)),
    h("div.actions", {}, actions),
  );

/** @param {string} title @param {Child} content @param {...Child} actions */
export const card = (title, content, ...actions) =>
  h(
    "section.card",
    { "data-key": title, "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div.actions", {}, actions)),
    content,
  );

/** Side by side, where there is room. @param {...Child} cards */
export const row = (...cards) => h("div.row", {}, cards);

/** Leaves out what is not known. @param {Record<string, Child>} entries */
export const facts = (entries) =>
  h(
    "dl.facts",
    {},
    Object.entries(entries).map(
      ([name, value]) => value != null && value !== "" && [h("dt", {}, name), h("dd", {}, value)],
    ),
  );

/** @param {Record<string, Child>} entries */
export const figures = (entries) =>
  h(
    "dl.figures",
    {},
    Object.entries(entries).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/** Arguments, headers and the like. @param {object | null | undefined} values */
export function pairs(values) {
  const items = Object.entries(values ?? {}).map(([key, value]) =>
    h("li", {}, h("span", {}, `${key}: `), text(value) || '""'),
  );
  return items.length ? h("ul.pairs", {}, items) : null;
}

/** @param {string} label @param {Tone} [tone] */
export const badge = (label, tone = "") => h(`span.badge.${tone}`, {}, label);

/** The names whose values are true. @param {Record<string, unknown>} names */
export const flags = (names) => Object.entries(names).map(([name, isSet]) => Boolean(isSet) && badge(name));

/** @type {Record<string, Tone>} */
const STATE_TONES = {
  primary: "good",
  superseded: "bad",
  running: "good",
  serving: "good",
  whole: "good",
  in_sync: "good",
  idle: "",
  blocked: "bad",
  down: "bad",
  minority: "bad",
  no_majority: "bad",
  stopped: "bad",
  terminated: "bad",
  error: "bad",
};

/** @param {string | undefined} name */
export const state = (name) => name && h(`span.state.${STATE_TONES[name] ?? "warn"}`, {}, name.replaceAll("_", " "));

/** @param {Tone} tone @param {...Child} content */
export const notice = (tone, ...content) => h(`p.notice.${tone}`, {}, icon("warning"), h("span", {}, content));

/** @param {string} label @param {() => unknown} act @param {"" | "primary" | "danger"} [kind] */
export const button = (label, act, kind = "") =>
  h(`button.${kind}`, { type: "button", "data-key": label, onclick: act }, label);

/** @param {string[] | Record<string, string>} choices Values, or labels by value. @param {unknown} chosen */
export const options = (choices, chosen) =>
  (Array.isArray(choices) ? choices.map((value) => [value, value]) : Object.entries(choices)).map(([value, label]) =>
    h("option", { value, "data-key": value, selected: value === chosen }, label),
  );

/** @param {string} target @param {Child} label */
export const link = (target, label) => h("a", { href: `#/${target}` }, label);

/** @param {string} vhost @param {string} name */
export const queueLink = (vhost, name) => link(path`queues/${vhost}/${name}`, name);

/** @param {string} vhost @param {string} name */
export const exchangeLink = (vhost, name) =>
  link(path`exchanges/${vhost}/${name || "amq.default"}`, name || "(default)");

/** @param {string} message */
export function toast(message) {
  const shown = h("p", {}, message);
  document.querySelector(".toasts")?.replaceChildren(shown);
  setTimeout(() => shown.remove(), 6000);
}
