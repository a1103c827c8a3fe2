import type { Schemas } from "../../api/client";

export type Run = Schemas["RunDetail"];
export type Attempt = Schemas["AttemptView"];
export type Worker = Schemas["WorkerView"];
/** The API client's types widen each pair of a step and a value to an array. */
export type Series = Omit<Schemas["Series"], "points"> & { points: (number | null)[][] };
export type LogEntry = Schemas["LogEntry"];

export interface TabProps {
  namespace: string;
  run: Run;
}

export const epochSeconds = (time: string) => Date.parse(time) / 1000;

export const workerCount = (run: Run) => Number(run.job.workers ?? 1);
export const slotCount = (run: Run) => Number(run.job.slots_per_worker ?? 1);
export const worldSize = (run: Run) => workerCount(run) * slotCount(run);
