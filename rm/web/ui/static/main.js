// Chooses the page from the address, keeps it fresh, and draws what is around it.
//
// A page has a `title`, `load(place)` to fetch its data and `view(data, place)` to describe it. It may have
// `drawn(data, place)` and `left()`. All that a reader chooses is in the address, so any view can be linked to.

import { Refused, get, hasToken, query, setToken } from "./api.js";
import * as application from "./application.js";
import * as applications from "./applications.js";
import { ask } from "./dialog.js";
import { h, patch } from "./dom.js";
import { clock } from "./format.js";
import * as nodes from "./nodes.js";
import * as overview from "./overview.js";
import { empty, link } from "./parts.js";
import * as preemptions from "./preemptions.js";

const TABS = [
  ["", overview],
  ["apps", applications],
  ["nodes", nodes],
  ["preemptions", preemptions],
];
const KEYS = [
  ["1 2 3 4", "Overview, applications, nodes, preemptions"],
  ["/", "Search"],
  ["j k", "Next and previous row; Enter opens it"],
  ["[ ]", "Previous and next page"],
  ["← → ↑ ↓", "Move over the chart and the map of nodes"],
  ["p", "Pause and resume refreshing"],
  ["?", "This list"],
];
const LEAST_INTERVAL = 2000;
const TYPING = 120;

const byId = (id) => document.getElementById(id);
const state = { session: null, page: null, place: null, data: null, error: null, updated: 0, isPaused: false };
let timer = null;
let round = 0;

function navigate() {
  const [path, search = ""] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  if (path.startsWith("token=")) {
    signIn(path.slice("token=".length));
    history.replaceState(null, "", link("")); // The token stays out of the address bar and of bookmarks.
    return navigate();
  }
  const [section, id] = path.split("/");
  state.page?.left?.();
  state.page = section === "apps" && id ? application : TABS.find(([name]) => name === section)?.[1];
  state.place = {
    section,
    id,
    parameters: Object.fromEntries(new URLSearchParams(search)),
    set,
    redraw: draw,
    refresh,
  };
  state.data = state.error = null;
  const hadPage = byId("page").hasChildNodes();
  patch(byId("page"));
  if (hadPage) byId("page").focus({ preventScroll: true });
  scrollTo(0, 0);
  draw();
  refresh();
}

function set(changes) {
  const { section, id, parameters } = state.place;
  Object.assign(parameters, changes);
  history.replaceState(null, "", `#/${section}${id ? `/${id}` : ""}${query(parameters)}`);
  draw();
  later(TYPING);
}

function later(delay) {
  round += 1; // An answer that is under way is for an older question.
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  clearTimeout(timer);
  const [mine, began] = [++round, performance.now()];
  try {
    const session = state.session ?? (await get("session"));
    if (mine === round) state.session = session;
    const data = await state.page?.load(state.place);
    if (mine !== round) return;
    Object.assign(state, { data, error: null, updated: Date.now() / 1000 });
  } catch (error) {
    if (mine !== round) return;
    if (!(error instanceof Refused)) throw error;
    state.error = error;
    if (error.status === 401) state.session = state.data = null;
  }
  draw();
  // A slow RM, or a page that is slow to draw, is refreshed less often.
  const interval = Math.max(LEAST_INTERVAL, Math.min(30_000, 8 * (performance.now() - began)));
  if (!state.isPaused && !document.hidden && state.error?.status !== 401) later(interval);
}

function draw() {
  const { page, place, data, error } = state;
  const isStranger = error?.status === 401;
  document.title = `${(data && page.titleOf?.(data)) || page?.title || "Not found"} · Treadle`;
  patch(byId("header"), header());
  const stale = data ? ` This page is from ${clock(state.updated)}.` : "";
  patch(byId("trouble"), error && !isStranger && h("p", error.message, stale));
  if (isStranger || !page || !data) {
    page?.left?.();
    patch(
      byId("page"),
      isStranger ? signInForm() : !page ? empty("There is no such page.") : !error && empty("Loading…"),
    );
    return;
  }
  patch(byId("page"), page.view(data, place));
  const search = byId("search");
  if (search && search !== document.activeElement) search.value = place.parameters.q ?? "";
  page.drawn?.(data, place);
}

function header() {
  const tab = ([name, page]) =>
    h("a", { href: link(name), "aria-current": name === state.place.section && "page" }, page.title);
  const status = state.isPaused ? "Paused" : state.error?.status === 0 ? "Offline" : "Live";
  const pause = { id: "pause", "data-status": status, title: "Pause or resume refreshing (p)", onclick: togglePause };
  const signOut = () => (signIn(null), refresh());
  return [
    h(
      "a.brand",
      { href: link(""), title: state.session?.version },
      h("img", { src: "/ui/static/icon.svg", alt: "" }),
      "Treadle",
    ),
    h("nav", { "aria-label": "Sections" }, TABS.map(tab)),
    h(
      "div.tools",
      state.session && [h("button.plain", pause, status), h("span.user", { id: "user" }, state.session.user)],
      state.session && hasToken() && h("button.plain", { key: "out", id: "sign-out", onclick: signOut }, "Sign out"),
      h("button.plain.wide", { key: "keys", "aria-label": "Keyboard shortcuts", onclick: showKeys }, h("kbd", "?")),
    ),
  ];
}

// It takes the token alone, or the whole link that holds it.
function signIn(text) {
  setToken(text?.trim().replace(/^.*#token=/, ""));
  state.session = null;
}

function signInForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(byId("token").value);
    refresh();
  };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p",
      "Run ",
      h("code", "treadle ui"),
      " where you use the cluster. Open the link that it prints, or paste it here.",
    ),
    h("input", { id: "token", type: "password", required: true, autocomplete: "off", "aria-label": "Link or token" }),
    h("button.primary", "Sign in"),
    hasToken() && h("p.bad", { role: "alert" }, state.error.message),
  );
}

function togglePause() {
  state.isPaused = !state.isPaused;
  if (!state.isPaused) return refresh();
  round += 1;
  clearTimeout(timer);
  draw();
}

function showKeys() {
  const row = ([keys, text]) =>
    h(
      "div",
      h(
        "dt",
        keys.split(" ").map((key) => h("kbd", key)),
      ),
      h("dd", text),
    );
  ask("Keys", h("dl.keys", KEYS.map(row)));
}

function stepRow(by) {
  const rows = [...document.querySelectorAll("main tbody tr, main .rows > li")].filter((row) =>
    row.querySelector("a, button"),
  );
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[at < 0 ? 0 : at + by]?.querySelector("a, button").focus();
}

const ACTIONS = {
  ...Object.fromEntries(TABS.map(([name], index) => [index + 1, () => (location.hash = link(name))])),
  "/": async () => {
    if (!byId("search")) {
      history.pushState(null, "", link("apps"));
      navigate();
      await refresh();
    }
    byId("search")?.focus();
  },
  j: () => stepRow(1),
  k: () => stepRow(-1),
  "[": () => byId("previous")?.click(),
  "]": () => byId("next")?.click(),
  p: togglePause,
  "?": showKeys,
};

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) {
    if (event.key === "Escape" || (event.key === "Enter" && event.target.id === "search")) byId("page").focus();
  } else if (ACTIONS[event.key] && !event.ctrlKey && !event.metaKey && !event.altKey && !byId("dialog").open) {
    event.preventDefault();
    ACTIONS[event.key]();
  }
});
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || state.isPaused || refresh());
navigate();
