// Sentences in which an application's id is shown as its name, and is a link.

import { get } from "./api.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { applicationLink, badge, link } from "./parts.js";
import { Terminal } from "./terminal.js";

const ID = /(?<![^\s(])(application_\d{1,18}_\d{1,9})\b/;
const AT_ONCE = 100;

const names = new Map();
const unknown = new Set(); // Ids that have been drawn with no name.

function nameOf(id) {
  if (!names.has(id)) unknown.add(id);
  return names.get(id) || id;
}

// Resolves to whether there are new names to draw. Those that cannot be had are asked for after the next drawing.
export async function learnNames() {
  const ids = [...unknown].slice(0, AT_ONCE);
  unknown.clear();
  const found = ids.length > 0 && (await get("names", { ids: ids.join(",") }).catch(() => null));
  if (found) for (const id of ids) names.set(id, found[id]);
  return Boolean(found);
}

export const namedLink = (id) => applicationLink(id, nameOf(id));

export function linked(text) {
  const asLink = (id) => h("a.mention", { href: link(`apps/${id}`), title: id }, nameOf(id));
  return text.split(ID).map((part, index) => (index % 2 ? asLink(part) : part));
}

// Diagnostics may end with what a program wrote to its stderr, and ids in that stay as they are.
export function diagnostics(text) {
  const [ours, theirs] = new Terminal()
    .write(text, true)
    .text.trim()
    .split(/(The end of [^]*)/);
  return (ours || theirs) && h("pre.diagnostics", { key: "diagnostics" }, linked(ours), theirs);
}

export function obstacles(list) {
  const tone = (code) => (code === "turn" || code === "preempting" ? "running" : "waiting");
  return h(
    "ul.obstacles",
    list.map(({ code, text }) => h("li", badge(code, tone(code)), h("span", linked(text)))),
  );
}

// The first few of what keeps an application waiting, with a link to the rest.
export function firstObstacles({ id, obstacles: list }, most) {
  const rest = list.length ? list.length > most && counted(list.length - most, "more reason") : "Why it waits";
  return [obstacles(list.slice(0, most)), rest && h("a", { href: link(`apps/${id}`) }, rest)];
}
