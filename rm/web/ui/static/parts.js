// What several pages are made of.

import { query } from "./api.js";
import { h } from "./dom.js";
import { count, counted, percent, resourceName, shortQueue } from "./format.js";

export const link = (path, parameters = {}) => `#/${path}${query(parameters)}`;

export function card(title, tools, ...content) {
  return h("section.card", { key: title, "aria-label": title }, h("div.card-head", h("h2", title), tools), content);
}

export const empty = (...text) => h("p.empty", text);
export const badge = (text, tone = text) => h("span.badge", { "data-tone": tone }, text);
export const applicationLink = (id, name) => h("a.name", { href: link(`apps/${id}`), title: name || id }, name || id);
export const userLink = (user) => h("a.quiet", { href: link("apps", { q: `user:${user}` }) }, user);
export const nodeLink = (node) => h("a.quiet", { href: link("nodes", { node }) }, node);

export function queueLink(path, text = shortQueue(path)) {
  return h("a.quiet", { href: link("apps", { q: `queue:${path}` }), title: path }, text);
}

export function outcome(application) {
  const { state } = application;
  if (!application["finish-time"]) return badge(application["is-waiting"] ? "waiting" : "running");
  const verdict = state === "FINISHED" && application["final-status"] !== "UNDEFINED";
  return badge((verdict ? application["final-status"] : state).toLowerCase());
}

export const wants = ({ wanted, "wants-gang": isGang }) =>
  isGang ? `${counted(wanted, "task")} as a gang` : counted(wanted, "container");

// What the record is known to lack.
export const gaps = (sentences) => [...new Set(sentences)].map((gap) => h("p.notice.gap", { role: "note" }, gap));

export function meter(share, label = percent(share)) {
  return h("span.meter", { role: "img", "aria-label": label }, h("span", { style: { width: width(share) } }));
}

export const width = (share) => `${(100 * Math.min(1, Math.max(0, share || 0))).toFixed(3)}%`;

// A column is [title, cell, classes]. The class `wide` drops it from a narrow window, and `figure` aligns it right.
export function table(columns, rows, attributes = () => ({})) {
  const head = columns.map(([title, , classes]) => h("th", { scope: "col", class: classes }, title));
  const cells = (row) => columns.map(([, cell, classes]) => h("td", { class: classes }, cell(row)));
  const body = rows.map((row) => h("tr", attributes(row), cells(row)));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

// Buttons, of which one is pressed. An option is [value, text].
export function choice(label, options, chosen, choose) {
  const button = ([value, text]) =>
    h("button", { key: value, "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text);
  return h("div.choice", { role: "group", "aria-label": label }, options.map(button));
}

export function resourceChoice(names, chosen, choose, first = []) {
  const order = (name) => ["vcores", "memory"].indexOf(name);
  const sorted = [...names].sort((a, b) => order(b) - order(a));
  return choice("Resource", [...first, ...sorted.map((name) => [name, resourceName(name)])], chosen, choose);
}

// A button that may have nothing to do. It stays enabled, since disabling it would take the focus from it.
export const step = (id, text, act) => h("button", { id, "aria-disabled": String(!act), onclick: act || null }, text);

function steps(where, previous, next) {
  const parts = [step("previous", "Previous", previous), h("span", where), step("next", "Next", next)];
  return (previous || next) && h("nav.pager", { "aria-label": "Pages" }, parts);
}

export function pager({ page, pages }, place) {
  const go = (to) => to >= 1 && to <= pages && (() => place.set({ page: to }));
  return steps(`Page ${count(page)} of ${count(pages)}`, go(page - 1), go(page + 1));
}

// The record is read by cursors, which only lead onward. So the address keeps those that led to this page.
export const cursors = (place) => (place.parameters.after ?? "").split(" ").filter(Boolean);

export function cursorPager({ trail, cursor }, place) {
  const go = (to) => () => place.set({ after: to.join(" ") });
  const previous = trail.length > 0 && go(trail.slice(0, -1));
  return steps(`Page ${count(trail.length + 1)}`, previous, cursor && go([...trail, cursor]));
}

export function search(label, place) {
  const oninput = (event) => place.set({ q: event.target.value, after: null });
  return h("input", { id: "search", type: "search", placeholder: label, "aria-label": label, oninput });
}

export function legend(entries) {
  return h(
    "ul.legend",
    entries.map(([kind, text]) => h("li", h("i", { class: kind }), text)),
  );
}
