// What surrounds every page: the menu, and the choices of vhost, refresh interval and theme.

/** @import { Item } from "./api.js" */
/** @import { Route } from "./routes.js" */
import { logOut, may, session } from "./api.js";
import { h } from "./parts/dom.js";
import { icon } from "./parts/icons.js";
import { options } from "./parts/layout.js";
import { currentPath, refresh } from "./place.js";
import { ROUTES } from "./routes.js";

const INTERVALS = { 1: "1 s", 2: "2 s", 5: "5 s", 30: "30 s", paused: "Paused" };
const THEMES = { system: "System", light: "Light", dark: "Dark" };

const interval = () => localStorage.getItem("leveret.refresh") ?? "2";

/** NaN while refreshing is paused. */
export const intervalMs = () => Number(interval()) * 1000;

export const brand = () => h("div.brand", {}, h("img", { src: "logo.svg", alt: "" }), "Leveret");

export function sidebar() {
  const section = currentPath().split("/")[0];
  const links = (/** @type {string | undefined} */ group) =>
    ROUTES.flatMap(({ path, menu, tag = "management" }) =>
      menu && menu[2] === group && may(tag)
        ? [h("a", { href: `#/${path}`, "aria-current": path === section && "page" }, icon(menu[1]), menu[0])]
        : [],
    );
  const admin = links("Admin");
  return [
    brand(),
    h("nav", { "aria-label": "Pages" }, links(undefined), admin.length > 0 && h("p", {}, "Admin"), admin),
    h(
      "div.account",
      {},
      h("span", { title: session.tags.join(", ") }, session.user),
      h("button", { onclick: () => logOut() }, icon("leave"), "Log out"),
    ),
  ];
}

/** @param {string} label @param {HTMLElement[]} choices @param {(value: string) => void} choose */
function chooser(label, choices, choose) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    choose(target.value);
    refresh();
  };
  return h("label", { "data-key": label }, label, h("select", { "aria-label": label, onchange }, choices));
}

/** @param {Item} overview @param {Route | undefined} route */
export function topBar(overview, route) {
  const root = document.documentElement.dataset;
  return [
    h("span.cluster", {}, overview.cluster_name),
    route?.isScoped &&
      chooser(
        "Virtual host",
        [...options({ "": "All" }, session.vhost), ...options(session.vhosts, session.vhost)],
        (vhost) => {
          session.vhost = vhost;
          sessionStorage.setItem("leveret.vhost", vhost);
        },
      ),
    !route?.isStill &&
      chooser("Refresh", options(INTERVALS, interval()), (seconds) => localStorage.setItem("leveret.refresh", seconds)),
    chooser("Theme", options(THEMES, root.theme), (theme) => {
      root.theme = theme;
      localStorage.setItem("leveret.theme", theme);
    }),
  ];
}
