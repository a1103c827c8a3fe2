/** The card that leads a run's page: is it all right, and if not, what to do. */
import { Button, Icon, Label, Title } from "@patternfly/react-core";
import {
  CheckCircleIcon,
  ExclamationCircleIcon,
  ExclamationTriangleIcon,
  InfoCircleIcon,
} from "@patternfly/react-icons";
import { useState, type ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../../api/client";
import { useRights } from "../../../api/queries";
import { plural } from "../../../shared/format";
import { LinkButton } from "../../../shared/LinkButton";
import { paths } from "../../../shared/paths";
import { Prose } from "../../../shared/Prose";
import { Facts, tabPath } from "../parts";
import { RetryDialog } from "../RetryDialog";
import { forThePage, sentence } from "../text";
import type { TabProps } from "../types";
import type { Concern, Health } from "./health";

const ICONS = {
  success: <CheckCircleIcon />,
  info: <InfoCircleIcon />,
  warning: <ExclamationTriangleIcon />,
  danger: <ExclamationCircleIcon />,
};

function Lead({ tone, title, children }: { tone: keyof typeof ICONS; title: string; children: ReactNode }) {
  return (
    <section aria-label="Verdict" className={`mf-verdict mf-${tone}`}>
      <Icon status={tone} size="xl">
        {ICONS[tone]}
      </Icon>
      <div className="mf-stack">
        <Title headingLevel="h2" size="xl">
          {title}
        </Title>
        {children}
      </div>
    </section>
  );
}

function Concerns({ concerns, ...props }: TabProps & { concerns: Concern[] }) {
  const { stacks } = useRights(props.namespace);
  if (!concerns.length) return null;
  return (
    <ul className="mf-concerns">
      {concerns.map(({ text, see }, index) => (
        <li key={index}>
          <Prose text={text} />{" "}
          {see && (stacks || see.tab !== "stacks") && (
            <Link to={tabPath(props, see.tab, see.settings)}>See the {see.tab}</Link>
          )}
        </li>
      ))}
    </ul>
  );
}

export function HealthCard({ health, ...props }: TabProps & { health: Health }) {
  return (
    <Lead tone={health.tone} title={health.title}>
      {health.summary && (
        <p>
          <Prose text={health.summary} />
        </p>
      )}
      <Concerns {...props} concerns={health.concerns} />
      {props.run.phase === "Succeeded" && props.run.model && (
        <p>
          The model is at <Link to={tabPath(props, "checkpoints")}>{props.run.model}</Link>
        </p>
      )}
      {props.run.registration && <Registry registration={props.run.registration} />}
    </Lead>
  );
}

function Registry({ registration }: { registration: Schemas["Registration"] }) {
  const { state, version, name, to, url, reference } = registration;
  const missing = state === "pending" ? "Not yet a version" : "Not a version";
  const text = `${state === "registered" ? `Version ${version}` : missing} of ${name} in ${to}`;
  const linked = (
    <a href={url ?? undefined} target="_blank" rel="noreferrer">
      {text}
    </a>
  );
  return (
    <Facts
      rows={[
        ["Registry", url && /^https?:\/\//.test(url) ? linked : text],
        ["Reference", reference && <code>{reference}</code>],
      ]}
    />
  );
}

export function FailureCard({ diagnosis, ...props }: TabProps & { diagnosis: Schemas["Diagnosis"] }) {
  const { namespace, run } = props;
  const rights = useRights(namespace);
  const [retrying, setRetrying] = useState(false);
  const failed = run.phase === "Failed";
  const retryHelps = !failed || diagnosis.worth_retrying;
  const node = diagnosis.suspect_node ?? run.workers.find(({ index }) => index === diagnosis.worker)?.node;
  const where = diagnosis.worker !== null && (
    <Link to={tabPath(props, "workers", { worker: diagnosis.worker })}>
      {diagnosis.rank === null ? "Worker" : `Rank ${diagnosis.rank} on worker`} {diagnosis.worker}
      {node && `, on the ${diagnosis.suspect_node ? "suspect " : ""}node ${node}`}
    </Link>
  );
  const kind = (
    <>
      <Label isCompact>{diagnosis.kind}</Label>{" "}
      {run.restarts ? `after ${plural(run.restarts, "restart")}` : "not restarted"}
    </>
  );
  const saved = diagnosis.checkpoint ?? run.checkpoints[0]?.uri;
  const evidence = diagnosis.evidence.length > 0 && <pre className="mf-evidence">{diagnosis.evidence.join("\n")}</pre>;
  return (
    <Lead tone={failed ? "danger" : "info"} title={sentence(diagnosis.summary)}>
      <Facts
        rows={[
          ["Kind", failed && kind],
          ["Cancelled by", run.cancelled_by],
          ["Where", where],
          ["Evidence", evidence],
          ["Saved", saved ? <Link to={tabPath(props, "checkpoints")}>{saved}</Link> : "No checkpoint"],
          ["Next step", diagnosis.next_step && <Prose text={forThePage(diagnosis.next_step)} />],
        ]}
      />
      <Concerns {...props} concerns={run.warnings.map((text) => ({ text }))} />
      <div className="mf-bar">
        {rights.retry && (
          <Button variant={retryHelps ? "primary" : "secondary"} onClick={() => setRetrying(true)}>
            Retry
          </Button>
        )}
        {rights.create && (
          <LinkButton variant={retryHelps ? "secondary" : "primary"} to={paths.create(namespace, run.run)}>
            Clone and modify
          </LinkButton>
        )}
        {rights.logs && (
          <LinkButton variant="secondary" to={tabPath(props, "logs", failed ? { at: "failure" } : {})}>
            View logs
          </LinkButton>
        )}
      </div>
      {retrying && <RetryDialog {...props} onClose={() => setRetrying(false)} />}
    </Lead>
  );
}
