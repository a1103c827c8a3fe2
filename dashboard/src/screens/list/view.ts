import { useSearchParams } from "react-router";
import type { Schemas } from "../../api/client";
import { isFinal, PHASES } from "../../shared/StatusLabel";

export type Run = Schemas["RunSummary"];

export const STATUSES: Record<string, { label: string; has: (run: Run) => boolean }> = {
  "": { label: "All", has: () => true },
  active: { label: "Active", has: (run) => !isFinal(run.phase) },
  queued: { label: "Queued", has: (run) => run.phase === "Queued" },
  failed: { label: "Failed", has: (run) => run.phase === "Failed" },
  succeeded: { label: "Succeeded", has: (run) => run.phase === "Succeeded" },
  cancelled: { label: "Cancelled", has: (run) => run.phase === "Cancelled" },
};

export const KINDS: Record<Run["kind"], string> = {
  TrainingRun: "mpiflow run",
  TrainJob: "TrainJob",
  MPIJob: "MPIJob",
};

export const seconds = (run: Run, now: number) =>
  ((run.ended ? Date.parse(run.ended) : now) - Date.parse(run.created)) / 1000;

const SORT_KEYS = {
  name: (run: Run) => run.run,
  status: (run: Run) => PHASES.indexOf(run.phase),
  workers: (run: Run) => run.workers ?? -1,
  queue: (run: Run) => run.queue ?? "",
  created: (run: Run) => Date.parse(run.created),
  duration: seconds,
  owner: (run: Run) => run.submitted_by,
  "gpu-hours": (run: Run) => run.gpu_hours ?? -1,
};
export type Column = keyof typeof SORT_KEYS;

/** What the list shows. All of it is in the address, where defaults are left out. */
export interface View {
  q: string;
  status: string;
  type: string;
  owner: string;
  sort: Column;
  order: "asc" | "desc";
  page: number;
  size: number;
}

export const NO_FILTERS = { q: "", status: "", type: "", owner: "" };
export const PAGE_SIZES = [10, 20, 50, 100];
const DEFAULTS: View = { ...NO_FILTERS, sort: "created", order: "desc", page: 1, size: 20 };

function read(params: URLSearchParams): View {
  const oneOf = <T extends string | number>(name: keyof View, choices: T[]) =>
    choices.find((choice) => String(choice) === params.get(name)) ?? (DEFAULTS[name] as T);
  return {
    q: params.get("q") ?? "",
    status: oneOf("status", Object.keys(STATUSES)),
    type: oneOf("type", Object.keys(KINDS)),
    owner: params.get("owner") ?? "",
    sort: oneOf("sort", Object.keys(SORT_KEYS) as Column[]),
    order: oneOf("order", ["asc", "desc"]),
    page: Math.max(parseInt(params.get("page") ?? "") || 1, 1),
    size: oneOf("size", PAGE_SIZES),
  };
}

export type ChangeView = (changes: Partial<View>) => void;

export function useView(): [View, ChangeView] {
  const [params, setParams] = useSearchParams();
  const change: ChangeView = (changes) => {
    // `params` lags behind the address when changes come quickly.
    const next = { ...read(new URLSearchParams(location.search)), page: 1, ...changes };
    const set = Object.entries(next).filter(([name, value]) => value !== DEFAULTS[name as keyof View]);
    setParams(
      set.map(([name, value]): [string, string] => [name, String(value)]),
      { replace: true },
    );
  };
  return [read(params), change];
}

/** Applies every filter but the status, whose buttons count these runs. Each word of the search must be found. */
export function matching(runs: Run[], { q, type, owner }: View): Run[] {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const found = (run: Run) => {
    const text = [run.run, run.namespace, run.submitted_by, run.queue, run.phase, run.failure_kind, run.detail]
      .join(" ")
      .toLowerCase();
    return words.every((word) => text.includes(word));
  };
  return runs.filter((run) => (!type || run.kind === type) && (!owner || run.submitted_by === owner) && found(run));
}

const alphabet = new Intl.Collator(undefined, { numeric: true });

export function sorted(runs: Run[], { sort, order }: View, now: number): Run[] {
  const sign = order === "asc" ? 1 : -1;
  return runs
    .map((run) => ({ run, key: SORT_KEYS[sort](run, now) }))
    .sort((a, b) => sign * (typeof a.key === "string" ? alphabet.compare(a.key, String(b.key)) : a.key - Number(b.key)))
    .map(({ run }) => run);
}
