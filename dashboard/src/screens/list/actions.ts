import { useQueries } from "@tanstack/react-query";
import { permissionsQuery } from "../../api/queries";
import { isFinal } from "../../shared/StatusLabel";
import type { Run } from "./view";

export type Action = "cancel" | "retry" | "clone" | "delete";
export type Can = (action: Action, run: Run) => boolean;

/** Whether an action suits a run and the user may take it. It asks only about the namespaces of `runs`. */
export function useCan(runs: Run[]): Can {
  const namespaces = [...new Set(runs.map((run) => run.namespace))];
  const replies = useQueries({ queries: namespaces.map(permissionsQuery) });
  return (action, run) => {
    const rights = replies[namespaces.indexOf(run.namespace)]?.data;
    if (!rights) return false;
    if (run.kind !== "TrainingRun") return action === "delete" && rights.delete_other_jobs;
    return {
      cancel: rights.cancel && !isFinal(run.phase) && !run.cancelling,
      retry: rights.retry && (run.phase === "Failed" || run.phase === "Cancelled"),
      clone: rights.create,
      delete: rights.delete,
    }[action];
  };
}
