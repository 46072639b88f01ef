// What several pages are made of.

import { query } from "./api.js";
import { h } from "./dom.js";
import { count, percent, resourceName, shortQueue } from "./format.js";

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
  const { state, containers, wanted } = application;
  if (state === "ACCEPTED" || state === "RUNNING") {
    return badge(containers ? "running" : wanted ? "waiting" : state.toLowerCase());
  }
  const verdict = state === "FINISHED" && application["final-status"] !== "UNDEFINED";
  return badge((verdict ? application["final-status"] : state).toLowerCase());
}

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

export function obstacles(list) {
  const tone = (code) => (code === "turn" || code === "preempting" ? "running" : "waiting");
  return h(
    "ul.obstacles",
    list.map(({ code, text }) => h("li", badge(code, tone(code)), h("span", text))),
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

export function pager({ page, pages }, place) {
  // They stay enabled, since disabling the one that has the focus would lose the reader's place.
  const step = (id, text, to) => {
    const isOut = to < 1 || to > pages;
    return h("button", { id, "aria-disabled": String(isOut), onclick: () => isOut || place.set({ page: to }) }, text);
  };
  const where = h("span", `Page ${count(page)} of ${count(pages)}`);
  const steps = [step("previous", "Previous", page - 1), where, step("next", "Next", page + 1)];
  return pages > 1 && h("nav.pager", { "aria-label": "Pages" }, steps);
}

export function search(label, place) {
  const oninput = (event) => place.set({ q: event.target.value, page: null });
  return h("input", { id: "search", type: "search", placeholder: label, "aria-label": label, oninput });
}

export function legend(entries) {
  return h(
    "ul.legend",
    entries.map(([kind, text]) => h("li", h("i", { class: kind }), text)),
  );
}
