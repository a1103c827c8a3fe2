import { Button } from "@patternfly/react-core";
import { ChartLineIcon, DownloadIcon } from "@patternfly/react-icons";
import { downloadText } from "../../shared/download";
import { Prose } from "../../shared/Prose";
import { Empty, Loaded } from "../../shared/states";
import { Charts } from "./charts/Charts";
import { latestMetrics, sourceOf } from "./charts/curves";
import { Panel, Rows } from "./parts";
import { useSeries } from "./queries";
import { formatMetric } from "./text";
import type { Series, TabProps } from "./types";

export function MetricsTab(props: TabProps) {
  return (
    <Loaded query={useSeries(props)} what="the metrics">
      {(series) => <Metrics {...props} series={series} />}
    </Loaded>
  );
}

function Metrics({ run, series }: TabProps & { series: Series[] }) {
  const latest = [...latestMetrics(run, series)];
  if (!latest.length) {
    return (
      <Empty title={run.ended ? "This run reported no metrics" : "No metrics yet"} icon={ChartLineIcon}>
        <Prose text='Print JSON lines such as `{"step": 10, "loss": 0.42}`, and each number gets a live chart here.' />
      </Empty>
    );
  }
  const source = sourceOf(run);
  const rows = latest.map(([name, value]) => {
    const points = series.find((each) => each.name === name)?.points ?? [];
    const values = points.flatMap(([, each]) => (each == null ? [] : [each]));
    const spread = values.length ? [points[0]?.[1] ?? null, Math.min(...values), Math.max(...values)] : undefined;
    return [name, formatMetric(value), ...(spread?.map(formatMetric) ?? ["", "", ""])];
  });
  const download = series.length > 0 && (
    <Button
      variant="link"
      isInline
      icon={<DownloadIcon />}
      onClick={() => downloadText(`${run.run}-metrics.json`, JSON.stringify(series), "application/json")}
    >
      Download the points
    </Button>
  );
  return (
    <>
      {series.length > 0 && (
        <Charts metrics={series.map((each) => ({ name: each.name, lines: [{ source, series: each }] }))} />
      )}
      <Panel title="Values" actions={download}>
        <Rows label="Values" columns={["Metric", "Latest", "First", "Lowest", "Highest"]} rows={rows} />
      </Panel>
    </>
  );
}
