import { Link } from "react-router";
import { useRights } from "../../../api/queries";
import { formatDuration, formatGpuHours } from "../../../shared/format";
import { Chart } from "../charts/Chart";
import { latestMetrics, plot, sourceOf } from "../charts/curves";
import { LogRow } from "../logs/LogRow";
import { useLog } from "../logs/useLog";
import { Panel, tabPath } from "../parts";
import { useSeries } from "../queries";
import { formatMetric, formatShare } from "../text";
import { workerCount, type Run, type TabProps } from "../types";
import { health } from "./health";
import { Timeline } from "./Timeline";
import { FailureCard, HealthCard } from "./Verdict";

const LAST_LINES = 10;
const MAX_METRICS = 6;

export function OverviewTab(props: TabProps) {
  const { run } = props;
  const { logs = false } = useRights(props.namespace);
  const history = useSeries(props, logs);
  const series = history.data ?? [];
  const blamed = run.phase === "Failed" ? (run.diagnosis?.rank ?? undefined) : undefined;
  const log = useLog(props, { tail: 200, rank: blamed }, logs);
  const lines = log.data?.lines ?? [];
  const printed = lines.filter(({ rank, redrawn }) => !redrawn && (rank !== null || run.job.manifest));
  const main = series.find(({ name }) => /loss/i.test(name)) ?? series[0];
  const metrics = [...latestMetrics(run, series)];
  return (
    <>
      {run.ended && run.diagnosis && run.phase !== "Succeeded" ? (
        <FailureCard {...props} diagnosis={run.diagnosis} />
      ) : (
        <HealthCard
          {...props}
          health={health(
            run,
            history.data,
            log.data?.lines.map(({ time }) => time),
          )}
        />
      )}
      <Figures figures={figuresOf(run)} />
      <Timeline {...props} />
      <div className="mf-beside">
        {metrics.length > 0 && (
          <Panel title="Metrics" actions={<Link to={tabPath(props, "metrics")}>All metrics</Link>}>
            <Figures figures={metrics.slice(0, MAX_METRICS).map(([name, value]) => [name, formatMetric(value)])} />
            {main && <Chart {...plot(main.name, [{ source: sourceOf(run), series: main }], "step")} />}
          </Panel>
        )}
        {printed.length > 0 && (
          <Panel
            title={blamed === undefined ? "Latest output" : `Last output of rank ${blamed}`}
            actions={<Link to={tabPath(props, "logs")}>All logs</Link>}
          >
            <div className="mf-log mf-excerpt">
              {printed.slice(-LAST_LINES).map((line) => (
                <LogRow key={line.number} line={line} />
              ))}
            </div>
          </Panel>
        )}
      </div>
    </>
  );
}

function figuresOf(run: Run): [string, string][] {
  const running = run.workers.filter(({ state }) => state === "running").length;
  const workers = run.workers.length || workerCount(run);
  const figures: [string, string][] = [
    [run.ended ? "Took" : "So far", formatDuration(run.seconds)],
    ["Workers", run.ended ? workers.toLocaleString() : `${running}/${workers} running`],
    ["Goodput", run.goodput === null ? "–" : formatShare(run.goodput)],
    ["Restarts", run.restarts.toLocaleString()],
    ["Newest checkpoint", run.checkpoints[0]?.name ?? "None"],
  ];
  if (run.job.resume_from) figures.push(["Continues", run.job.resume_from.replace(/.*\/(?=.)/, "")]);
  return run.gpus ? [...figures, ["GPU-hours", formatGpuHours(run.gpu_hours)]] : figures;
}

function Figures({ figures }: { figures: [string, string][] }) {
  return (
    <dl className="mf-figures">
      {figures.map(([name, value]) => (
        <div key={name}>
          <dt className="mf-subtle">{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
