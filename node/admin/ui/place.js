// The address after the "#": a page's path, and a query that holds its filters, sorting and page numbers.

export const currentPath = () => location.hash.replace(/^#\/?/, "").split("?")[0];

export const query = () => new URLSearchParams(location.hash.split("?").slice(1).join("?"));

/** Has the page read and drawn again. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** An empty value removes its key. @param {Record<string, string | number>} changes */
export function setQuery(changes) {
  const changed = query();
  for (const [key, value] of Object.entries(changes)) {
    if (value === "") changed.delete(key);
    else changed.set(key, String(value));
  }
  history.replaceState(null, "", `#/${currentPath()}${changed.size ? `?${changed}` : ""}`);
  refresh();
}

/** @param {string} target */
export function go(target) {
  location.hash = `#/${target}`;
}
