// Shows text as a terminal would: in colour, with a line that is redrawn shown once, and with no control codes.
// The text may come in pieces, cut anywhere. Codes that would clear the whole screen or make a link do nothing.

const HEIGHT = 50; // The cursor can go back this many lines.
const WIDTH = 200; // And be moved this far right.
const LONGEST_CODE = 4096;

const TOKEN = new RegExp(
  [
    /(?<text>[^\x00-\x08\x0a-\x1f\x7f-\x9f]+)/,
    /\x1b\[(?<parameters>[0-?]*)[ -/]*(?<command>[@-~])/,
    /\x1b[\]P_^X][^\x07\x1b\n]*(?:\x07|\x1b\\)/, // A link, a window's title or the like.
    /\x1b[ -/]*[0-~]/, // Such as the choice of a character set in `tput sgr0`.
    /[^]/,
  ]
    .map((each) => each.source)
    .join("|"),
  "g",
);
const UNFINISHED_CODE = /\x1b(?:\[[0-?]*[ -/]*|[\]P_^X][^\x07\x1b\n]*\x1b?|[ -/]*)$/;

const PLAIN = {};
const SWITCHES = {
  1: { fontWeight: "bold" },
  2: { opacity: "0.7" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  7: { isInverse: true },
  9: { textDecoration: "line-through" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  27: { isInverse: false },
  29: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

export class Terminal {
  #lines = [emptyLine()];
  #row = 0;
  #column = 0;
  #style = PLAIN;
  #unfinished = "";
  #nodes = []; // One for each line that is drawn.
  #firstChanged = 0;

  write(piece, isLast = false) {
    const all = this.#unfinished + piece;
    this.#unfinished = (!isLast && all.slice(-LONGEST_CODE).match(UNFINISHED_CODE)?.[0]) || "";
    for (const { 0: token, groups } of all.slice(0, all.length - this.#unfinished.length).matchAll(TOKEN)) {
      if (groups.text) this.#print(groups.text);
      else if (groups.command) this.#obey(groups.command, groups.parameters);
      else if (token === "\n") this.#newLine();
      else if (token === "\r") this.#column = 0;
      else if (token === "\b") this.#column = Math.max(0, this.#column - 1);
    }
    return this;
  }

  get text() {
    return this.#lines.map(({ characters }) => characters.join("")).join("\n");
  }

  // Brings an element up to date. Lines that have not changed keep their nodes, and so any selection.
  drawIn(element) {
    if (!this.#nodes.length) element.replaceChildren();
    const added = document.createDocumentFragment();
    for (const node of this.#nodes.splice(this.#firstChanged)) node.remove();
    for (let row = this.#nodes.length; row < this.#lines.length; row++) {
      this.#nodes.push(added.appendChild(nodeOf(this.#lines[row], row ? "\n" : "")));
    }
    element.append(added);
    this.#firstChanged = this.#lines.length;
  }

  #changeLine() {
    this.#firstChanged = Math.min(this.#firstChanged, this.#row);
    return this.#lines[this.#row];
  }

  #print(text) {
    const { characters, styles } = this.#changeLine();
    while (characters.length < this.#column) (characters.push(" "), styles.push(PLAIN));
    for (const character of text) {
      characters[this.#column] = character;
      styles[this.#column++] = this.#style;
    }
  }

  #newLine() {
    this.#lines[++this.#row] ??= emptyLine();
    this.#column = 0;
  }

  #obey(command, parameters) {
    if (/^[<-?]/.test(parameters)) return; // A private code, such as the one that hides the cursor.
    if (command === "m") return this.#restyle(parameters);
    const number = parseInt(parameters) || 0;
    const [steps, last] = [number || 1, this.#lines.length - 1];
    if ("AF".includes(command)) this.#row = Math.max(0, last - HEIGHT, this.#row - steps);
    if ("BE".includes(command)) this.#row = Math.min(last, this.#row + steps);
    if ("EF".includes(command)) this.#column = 0;
    if (command === "C") this.#column = Math.max(this.#column, Math.min(WIDTH, this.#column + steps));
    if (command === "D") this.#column = Math.max(0, this.#column - steps);
    if (command === "G") this.#column = Math.min(WIDTH, steps - 1);
    if (command === "K") this.#erase(number);
    if (command === "J" && !number) (this.#erase(0), this.#lines.splice(this.#row + 1));
  }

  // 0 is from the cursor on, 1 is up to the cursor, and 2 is the whole line.
  #erase(part) {
    const { characters, styles } = this.#changeLine();
    if (part === 1) (characters.fill(" ", 0, this.#column + 1), styles.fill(PLAIN, 0, this.#column + 1));
    else characters.length = styles.length = part ? 0 : Math.min(characters.length, this.#column);
  }

  #restyle(parameters) {
    const groups = parameters.split(";");
    while (groups.length) {
      const [first, ...parts] = groups.shift().split(":");
      const code = Number(first);
      let change = SWITCHES[code];
      if (code === 38 || code === 48 || code === 58) {
        const [kind, ...values] = parts.length ? parts : groups.splice(0, groups[0] === "2" ? 4 : 2);
        const colour = kind === "2" ? rgb(values.slice(-3)) : numberedColour(Number(values[0]));
        change = { 38: { color: colour }, 48: { backgroundColor: colour } }[code];
      } else if (/^([349]|10)[0-7]$/.test(code)) {
        const colour = numberedColour((code % 10) + (code >= 90 ? 8 : 0));
        change = /^[39]/.test(code) ? { color: colour } : { backgroundColor: colour };
      }
      this.#style = code ? { ...this.#style, ...change } : PLAIN;
    }
  }
}

function emptyLine() {
  return { characters: [], styles: [] };
}

const rgb = (values) => `rgb(${values.map(Number).join(" ")})`;

// xterm's 256 colours: 16 that the style sheet chooses, a cube of 6 by 6 by 6, and 24 greys.
function numberedColour(number) {
  if (number < 16) return `var(--ansi-${number})`;
  if (number >= 232) return rgb(Array(3).fill(8 + 10 * (number - 232)));
  const levels = [36, 6, 1].map((unit) => Math.floor((number - 16) / unit) % 6);
  return rgb(levels.map((level) => level && 55 + 40 * level));
}

function nodeOf({ characters, styles }, before) {
  if (styles.every((style) => style === PLAIN)) return document.createTextNode(before + characters.join(""));
  const line = document.createElement("span");
  line.append(before);
  for (let start = 0, end = 0; start < styles.length; start = end) {
    while (styles[end] === styles[start]) end++;
    const { isInverse, ...style } = styles[start];
    const swapped = { color: style.backgroundColor || "var(--log)", backgroundColor: style.color || "var(--ansi-7)" };
    const run = line.appendChild(document.createElement("span"));
    run.textContent = characters.slice(start, end).join("");
    Object.assign(run.style, style, isInverse && swapped);
  }
  return line;
}
