// Logs in, then keeps the page that the address names up to date.

/** @import { Item } from "./api.js" */
import { abandonReads, may, names, Refusal, session } from "./api.js";
import { login } from "./pages/login.js";
import { h, patch } from "./parts/dom.js";
import { moment } from "./parts/format.js";
import { heading, notice, toast } from "./parts/layout.js";
import { currentPath } from "./place.js";
import { routeOf } from "./routes.js";
import { intervalMs, sidebar, topBar } from "./shell.js";

/** A node that is slow to answer is asked less often, so that watching it does not add to its trouble. */
const REST_PER_WAIT = 3;

const [side, top, trouble, main] = [h("aside"), h("header.top"), h("div.trouble", { role: "alert" }), h("main")];
/** @type {Item} */
const overview = await login();
let [latestRound, timer, drawnAt] = [0, 0, 0];
/** @type {string | undefined} */
let drawnPath;

async function readVhosts() {
  session.vhosts = await names("vhosts");
  if (!session.vhosts.includes(session.vhost)) session.vhost = "";
}

function focusHeading() {
  main.querySelector("h1")?.focus({ preventScroll: true });
}

/** A newer round ends any that is under way. @param {"poll" | "change" | "arrival"} cause */
async function draw(cause) {
  const [round, startedAt, path] = [++latestRound, Date.now(), currentPath()];
  const { route, escapedNames } = routeOf(path);
  clearTimeout(timer);
  if (cause !== "poll") abandonReads();
  if (cause === "arrival") [drawnPath, main.ariaBusy] = [undefined, "true"];
  patch(side, sidebar());
  let content;
  let failure;
  try {
    if (!route) throw new Refusal(404, "There is no such page.");
    if (!may(route.tag ?? "management"))
      throw new Refusal(401, `This page needs the ${[route.tag].flat().join(" or ")} tag.`);
    if (cause !== "poll") await readVhosts();
    content = await route.page(...escapedNames.map(decodeURIComponent));
  } catch (error) {
    failure = /** @type {Error} */ (error);
  }
  if (round !== latestRound) return;

  main.ariaBusy = null;
  const isNew = drawnPath !== path;
  const status = failure instanceof Refusal ? failure.status : 0;
  // What was true a moment ago is still worth seeing while a node is down, but not once it has been deleted.
  const keepsOld = failure && !isNew && drawnAt > 0 && status !== 404 && status !== 401;
  patch(trouble, keepsOld && notice("bad", failure?.message, ` This is how things stood at ${moment(drawnAt)}.`));
  patch(top, topBar(overview, route));
  if (!keepsOld) {
    const hadFocus = main.contains(document.activeElement);
    const isFirst = !main.firstChild;
    if (isNew) main.replaceChildren();
    const title = status === 404 ? "Not found" : status === 401 ? "Not allowed" : "Cannot show this page";
    patch(main, failure ? heading(title, failure.message) : content);
    [drawnPath, drawnAt] = [path, failure ? 0 : Date.now()];
    document.title = `${main.querySelector("h1")?.textContent} · Leveret`;
    if (isNew) scrollTo(0, 0);
    if (isNew ? !isFirst : hadFocus && document.activeElement === document.body) focusHeading();
  }
  if (intervalMs() && (failure || !route?.isStill)) {
    timer = setTimeout(
      () => document.hidden || draw("poll"),
      Math.max(intervalMs(), REST_PER_WAIT * Math.min(Date.now() - startedAt, 5000)),
    );
  }
}

const skip = h("button.skip", { onclick: focusHeading }, "Skip to content");
document.body.replaceChildren(skip, side, h("div.page", {}, top, trouble, main), h("div.toasts", { role: "status" }));
addEventListener("hashchange", () => {
  for (const open of document.querySelectorAll("dialog")) open.close();
  draw("arrival");
});
addEventListener("refresh", () => draw("change"));
// From a button that reads something before it opens its dialog.
addEventListener("unhandledrejection", ({ reason }) => toast(reason.message));
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && intervalMs() && !routeOf(currentPath()).route?.isStill) draw("change");
});
draw("arrival");
