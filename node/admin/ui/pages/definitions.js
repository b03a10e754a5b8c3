/** @import { Item } from "../api.js" */
import { path, post, request, session } from "../api.js";
import { h } from "../parts/dom.js";
import { ask, tell } from "../parts/form.js";
import { counted } from "../parts/format.js";
import { button, card, heading, notice, row } from "../parts/layout.js";

const scopeField = () => ({
  name: "scope",
  label: "Virtual host",
  value: "definitions",
  choices: {
    definitions: "All, with users",
    ...Object.fromEntries(session.vhosts.map((name) => [path`definitions/${name}`, name])),
  },
});

/** A plain link would carry no credentials. @param {Item} values */
async function download({ scope }) {
  const href = URL.createObjectURL(await (await request("GET", scope)).blob());
  h("a", { href, download: `leveret-definitions-${new Date().toLocaleDateString("sv")}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return "Exported the definitions.";
}

function upload() {
  ask("Import definitions?", {
    verb: "Import",
    isDestructive: true,
    text: "Users, permissions, policies and parameters in the file replace those of the same names.",
    fields: [{ name: "file", label: "File", type: "file", required: true }, scopeField()],
    run: async ({ file, scope }) => {
      /** @type {{warnings: string[]}} */
      const { warnings } = await post(`${scope}?report=true`, file);
      if (!warnings.length) return `Imported ${file.name}.`;
      return () =>
        tell(
          `Imported ${file.name}, with ${counted(warnings.length, "warning")}`,
          warnings.map((warning) => notice("warn", warning)),
        );
    },
  });
}

export const definitions = () => [
  heading("Definitions", "Everything but the messages, as one JSON file that RabbitMQ also reads and writes."),
  row(
    card(
      "Export",
      h(
        "p.prose",
        {},
        "Saves users, virtual hosts, permissions, policies, parameters, queues, exchanges and bindings. The file holds password hashes, so keep it safe.",
      ),
      button(
        "Export",
        () => ask("Export definitions", { verb: "Download", fields: [scopeField()], run: download }),
        "primary",
      ),
    ),
    card(
      "Import",
      h(
        "p.prose",
        {},
        "Adds what a file describes, and deletes nothing. Queues that exist are left as they are. A file with an error changes nothing.",
      ),
      button("Import", upload),
    ),
  ),
];
