import { Table, Tbody, Td, Th, Thead, Tr } from "@patternfly/react-table";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { formatDuration, formatGpuHours, formatTime } from "../../shared/format";
import { useNow } from "../../shared/hooks";
import { paths } from "../../shared/paths";
import { StatusLabel } from "../../shared/StatusLabel";
import { Swatch } from "../run/charts/Chart";
import { Charts } from "../run/charts/Charts";
import { Panel } from "../run/parts";
import { formatMetric, formatShare } from "../run/text";
import type { Series } from "../run/types";

type Summary = Schemas["RunSummary"];
type Compared = Omit<Schemas["Comparison"], "metrics"> & {
  metrics: (Omit<Schemas["ComparedMetric"], "series"> & { series: (Series | null)[] })[];
};
type Row = [name: string, cells: ReactNode[]];

const NONE = <span className="mf-subtle">not set</span>;

export function Comparison({ runs, metrics, job, inputs }: Compared) {
  const sources = runs.map(({ namespace, run, restarts }, style) => ({
    label: runs.some((other) => other.namespace !== namespace) ? `${namespace}/${run}` : run,
    style,
    restarts,
    known: [],
  }));
  const charted = metrics
    .map(({ name, series }) => ({
      name,
      lines: sources.flatMap((source, index) => (series[index] ? [{ source, series: series[index] }] : [])),
    }))
    .filter(({ lines }) => lines.length);
  const finals = metrics.map(({ name, final, series }): Row => {
    const values = runs.map(({ metrics: reported }, index) =>
      series[index] || name in reported ? final[index] : undefined,
    );
    return [name, values.map((value, index) => <Final key={index} value={value} first={index ? values[0] : null} />)];
  });
  return (
    <>
      {charted.length > 0 && <Charts metrics={charted} />}
      <Side title="Final metrics" runs={runs} rows={finals} empty="None of these runs reported a metric." />
      <Side title="What differs in the jobs" runs={runs} rows={job.map(differing)} empty="The jobs are the same." />
      <Side
        title="What differs in the inputs"
        runs={runs}
        rows={inputs.map(differing)}
        empty="The staged inputs and the image do not differ."
      />
      <Outcomes runs={runs} />
    </>
  );
}

/** With how far it is from the first run's. Whether that is better is for the reader to say. */
function Final({ value, first }: { value?: number | null; first?: number | null }) {
  if (value === undefined) return <span className="mf-subtle">not reported</span>;
  const change = value !== null && first != null ? value - first : 0;
  return (
    <>
      {formatMetric(value)}
      {change !== 0 && (
        <span className="mf-subtle">
          {" "}
          ({change > 0 ? "+" : "−"}
          {formatMetric(Math.abs(change))})
        </span>
      )}
    </>
  );
}

function differing({ field, values }: Schemas["Difference"]): Row {
  const isWord = (item: unknown) => typeof item === "string" && /^\S+$/.test(item);
  const written = (value: unknown) =>
    typeof value === "string"
      ? value
      : Array.isArray(value) && value.every(isWord)
        ? value.join(" ")
        : JSON.stringify(value);
  return [field, values.map((value, index) => (value === null ? NONE : <code key={index}>{written(value)}</code>))];
}

function Outcomes({ runs }: { runs: Summary[] }) {
  const now = useNow();
  const cells: [string, (run: Summary) => ReactNode][] = [
    ["Status", (run) => <StatusLabel phase={run.phase} cancelling={run.cancelling} />],
    ["Submitted", (run) => formatTime(run.created)],
    ["Duration", (run) => formatDuration(((run.ended ? Date.parse(run.ended) : now) - Date.parse(run.created)) / 1000)],
    ["Goodput", (run) => (run.goodput === null ? "–" : formatShare(run.goodput))],
    ["Restarts", (run) => run.restarts],
    ["GPU-hours", (run) => formatGpuHours(run.gpu_hours ?? 0)],
  ];
  return <Side title="Outcomes" runs={runs} rows={cells.map(([name, cell]) => [name, runs.map(cell)])} />;
}

/** A table with a column for each run. */
function Side({ title, runs, rows, empty }: { title: string; runs: Summary[]; rows: Row[]; empty?: string }) {
  return (
    <Panel title={title}>
      {rows.length ? (
        <Table aria-label={title} variant="compact" gridBreakPoint="" role="table" className="mf-side-by-side">
          <Thead>
            <Tr>
              <Td />
              {runs.map(({ namespace, run }, index) => (
                <Th key={index} modifier="wrap">
                  <Swatch style={index} />
                  <Link to={paths.run(namespace, run)}>{run}</Link>
                </Th>
              ))}
            </Tr>
          </Thead>
          <Tbody>
            {rows.map(([name, cells]) => (
              <Tr key={name}>
                <Th scope="row" modifier="wrap">
                  {name}
                </Th>
                {cells.map((cell, index) => (
                  <Td key={index}>{cell}</Td>
                ))}
              </Tr>
            ))}
          </Tbody>
        </Table>
      ) : (
        empty
      )}
    </Panel>
  );
}
