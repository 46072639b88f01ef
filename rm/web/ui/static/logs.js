// Follows one log of one container. The text goes straight into a <pre>, outside `patch`, so that it only grows.

import { call, get, noAnswer } from "./api.js";
import { h } from "./dom.js";
import { choice } from "./parts.js";

const FIRST_BYTES = 128 * 1024;
const MOST_CHARACTERS = 512 * 1024;
const FULL_CHUNK = 1024 * 1024;
const PAUSE = 300;
const LISTING_INTERVAL = 5000;
const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;

let reader = null;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function stop() {
  reader = null;
}

export function follow(container, place) {
  const wanted = place.parameters.log ?? null;
  if (reader?.container === container && reader.wanted === wanted) return;
  const files = reader?.container === container ? reader.files : [];
  reader = { container, wanted, files, name: wanted, task: "", status: "Loading…", isCut: false, offset: null };
  document.getElementById("log").replaceChildren();
  run(reader, place);
}

export function tools(place) {
  const options = (reader?.files ?? []).map(([name]) => [name, name]);
  return options.length > 0 && choice("Log", options, reader.name, (log) => place.set({ log }));
}

export function view(id, container) {
  const cut = reader?.isCut && [" Only the end is here; ", h("code", "treadle logs"), " prints it all."];
  return [
    h("p.about.faint", h("strong", reader?.task), " ", h("span.id", id), container && ` on ${container.node}`),
    container?.diagnostics && h("pre.diagnostics", { key: "diagnostics" }, container.diagnostics.trim()),
    h("pre.log", { key: "log", id: "log", tabindex: 0, role: "region", "aria-label": "Log", opaque: true }),
    h("p.about.faint", { key: "status", id: "log-status", role: "status" }, reader?.status, cut),
  ];
}

async function run(me, place) {
  const path = `containers/${encodeURIComponent(me.container)}`;
  let listed = -Infinity;
  const show = (status) => reader === me && ((me.status = status), place.redraw());
  await null; // We were called while the page was being drawn.
  while (reader === me) {
    try {
      if (document.hidden) {
        await sleep(1000);
        continue;
      }
      if (me.offset === null || performance.now() - listed > LISTING_INTERVAL) {
        const listing = await get(`${path}/logs`);
        listed = performance.now();
        if (!choose(me, listing)) {
          if (listing.ended) return show("Its node has no logs of it. It never started, or they have expired.");
          show("It has not started yet.");
          await sleep(1000);
          continue;
        }
      }
      const response = await call(`${path}/log`, { name: me.name, offset: me.offset });
      const bytes = await response.arrayBuffer().catch(noAnswer);
      if (reader !== me) return;
      const isComplete = response.headers.get("X-Log-Complete") === "true";
      me.offset += bytes.byteLength;
      append(me, me.decoder.decode(bytes, { stream: !isComplete }));
      if (isComplete)
        return show(me.offset ? "The container has ended." : "The container has ended, and this log is empty.");
      show(me.offset ? "Following." : "Nothing has been written yet.");
      if (bytes.byteLength >= FULL_CHUNK) me.offset = null; // It is written faster than it can be read: skip ahead.
      await sleep(PAUSE);
    } catch (error) {
      show(error.message);
      await sleep(3000);
    }
  }
}

// Takes in a listing, and settles which file is read and from where. Returns whether there is one.
function choose(me, { task, files }) {
  const rank = ([name]) => ["stderr", "stdout"].indexOf(name);
  Object.assign(me, { task, files: files.sort((a, b) => rank(b) - rank(a)) });
  if (!files.length || me.offset !== null) return me.offset !== null;
  me.name ??= (files.find(([, size]) => size) ?? files[0])[0];
  me.offset = Math.max(0, (files.find(([name]) => name === me.name)?.[1] ?? 0) - FIRST_BYTES);
  me.isCut = me.offset > 0;
  me.decoder = new TextDecoder();
  if (reader === me) document.getElementById("log").replaceChildren();
  return true;
}

function append(me, text) {
  const log = document.getElementById("log");
  const wasAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
  if (text) log.append(text.replace(COLOURS, "").replace(/\r\n?/g, "\n").slice(-MOST_CHARACTERS));
  me.isCut ||= text.length > MOST_CHARACTERS;
  for (let excess = log.textContent.length - MOST_CHARACTERS; excess > 0; me.isCut = true) {
    const first = log.firstChild;
    const taken = Math.min(excess, first.length);
    taken === first.length ? first.remove() : first.deleteData(0, taken);
    excess -= taken;
  }
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}
