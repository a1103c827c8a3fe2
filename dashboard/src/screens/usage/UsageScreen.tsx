import { Alert, Button, Content, Flex, FlexItem, PageSection, Stack, Title } from "@patternfly/react-core";
import { DownloadIcon, MicrochipIcon } from "@patternfly/react-icons";
import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { useSearchParams } from "react-router";
import { poll } from "../../api/queries";
import { Choice } from "../../shared/Choice";
import { formatTime } from "../../shared/format";
import { useTitle } from "../../shared/hooks";
import { ALL_NAMESPACES, useNamespace } from "../../shared/paths";
import { Empty, Loaded } from "../../shared/states";
import { downloadCsv, usageQuery, type Filters, type Usage } from "./queries";
import "./usage.css";
import { GROUPS, UsageTable } from "./UsageTable";

export function UsageScreen() {
  const namespace = useNamespace();
  const [params, setParams] = useSearchParams();
  const usual = namespace === ALL_NAMESPACES ? "namespace" : "user";
  const filters: Filters = {
    by: (Object.keys(GROUPS) as Usage["by"][]).find((each) => each === params.get("by")) ?? usual,
    since: params.get("since") || "30d",
    until: params.get("until") || undefined,
  };
  const change = ({ by, since, until }: Filters) => setParams({ by, since, ...(until && { until }) });
  const query = useQuery({ ...usageQuery(namespace, filters), refetchInterval: poll(60_000) });
  const download = useMutation({ mutationFn: () => downloadCsv(namespace, filters) });
  const period = [filters.since, filters.until].filter(Boolean).join(" to ");
  const [today] = useState(() => new Date());
  useTitle("Usage");
  return (
    <PageSection isFilled>
      <Stack hasGutter>
        <div>
          <Title headingLevel="h1">Usage</Title>
          <Content component="p" className="mf-usage-note">
            GPU time of live, ended and deleted runs. Useful is training that was kept. Wasted is the rest: restarts,
            hangs, and work that no checkpoint saved.
          </Content>
        </div>
        <Flex gap={{ default: "gapSm" }}>
          <Choice
            label="Group by"
            options={Object.entries(GROUPS).map(([value, label]) => ({ value, label }))}
            value={filters.by}
            onChange={(by) => change({ ...filters, by: by as Usage["by"] })}
          />
          <Choice
            label="Period"
            options={periods(today)}
            value={period}
            onChange={(next) => {
              const [since = "30d", until] = next.split(" to ");
              change({ ...filters, since, until });
            }}
          />
          <FlexItem align={{ default: "alignRight" }}>
            <Button
              variant="secondary"
              icon={<DownloadIcon />}
              isDisabled={!query.data?.rows.length || query.isError}
              onClick={() => download.mutate()}
            >
              Download CSV
            </Button>
          </FlexItem>
        </Flex>
        {download.error && <Alert variant="danger" isInline component="p" title={download.error.message} />}
        <Loaded query={query} what="usage">
          {(usage) => <Figures usage={usage} />}
        </Loaded>
      </Stack>
    </PageSection>
  );
}

function Figures({ usage }: { usage: Usage }) {
  const priced = usage.rows.some((row) => row.cost !== null);
  const period = `${formatTime(usage.since)} to ${formatTime(usage.until)}`;
  return (
    <>
      {usage.warnings.map((warning) => (
        <Alert key={warning} variant="warning" isInline component="p" title={warning} />
      ))}
      {usage.rows.length ? (
        <>
          <UsageTable usage={usage} priced={priced} />
          <Content component="p" className="mf-usage-note">
            From {period}.{" "}
            {priced ? "Costs are at the site's present prices." : "An admin can set gpu_prices to show costs."}
          </Content>
        </>
      ) : (
        <Empty title="No GPU was used" icon={MicrochipIcon}>
          No run used a GPU from {period}. Choose a longer period to look further back.
        </Empty>
      )}
    </>
  );
}

/** Months are those of UTC, and are written as dates, so that a shared address means the same next month. */
function periods(now: Date) {
  const first = (offset: number) =>
    new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + offset)).toISOString().slice(0, 10);
  return [
    { value: "24h", label: "Last 24 hours" },
    ...[7, 30, 90, 365].map((days) => ({ value: `${days}d`, label: `Last ${days} days` })),
    { value: `${first(0)} to ${first(1)}`, label: "This month (UTC)" },
    { value: `${first(-1)} to ${first(0)}`, label: "Last month (UTC)" },
  ];
}
