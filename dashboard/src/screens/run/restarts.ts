import { epochSeconds, type Run } from "./types";

export interface Restart {
  time: number;
  attempt: number;
  reason: string;
  /** Within its attempt, and not by a new one. */
  inPlace: boolean;
}

/** Each fault after which the ranks started again, oldest first. A run's record keeps only the last few. */
export function restartsOf(run: Run): Restart[] {
  return run.attempts.flatMap(({ number: attempt, restarts, ended, diagnosis }) => [
    ...restarts.map(({ time, summary, kind }) => ({
      time: epochSeconds(time),
      attempt,
      reason: summary || kind,
      inPlace: true,
    })),
    ...(ended && diagnosis && attempt < run.attempt
      ? [{ time: epochSeconds(ended), attempt, reason: diagnosis.summary, inPlace: false }]
      : []),
  ]);
}
