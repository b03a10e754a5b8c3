// Tables that filter, sort and page: in the node for the long listings, and here for the others.

/** @import { Item } from "../api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Format } from "./format.js" */
import { get, Refusal } from "../api.js";
import { query, setQuery } from "../place.js";
import { h } from "./dom.js";
import { count, rate, text } from "./format.js";

/**
 * @typedef {object} Column
 * @property {string} title Empty for a column of buttons.
 * @property {string} [key] The dotted path of the value that is shown and sorted by.
 * @property {string[]} [needs] What else `show` reads.
 * @property {(item: Item) => Child} [show]
 * @property {Format} [format] For numbers.
 */
/** @typedef {{items: Item[], filtered_count: number, total_count: number, page: number}} Page */

const PAGE_SIZE = 50;
const ROWS_WORTH_A_FILTER = 10;
const TYPING_PAUSE_MS = 200;
const IDENTITY = [
  "id",
  "vhost",
  "component",
  "user",
  "name",
  "source",
  "destination",
  "properties_key",
  "exchange",
  "consumer_tag",
];

/** @param {string} title @param {string} key @param {Column["show"]} [show] @param {...string} needs @returns {Column} */
export const column = (title, key, show, ...needs) => ({ title, key, show, needs });

/** @param {string} title @param {string} key @param {Format} [format] @returns {Column} */
export const numbers = (title, key, format = count) => ({ title, key, format });

/** @param {string} title @param {string} counter @returns {Column} */
export const rates = (title, counter) =>
  numbers(title, `message_stats.${counter}_details.rate`, (value) => rate(value ?? 0));

/** @param {(item: Item) => Child} show @returns {Column} */
export const actions = (show) => ({ title: "", show: (item) => h("div.actions", {}, show(item)) });

/** @param {Item} item @param {string} key @returns {any} */
const valueAt = (item, key) => key.split(".").reduce((value, step) => value?.[step], item);

/** What the address says of one table, so that a reload or the back button keeps it. @param {string} noun */
function viewOf(noun) {
  const asked = (/** @type {string} */ key) => query().get(`${noun}.${key}`) ?? "";
  return {
    filter: asked("filter"),
    isRegex: asked("regex") !== "",
    sort: asked("sort").replace(/^-/, ""),
    isReversed: asked("sort").startsWith("-"),
    page: Math.max(1, Number.parseInt(asked("page"), 10) || 1),
  };
}

/** @param {string} noun @param {string} key @param {string | number} value */
const change = (noun, key, value) => setQuery({ [`${noun}.page`]: "", [`${noun}.${key}`]: value });

/** Reads one page, with only the fields that are shown.
 * @param {string} noun What it lists, in the plural. @param {Column[]} columns @param {string} target */
export async function listing(noun, columns, target) {
  const view = viewOf(noun);
  const fields = new Set(columns.flatMap(({ key, needs }) => [key ?? "name", ...(needs ?? [])]));
  const asked = new URLSearchParams({ page_size: `${PAGE_SIZE}`, columns: [...fields].join() });
  if (view.filter) asked.set("name", view.filter);
  if (view.filter && view.isRegex) asked.set("use_regex", "true");
  if (view.sort) asked.set("sort", view.sort);
  if (view.isReversed) asked.set("sort_reverse", "true");
  /** @param {number} page @returns {Promise<Child>} */
  const read = (page) =>
    get(`${target}?page=${page}&${asked}`).then(
      (found) => paged(noun, columns, found),
      (error) => {
        if (!(error instanceof Refusal) || error.status !== 400) throw error;
        // Either the page has gone, or the pattern is half typed and must stay there to be finished.
        return page > 1 ? read(1) : h("p.empty", { role: "alert" }, error.message);
      },
    );
  const regex = h("input", {
    type: "checkbox",
    checked: view.isRegex,
    onchange: (event) => change(noun, "regex", event.target.checked ? 1 : ""),
  });
  return h(
    "section.card",
    { "aria-label": noun },
    toolbar(noun, h("label.check", {}, regex, "Regex")),
    await read(view.page),
  );
}

