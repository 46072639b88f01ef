import { get } from "./api.js";
import { h } from "./dom.js";
import { count, counted, duration, moment, resources } from "./format.js";
import { applicationLink, card, choice, empty, outcome, pager, queueLink, search, table, userLink } from "./parts.js";

export const title = "Applications";

const STATES = ["", "running", "waiting", "succeeded", "failed", "killed"];

export const load = ({ parameters: { q, state, page } }) => get("apps", { q, state, page });

export function view(found, place) {
  const { q, state = "" } = place.parameters;
  const options = STATES.map((name) => [name, name ? name[0].toUpperCase() + name.slice(1) : "All"]);
  const columns = [
    ["Application", (app) => [applicationLink(app.id, app.name), h("p.faint.id.wide", app.id)], "grow"],
    ["User", (app) => userLink(app.user)],
    ["Queue", (app) => queueLink(app.queue), "wide"],
    ["State", outcome],
    [
      "Containers",
      (app) => [
        app.containers ? count(app.containers) : "",
        app.wanted > 0 && h("span.warn", ` +${count(app.wanted)} waiting`),
      ],
      "figure wide",
    ],
    ["Using", (app) => resources(app.used), "figure wide"],
    ["Submitted", (app) => moment(app["submit-time"]), "figure wide"],
    ["Time", (app) => duration((app["finish-time"] ?? found.time) - app["submit-time"]), "figure"],
  ];
  const nothing =
    q || state
      ? empty("No application matches.")
      : empty("There are no applications. Try ", h("code", "treadle submit -- sleep 60"));
  return [
    h(
      "div.heading",
      h("h1", title),
      h("span.faint", { id: "total", role: "status" }, counted(found.total, "application")),
    ),
    h(
      "div.filters",
      search("Search by name, id, user or queue", place),
      choice("State", options, state, (chosen) => place.set({ state: chosen, page: null })),
    ),
    card(
      "Newest first",
      pager(found, place),
      found.total ? table(columns, found.rows, (app) => ({ key: app.id })) : nothing,
    ),
  ];
}
