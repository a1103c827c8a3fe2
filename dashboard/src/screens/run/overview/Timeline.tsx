/** A run's attempts on one time axis, and below them how its time was spent. */
import { Link } from "react-router";
import type { Schemas } from "../../../api/client";
import { formatDuration, formatTime, plural } from "../../../shared/format";
import { isFinal } from "../../../shared/StatusLabel";
import { Panel, Rows, tabPath } from "../parts";
import { restartsOf } from "../restarts";
import { formatShare, sentence } from "../text";
import { epochSeconds, type Run, type TabProps } from "../types";

const MAX_LANES = 8;

const USES: Record<keyof Schemas["TimeSplit"], string> = {
  training: "Work that was kept",
  queued: "Queued",
  starting: "Starting",
  restarting: "Restarting",
  hung: "Hung",
  redone: "Work that was lost",
};

interface Stretch {
  use: keyof typeof USES | "running" | "ended";
  title: string;
  from: number;
  to: number;
}

interface Lane {
  name: string;
  stretches: Stretch[];
  marks: { time: number; title: string; sign: string }[];
}

function lanesOf(run: Run, end: number): Lane[] {
  const attempts = run.attempts.slice(-MAX_LANES).map(({ number, outcome, ended, diagnosis }): Lane => {
    const phases = run.history.filter(({ attempt, phase }) => attempt === number && !isFinal(phase));
    const restarts = restartsOf(run).filter(({ attempt, inPlace }) => attempt === number && inPlace);
    return {
      name: `Attempt ${number}`,
      stretches: phases.flatMap(({ phase, time, seconds }): Stretch[] => {
        const from = epochSeconds(time);
        const to = from + (seconds ?? 0);
        const stop = Math.min(Math.max(ended ? epochSeconds(ended) : to, from), to);
        const parts: Stretch[] = [
          { use: phase.toLowerCase() as Stretch["use"], title: phase, from, to: stop },
          { use: "ended", title: "Collecting", from: stop, to },
        ];
        return parts.filter((part) => part.to > part.from);
      }),
      marks: [
        ...restarts.map(({ time, reason }) => ({ time, title: `Restarted: ${reason}`, sign: "↻" })),
        ...(outcome === "failed" && ended
          ? [{ time: epochSeconds(ended), title: `Failed: ${diagnosis?.summary}`, sign: "✕" }]
          : []),
      ],
    };
  });
  const spent = run.spans.flatMap(({ state, since }, index): Stretch[] => {
    if (state === "idle") return [];
    const use = state === "waiting" ? "queued" : state;
    const next = run.spans[index + 1];
    return [{ use, title: USES[use], from: epochSeconds(since), to: next ? epochSeconds(next.since) : end }];
  });
  return spent.length ? [...attempts, { name: "Goodput", stretches: spent, marks: [] }] : attempts;
}

/** Maps a time to a percentage. The hours between a failure and its retry would squeeze the rest, so they are cut. */
function scaleOf(run: Run, start: number, end: number): (time: number) => number {
  const pauses = run.history.filter(({ phase, seconds }) => isFinal(phase) && seconds);
  const active = (time: number) =>
    pauses.reduce(
      (sum, pause) => sum - Math.min(Math.max(time - epochSeconds(pause.time), 0), pause.seconds ?? 0),
      time,
    );
  const whole = Math.max(active(end) - active(start), 1e-3);
  return (time) => Math.min(Math.max((100 * (active(time) - active(start))) / whole, 0), 100);
}

export function Timeline(props: TabProps) {
  const { run } = props;
  const end = epochSeconds(run.ended ?? run.now);
  const lanes = lanesOf(run, end);
  const start = lanes[0]?.stretches[0]?.from ?? epochSeconds(run.created);
  const at = scaleOf(run, start, end);
  const split = Object.entries(USES)
    .map(([use, title]) => ({ use, title, seconds: run.time_split?.[use as keyof typeof USES] ?? 0 }))
    .filter(({ seconds }) => seconds > 0.05);
  return (
    <Panel title="Timeline">
      <div className="mf-stack">
        {/* The legend and the table below, and the Events tab, say the same in words. */}
        <div className="mf-timeline" aria-hidden>
          {lanes.map(({ name, stretches, marks }) => (
            <div key={name} className="mf-lane">
              <span>{name}</span>
              <div>
                {stretches.map(({ use, title, from, to }) => (
                  <div
                    key={from}
                    className={`mf-stretch mf-${use}`}
                    style={{ left: `${at(from)}%`, width: `${at(to) - at(from)}%` }}
                    title={`${title}: ${formatDuration(to - from)} from ${formatTime(from * 1000)}`}
                  >
                    <span>{title}</span>
                  </div>
                ))}
                {marks.map(({ time, title, sign }) => (
                  <b key={time} className="mf-mark" style={{ left: `${at(time)}%` }} title={title} data-sign={sign} />
                ))}
              </div>
            </div>
          ))}
          <div className="mf-lane mf-subtle">
            <span />
            <p>
              <span>{formatTime(start * 1000)}</span>
              <span>{run.ended ? formatTime(run.ended) : "now"}</span>
            </p>
          </div>
        </div>
        {run.goodput !== null && (
          <ul className="mf-legend" aria-label="Time spent">
            <li>
              <strong>Goodput {formatShare(run.goodput)}</strong>
            </li>
            {split.map(({ use, title, seconds }) => (
              <li key={use}>
                <i className={`mf-swatch mf-${use}`} />
                {title} {seconds < 1 ? "<1s" : formatDuration(seconds)}
              </li>
            ))}
          </ul>
        )}
        {(run.attempt > 1 || run.restarts > 0) && <Attempts {...props} />}
      </div>
    </Panel>
  );
}

function Attempts(props: TabProps) {
  const { attempts, earlier_attempts: earlier, phase } = props.run;
  const counted = (kinds: Record<string, number>) =>
    Object.entries(kinds)
      .map(([kind, count]) => `${count} × ${kind}`)
      .join(", ");
  const rows = attempts.toReversed().map((attempt) => [
    <Link key="log" to={tabPath(props, "logs", { attempt: attempt.number })}>
      Attempt {attempt.number}
    </Link>,
    attempt.outcome ? sentence(attempt.outcome).slice(0, -1) : phase,
    formatDuration(attempt.seconds),
    <>
      {attempt.preemptions > 0 && <p>Preempted {plural(attempt.preemptions, "time")}.</p>}
      {Object.keys(attempt.restarts_by_kind).length > 0 && (
        <p>
          Restarted in place: {counted(attempt.restarts_by_kind)}.
          {attempt.restarts.slice(-1).map(({ summary }) => ` Most recently, ${summary}.`)}
        </p>
      )}
      {attempt.diagnosis && <p>{sentence(attempt.diagnosis.summary)}</p>}
    </>,
  ]);
  const old = earlier ? [[`1-${earlier.count}`, "", formatDuration(earlier.seconds), counted(earlier.failures)]] : [];
  return (
    <Rows label="Attempts" columns={["Attempt", "Outcome", "Ran for", "What happened"]} rows={[...rows, ...old]} />
  );
}
