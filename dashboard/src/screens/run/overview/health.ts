/** Whether a run that has not failed is all right, and what to do if it is not. */
import { formatDuration, plural } from "../../../shared/format";
import { isFinal } from "../../../shared/StatusLabel";
import { restartsOf } from "../restarts";
import { formatMetric, ranges, sentence } from "../text";
import { epochSeconds, worldSize, type Run, type Series } from "../types";

const QUIET_SECONDS = 5 * 60;
const UNSAVED_SECONDS = 60 * 60;
const RECENT_SECONDS = 15 * 60;

export interface Concern {
  text: string;
  /** mpiflow has dealt with it. */
  handled?: boolean;
  /** The tab that tells more. */
  see?: { tab: "logs" | "metrics" | "workers" | "stacks" | "events"; settings?: Record<string, number> };
}

export interface Health {
  tone: "success" | "info" | "warning";
  title: string;
  summary: string;
  concerns: Concern[];
}

/** `printed` has the times of the log's last lines. It and `series` are missing until they have been read. */
export function health(run: Run, series?: Series[], printed?: number[]): Health {
  const concerns: Concern[] = [
    ...(run.ended ? [] : liveConcerns(run, printed)),
    ...notFinite(run, series ?? []),
    ...run.warnings.map((text) => ({ text })),
  ];
  const [tone, title, summary] = verdict(run, concerns, Boolean(series && printed));
  return { tone: concerns.length ? "warning" : tone, title, summary, concerns };
}

function verdict(run: Run, concerns: Concern[], allRead: boolean): [Health["tone"], string, string] {
  const troubled = concerns.some(({ handled }) => !handled);
  const lasted = formatDuration(epochSeconds(run.now) - epochSeconds(run.since));
  const detail = run.detail && sentence(run.detail);
  const restarts = run.restarts ? `, after ${plural(run.restarts, "restart")}` : "";
  if (run.phase === "Succeeded") {
    const what = run.job.manifest ? "The job" : plural(worldSize(run), "rank");
    const summary = `${what} ran to the end in ${formatDuration(run.seconds)}${restarts}.`;
    return ["success", troubled ? "Succeeded, but check the result" : "Succeeded", summary];
  }
  if (run.cancelling) return ["info", "Cancelling", "The ranks get their grace period to save, and are then stopped."];
  if (run.phase === "Queued") return ["info", `Waiting in the queue for ${lasted}`, detail];
  if (run.phase === "Starting") return ["info", `Starting for ${lasted}`, detail];
  if (run.phase === "Restarting") return ["warning", "Restarting", detail];
  const running = run.workers.filter(({ state }) => state === "running").length;
  const summary = detail || `${running} of ${plural(run.workers.length, "worker")} running for ${lasted}${restarts}.`;
  if (troubled) return ["warning", "Running, but needs a look", summary];
  if (concerns.length) return ["warning", "Running again after a fault", summary];
  return allRead && !detail ? ["success", "Running, with no sign of trouble", summary] : ["info", "Running", summary];
}

function* liveConcerns(run: Run, printed?: number[]): Generator<Concern> {
  const now = epochSeconds(run.now);
  const lost = run.workers.filter(({ state }) => state === "lost");
  if (lost[0]) {
    const who = `${lost.length > 1 ? "Workers" : "Worker"} ${ranges(lost.map(({ index }) => index))}`;
    const text = `${who} ${lost.length > 1 ? "are" : "is"} lost${lost[0].reason && ` (${lost[0].reason})`}.`;
    yield { text, see: { tab: "workers" } };
  }
  const restart = restartsOf(run).at(-1);
  const retried = run.history.some(({ attempt, phase }) => attempt >= (restart?.attempt ?? 0) && isFinal(phase));
  if (restart && !retried && now - restart.time < RECENT_SECONDS) {
    const text = sentence(`It restarted ${formatDuration(now - restart.time)} ago: ${restart.reason}`);
    yield { text, handled: true, see: { tab: "logs", settings: { at: restart.time } } };
  }
  if (run.phase !== "Running" || run.detail) return;
  const since = epochSeconds(run.since);
  const own = printed?.filter((time) => time >= since) ?? [];
  const quiet = now - (own.at(-1) ?? since);
  const usualPause = Math.max(...own.map((time, index) => time - (own[index - 1] ?? time)));
  if (printed && quiet > Math.max(QUIET_SECONDS, 2 * usualPause)) {
    yield { text: `Nothing has been printed for ${formatDuration(quiet)}.`, see: { tab: "stacks" } };
  }
  const trained = run.time_split?.training ?? 0;
  if (trained > UNSAVED_SECONDS && run.job.checkpoints?.to && !run.checkpoints.length) {
    const text = `No checkpoint has reached the store in ${formatDuration(trained)} of training.`;
    yield { text: `${text} Save into \`$MPIFLOW_CHECKPOINTS\`, or a fault loses it all.` };
  }
}

function* notFinite(run: Run, all: Series[]): Generator<Concern> {
  const reported = run.ended ? Object.keys(run.metrics).filter((name) => run.metrics[name] === null) : [];
  const printed = all.filter(({ points }) => points.at(-1)?.[1] === null);
  const [name, ...others] = new Set([...printed.map((series) => series.name), ...reported]);
  if (name === undefined) return;
  const first = printed[0];
  const step = first?.points[first.points.findLastIndex(([, value]) => value !== null) + 1]?.[0];
  const since = first && step != null && first.axis !== "seconds" ? ` since ${first.axis} ${formatMetric(step)}` : "";
  const more = others.length ? `, as ${others.length > 1 ? "are" : "is"} ${plural(others.length, "other metric")}` : "";
  yield { text: `${name} is NaN or infinite${since}${more}. The training may have diverged.`, see: { tab: "metrics" } };
}
