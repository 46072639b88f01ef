// A search of the applications that the record has.

import { get } from "./api.js";
import { h } from "./dom.js";
import { capital, count, counted, duration, moment, resources } from "./format.js";
import { firstObstacles } from "./names.js";
import {
  applicationLink,
  card,
  choice,
  cursorPager,
  cursors,
  empty,
  gaps,
  outcome,
  queueLink,
  search,
  table,
  userLink,
} from "./parts.js";

export const title = "Applications";

const STATES = ["", "running", "waiting", "succeeded", "failed", "killed"];

export async function load(place) {
  const [{ q, state }, trail] = [place.parameters, cursors(place)];
  return { ...(await get("apps", { q, state, cursor: trail.at(-1) })), trail };
}

export function controls(found, place) {
  const options = STATES.map((name) => [name, capital(name || "all")]);
  return [
    h(
      "div.heading",
      { key: "heading" },
      h("h1", title),
      h("span.faint", { id: "total", role: "status" }, found && total(found)),
    ),
    h(
      "div.filters",
      { key: "filters" },
      search("Search by name, id, user, queue or tag", place),
      choice("State", options, place.parameters.state ?? "", (state) => place.set({ state, after: null })),
    ),
  ];
}

function total({ rows, cursor, trail }) {
  if (!cursor && !trail.length) return counted(rows.length, "application");
  return `${count(rows.length)} on this page${cursor ? "; older ones are on the next" : ", which is the last"}`;
}

export function view(found, place) {
  const name = (app) => [
    applicationLink(app.id, app.name),
    h("p.faint.id.wide", app.id),
    app.obstacles && h("div.reason", firstObstacles(app, 1)),
  ];
  const containers = (app) => [
    app.containers ? count(app.containers) : "",
    app.wanted > 0 && h("span.warn", ` +${count(app.wanted)} waiting`),
  ];
  const columns = [
    ["Application", name, "grow"],
    ["User", (app) => userLink(app.user)],
    ["Queue", (app) => queueLink(app.queue), "wide"],
    ["State", outcome],
    ["Containers", containers, "figure wide"],
    ["Using", (app) => resources(app.used), "figure wide"],
    ["Submitted", (app) => moment(app["submit-time"]), "figure wide"],
    ["Time", (app) => duration((app["finish-time"] ?? found.time) - app["submit-time"]), "figure"],
  ];
  const list = found.rows.length ? table(columns, found.rows, (app) => ({ key: app.id })) : nothing(found, place);
  return [gaps(found.gaps), card("Newest first", cursorPager(found, place), list)];
}

function nothing({ cursor, trail }, { parameters: { q, state } }) {
  if (cursor) return empty("None of the applications searched so far matches. Next searches older ones.");
  if (trail.length) return empty("No older application matches.");
  if (q || state) return empty("No application matches.");
  return empty("There are no applications. Try ", h("code", "treadle submit -- sleep 60"));
}
