/** @import { Item } from "../api.js" */
/** @import { Field } from "../parts/form.js" */
import { get, names, path, put, remove, session } from "../api.js";
import { ask, destroy, nameField } from "../parts/form.js";
import { badge, button, heading, link } from "../parts/layout.js";
import { column, listing } from "../parts/table.js";
import { go } from "../place.js";
import { permissionCards } from "./permissions.js";

/** @param {Item} user */
const tags = (user) => user.tags.map((/** @type {string} */ tag) => badge(tag, tag === "administrator" ? "info" : ""));

/** @param {Item} [user] */
function edit(user) {
  /** @type {Field} */
  const secret = { name: "password", label: "Password", type: "password", autocomplete: "new-password" };
  ask(user ? `Edit user ${user.name}` : "New user", {
    verb: user ? "Save" : "Create",
    fields: [
      nameField(user?.name),
      {
        ...secret,
        hint: user
          ? "Leave it empty to keep the present one."
          : "Leave it empty for a user who logs in by certificate.",
      },
      { ...secret, name: "repeated", label: "Password again" },
      {
        name: "tags",
        label: "Tags",
        value: user?.tags.join(", "),
        hint: "With commas: management, policymaker, monitoring, administrator, impersonator.",
      },
    ],
    run: async ({ name, password, repeated, tags }) => {
      if (password !== repeated) throw new Error("The passwords differ.");
      // The API would replace the user's password and tags without a word.
      if (!user && (await names("users")).includes(name)) throw new Error(`User ${name} exists already.`);
      const kept = { password_hash: user?.password_hash ?? "", hashing_algorithm: user?.hashing_algorithm };
      await put(path`users/${name}`, {
        tags: tags.split(/[\s,]+/).filter(Boolean),
        ...(password ? { password } : kept),
      });
      return user ? `Saved user ${name}.` : () => go(path`users/${name}`);
    },
  });
}

export async function users() {
  /** @type {Item[]} */
  const permissions = await get("permissions?columns=user,vhost");
  const reach = (/** @type {Item} */ { name }) =>
    permissions.flatMap(({ user, vhost }) => (user === name ? [vhost] : [])).join(", ") || badge("no access", "warn");
  const columns = [
    column("Name", "name", ({ name }) => [link(path`users/${name}`, name), name === session.user && badge("you")]),
    column("Tags", "tags", tags),
    { title: "Virtual hosts", show: reach },
    {
      title: "Password",
      needs: ["password_hash"],
      show: (/** @type {Item} */ user) => (user.password_hash ? "Set" : "None"),
    },
  ];
  return [
    heading(
      "Users",
      "Tags say what a user may manage, and permissions what it may use.",
      button("New user", () => edit(), "primary"),
    ),
    await listing("users", columns, "users"),
  ];
}

/** @param {string} name */
export async function user(name) {
  const target = path`users/${name}`;
  const [found, permissions] = await Promise.all([get(target), permissionCards({ user: name })]);
  const consequence =
    name === session.user
      ? "This is you: you will be logged out."
      : "Its permissions go, and its connections are closed.";
  return [
    heading(
      name,
      ["User", tags(found)],
      button("Edit", () => edit(found)),
      destroy("Delete", `user ${name}`, consequence, () => remove(target).then(() => go("users"))),
    ),
    permissions,
  ];
}
