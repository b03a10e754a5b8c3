// The passwords in the URIs of shovels and upstreams are never shown, not even in the form that edits them.

const MASK = "•••";
/** What comes before a password, and the password: in a URI's credentials, and in its query. */
const PASSWORD = /(:\/\/[^:/@]*:)(.*)(?=@)|([?&]password=)([^&]*)/g;

/** @param {any} value @param {(text: string) => string} change @returns {any} */
function eachText(value, change) {
  if (typeof value === "string") return change(value);
  if (Array.isArray(value)) return value.map((each) => eachText(each, change));
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, eachText(each, change)]));
}

/** @template T @param {T} value @returns {T} */
export const masked = (value) => eachText(value, (text) => text.replace(PASSWORD, `$1$3${MASK}`));

/** Puts back the passwords of `stored` that were left masked, key by key.
 * @param {any} edited @param {any} stored @returns {any} */
export function unmasked(edited, stored) {
  if (edited?.constructor === Object)
    return Object.fromEntries(Object.entries(edited).map(([key, each]) => [key, unmasked(each, stored?.[key])]));
  const known = [stored].flat().filter((each) => typeof each === "string");
  return eachText(edited, (text) => {
    if (!text.includes(MASK)) return text;
    // A URI that was changed may keep its password only if there is no doubt which one that is.
    const original = known.find((each) => masked(each) === text) ?? (known.length === 1 ? known[0] : "");
    const passwords = new Map(
      [...original.matchAll(PASSWORD)].map((found) => [found[1] ?? found[3], found[2] ?? found[4]]),
    );
    return text.replace(PASSWORD, (whole, before, password, key, keyPassword) => {
      if ((password ?? keyPassword) !== MASK) return whole;
      if (!passwords.has(before ?? key)) throw new Error(`Type the password again in place of ${MASK}.`);
      return (before ?? key) + passwords.get(before ?? key);
    });
  });
}
