/** Which lines a person asked for, and which one a link points at. */
import type { LogEntry } from "../types";
import type { Line } from "./lines";

const SEVERITIES = ["info", "warning", "error"];

export interface Ranks {
  ranges: [number, number][];
  launcher: boolean;
}

export interface Filter {
  ranks: Ranks | null;
  attempt: number | null;
  /** The least severity. */
  severity: string;
  containing: RegExp | null;
  foldBars: boolean;
}

/** Reads text like `0-3, 7, launcher`. Gives null for all ranks, and a message for text that is wrong. */
export function parseRanks(text: string, worldSize: number): Ranks | null | string {
  const words = text
    .toLowerCase()
    .replace(/ *[-–] */g, "-")
    .split(/[\s,;]+/)
    .filter((word) => word && !/^ranks?$/.test(word));
  const ranks: Ranks = { ranges: [], launcher: false };
  for (const word of words) {
    const range = /^(\d+)(-(\d*))?$/.exec(word);
    if ("launcher".startsWith(word)) {
      ranks.launcher = true;
    } else if (!range) {
      return "Give ranks like 0-3, 7, launcher.";
    } else {
      const ends = [Number(range[1]), Number(range[2] ? range[3] || worldSize - 1 : range[1])];
      if (Math.min(...ends) >= worldSize) return `The last rank is ${worldSize - 1}.`;
      ranks.ranges.push([Math.min(...ends), Math.max(...ends)]);
    }
  }
  return words.length ? ranks : null;
}

export function onlyRank(ranks: Ranks | null): number | undefined {
  const [range, ...others] = ranks?.ranges ?? [];
  return range && range[0] === range[1] && !others.length && !ranks?.launcher ? range[0] : undefined;
}

/** Matches the text itself, in either case. */
export function searchPattern(text: string): RegExp | null {
  return text ? new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi") : null;
}

export function matching(lines: Line[], { ranks, attempt, severity, containing, foldBars }: Filter): Line[] {
  const severities = SEVERITIES.slice(Math.max(SEVERITIES.indexOf(severity), 0));
  const hasRank = (rank: number | null) =>
    !ranks || (rank === null ? ranks.launcher : ranks.ranges.some(([low, high]) => low <= rank && rank <= high));
  return lines.filter(
    (line) =>
      !(foldBars && line.redrawn) &&
      (attempt === null || line.attempt === attempt) &&
      severities.includes(line.severity) &&
      hasRank(line.rank) &&
      (!containing || line.plain.search(containing) >= 0),
  );
}

/** The place of a line, or of the first one that was printed from a time on. It is -1 if there are none. */
export function indexOf(lines: Line[], wanted: LogEntry | number): number {
  const time = typeof wanted === "number" ? wanted : wanted.time;
  const same = (line: Line) =>
    typeof wanted !== "number" && line.time === time && line.rank === wanted.rank && line.text === wanted.text;
  const found = [lines.findLastIndex(same), lines.findIndex((line) => line.time >= time)];
  return found.find((index) => index >= 0) ?? lines.length - 1;
}
