/** Output that was meant for a terminal, as plain text or as coloured pieces. */
/* oxlint-disable no-control-regex */
import Anser from "anser";

const COLOUR_CODES = /\x1b\[[\d;]*m/g;
const OTHER_ESCAPES = /\x1b(?:\[(?![\d;]*m)[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?|\([0B])/g;
const UNPRINTABLE = /[\x00-\x08\x0b-\x1a\x1c-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\x1b(?!\[[\d;]*m)/g;
const SPECIAL = new RegExp(`\x1b|${UNPRINTABLE.source}`);
const HUES = ["red", "yellow", "green", "cyan", "blue", "magenta"] as const;

export interface Piece {
  text: string;
  colour?: (typeof HUES)[number];
  bold?: boolean;
  marked?: boolean;
}

/** The last drawing of a line that redraws itself, with no control code but colours. */
function lastDrawn(raw: string): string {
  const drawings = raw.replace(OTHER_ESCAPES, "").split("\r");
  const last = drawings.findLast((text) => text.replaceAll("\b", "")) ?? "";
  // Keras erases its bar with backspaces.
  return (last.split(/\x08{4,}/).findLast(Boolean) ?? "").replace(UNPRINTABLE, "\ufffd");
}

export function plainText(raw: string): string {
  return SPECIAL.test(raw) ? lastDrawn(raw).replace(COLOUR_CODES, "") : raw;
}

/** The nearest of six colours that are legible in both themes. Greys keep the page's own. */
function hue(rgb: string | null): Piece["colour"] {
  const [r = 0, g = 0, b = 0] = rgb?.split(",").map(Number) ?? [];
  if (Math.max(r, g, b) - Math.min(r, g, b) < 40) return undefined;
  const turns = Math.atan2(Math.sqrt(3) * (g - b), 2 * r - g - b) / (2 * Math.PI);
  return HUES[Math.round(turns * 6 + 6) % 6];
}

/** Splits a line at each change of colour, and around each match of a global pattern. */
export function pieces(raw: string, search: RegExp | null): Piece[] {
  const coloured: Piece[] = SPECIAL.test(raw)
    ? Anser.ansiToJson(lastDrawn(raw), { remove_empty: true }).map((part) => ({
        text: part.content,
        colour: hue(part.fg) ?? hue(part.bg),
        bold: part.decorations.includes("bold"),
      }))
    : [{ text: raw }];
  if (!search) return coloured;
  const whole = coloured.map((piece) => piece.text).join("");
  const marks = new Uint8Array(whole.length);
  for (const match of whole.matchAll(search)) marks.fill(1, match.index, match.index + match[0].length);
  const split: Piece[] = [];
  let start = 0;
  for (const piece of coloured) {
    for (const end = start + piece.text.length; start < end;) {
      const change = marks.indexOf(marks[start] ? 0 : 1, start);
      const stop = change < 0 ? end : Math.min(change, end);
      split.push({ ...piece, text: whole.slice(start, stop), marked: marks[start] === 1 });
      start = stop;
    }
  }
  return split;
}
