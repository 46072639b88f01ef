// Who has the cluster, who waits and why.

import { get } from "./api.js";
import { SPANS, chart } from "./chart.js";
import { h } from "./dom.js";
import { amount, count, counted, dominant, duration, percent, resourceName, resources, shortQueue } from "./format.js";
import { firstObstacles, linked } from "./names.js";
import {
  applicationLink,
  badge,
  card,
  choice,
  empty,
  legend,
  link,
  meter,
  queueLink,
  resourceChoice,
  table,
  userLink,
  wants,
  width,
} from "./parts.js";

export const title = "Overview";

const MOST_HOLDERS = 6;
const MOST_WAITING = 4;
const MOST_QUEUES_OPEN = 40;
const toggled = new Set(); // Queues that the reader has opened or closed.

export async function load({ parameters }) {
  const [overview, series] = await Promise.all([
    get("overview"),
    get("series", { span: parameters.span || SPANS[0][0], queue: parameters.queue }),
  ]);
  return { overview, series };
}

// The RM gives all viewers the same overview for a while.
export const ageOf = ({ overview, series }) => Math.max(0, series.end - overview.time);

export function view({ overview, series }, place) {
  const { capacity, used, deadlock } = overview;
  const names = Object.keys(capacity);
  // Once chosen it stays, or the page would flip between resources as they overtake each other.
  if (overview.containers) place.resource ??= dominant(used, capacity)[0];
  const resource = [place.parameters.resource, place.resource, "memory"].find((name) => names.includes(name));
  const resourceTool = resourceChoice(names, resource, (name) => place.set({ resource: name }));
  return [
    h("h1.unseen", title),
    deadlock && h("p.alarm", linked(deadlock)),
    h("div.tiles", tiles(overview)),
    card("Use and waiting", chartTools(overview, place), chart(series, resource, capacity, place)),
    h("div.pair", { key: "pair" }, card("Who waits, and why", null, waiting(overview)), holders(overview, place)),
    card("Queues", resourceTool, queues(overview, resource, place)),
  ];
}

function tiles(overview) {
  const { capacity, used, nodes, wanted, containers } = overview;
  const tile = (name, href, figure, note, extra) =>
    h(href ? "a.tile" : "div.tile", { key: name, href }, h("h2", name), h("strong", figure), extra, h("p", note));
  const ofResource = ([name, total]) => {
    const share = total ? (used[name] ?? 0) / total : 0;
    const note = `${amount(name, used[name] ?? 0)} of ${amount(name, total)}`;
    return tile(resourceName(name), null, percent(share), note, meter(share));
  };
  const { RUNNING: running = 0, ...others } = nodes;
  const inService = running - overview["silent-nodes"];
  const ailing = Object.entries({ silent: overview["silent-nodes"], ...others })
    .filter(([, n]) => n)
    .map(([state, n]) => `${count(n)} ${state.toLowerCase().replace("decommissioning", "draining")}`);
  const waiters = overview["waiting-applications"];
  return [
    Object.entries(capacity).map(ofResource),
    tile(
      "Running",
      link("apps", { state: "running" }),
      count(overview["running-applications"]),
      `with ${counted(containers, "container")}`,
    ),
    tile(
      "Waiting",
      link("apps", { state: "waiting" }),
      h("span", { class: waiters && "warn" }, count(waiters)),
      `for ${counted(wanted, "container")}`,
    ),
    tile(
      "Nodes",
      link("nodes"),
      count(inService),
      ailing.length ? h("span.warn", ailing.join(", ")) : inService ? "all in service" : "none has joined",
    ),
  ];
}

function chartTools({ queues }, place) {
  const { queue = "root", span } = place.parameters;
  const option = ({ path }) =>
    h(
      "option",
      { key: path, value: path, selected: path === queue },
      path === "root" ? "All queues" : shortQueue(path),
    );
  const onchange = (event) => place.set({ queue: event.target.value });
  return h(
    "div.tools",
    queues.length > 2 && h("select", { "aria-label": "Queue", onchange }, queues.map(option)),
    choice("Period", SPANS, span || SPANS[0][0], (chosen) => place.set({ span: chosen })),
  );
}

