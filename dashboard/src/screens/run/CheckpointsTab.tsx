import { Alert, Button, ClipboardCopy, Label, List, ListItem } from "@patternfly/react-core";
import { DownloadIcon, SaveIcon } from "@patternfly/react-icons";
import { useMutation } from "@tanstack/react-query";
import { api, unwrap, type Schemas } from "../../api/client";
import { downloadFromApi } from "../../shared/download";
import { Prose } from "../../shared/Prose";
import { Empty, Loaded } from "../../shared/states";
import { Panel } from "./parts";
import { RUN, useArtifacts } from "./queries";
import type { TabProps } from "./types";

/** A run's status has no more. */
const MOST_LISTED = 10;

const KINDS = [
  ["model", "Model"],
  ["checkpoint", "Checkpoints"],
  ["logs", "Saved logs"],
] as const;

export function CheckpointsTab(props: TabProps) {
  const { run } = props;
  return (
    <Loaded query={useArtifacts(props)} what="the checkpoints">
      {(artifacts) => (
        <>
          {artifacts.every(({ kind }) => kind === "logs") && (
            <Empty title={run.ended ? "This run left no checkpoint or model" : "No checkpoint yet"} icon={SaveIcon}>
              <Prose text="Save checkpoints into `$MPIFLOW_CHECKPOINTS`, and the final model into `$MPIFLOW_OUTPUT`." />
              {!run.ended && !run.job.checkpoints?.to && (
                <Prose text=" This job has no `checkpoints.to`, so they are listed once it ends." />
              )}
            </Empty>
          )}
          {KINDS.map(([kind, title]) => {
            const found = artifacts.filter((artifact) => artifact.kind === kind);
            return (
              found.length > 0 && (
                <Panel key={kind} title={title}>
                  <ul className="mf-artifacts">
                    {found.map((artifact, index) => (
                      <Artifact
                        key={artifact.uri}
                        {...props}
                        artifact={artifact}
                        resumes={kind === "checkpoint" && index === 0}
                      />
                    ))}
                  </ul>
                  {kind === "checkpoint" && found.length >= MOST_LISTED && (
                    <p className="mf-subtle">
                      <Prose text={`These are the newest. \`mpiflow checkpoints list ${run.run}\` shows them all.`} />
                    </p>
                  )}
                  {kind === "model" && run.model_digest && <p className="mf-subtle">Digest {run.model_digest}</p>}
                </Panel>
              )
            );
          })}
          {run.skipped.length > 0 && (
            <Panel title="Saves that were left out">
              <List>
                {run.skipped.map((reason) => (
                  <ListItem key={reason}>{reason}</ListItem>
                ))}
              </List>
            </Panel>
          )}
        </>
      )}
    </Loaded>
  );
}

function Artifact({
  namespace,
  run,
  artifact,
  resumes,
}: TabProps & { artifact: Schemas["Artifact"]; resumes: boolean }) {
  const { name, step, uri, in_store: inStore, download, command } = artifact;
  // The files are found first, since a browser would not show why a download failed.
  const fetching = useMutation({
    mutationFn: async (url: string) => {
      const params = { path: { namespace, run: run.run }, query: { uri } };
      await unwrap(api.POST(`${RUN}/artifacts/download`, { params }));
      await downloadFromApi(url);
    },
  });
  const copy = (
    <ClipboardCopy
      isReadOnly
      isCode
      textAriaLabel={`Command that fetches ${name}`}
      copyAriaLabel={`Copy the command for ${name}`}
    >
      {command}
    </ClipboardCopy>
  );
  return (
    <li>
      <div className="mf-bar">
        <strong>{name}</strong>
        {step !== null && !name.includes(String(step)) && <span>Step {step.toLocaleString()}</span>}
        {resumes && (
          <Label isCompact color="blue">
            Resumes from here
          </Label>
        )}
        {!inStore && (
          <Label isCompact color="orange">
            Only in the workspace
          </Label>
        )}
        {download && (
          <Button
            onClick={() => fetching.mutate(download)}
            isLoading={fetching.isPending || undefined}
            isAriaDisabled={fetching.isPending}
            variant="secondary"
            size="sm"
            icon={fetching.isPending ? undefined : <DownloadIcon />}
            aria-label={`Download ${name}`}
            className="mf-end"
          >
            Download
          </Button>
        )}
      </div>
      <code>{uri}</code>
      {fetching.error && (
        <Alert variant="danger" isInline isLiveRegion component="p" title="It could not be downloaded">
          <Prose text={fetching.error.message} />
        </Alert>
      )}
      {download && !fetching.error ? (
        <details>
          <summary>Fetch it from a shell</summary>
          {copy}
        </details>
      ) : (
        <>
          <p className="mf-subtle">The dashboard cannot reach it. Fetch it from a shell:</p>
          {copy}
        </>
      )}
    </li>
  );
}
