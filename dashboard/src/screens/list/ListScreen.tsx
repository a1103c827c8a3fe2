import { Alert, Button, Content, Flex, FlexItem, PageSection, Stack, Title } from "@patternfly/react-core";
import { CubesIcon, PauseIcon, PlayIcon } from "@patternfly/react-icons";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { poll, runsQuery, useDefaultNamespace, useRights } from "../../api/queries";
import { plural } from "../../shared/format";
import { useTitle } from "../../shared/hooks";
import { LinkButton } from "../../shared/LinkButton";
import { ALL_NAMESPACES, paths, useNamespace } from "../../shared/paths";
import { Empty, Loaded } from "../../shared/states";
import { isFinal } from "../../shared/StatusLabel";
import "./list.css";
import { Runs } from "./Runs";
import type { Run } from "./view";

export function ListScreen() {
  const namespace = useNamespace();
  const [live, setLive] = useState(true);
  const query = useQuery({
    ...runsQuery(namespace),
    refetchInterval: live && poll(1000),
    refetchIntervalInBackground: true,
    refetchOnWindowFocus: live,
  });
  const usual = useDefaultNamespace();
  const createIn = namespace === ALL_NAMESPACES ? (usual ?? "") : namespace;
  const create = useRights(createIn).create && <LinkButton to={paths.create(createIn)}>Create run</LinkButton>;
  const runs = query.data?.items ?? [];
  const active = runs.filter((run) => !isFinal(run.phase));
  useTitle(active.length ? `Runs (${active.length} active)` : "Runs");
  return (
    <>
      <PageSection>
        <Flex alignItems={{ default: "alignItemsCenter" }} flexWrap={{ default: "nowrap" }}>
          <FlexItem grow={{ default: "grow" }}>
            <Title headingLevel="h1">Runs</Title>
            {runs.length > 0 && (
              <Content component="p" className="mf-summary">
                {summary(active)}
              </Content>
            )}
          </FlexItem>
          {runs.length > 0 && (
            <>
              <Button variant="link" icon={live ? <PauseIcon /> : <PlayIcon />} onClick={() => setLive(!live)}>
                {live ? "Pause updates" : "Resume updates"}
              </Button>
              {create}
            </>
          )}
        </Flex>
      </PageSection>
      <PageSection className="mf-list" isFilled>
        <Loaded query={query} what="runs">
          {({ items, warnings, now }) => (
            <Stack hasGutter>
              {warnings.map((warning) => (
                <Alert key={warning} variant="warning" isInline component="p" title={warning} />
              ))}
              {items.length ? (
                <Runs key={namespace} runs={items} now={Date.parse(now)} />
              ) : (
                <Empty title="No runs yet" icon={CubesIcon} actions={create}>
                  Runs appear here as soon as they are submitted, from this page, a pipeline, Python or the shell.
                </Empty>
              )}
            </Stack>
          )}
        </Loaded>
      </PageSection>
    </>
  );
}

function summary(active: Run[]): string {
  if (!active.length) return "Nothing is running.";
  const queued = active.filter((run) => run.phase === "Queued");
  const started = active.filter((run) => run.phase !== "Queued");
  const gpus = (runs: Run[], word: string) => {
    const count = runs.reduce((sum, run) => sum + run.gpus, 0);
    return count ? ` ${word} ${plural(count, "GPU")}` : "";
  };
  const parts = [
    started.length && `${started.length} in progress${gpus(started, "on")}`,
    queued.length && `${queued.length} waiting${gpus(queued, "for")}`,
  ];
  return `${parts.filter(Boolean).join(", ")}.`;
}
