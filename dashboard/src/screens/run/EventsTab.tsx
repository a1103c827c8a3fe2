import { Label, Switch } from "@patternfly/react-core";
import { HistoryIcon } from "@patternfly/react-icons";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { formatTime } from "../../shared/format";
import { Prose } from "../../shared/Prose";
import { Empty, Loaded } from "../../shared/states";
import { Rows, tabPath, useSettings } from "./parts";
import { useEvents } from "./queries";
import { epochSeconds, type Run, type TabProps } from "./types";

const tells = (phase: Schemas["Event"], { time, summary }: Schemas["Restart"]) =>
  phase.message.includes(summary) && Math.abs(epochSeconds(phase.time) - epochSeconds(time)) < 5;

/** The changes of phase and the restarts in place, which the run itself holds. */
function milestones({ history, attempts }: Run): Schemas["Event"][] {
  const plain = { source: "mpiflow", subject: "", worker: null, node: null };
  const phases = history.map(({ time, attempt, phase, detail }) => ({
    ...plain,
    time,
    attempt,
    type: phase === "Failed" || phase === "Restarting" ? ("warning" as const) : ("normal" as const),
    reason: phase,
    message:
      detail || (phase === "Failed" && attempts.find(({ number }) => number === attempt)?.diagnosis?.summary) || "",
  }));
  const restarts = attempts.flatMap(({ number: attempt, restarts: each }) =>
    each
      .filter((restart) => !phases.some((phase) => tells(phase, restart)))
      .map(({ time, kind, summary, worker }) => ({
        ...plain,
        time,
        attempt,
        type: "warning" as const,
        reason: kind,
        message: `Restarted in place: ${summary}`,
        worker,
      })),
  );
  return [...restarts, ...phases];
}

export function EventsTab(props: TabProps) {
  const [setting, change] = useSettings();
  const onlyWarnings = setting("type") === "warning";
  return (
    <Loaded query={useEvents(props)} what="the events">
      {(events) => {
        const shown = [...milestones(props.run), ...events]
          .filter(({ type }) => !onlyWarnings || type === "warning")
          .toSorted((one, other) => epochSeconds(one.time) - epochSeconds(other.time))
          .toReversed();
        const rows = shown.map(({ time, attempt, type, source, reason, message, subject, worker, node }) => [
          <Link
            key="time"
            className="mf-nowrap"
            to={tabPath(props, "logs", { at: epochSeconds(time) })}
            title="The log at this time"
          >
            {formatTime(time)}
          </Link>,
          attempt,
          <Label
            key="reason"
            isCompact
            status={reason === "Failed" ? "danger" : type === "warning" ? "warning" : undefined}
          >
            {reason}
          </Label>,
          <>
            <Prose text={message} />
            <p className="mf-subtle">
              {[source !== "mpiflow" && source, subject, worker !== null && `worker ${worker}`, node]
                .filter(Boolean)
                .join(" · ")}
            </p>
          </>,
        ]);
        return (
          <>
            <div>
              <Switch
                label="Only warnings"
                isChecked={onlyWarnings}
                onChange={(_event, on) => change({ type: on ? "warning" : "" })}
              />
            </div>
            {rows.length ? (
              <Rows label="Events" columns={["Time", "Attempt", "Event", "Message"]} rows={rows} />
            ) : (
              <Empty title={onlyWarnings ? "No warnings" : "No events yet"} icon={HistoryIcon} />
            )}
          </>
        );
      }}
    </Loaded>
  );
}
