// One application: how it stands, why it waits, its containers over time, and their logs.

import { call, get } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { count, counted, duration, moment, percent, resources } from "./format.js";
import * as logs from "./logs.js";
import {
  applicationLink,
  card,
  empty,
  facts,
  legend,
  nodeLink,
  obstacles,
  outcome,
  pager,
  queueLink,
  table,
  userLink,
  width,
} from "./parts.js";
import { preemptionTable } from "./preemptions.js";

export const title = "Application";
export const titleOf = ({ application }) => application.name || application.id;
export const left = logs.stop;

const PREEMPTED = -102;
const STOPPED = [-100, -105, -106, -107]; // Released, or stopped by its AM or the RM.

export async function load({ id, parameters }) {
  const path = `apps/${encodeURIComponent(id)}`;
  const found = await get(path, { page: parameters.page });
  found.containers.rows.sort((a, b) => a["grant-time"] - b["grant-time"] || (a.id < b.id ? -1 : 1));
  return { ...found, why: found.application.wanted ? await get(`${path}/why`) : null };
}

export function view(data, place) {
  const { application: app, containers, why, preemptions, time } = data;
  const isLive = !app["finish-time"];
  const kill = isLive && h("button.danger", { id: "kill", onclick: () => confirmKill(app, place) }, "Kill");
  const diagnostics = data["may-view"] && app.diagnostics.trim();
  const chosen = chosenContainer(data, place);
  return [
    h("div.heading", h("h1", titleOf(data)), outcome(app), h("span.faint.id", app.id), kill),
    h(
      "section.card",
      { "aria-label": "Summary" },
      summary(app, time),
      diagnostics && h("pre.diagnostics", diagnostics),
    ),
    !data["may-view"] && empty("Only its owner and its queue's administrators may see more of this application."),
    why?.asks.length > 0 && card("Why it waits", null, explanation(why)),
    data["may-view"] &&
      card(
        "Containers",
        pager(containers, place) || h("span.faint", count(containers.total)),
        containers.total ? timeline(data, chosen, place) : empty("It has had no containers."),
      ),
    chosen &&
      card(
        "Logs",
        logs.tools(place),
        logs.view(
          chosen,
          containers.rows.find(({ id }) => id === chosen),
        ),
      ),
    preemptions.length > 0 && card("Preemptions", null, preemptionTable(preemptions)),
  ];
}

export function drawn(data, place) {
  const chosen = chosenContainer(data, place);
  chosen ? logs.follow(chosen, place) : logs.stop();
}

// By default the first that failed, else the first task. It then stays, so the log is not swapped under the reader.
function chosenContainer({ containers: { rows }, "may-view": mayView }, place) {
  if (!mayView) return null;
  const tasks = rows.filter(({ ask, state }) => ask !== "am" && state !== "granted");
  place.container ??= (tasks.find((each) => tone(each) === "failed") ?? tasks[0])?.id;
  return place.parameters.container ?? place.container ?? rows[0]?.id;
}

function summary(app, now) {
  const tracking = app["tracking-url"];
  const isLink = /^https?:\/\//i.test(tracking);
  const end = app["finish-time"];
  return facts({
    User: userLink(app.user),
    Queue: queueLink(app.queue),
    Class: app.class,
    Priority: app.priority || null,
    Submitted: moment(app["submit-time"]),
    Ended: end && moment(end),
    Time: duration((end ?? now) - app["submit-time"]),
    Using: app.containers ? resources(app.used) : null,
    Progress: end || !app.progress ? null : percent(app.progress),
    "Exit code": app["exit-code"],
    Attempt: app.attempt > 1 ? app.attempt : null,
    Expires: !end && app["expiry-time"] && moment(app["expiry-time"]),
    Parent: app.parent && applicationLink(app.parent),
    Tags: app.tags.join(", "),
    Tracking: isLink
      ? h("a", { href: tracking, rel: "noopener noreferrer" }, tracking)
      : tracking !== "N/A" && tracking,
  });
}

function explanation({ asks, more, deadlock }) {
  const row = (each) =>
    h(
      "li",
      h("p", each.head),
      obstacles(each.obstacles),
      each.notes.map((note) => h("p.faint", note)),
    );
  return [
    deadlock && h("p.alarm", deadlock),
    h("ul.rows", asks.map(row)),
    more > 0 && h("p.more.faint", h("code", "treadle why"), ` explains ${counted(more, "more ask")}.`),
  ];
}

function tone({ state, "exit-status": status }) {
  if (state !== "ended") return { running: "running", suspended: "suspended", leaving: "stopped" }[state] ?? "starting";
  return status === 0
    ? "succeeded"
    : status === PREEMPTED
      ? "preempted"
      : STOPPED.includes(status)
        ? "stopped"
        : "failed";
}

function timeline({ application: app, containers: { rows }, time }, chosen, place) {
  const start = app["submit-time"];
  const until = (container) => container["finish-time"] ?? time;
  const span = Math.max(0.001, (app["finish-time"] ?? time) - start, ...rows.map((each) => until(each) - start));
  const name = (each) => {
    const onclick = () => place.set({ container: each.id, log: null });
    const attributes = { "aria-pressed": String(each.id === chosen), title: `Show the logs of ${each.id}`, onclick };
    return h("button.link", attributes, each.ask, h("span.faint", ` #${Number(each.id.split("_").pop())}`));
  };
  const bar = (each) => {
    const style = {
      left: width((each["grant-time"] - start) / span),
      width: width((until(each) - each["grant-time"]) / span),
    };
    const when = `${moment(each["grant-time"])} to ${each["finish-time"] ? moment(each["finish-time"]) : "now"}`;
    return h("div.lane", h("span", { class: tone(each), style, title: `${when}\n${each.diagnostics}`.trim() }));
  };
  const ending = (each) =>
    tone(each) === "failed" && each["exit-status"] > 0 ? `exit ${each["exit-status"]}` : tone(each);
  const axis = h(
    "div.axis",
    h("span", "submitted"),
    h("span.wide", `+${duration(span / 2)}`),
    h("span", `+${duration(span)}`),
  );
  const columns = [
    ["Container", name],
    ["Node", (each) => nodeLink(each.node), "wide"],
    ["Size", (each) => resources(each.resources), "wide"],
    [axis, bar, "grow"],
    ["Time", (each) => duration(until(each) - each["grant-time"]), "figure wide"],
    ["State", (each) => h("span", { class: tone(each) === "failed" && "bad" }, ending(each))],
  ];
  const tones = [...new Set(rows.map(tone))].sort().map((kind) => [kind, kind]);
  return [
    h(
      "div.timeline",
      table(columns, rows, (each) => ({ key: each.id, class: each.id === chosen && "chosen" })),
    ),
    legend(tones),
  ];
}

async function confirmKill(app, place) {
  const buttons = [
    h("button", { value: "" }, "Keep it"),
    h("button.danger", { id: "confirm", value: "kill" }, "Kill it"),
  ];
  const question = h("p", h("strong", app.name || app.id), ` of ${app.user} ends now, with all its containers.`);
  if (!(await ask("Kill this application?", question, buttons))) return;
  try {
    await call(`apps/${app.id}/kill`, {}, "POST");
  } catch (error) {
    await ask("It was not killed", h("p", error.message));
  }
  place.refresh();
}
