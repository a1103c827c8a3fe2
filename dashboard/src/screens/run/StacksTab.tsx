import { Alert, Button, Label } from "@patternfly/react-core";
import { LayerGroupIcon, LockIcon } from "@patternfly/react-icons";
import { useMutation } from "@tanstack/react-query";
import { Link } from "react-router";
import { api, unwrap } from "../../api/client";
import { useRights } from "../../api/queries";
import { formatTime, plural } from "../../shared/format";
import { Prose } from "../../shared/Prose";
import { Empty } from "../../shared/states";
import { Panel, tabPath } from "./parts";
import { RUN } from "./queries";
import { ranges } from "./text";
import type { TabProps } from "./types";

const STATES: Record<string, string> = {
  blocked: "blocked on a device or a file system",
  stopped: "stopped by a signal",
  traced: "held by a debugger",
  communication: "waiting for other ranks",
  gpu: "waiting for the GPU",
  backward: "waiting in a backward pass",
  flushing: "writing to storage",
  finished: "finished and waiting to exit",
  unknown: "not observable",
};

const numbered = (noun: string, numbers: number[]) => `${noun}${numbers.length > 1 ? "s" : ""} ${ranges(numbers)}`;

export function StacksTab(props: TabProps) {
  const { namespace, run } = props;
  const rights = useRights(namespace);
  const take = useMutation({
    mutationFn: () => unwrap(api.POST(`${RUN}/stacks`, { params: { path: { namespace, run: run.run } } })),
  });
  const stacks = take.data;
  if (rights.stacks === false) {
    return (
      <Empty title="You do not have access" icon={LockIcon}>
        Taking stacks needs the right to run commands in this namespace&apos;s pods.
      </Empty>
    );
  }
  if (run.phase !== "Running" && !stacks) {
    return (
      <Empty title="No rank is running" icon={LayerGroupIcon}>
        Stacks can be taken only while the ranks run.
      </Empty>
    );
  }
  return (
    <>
      <div className="mf-bar">
        {rights.stacks && (
          <Button isLoading={take.isPending} isAriaDisabled={take.isPending} onClick={() => take.mutate()}>
            Take stacks
          </Button>
        )}
        <output>
          {stacks
            ? `${plural(stacks.ranks, "rank")} at ${formatTime(take.submittedAt)}. ${
                stacks.odd_rank === null ? "None stands out." : `Rank ${stacks.odd_rank} differs from the others.`
              }`
            : "Shows where each rank is now, and which one differs from the others. The run goes on."}
        </output>
      </div>
      {take.error && (
        <Alert variant="danger" isInline isLiveRegion component="p" title="The stacks could not be taken">
          <Prose text={take.error.message} />
        </Alert>
      )}
      {stacks?.groups.map(({ ranks, workers, state, where, python, native }) => (
        <Panel
          key={ranks[0]}
          title={`${numbered("Rank", ranks)}: ${STATES[state] ?? state}`}
          actions={<Link to={tabPath(props, "logs", { rank: ranges(ranks) })}>Logs</Link>}
        >
          <div className="mf-stack">
            <p className="mf-bar">
              {ranks.some((rank) => rank === stacks.odd_rank) && <Label status="warning">Unlike the others</Label>}
              {[workers.length > 0 && `On ${numbered("worker", workers)}`, where].filter(Boolean).join(", ")}
            </p>
            {native.length + python.length > 0 && (
              <pre className="mf-evidence">{[...native, ...python].join("\n")}</pre>
            )}
          </div>
        </Panel>
      ))}
      {stacks && stacks.other_ranks > 0 && (
        <p>The stacks of {plural(stacks.other_ranks, "other rank")} are left out.</p>
      )}
    </>
  );
}
