import { Nav, NavItem, NavList, PageSection } from "@patternfly/react-core";
import type { ComponentType } from "react";
import { Link, Navigate, useParams } from "react-router";
import { hasStatus } from "../../api/client";
import { useRights } from "../../api/queries";
import { formatAgo, formatTime, plural } from "../../shared/format";
import { useTitle } from "../../shared/hooks";
import { paths, useNamespace } from "../../shared/paths";
import { ScreenHeader } from "../../shared/ScreenHeader";
import { Loaded } from "../../shared/states";
import { StatusLabel } from "../../shared/StatusLabel";
import { CheckpointsTab } from "./CheckpointsTab";
import { ConfigurationTab } from "./ConfigurationTab";
import { EventsTab } from "./EventsTab";
import { LogsTab } from "./logs/LogsTab";
import { MetricsTab } from "./MetricsTab";
import { OverviewTab } from "./overview/OverviewTab";
import { useRun } from "./queries";
import "./run.css";
import { RunActions } from "./RunActions";
import { StacksTab } from "./StacksTab";
import { workerCount, type Run, type TabProps } from "./types";
import { WorkersTab } from "./workers/WorkersTab";

const TABS: { path: string; title: string; Content: ComponentType<TabProps> }[] = [
  { path: "", title: "Overview", Content: OverviewTab },
  { path: "logs", title: "Logs", Content: LogsTab },
  { path: "metrics", title: "Metrics", Content: MetricsTab },
  { path: "workers", title: "Workers", Content: WorkersTab },
  { path: "stacks", title: "Stacks", Content: StacksTab },
  { path: "checkpoints", title: "Checkpoints", Content: CheckpointsTab },
  { path: "events", title: "Events", Content: EventsTab },
  { path: "configuration", title: "Configuration", Content: ConfigurationTab },
];

export function RunScreen() {
  const namespace = useNamespace();
  const { run: name = "", tab = "" } = useParams();
  const query = useRun(namespace, name);
  const rights = useRights(namespace);
  const run = hasStatus(query.error, 403) || hasStatus(query.error, 404) ? undefined : query.data;
  useTitle(run ? `${run.phase}: ${name}` : name);
  const current = TABS.find(({ path }) => path === tab);
  if (!current) return <Navigate to={paths.run(namespace, name)} replace />;
  const offered = TABS.filter((each) => each === current || each.path !== "stacks" || (rights.stacks && !run?.ended));
  return (
    <>
      <ScreenHeader
        title={name}
        beside={
          <>
            <output aria-label="Status">{run && <StatusLabel phase={run.phase} cancelling={run.cancelling} />}</output>
            {run && <RunActions key={name} namespace={namespace} run={run} />}
          </>
        }
      >
        {run && <Origin run={run} />}
        {run && (
          <Nav variant="horizontal-subnav" aria-label="Parts of the run" className="mf-tabs">
            <NavList>
              {offered.map(({ path, title }) => (
                <NavItem key={path} isActive={path === tab}>
                  <Link to={paths.run(namespace, name, path)}>{title}</Link>
                </NavItem>
              ))}
            </NavList>
          </Nav>
        )}
      </ScreenHeader>
      <PageSection isFilled hasBodyWrapper={false} className="mf-run">
        <Loaded query={query} what="the run">
          {(loaded) => (
            <current.Content key={`${namespace}/${name}/${loaded.created}`} namespace={namespace} run={loaded} />
          )}
        </Loaded>
      </PageSection>
    </>
  );
}

function Origin({ run }: { run: Run }) {
  return (
    <p className="mf-subtle mf-origin">
      <span>
        Submitted{" "}
        <time dateTime={run.created} title={formatTime(run.created)}>
          {formatAgo(run.created, Date.parse(run.now))}
        </time>
        {run.submitted_by && ` by ${run.submitted_by}`}
      </span>
      <span>{plural(workerCount(run), "worker")}</span>
      {run.gpus > 0 && <span>{plural(run.gpus, "GPU")}</span>}
      {run.queue && <span>Queue {run.queue}</span>}
      {run.attempt > 1 && <span>Attempt {run.attempt}</span>}
      {run.links.map(({ label, url }) => (
        <span key={url}>
          <a href={url} rel="noreferrer">
            {label}
          </a>
        </span>
      ))}
    </p>
  );
}
