import { Button, SearchInput, Switch } from "@patternfly/react-core";
import { useState } from "react";
import { Choice } from "../../../shared/Choice";
import { useSettings } from "../parts";
import type { Series } from "../types";
import { Chart } from "./Chart";
import { plot, type Source } from "./curves";

const FIRST_CHARTS = 12;

export interface Metric {
  name: string;
  lines: { source: Source; series: Series }[];
}

/** A chart for each metric, with the controls that they share. */
export function Charts({ metrics }: { metrics: Metric[] }) {
  const [setting, change] = useSettings();
  const [all, setAll] = useState(false);
  const against = setting("x") === "time" ? "time" : "step";
  const logarithmic = setting("y") === "log";
  const found = metrics.filter(({ name }) => name.toLowerCase().includes(setting("metric").trim().toLowerCase()));
  return (
    <div className="mf-stack">
      <div className="mf-bar">
        {(metrics.length > 4 || setting("metric")) && (
          <SearchInput
            className="mf-finder"
            aria-label="Find a metric"
            placeholder="Find a metric"
            value={setting("metric")}
            onChange={(_event, metric) => change({ metric })}
            onClear={() => change({ metric: "" })}
          />
        )}
        <Choice
          label="Against"
          value={against}
          options={[{ value: "step" }, { value: "time" }]}
          onChange={(x) => change({ x: x === "time" ? x : "" })}
        />
        <Switch label="Log scale" isChecked={logarithmic} onChange={(_event, on) => change({ y: on ? "log" : "" })} />
      </div>
      <div className="mf-charts">
        {found.slice(0, all ? undefined : FIRST_CHARTS).map(({ name, lines }) => (
          <Chart key={name} {...plot(name, lines, against)} logarithmic={logarithmic} />
        ))}
      </div>
      {!found.length && <p>No metric has that in its name.</p>}
      {!all && found.length > FIRST_CHARTS && (
        <Button variant="link" onClick={() => setAll(true)}>
          Show all {found.length} charts
        </Button>
      )}
    </div>
  );
}
