import { Checkbox, Icon, MenuToggle } from "@patternfly/react-core";
import { EllipsisVIcon, ExclamationTriangleIcon } from "@patternfly/react-icons";
import { ActionsColumn, Table, Tbody, Td, Th, Thead, Tr } from "@patternfly/react-table";
import { Link } from "react-router";
import { formatAgo, formatDuration, formatGpuHours, formatTime, plural } from "../../shared/format";
import { ALL_NAMESPACES, paths, useNamespace } from "../../shared/paths";
import { targetId } from "../../shared/RunDialogs";
import { isFinal, StatusLabel } from "../../shared/StatusLabel";
import type { Action, Can } from "./actions";
import { seconds, type ChangeView, type Column, type Run, type View } from "./view";

interface RowProps {
  now: number;
  ticked: ReadonlySet<string>;
  select: (runs: Run[], on: boolean) => void;
  can: Can;
  act: (action: Action, run: Run) => void;
}

/** In a narrow window, the `mf-wide` columns move under the name. */
const COLUMNS: [Column, string, string?][] = [
  ["name", "Name"],
  ["status", "Status"],
  ["workers", "Workers"],
  ["queue", "Queue", "mf-wide"],
  ["owner", "Owner", "mf-wide"],
  ["created", "Created", "mf-wide"],
  ["duration", "Duration"],
  ["gpu-hours", "GPU-hours", "mf-wide"],
];
const ACTIONS: [Action, string][] = [
  ["retry", "Retry"],
  ["clone", "Clone and modify"],
  ["cancel", "Cancel"],
  ["delete", "Delete"],
];
const LARGEST_FIRST: Column[] = ["workers", "created", "duration", "gpu-hours"];

export function RunTable({ rows, view, change, ...row }: RowProps & { rows: Run[]; view: View; change: ChangeView }) {
  const count = rows.filter((run) => row.ticked.has(targetId(run))).length;
  const sortBy = { index: COLUMNS.findIndex(([column]) => column === view.sort), direction: view.order };
  const sort = (column: Column) => {
    const descending = column === view.sort ? view.order === "asc" : LARGEST_FIRST.includes(column);
    change({ sort: column, order: descending ? "desc" : "asc" });
  };
  return (
    <Table role="table" aria-label="Runs" variant="compact" gridBreakPoint="" className="mf-runs">
      <Thead noWrap>
        <Tr>
          <Th aria-label="Selected" className="mf-tick">
            <Checkbox
              id="select-page"
              aria-label="Select this page"
              isChecked={count === rows.length || (count ? null : false)}
              onChange={() => row.select(rows, count < rows.length)}
            />
          </Th>
          {COLUMNS.map(([column, label, className], columnIndex) => (
            <Th key={column} className={className} sort={{ sortBy, columnIndex, onSort: () => sort(column) }}>
              {label}
            </Th>
          ))}
          <Th screenReaderText="Actions" />
        </Tr>
      </Thead>
      <Tbody>
        {rows.map((run) => (
          <Row key={targetId(run)} run={run} {...row} />
        ))}
      </Tbody>
    </Table>
  );
}

function Row({ run, now, ticked, select, can, act }: RowProps & { run: Run }) {
  const id = targetId(run);
  const everywhere = useNamespace() === ALL_NAMESPACES;
  const ours = run.kind === "TrainingRun";
  const created = formatAgo(run.created, now);
  const gpuHours = run.gpu_hours ? formatGpuHours(run.gpu_hours) : "";
  const actions = ACTIONS.filter(([action]) => can(action, run)).map(([action, title]) => ({
    title,
    isDanger: action === "delete",
    onClick: () => act(action, run),
  }));
  return (
    <Tr isRowSelected={ticked.has(id)}>
      <Td className="mf-tick">
        <Checkbox
          id={`select-${id}`}
          aria-label={`Select ${run.run}`}
          isChecked={ticked.has(id)}
          onChange={(_event, on) => select([run], on)}
        />
      </Td>
      <Td className="mf-name">
        {ours ? <Link to={paths.run(run.namespace, run.run)}>{run.run}</Link> : run.run}
        <Notes parts={[everywhere && run.namespace, !ours && run.kind]} />
        <Notes className="mf-narrow" parts={[run.submitted_by, created, run.queue && `queue ${run.queue}`]} />
      </Td>
      <Td className="mf-status">
        <Status run={run} />
      </Td>
      <Td modifier="nowrap">
        {run.workers == null ? (
          <None />
        ) : isFinal(run.phase) ? (
          run.workers
        ) : (
          `${run.workers_running}/${run.workers} running`
        )}
        <Notes parts={[run.gpus > 0 && plural(run.gpus, "GPU")]} />
      </Td>
      <Td className="mf-wide">{run.queue || <None />}</Td>
      <Td className="mf-wide mf-owner">{run.submitted_by || <None />}</Td>
      <Td className="mf-wide" modifier="nowrap">
        <time dateTime={run.created} title={formatTime(run.created)}>
          {created}
        </time>
      </Td>
      <Td modifier="nowrap">
        {isFinal(run.phase) && !run.ended ? <None /> : formatDuration(seconds(run, now))}
        <Notes className="mf-narrow" parts={[gpuHours && `${gpuHours} GPU-hours`]} />
      </Td>
      <Td className="mf-wide">{gpuHours || <None />}</Td>
      <Td isActionCell>
        {actions.length > 0 && (
          <ActionsColumn
            items={actions}
            popperProps={{ position: "end", enableFlip: true }}
            actionsToggle={({ toggleRef, onToggle, isOpen }) => (
              <MenuToggle
                ref={toggleRef}
                variant="plain"
                aria-label={`Actions for ${run.run}`}
                isExpanded={isOpen}
                onClick={onToggle}
                icon={<EllipsisVIcon />}
              />
            )}
          />
        )}
      </Td>
    </Tr>
  );
}

function Status({ run }: { run: Run }) {
  const metrics = Object.entries(run.metrics)
    .slice(0, 3)
    .map(([name, value]) => `${name} ${formatMetric(value)}`);
  const explanation = run.detail.replace(`${run.failure_kind}: `, "") || metrics.join(" · ");
  const goodput = run.restarts > 0 && run.goodput != null && `${Math.round(run.goodput * 100)}% goodput`;
  return (
    <>
      <div className="mf-phase">
        <StatusLabel phase={run.phase} cancelling={run.cancelling} />
        <Notes
          parts={[
            run.phase === "Failed" && run.failure_kind,
            run.restarts > 0 && plural(run.restarts, "restart"),
            goodput,
          ]}
        />
      </div>
      {explanation && (
        <div className="mf-subtle mf-clamp" title={explanation}>
          {explanation}
        </div>
      )}
      {run.warnings.slice(0, 1).map((warning) => (
        <div key={warning} className="mf-subtle mf-clamp" title={run.warnings.join("\n")}>
          <Icon status="warning" isInline>
            <ExclamationTriangleIcon title="Warning" />
          </Icon>{" "}
          {warning}
        </div>
      ))}
    </>
  );
}

const formatMetric = (value: number | null) =>
  value === null ? "NaN" : Number.isInteger(value) ? value : Number(value.toPrecision(4));

function Notes({ parts, className = "" }: { parts: (string | false | null)[]; className?: string }) {
  const text = parts.filter(Boolean).join(" · ");
  return text && <div className={`mf-subtle ${className}`}>{text}</div>;
}

const None = () => <span className="mf-subtle">–</span>;