/** @param {string} noun @param {Column[]} columns @param {Item[]} all */
export function table(noun, columns, all) {
  const { filter, sort, isReversed, page: askedPage } = viewOf(noun);
  const holdsFilter = (/** @type {Item} */ item) =>
    columns.some(
      ({ key }) =>
        key &&
        text(valueAt(item, key) ?? "")
          .toLowerCase()
          .includes(filter.toLowerCase()),
    );
  const found = filter ? all.filter(holdsFilter) : [...all];
  if (sort) {
    found.sort((one, other) => {
      const [a, b] = (isReversed ? [other, one] : [one, other]).map((item) => valueAt(item, sort) ?? "");
      return a < b ? -1 : Number(a > b);
    });
  }
  const page = Math.min(askedPage, Math.ceil(found.length / PAGE_SIZE) || 1);
  const items = found.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  return [
    (all.length > ROWS_WORTH_A_FILTER || filter) && toolbar(noun),
    paged(noun, columns, { items, page, filtered_count: found.length, total_count: all.length }),
  ];
}

let typing = 0;

/** @param {string} noun @param {Child} [more] */
function toolbar(noun, more) {
  const input = h("input", {
    type: "search",
    placeholder: `Filter ${noun}`,
    "aria-label": `Filter ${noun}`,
    value: viewOf(noun).filter,
    oninput: ({ target }) => {
      clearTimeout(typing);
      typing = setTimeout(() => target.isConnected && change(noun, "filter", target.value), TYPING_PAUSE_MS);
    },
  });
  return h("div.toolbar", { "data-key": "toolbar" }, input, more);
}

/** @param {string} noun @param {Column[]} columns @param {Page} found */
function paged(noun, columns, { items, page, filtered_count: matches, total_count: total }) {
  if (!items.length) return h("p.empty", {}, total ? `No ${noun} match.` : `No ${noun}.`);
  const [first, lastPage] = [(page - 1) * PAGE_SIZE, Math.ceil(matches / PAGE_SIZE)];
  // Not `disabled`, which would drop the focus on reaching the last page.
  const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
    h("button", { "aria-disabled": `${to === page}`, onclick: () => change(noun, "page", to) }, label);
  const turns = [
    turn("First", 1),
    turn("Previous", Math.max(1, page - 1)),
    turn("Next", Math.min(lastPage, page + 1)),
    turn("Last", lastPage),
  ];
  return [
    grid(columns, items, noun),
    total > ROWS_WORTH_A_FILTER &&
      h(
        "footer",
        {},
        `${count(first + 1)}–${count(first + items.length)} of ${count(matches)}`,
        matches < total && ` (${count(total)} in all)`,
        lastPage > 1 && h("div.actions", {}, turns),
      ),
  ];
}

/** The rows as they are. @param {Column[]} columns @param {Item[]} items @param {string} [noun] Makes it sortable. */
export function grid(columns, items, noun) {
  const cell = (/** @type {Item} */ item, /** @type {Column} */ { key = "", show, format }) =>
    format ? h("td.number", {}, format(valueAt(item, key))) : h("td", {}, show ? show(item) : valueAt(item, key));
  const rows = items.map((item) =>
    h(
      "tr",
      { "data-key": JSON.stringify(IDENTITY.map((key) => item[key])) },
      columns.map((each) => cell(item, each)),
    ),
  );
  const titles = h(
    "tr",
    {},
    columns.map((each) => title(each, noun)),
  );
  return h("div.scroll", {}, h("table", {}, h("thead", {}, titles), h("tbody", {}, rows)));
}

/** @param {Column} column @param {string} [noun] */
function title({ title, key, format }, noun) {
  const selector = format ? "th.number" : "th";
  if (!noun || !key) return h(selector, { scope: "col" }, title || h("span.unseen", {}, "Actions"));
  const { sort, isReversed } = viewOf(noun);
  const order = sort === key && (isReversed ? "descending" : "ascending");
  const reverses = order ? !isReversed : Boolean(format);
  const sorter = h("button", { onclick: () => change(noun, "sort", reverses ? `-${key}` : key) }, title);
  return h(selector, { scope: "col", "aria-sort": order }, sorter);
}
