/** @import { Item } from "../api.js" */
import { logIn, session } from "../api.js";
import { h } from "../parts/dom.js";
import { form } from "../parts/form.js";
import { button, notice } from "../parts/layout.js";
import { brand } from "../shell.js";

/** `btoa` alone takes only Latin-1. @param {Item} credentials */
const basic = ({ user, password }) =>
  `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;

/** @param {Item} credentials */
function bearer({ token }) {
  const bare = token.trim().replace(/^bearer\s+/i, "");
  if (/[^!-~]/.test(bare)) throw new Error("A token has no spaces, and only ASCII.");
  return `Bearer ${bare}`;
}

/** Ends once a user is logged in, with the overview. @returns {Promise<Item>} */
export async function login() {
  let reason = sessionStorage.getItem("leveret.notice");
  sessionStorage.removeItem("leveret.notice");
  try {
    if (session.login && Date.now() < (session.login.endsAt ?? Infinity)) return await logIn(session.login);
  } catch (error) {
    reason = /** @type {Error} */ (error).message;
  }
  return new Promise((resolve) => {
    const show = (/** @type {boolean} */ byToken) => {
      const credentials = form({
        verb: "Log in",
        fields: byToken
          ? [{ name: "token", label: "Access token", type: "password", required: true }]
          : [
              { name: "user", label: "Username", required: true, autocomplete: "username" },
              { name: "password", label: "Password", type: "password", autocomplete: "current-password" },
            ],
        run: (values) => logIn({ authorization: (byToken ? bearer : basic)(values) }).then(resolve),
      });
      const other = button(byToken ? "Use a password instead" : "Use a token instead", () => show(!byToken));
      const box = h("div.card", {}, h("h1", {}, "Log in"), reason && notice("warn", reason), credentials);
      document.body.replaceChildren(h("main.login", {}, brand(), box, other));
      credentials.querySelector("input")?.focus();
    };
    show(false);
  });
}
