/** A log's lines, with what is worked out once for each: its plain text, and the progress bar that it draws. */
import type { LogEntry } from "../types";
import { plainText } from "./terminal";

export interface Line extends LogEntry {
  /** Its place in the log. */
  number: number;
  plain: string;
  /** A later line drew the same progress bar again. */
  redrawn: boolean;
}

/** tqdm's `label: 40%|`, and Keras's `12/30 [==>` or `12/30 ━`. */
const BAR = /^(.{0,200}?)(?:(\d{1,3})%\||(\d+)\/(\d+) (?:\[[=>.]+\]|━))/;

/** Reads lines in their order. Ranks interleave, so it follows each one's progress bars apart. */
export class LineReader {
  private unfinished = new Map<string, { line: Line; share: number }>();

  /** `count` lines come before the first that it reads. */
  constructor(private count: number) {}

  read = ({ time, attempt, rank, text, severity }: LogEntry): Line => {
    const plain = plainText(text);
    const line = { time, attempt, rank, text, severity, number: this.count++, plain, redrawn: false };
    const bar = severity === "info" && BAR.exec(plain);
    if (bar) {
      const key = `${attempt}/${rank}/${bar[1]?.trim()}`;
      const share = bar[2] ? Number(bar[2]) / 100 : Number(bar[3]) / Number(bar[4]);
      const last = this.unfinished.get(key);
      if (last && last.share <= share) last.line.redrawn = true;
      if (share < 1) this.unfinished.set(key, { line, share });
      else this.unfinished.delete(key);
    }
    return line;
  };
}
