import { get } from "./api.js";
import { h } from "./dom.js";
import { counted, moment } from "./format.js";
import { applicationLink, badge, card, empty, nodeLink, pager, queueLink, table } from "./parts.js";

export const title = "Preemptions";

const DONE = { kill: "killed", requeue: "requeued", suspend: "suspended" };

export const load = ({ parameters: { page } }) => get("preemptions", { page });

export function view(found, place) {
  return [
    h("div.heading", h("h1", title), h("span.faint", counted(found.total, "container"))),
    card(
      "Newest first",
      pager(found, place),
      found.total ? preemptionTable(found.rows) : empty("No container has been stopped or suspended for other work."),
    ),
  ];
}

export function preemptionTable(rows) {
  const side = (id, names, ask, queue) => [applicationLink(id, names[id]), h("p.faint", ask, " in ", queueLink(queue))];
  const taker = ({ victim, names }) =>
    victim.rule === "rebalance" ? "Rebalancing" : side(victim.taker, names, victim["taker-ask"], victim["taker-queue"]);
  const named = ({ cause, victim, names }) => cause.split(victim.taker).join(names[victim.taker] || victim.taker);
  const columns = [
    ["Time", (row) => moment(row.time), "wide"],
    ["Victim", ({ victim, names }) => side(victim.application, names, victim.ask, victim.queue)],
    ["Node", ({ victim }) => nodeLink(victim.node), "wide"],
    ["Was", ({ victim }) => badge(DONE[victim.action], "preempted"), "wide"],
    ["For", taker, "wide"],
    ["Cause", (row) => [badge(row.victim.rule, "plain"), " ", named(row)], "prose"],
  ];
  return table(columns, rows, (row) => ({ key: `${row.container} ${row.time}` }));
}
