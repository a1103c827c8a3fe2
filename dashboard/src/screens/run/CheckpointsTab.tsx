import { Button, ClipboardCopy, Label, List, ListItem } from "@patternfly/react-core";
import { DownloadIcon, SaveIcon } from "@patternfly/react-icons";
import type { Schemas } from "../../api/client";
import { Empty, Loaded } from "../../shared/states";
import { Panel } from "./parts";
import { useArtifacts } from "./queries";
import { WithCode } from "./text";
import type { TabProps } from "./types";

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
              <WithCode text="Save checkpoints into `$MPIFLOW_CHECKPOINTS`, and the final model into `$MPIFLOW_OUTPUT`." />
              {!run.ended && !run.job.checkpoints?.to && (
                <WithCode text=" This job has no `checkpoints.to`, so they are listed once it ends." />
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
                      <Artifact key={artifact.uri} artifact={artifact} resumes={kind === "checkpoint" && index === 0} />
                    ))}
                  </ul>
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

function Artifact({ artifact, resumes }: { artifact: Schemas["Artifact"]; resumes: boolean }) {
  const { name, step, uri, in_store: inStore, download, command } = artifact;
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
            component="a"
            href={download}
            download
            variant="secondary"
            size="sm"
            icon={<DownloadIcon />}
            aria-label={`Download ${name}`}
            className="mf-end"
          >
            Download
          </Button>
        )}
      </div>
      <code>{uri}</code>
      {download ? (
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