function waiting(overview) {
  const row = (line) =>
    h(
      "li",
      { key: line.id },
      h(
        "div.line",
        applicationLink(line.id, line.name),
        line.wanted > 0 && h("span.warn.figure", duration(line.waited)),
      ),
      h("p.faint", userLink(line.user), " in ", queueLink(line.queue), line.wanted > 0 && ` wants ${wants(line)}`),
      line.obstacles
        ? firstObstacles(line, 2)
        : h("p.faint", "Only its owner and its queue's administrators may see why."),
    );
  if (!overview.waiting.length) return empty("Nothing is waiting.");
  const shown = overview.waiting.slice(0, MOST_WAITING);
  return [h("ul.rows", shown.map(row)), more(overview["waiting-applications"] - shown.length, "waiting")];
}

function holders(overview, place) {
  const byApplication = place.parameters.by === "application";
  const lines = byApplication ? overview.running : overview.users;
  const row = (line) => {
    const [resource, share] = dominant(line.used, overview.capacity);
    const ofWhat = h("span.faint", ` of ${resource === "gpu" ? "GPUs" : resource}`);
    const [name, note] = byApplication
      ? [applicationLink(line.id, line.name), [userLink(line.user), " in ", queueLink(line.queue)]]
      : [h("span.name", userLink(line.user)), counted(line.applications, "application")];
    return h(
      "li",
      { key: line.id ?? line.user },
      h("div.line", name, line.used && h("span.figure", percent(share), ofWhat)),
      meter(share),
      h("div.line.faint", h("span", note), h("span", resources(line.used))),
    );
  };
  const options = [
    ["user", "Users"],
    ["application", "Applications"],
  ];
  const tool = choice("By", options, byApplication ? "application" : "user", (by) => place.set({ by }));
  const shown = lines.slice(0, MOST_HOLDERS);
  const covered = shown.reduce((sum, line) => sum + (line.applications ?? 1), 0);
  const list = [h("ul.rows", shown.map(row)), more(overview["running-applications"] - covered, "running")];
  return card(
    "Who has the cluster",
    tool,
    lines.length ? list : empty("Nothing is running. Try ", h("code", "treadle submit -- sleep 60")),
  );
}

function more(number, state) {
  return number > 0 && h("a.more", { href: link("apps", { state }) }, `${count(number)} more ${state}`);
}

function queues({ queues, capacity }, resource, place) {
  const of = (resources) => resources[resource] ?? 0;
  const total = capacity[resource];
  const depth = (path) => path.split(".").length - 1;
  const isOpen = (path) => (path === "root" || queues.length <= MOST_QUEUES_OPEN) !== toggled.has(path);
  const isShown = ({ path }) => [...path.matchAll(/\./g)].every(({ index }) => isOpen(path.slice(0, index)));
  const name = ({ path, state, "is-leaf": isLeaf }) => {
    const onclick = () => (toggled.delete(path) || toggled.add(path), place.redraw());
    const twisty = { "aria-expanded": String(isOpen(path)), "aria-label": `Queues in ${path}`, onclick };
    return h(
      "div.branch",
      { style: { "--depth": depth(path) } },
      isLeaf ? h("span.twisty") : h("button.twisty", twisty),
      queueLink(path, path.split(".").pop()),
      state !== "running" && badge(state, "waiting"),
    );
  };
  const bar = (queue) => {
    const part = (kind, figure) => h("span", { class: kind, style: { width: width(figure / total) } });
    const mark = (kind, figure) => h("i", { class: kind, style: { left: width(figure / total) } });
    const [used, borrowed] = [of(queue.used), of(queue.borrowed)];
    return h(
      "div.bar",
      { "aria-hidden": "true" },
      part("used", used - borrowed),
      part("borrowed", borrowed),
      part("pending", Math.min(of(queue.pending), total - used)),
      mark("guarantee", of(queue.guarantee)),
      of(queue.maximum) < total && mark("maximum", of(queue.maximum)),
    );
  };
  const figure = (field, tone) => (queue) =>
    h(
      "span",
      { class: of(queue[field]) ? tone : "faint" },
      of(queue[field]) ? amount(resource, of(queue[field])) : "–",
    );
  const columns = [
    ["Queue", name],
    ["Share of the cluster", bar, "grow wide"],
    ["Guaranteed", figure("guarantee"), "figure"],
    ["Used", figure("used"), "figure"],
    ["Borrowed", figure("borrowed", "lent"), "figure"],
    ["Pending", figure("pending", "warn"), "figure"],
    ["Maximum", figure("maximum"), "figure wide"],
  ];
  const kinds = [
    ["used", "used"],
    ["borrowed", "borrowed"],
    ["pending", "pending"],
    ["guarantee", "guarantee"],
    ["maximum", "maximum"],
  ];
  return [table(columns, queues.filter(isShown), (queue) => ({ key: queue.path })), h("div.wide", legend(kinds))];
}
