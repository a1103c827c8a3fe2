import { Button, PageSection } from "@patternfly/react-core";
import { ColumnsIcon, TimesIcon } from "@patternfly/react-icons";
import { useQuery } from "@tanstack/react-query";
import { api, unwrap, withTimeout } from "../../api/client";
import { poll } from "../../api/queries";
import { useTitle } from "../../shared/hooks";
import { useNamespace } from "../../shared/paths";
import { ScreenHeader } from "../../shared/ScreenHeader";
import { Empty, Loaded } from "../../shared/states";
import { Swatch } from "../run/charts/Chart";
import { useSettings } from "../run/parts";
import "../run/run.css";
import { AddRun } from "./AddRun";
import "./compare.css";
import { Comparison } from "./Comparison";

const MAX_RUNS = 5;

export function CompareScreen() {
  useTitle("Compare runs");
  const namespace = useNamespace();
  const [setting, change] = useSettings();
  const named = setting("runs")
    .split(",")
    .map((name) => name.trim())
    .filter(Boolean);
  const runs = [...new Set(named.map((name) => (name.includes("/") ? name : `${namespace}/${name}`)))];
  const short = (run: string) => run.replace(`${namespace}/`, "");
  const choose = (chosen: string[]) => change({ runs: chosen.map(short).join(",") });
  const possible = runs.length >= 2 && runs.length <= MAX_RUNS;
  const query = useQuery({
    queryKey: ["runs", "compare", runs],
    queryFn: ({ signal }) =>
      unwrap(api.GET("/api/v1/compare", { params: { query: { run: runs } }, signal: withTimeout(signal, 60) })),
    refetchInterval: (state) => poll(state.state.data?.runs.every(({ ended }) => ended) ? 30_000 : 3000)(state),
    enabled: possible,
  });
  return (
    <>
      <ScreenHeader title="Compare runs">
        <div className="mf-bar">
          {runs.map((run, index) => (
            <span key={run} className="mf-chosen">
              <Swatch style={index} />
              {short(run)}
              <Button
                variant="plain"
                size="sm"
                icon={<TimesIcon />}
                aria-label={`Remove ${short(run)}`}
                onClick={() => choose(runs.filter((other) => other !== run))}
              />
            </span>
          ))}
          {runs.length < MAX_RUNS && (
            <AddRun namespace={namespace} chosen={runs} onAdd={(run) => choose([...runs, run])} />
          )}
        </div>
      </ScreenHeader>
      <PageSection isFilled hasBodyWrapper={false} className="mf-run">
        {possible ? (
          <Loaded query={query} what="the comparison">
            {(comparison) => <Comparison {...comparison} />}
          </Loaded>
        ) : (
          <Empty title="Choose two to five runs" icon={ColumnsIcon}>
            {runs.length > MAX_RUNS
              ? `Remove ${runs.length - MAX_RUNS} of these ${runs.length}.`
              : "Add a run above, or select several in the list of runs."}
          </Empty>
        )}
      </PageSection>
    </>
  );
}
