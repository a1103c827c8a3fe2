import { Pagination } from "@patternfly/react-core";
import { ServerIcon } from "@patternfly/react-icons";
import { useState, type KeyboardEvent } from "react";
import { Link } from "react-router";
import { Choice } from "../../../shared/Choice";
import { Empty } from "../../../shared/states";
import { Facts, Panel, Rows, tabPath, useSettings } from "../parts";
import { useRanks } from "../queries";
import { ranges } from "../text";
import { slotCount, type Attempt, type TabProps, type Worker } from "../types";

const PER_PAGE = 512;
const MAX_LISTED = 32;

/** The sign repeats what the colour says. */
const STATES = {
  fault: { title: "Failed first", sign: "✕" },
  lost: { title: "Lost", sign: "!" },
  pending: { title: "Pending", sign: "…" },
  running: { title: "Running", sign: "" },
  ended: { title: "Ended", sign: "" },
};

const stateOf = (worker: Worker) => (worker.at_fault ? "fault" : worker.state);

export function WorkersTab(props: TabProps) {
  const { run } = props;
  const [setting, change] = useSettings();
  const attempt = run.attempts.find(({ number }) => String(number) === setting("attempt")) ?? run.attempts.at(-1);
  const fromLog = useRanks(props).data?.run.attempts.find(({ number }) => number === attempt?.number);
  const workers = attempt?.workers ?? [];
  const troubled = (["fault", "lost", "pending"] as const).flatMap((state) =>
    workers.filter((worker) => stateOf(worker) === state),
  );
  const chosen = workers.find(({ index }) => String(index) === setting("worker")) ?? troubled[0] ?? workers[0];
  const choose = (index: number) => change({ worker: String(index) });
  const listed = workers.length <= MAX_LISTED ? workers : troubled.slice(0, MAX_LISTED);
  const hasPods = listed.some(({ name, node }) => name || node);
  return (
    <>
      {run.attempts.length > 1 && (
        <div className="mf-bar">
          <Choice
            label="Attempt"
            value={String(attempt?.number)}
            options={run.attempts.map(({ number }) => ({ value: String(number) }))}
            onChange={(number) => change({ attempt: number, worker: "" })}
          />
        </div>
      )}
      {attempt && chosen ? (
        <>
          <div className="mf-beside mf-wide-first">
            <Panel title="Workers">
              <Grid key={attempt.number} workers={workers} chosen={chosen} onChoose={choose} />
            </Panel>
            <Details
              {...props}
              attempt={attempt}
              worker={{ ...chosen, ranks: fromLog?.workers.find(({ index }) => index === chosen.index)?.ranks ?? [] }}
            />
          </div>
          {listed.length > 0 && workers.length > 1 && (
            <Panel title={listed === workers ? "All workers" : `Not healthy: ${troubled.length}`}>
              <Rows
                label="Workers"
                columns={["Worker", "State", ...(hasPods ? ["Pod", "Node"] : [])]}
                rows={listed.map((worker) => [
                  worker.index,
                  [STATES[stateOf(worker)].title, worker.reason].filter(Boolean).join(": "),
                  ...(hasPods ? [worker.name, worker.node] : []),
                ])}
              />
            </Panel>
          )}
        </>
      ) : (
        <Empty title={attempt?.outcome ? "No workers to show" : "No worker has started yet"} icon={ServerIcon}>
          {attempt?.started ? "Of an old attempt, only workers that were not healthy are kept." : run.detail}
        </Empty>
      )}
    </>
  );
}

function Grid({ workers, chosen, onChoose }: { workers: Worker[]; chosen: Worker; onChoose: (index: number) => void }) {
  const [page, setPage] = useState(Math.floor(workers.indexOf(chosen) / PER_PAGE));
  const counts = Object.entries(STATES)
    .map(([state, { title }]) => ({ state, title, count: workers.filter((each) => stateOf(each) === state).length }))
    .filter(({ count }) => count);
  /** Radio buttons move by one for every arrow. In a grid, up and down should move by a row. */
  const moveByRow = (event: KeyboardEvent<HTMLInputElement>) => {
    const cell = event.currentTarget.parentElement;
    if (!cell?.parentElement || (event.key !== "ArrowUp" && event.key !== "ArrowDown")) return;
    event.preventDefault();
    const cells = [...cell.parentElement.children];
    const columns = getComputedStyle(cell.parentElement).gridTemplateColumns.split(" ").length;
    const target = cells[cells.indexOf(cell) + (event.key === "ArrowUp" ? -columns : columns)]?.querySelector("input");
    target?.focus();
    target?.click();
  };
  return (
    <div className="mf-stack">
      <ul className="mf-legend" aria-label="Workers by state">
        {counts.map(({ state, title, count }) => (
          <li key={state}>
            <i className={`mf-swatch mf-${state}`} />
            {count.toLocaleString()} {title.toLowerCase()}
          </li>
        ))}
      </ul>
      <div className="mf-workers" role="radiogroup" aria-label="Choose a worker">
        {workers.slice(page * PER_PAGE, (page + 1) * PER_PAGE).map((worker) => {
          const { title, sign } = STATES[stateOf(worker)];
          const name = `Worker ${worker.index}: ${title.toLowerCase()}${worker.node ? `, on ${worker.node}` : ""}`;
          return (
            <label key={worker.index} className={`mf-${stateOf(worker)}`} title={name} data-sign={sign || undefined}>
              <input
                type="radio"
                name="worker"
                aria-label={name}
                checked={worker === chosen}
                onChange={() => onChoose(worker.index)}
                onKeyDown={moveByRow}
              />
              {worker.index}
            </label>
          );
        })}
      </div>
      {workers.length > PER_PAGE && (
        <Pagination
          itemCount={workers.length}
          perPage={PER_PAGE}
          perPageOptions={[]}
          page={page + 1}
          onSetPage={(_event, number) => setPage(number - 1)}
          isCompact
        />
      )}
    </div>
  );
}

function Details({ attempt, worker, ...props }: TabProps & { attempt: Attempt; worker: Worker }) {
  const slots = slotCount(props.run);
  const own = worker.ranks.length
    ? worker.ranks.map(({ rank }) => rank)
    : Array.from({ length: slots }, (_, slot) => worker.index * slots + slot);
  const logs = (rank: string | number) => tabPath(props, "logs", { attempt: attempt.number, rank });
  const restarts = attempt.restarts.filter((restart) => restart.worker === worker.index);
  const ranks = worker.ranks.map(({ rank, state, exit_code: code }) => (
    <p key={rank}>
      <Link to={logs(rank)}>Rank {rank}</Link>: {state === "exited" ? `exit code ${code}` : state.replace("-", " ")}
    </p>
  ));
  return (
    <Panel title={`Worker ${worker.index}`} actions={<Link to={logs(ranges(own))}>Its logs</Link>}>
      <Facts
        rows={[
          ["State", STATES[stateOf(worker)].title],
          ["Reason", worker.reason || (worker.at_fault && attempt.diagnosis?.summary)],
          ["Name", worker.name],
          ["Node", worker.node],
          ["Ranks", ranks.length ? ranks : ranges(own)],
          ["Restarted for", restarts.length > 0 && restarts.map(({ time, summary }) => <p key={time}>{summary}</p>)],
        ]}
      />
    </Panel>
  );
}
