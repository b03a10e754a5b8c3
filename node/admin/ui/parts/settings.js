// A card for one kind of named setting, which is listed, put and deleted: policies, limits, parameters, links.

/** @import { Item } from "../api.js" */
/** @import { Field } from "./form.js" */
/** @import { Column } from "./table.js" */
import { put, remove } from "../api.js";
import { ask, destroy } from "./form.js";
import { button, card } from "./layout.js";
import { actions, table } from "./table.js";

/**
 * @typedef {object} Kind
 * @property {string} title
 * @property {string} noun
 * @property {Column[]} columns
 * @property {(item: Item) => Field[]} fields The item is empty for a new one.
 * @property {(item: Item) => string} pathOf From an item, or from the form's values, which are put there.
 * @property {(values: Item, item: Item) => Item} [bodyOf] What to put, if that is not the form's values.
 * @property {string} consequence Of deleting one.
 * @property {boolean} [isReadOnly]
 */

/** @param {Kind} kind @param {Item[]} items */
export function settingsCard({ title, noun, columns, fields, pathOf, bodyOf, consequence, isReadOnly }, items) {
  const edit = (/** @type {Item | undefined} */ item) =>
    ask(item ? `Edit ${noun} ${item.name}` : `New ${noun}`, {
      verb: "Save",
      fields: fields(item ?? {}),
      run: async (values) => {
        if (!item && items.some((other) => pathOf(other) === pathOf(values)))
          throw new Error(`This ${noun} exists already.`);
        await put(pathOf(values), bodyOf?.(values, item ?? {}) ?? values);
        return `Saved ${noun} ${values.name}.`;
      },
    });
  const buttons = actions((item) => [
    button("Edit", () => edit(item)),
    destroy("Delete", `${noun} ${item.name}`, consequence, () => remove(pathOf(item))),
  ]);
  const rows = table(title.toLowerCase(), isReadOnly ? columns : [...columns, buttons], items);
  return card(title, rows, !isReadOnly && button(`New ${noun}`, () => edit(undefined)));
}
