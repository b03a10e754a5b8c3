// The HTTP API, and who is logged in to it. Credentials travel in a header, which no other site can have sent.

/** @typedef {Record<string, any>} Item An object as the API gives it. */
/** @typedef {"management" | "policymaker" | "monitoring" | "administrator"} Tag */
/** @typedef {{authorization: string, endsAt?: number}} Login */

const LOGIN_KEY = "leveret.login";
const READ_TIMEOUT_MS = 30_000;

export const session = {
  /** @type {Login | null} */
  login: JSON.parse(sessionStorage.getItem(LOGIN_KEY) ?? "null"),
  user: "",
  /** @type {string[]} */
  tags: [],
  /** @type {string[]} */
  vhosts: [],
  /** The one that lists are narrowed to; empty for all. */
  vhost: sessionStorage.getItem("leveret.vhost") ?? "",
};

export class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {Tag | Tag[]} needed Of several, any one. */
export const may = (needed) =>
  [needed]
    .flat()
    .some((tag) => tag === "management" || session.tags.some((own) => own === tag || own === "administrator"));

/** Escapes each name in a path. @param {TemplateStringsArray} parts @param {...string} names */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

/** A listing's path, narrowed to the chosen vhost. @param {string} kind */
export const scoped = (kind) => kind + (session.vhost && path`/${session.vhost}`);

let reads = new AbortController();

export function abandonReads() {
  reads.abort();
  reads = new AbortController();
}

/** A file is sent as it is, anything else as JSON. @param {string} method @param {string} target @param {unknown} [body] */
export async function request(method, target, body) {
  // A browser resolves these even when they are escaped, and the request would reach some other object.
  if (/\/\.\.?(\/|\?|$)/.test(target)) throw new Error('A browser cannot address the names "." and "..".');
  const response = await fetch(`api/${target}`, {
    method,
    headers: { authorization: session.login?.authorization ?? "", "content-type": "application/json" },
    body: body instanceof Blob ? body : JSON.stringify(body),
    cache: "no-store",
    signal: method === "GET" ? AbortSignal.any([reads.signal, AbortSignal.timeout(READ_TIMEOUT_MS)]) : null,
  }).catch(() => {
    throw new Error("The node does not answer.");
  });
  if (response.ok) return response;
  const { reason, error } = await response.json().catch(() => ({}));
  // The status is the same for a forbidden act and for credentials that no longer hold.
  if (response.status === 401 && session.user) {
    if (target === "whoami") logOut("Your login is no longer valid.");
    else await request("GET", "whoami");
  }
  const said = reason || error || `HTTP status ${response.status}`;
  throw new Refusal(response.status, typeof said === "string" ? said : JSON.stringify(said));
}

/** @param {string} method @returns {(target: string, body?: unknown) => Promise<any>} */
const json = (method) => async (target, body) =>
  JSON.parse((await (await request(method, target, body)).text()) || "null");

export const get = json("GET");
export const put = json("PUT");
export const post = json("POST");
export const remove = json("DELETE");

/** @param {string} target @returns {Promise<string[]>} */
export const names = async (target) =>
  (await get(`${target}?columns=name`)).map((/** @type {Item} */ each) => each.name);

/** Asks who the credentials belong to, and keeps them for this tab if they hold. @param {Login} login */
export async function logIn(login) {
  session.login = login;
  const { name, tags } = await get("whoami");
  const overview = await get("overview");
  if (overview.login_timeout_seconds) login.endsAt ??= Date.now() + overview.login_timeout_seconds * 1000;
  sessionStorage.setItem(LOGIN_KEY, JSON.stringify(login));
  Object.assign(session, { user: name, tags });
  // By the clock, since a timer stands still while the computer sleeps.
  setInterval(() => Date.now() >= (login.endsAt ?? Infinity) && logOut("Your login has timed out."), 1000);
  return overview;
}

/** Reloads, so that nothing of this user's stays on the page or in memory. */
export function logOut(notice = "") {
  sessionStorage.removeItem(LOGIN_KEY);
  sessionStorage.setItem("leveret.notice", notice);
  location.reload();
}
