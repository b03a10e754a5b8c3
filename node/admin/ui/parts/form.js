// Forms, and the dialogs that hold them. A dialog lies outside the page, so polling never touches what is typed.

/** @import { Item } from "../api.js" */
/** @import { Child } from "./dom.js" */
import { session } from "../api.js";
import { refresh } from "../place.js";
import { h } from "./dom.js";
import { text } from "./format.js";
import { button, options, toast } from "./layout.js";

/** @typedef {"string" | "number" | "boolean" | "JSON"} ValueType */
/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {"text" | "password" | "number" | "checkbox" | "file" | "lines" | "json" | "pairs"} [type]
 * @property {any} [value]
 * @property {string[] | Record<string, string>} [choices] Makes it a menu.
 * @property {Record<string, ValueType>} [keys] The usual keys of "pairs".
 * @property {boolean} [required]
 * @property {boolean} [fixed] Part of the identity of what is being edited.
 * @property {string} [hint]
 * @property {string} [autocomplete]
 */
/** @typedef {{element: HTMLElement, read: () => unknown}} Control */
/**
 * @typedef {object} Form
 * @property {string} verb On the button that submits it.
 * @property {Field[]} [fields]
 * @property {boolean} [isDestructive]
 * @property {(values: Item) => Promise<unknown>} run
 */

let lastId = 0;

/** @param {string} [value] @returns {Field} */
export const vhostField = (value) => ({
  name: "vhost",
  label: "Virtual host",
  choices: session.vhosts,
  value: value ?? session.vhost,
  fixed: value !== undefined,
});

/** @param {string} [value] @returns {Field} */
export const nameField = (value) => ({
  name: "name",
  label: "Name",
  required: true,
  value,
  fixed: value !== undefined,
});

/** @param {string} what @param {string} type @param {string} typed */
function parse(what, type, typed) {
  if (type === "string") return typed;
  try {
    const value = JSON.parse(typed);
    if (type === "JSON" || typeof value === type) return value;
  } catch (error) {
    if (type === "JSON") throw new Error(`${what} is not JSON: ${/** @type {Error} */ (error).message}`);
  }
  throw new Error(`${what} must be ${type === "number" ? "a number" : "true or false"}.`);
}

/** An <input> drops line breaks, so a text that was left alone is given back as it came.
 * @param {HTMLElement} element @param {string} initial */
function filled(element, initial) {
  const input = /** @type {HTMLInputElement} */ (element);
  input.value = initial;
  const shown = input.value;
  return () => (input.value === shown ? initial : input.value);
}

/** @param {Field} field @returns {Control} */
function pairsControl({ label, value, keys = {} }) {
  const list = `field-${++lastId}`;
  /** @type {Set<() => [string, unknown][]>} */
  const readers = new Set();
  const addRow = (key = "", /** @type {unknown} */ initial = "") => {
    const types = options(
      ["string", "number", "boolean", "JSON"],
      typeof initial === "object" ? "JSON" : typeof initial,
    );
    const type = /** @type {HTMLSelectElement} */ (h("select", { "aria-label": "Type" }, types));
    const oninput = () => {
      if (Object.hasOwn(keys, readKey())) type.value = keys[readKey()];
    };
    const keyInput = h("input", { list, placeholder: "Key", "aria-label": "Key", oninput });
    const valueInput = h("input", { placeholder: "Value", "aria-label": "Value" });
    const [readKey, readValue] = [filled(keyInput, key), filled(valueInput, text(initial))];
    /** @returns {[string, unknown][]} */
    const read = () => {
      if (!readKey() && readValue()) throw new Error(`${label}: the value “${readValue()}” has no key.`);
      return readKey() ? [[readKey(), parse(readKey(), type.value, readValue())]] : [];
    };
    const drop = () => {
      readers.delete(read);
      row.remove();
      add.focus();
    };
    const row = h(
      "div.pair",
      {},
      keyInput,
      valueInput,
      type,
      h("button", { type: "button", "aria-label": "Remove", onclick: drop }, "×"),
    );
    readers.add(read);
    add.before(row);
    return keyInput;
  };
  const add = button("Add entry", () => addRow().focus());
  const suggestions = h("datalist", { id: list }, options(Object.keys(keys), ""));
  const element = h("fieldset", {}, h("legend", {}, label), suggestions, add);
  for (const [key, initial] of Object.entries(value ?? {})) addRow(key, initial);
  return { element, read: () => Object.fromEntries([...readers].flatMap((read) => read())) };
}

