// Figures as people read them.

export const count = (figure) => figure.toLocaleString("en-US");
export const counted = (figure, noun) => `${count(figure)} ${noun}${figure === 1 ? "" : "s"}`;
export const percent = (share) => `${share > 0 && share < 0.005 ? "<1" : Math.round(100 * share)}%`;
export const shortQueue = (path) => path.replace(/^root\./, "");
export const resourceName = (name) => ({ memory: "Memory", vcores: "Vcores", gpu: "GPUs" })[name] ?? name;

export function amount(name, figure) {
  if (name !== "memory" || !figure) return count(Math.round(10 * figure) / 10);
  const power = Math.min(3, Math.max(0, Math.floor(Math.log2(figure) / 10)));
  return `${count(Math.round((10 * figure) / 1024 ** power) / 10)} ${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function bytes(size) {
  if (size >= 1024 ** 2) return amount("memory", size / 1024 ** 2);
  return size < 1024 ? `${size} B` : `${count(Math.round(size / 1024))} KiB`;
}

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export function resources(all) {
  const unit = (name, figure) => (name === "memory" ? "" : name === "vcores" && figure === 1 ? " vcore" : ` ${name}`);
  const parts = Object.entries(all ?? {}).filter(([, figure]) => figure);
  return parts.map(([name, figure]) => amount(name, figure) + unit(name, figure)).join(" · ");
}

// The resource of which the largest share is used, and that share.
export function dominant(used, whole) {
  const shares = Object.entries(whole).map(([name, total]) => [name, total ? (used?.[name] ?? 0) / total : 0]);
  return shares.reduce((best, each) => (each[1] > best[1] ? each : best));
}

export function duration(seconds) {
  if (seconds < 9.95) return `${Math.max(0, Math.round(10 * seconds) / 10)}s`;
  let left = Math.round(seconds);
  const parts = [];
  for (const [unit, length] of [
    ["d", 86400],
    ["h", 3600],
    ["m", 60],
    ["s", 1],
  ]) {
    if (parts.length || left >= length) parts.push(`${Math.floor(left / length)}${unit}`);
    left %= length;
  }
  return parts
    .slice(0, 2)
    .filter((part) => !part.startsWith("0"))
    .join(" ");
}

export function clock(time, withSeconds = true) {
  return new Date(1000 * time).toLocaleTimeString("en-GB").slice(0, withSeconds ? 8 : 5);
}

export function moment(time) {
  const date = new Date(1000 * time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? clock(time) : `${date.toLocaleDateString("sv-SE")} ${clock(time)}`;
}

// Puts n2 before n10.
export const natural = new Intl.Collator("en", { numeric: true }).compare;
