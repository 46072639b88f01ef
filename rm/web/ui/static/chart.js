// Use and waiting over time, as steps: each point holds for `step` seconds, so a short wait keeps its true width.

import { h } from "./dom.js";
import { amount, clock, count, moment, resourceName } from "./format.js";
import { width } from "./parts.js";

export const SPANS = [
  ["300", "5m"],
  ["900", "15m"],
  ["3600", "1h"],
  ["21600", "6h"],
  ["86400", "1d"],
  ["604800", "1w"],
];

const TICKS = 4;
let pointer = null; // How far along the chart the reader is looking, from 0 to 1.

export function chart(series, wanted, capacity, place) {
  const { start, step, end, span } = series;
  const resource = wanted in series.used ? wanted : "memory"; // Other named resources have no history.
  const used = series.used[resource];
  const along = (index) => Math.max(0, Math.min(1, 1 - (end - start - index * step) / span));
  const index = pointer === null ? series.waiting.length - 1 : Math.floor((end - start - (1 - pointer) * span) / step);
  const at = Math.min(index, series.waiting.length - 1);

  const plot = (kind, label, values, top, format) => {
    const line = values
      .map((value, i) => `V${(100 - (100 * value) / (top || 1)).toFixed(2)}H${(1000 * along(i + 1)).toFixed(2)}`)
      .join("");
    const origin = `M${(1000 * along(0)).toFixed(2)} 100`;
    return h(
      "div.plot",
      { class: kind, "data-peak": Math.max(0, ...values) },
      h(
        "p",
        h("span", label),
        h("strong", values[at] === undefined ? "–" : format(values[at])),
        top > 0 && h("span.top", format(top)),
      ),
      h(
        "svg",
        { viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        h("path.area", { d: `${origin}${line}V100Z` }),
        h("path.edge", { d: origin + line }),
      ),
    );
  };
  const point = (to) => ((pointer = to === null ? null : Math.max(0, Math.min(1, to))), place.redraw());
  const onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1, PageUp: -30, PageDown: 30 }[event.key];
    if (by) (event.preventDefault(), point((pointer ?? 1) + (by * step) / span));
  };
  const onpointermove = ({ clientX, currentTarget }) => {
    const box = currentTarget.getBoundingClientRect();
    point((clientX - box.left) / box.width);
  };
  const leave = () => point(null);
  const tick = (time) => (span > 86400 ? moment(time).slice(0, -3) : clock(time, span < 3600));
  const ticks = [...Array.from({ length: TICKS }, (_, i) => tick(end - span + (i * span) / TICKS)), "now"];
  const label = "Use and waiting over time. The arrow keys read it.";
  return h(
    "div.chart",
    { tabindex: 0, role: "group", "aria-label": label, onkeydown, onpointermove, onpointerleave: leave, onblur: leave },
    plot("use", `${resourceName(resource)} in use`, used, Math.max(capacity[resource], ...used), (value) =>
      amount(resource, value),
    ),
    plot("wait", "Containers waiting", series.waiting, Math.max(0, ...series.waiting), count),
    pointer !== null &&
      h(
        "div.cursor",
        { key: "cursor", class: pointer > 0.8 && "late", style: { left: width(pointer) } },
        h("span", moment(start + index * step)),
      ),
    h(
      "div.axis",
      { key: "axis" },
      ticks.map((text) => h("span", text)),
    ),
  );
}