/** @param {Field} field @returns {Control} */
function control(field) {
  const { name, label, type = "text", value, choices, required, fixed, hint, autocomplete = "off" } = field;
  if (type === "pairs") return pairsControl(field);
  const id = `field-${++lastId}`;
  const common = { id, name, required, disabled: fixed, "aria-describedby": hint && `${id}-hint` };
  const input = /** @type {HTMLInputElement} */ (
    choices
      ? h("select", common, options(fixed ? [value] : choices, value))
      : type === "lines" || type === "json"
        ? h("textarea", { ...common, rows: 6, spellcheck: "false" })
        : h("input", {
            ...common,
            type,
            autocomplete,
            checked: value === true,
            spellcheck: "false",
            autocapitalize: "off",
          })
  );
  const parts = [h("label", { for: id }, label), input, hint && h("small", { id: `${id}-hint` }, hint)];
  const element = h(type === "checkbox" ? "div.field.check" : "div.field", {}, parts);
  if (choices) return { element, read: () => input.value };
  if (type === "checkbox") return { element, read: () => input.checked };
  if (type === "file") return { element, read: () => input.files?.[0] };
  const typed = filled(input, (type === "json" ? JSON.stringify(value, null, 2) : value?.toString()) ?? "");
  if (type === "number") return { element, read: () => (typed() ? Number(typed()) : undefined) };
  return { element, read: type === "json" ? () => parse(label, "JSON", typed()) : typed };
}

/** Shows why `run` failed, and keeps what was typed. @param {Form} form @param {Child} [otherButton] */
export function form({ verb, fields = [], isDestructive, run }, otherButton) {
  const controls = fields.map(control);
  const problem = h("p.notice.bad", { role: "alert" });
  const submit = h(isDestructive ? "button.primary.danger" : "button.primary", {}, verb);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    problem.textContent = "";
    try {
      await run(Object.fromEntries(fields.map(({ name }, index) => [name, controls[index].read()])));
    } catch (error) {
      problem.textContent = /** @type {Error} */ (error).message;
      // Its dialog was closed in the meantime.
      if (!problem.isConnected) toast(`${verb} failed: ${problem.textContent}`);
    }
    submit.ariaDisabled = null;
  };
  return h(
    "form",
    { onsubmit },
    controls.map(({ element }) => element),
    problem,
    h("div.actions", {}, otherButton, submit),
  );
}

/** @param {string} title @param {(close: () => void) => Child} content */
function dialog(title, content) {
  const shown = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-label": title, onclose: () => shown.remove() }));
  shown.append(
    h(
      "div",
      {},
      h("h2", {}, title),
      content(() => shown.close()),
    ),
  );
  document.body.append(shown);
  shown.showModal();
}

/** @param {string} title @param {Child} content */
export const tell = (title, content) =>
  dialog(title, (close) => [content, h("div.actions", {}, button("Close", close))]);

/** A form in a dialog. "Cancel" comes first, so that it has the focus where there is only a question.
 * @param {string} title
 * @param {Omit<Form, "run"> & {text?: Child, run: (values: Item) => Promise<string | (() => void)>}} asked
 *   `run` gives what to tell the user, or what to do once the dialog has closed. */
export function ask(title, asked) {
  dialog(title, (close) => {
    const run = async (/** @type {Item} */ values) => {
      const outcome = await asked.run(values);
      close();
      if (typeof outcome === "string") toast(outcome);
      else outcome();
      refresh();
    };
    return [asked.text && h("p", {}, asked.text), form({ ...asked, run }, button("Cancel", close))];
  });
}

const DONE = {
  Clear: "Cleared",
  Close: "Closed",
  Delete: "Deleted",
  Purge: "Purged",
  Remove: "Removed",
  Unbind: "Unbound",
};

/** A button that asks before it destroys.
 * @param {keyof typeof DONE} verb @param {string} what @param {string} consequence @param {() => Promise<unknown>} act */
export function destroy(verb, what, consequence, act) {
  const run = () => act().then(() => `${DONE[verb]} ${what}.`);
  return button(verb, () => ask(`${verb} ${what}?`, { verb, text: consequence, isDestructive: true, run }), "danger");
}
