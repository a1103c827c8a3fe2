/** A metric's history as lines to draw. */
import { restartsOf, type Restart } from "../restarts";
import type { Run, Series } from "../types";

export interface Point {
  x: number;
  /** Null for a value that was not finite. */
  y: number | null;
}

export interface Source {
  label: string;
  /** Beside other runs: which of the five colours and dashes its curves have. */
  style?: number;
  restarts: number;
  /** Those of its restarts whose times are known. */
  known: Restart[];
}

export interface Curve extends Source {
  /** One for each start of the ranks, because steps may repeat after a restart. */
  stretches: Point[][];
  marks: { x: number; reason: string }[];
}

export interface Plot {
  name: string;
  /** What `x` counts. With "time", it is the seconds since a curve's first point. */
  axis: string;
  curves: Curve[];
}

const LARGEST = 1e300;

export const sourceOf = (run: Run): Source => ({
  label: run.run,

  restarts: run.restarts,
  known: restartsOf(run),
});

/** Runs that count their steps in different units are plotted against time. */
export function plot(name: string, lines: { source: Source; series: Series }[], against: "step" | "time"): Plot {
  const [shared = "seconds", ...others] = new Set(lines.map(({ series }) => series.axis));
  const axis = against === "time" || others.length || shared === "seconds" ? "time" : shared;
  return { name, axis, curves: lines.map(({ source, series }) => curveOf(source, series, axis === "time")) };
}

function curveOf(source: Source, { points, times, attempts }: Series, byTime: boolean): Curve {
  const curve: Curve = { ...source, stretches: [], marks: [] };
  const pending = [...source.known];
  // Steps also go back in scripts that count them within each epoch, which is no restart.
  let untimed = source.restarts - source.known.filter(({ inPlace }) => inPlace).length;
  points.forEach(([step, value], index) => {
    const time = times[index] ?? 0;
    const x = byTime ? time - (times[0] ?? 0) : (step ?? 0);
    let restart;
    while (pending[0] && pending[0].time < time) restart = pending.shift();
    const wentBack = index > 0 && (step ?? 0) < (points[index - 1]?.[0] ?? 0);
    const restarted = index > 0 && (restart || attempts[index] !== attempts[index - 1] || (wentBack && untimed-- > 0));
    if (index === 0 || restarted || wentBack) curve.stretches.push([]);
    if (restarted) curve.marks.push({ x, reason: restart?.reason ?? "" });
    curve.stretches.at(-1)?.push({ x, y: value != null && Math.abs(value) < LARGEST ? value : null });
  });
  return curve;
}

/** The point nearest to `x`, from the newest start that got that far. None if `x` is beyond the curve. */
export function pointAt(curve: Curve, x: number): Point | undefined {
  const covering = curve.stretches.findLast((points) => (points[0]?.x ?? 0) <= x && x <= (points.at(-1)?.x ?? 0));
  return covering?.reduce((best, point) => (Math.abs(point.x - x) <= Math.abs(best.x - x) ? point : best));
}

/** The newest value of each metric. A live run's status lags behind its series. */
export function latestMetrics(run: Run, series: Series[]): Map<string, number | null> {
  const printed = new Map<string, number | null>();
  for (const { name, axis, points } of series) {
    const [step = 0, value = null] = points.at(-1) ?? [];
    if (axis !== "seconds") printed.set(axis, Math.max(step ?? 0, printed.get(axis) ?? -Infinity));
    printed.set(name, value);
  }
  const reported = Object.entries(run.metrics);
  return new Map([...printed, ...reported, ...(run.ended ? [] : printed)]);
}
