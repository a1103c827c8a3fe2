import { Alert, AlertActionCloseButton, Button, Pagination } from "@patternfly/react-core";
import { SearchIcon } from "@patternfly/react-icons";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { useNavigate } from "react-router";
import { api, unwrap } from "../../api/client";
import { refreshRuns } from "../../api/queries";
import { paths } from "../../shared/paths";
import { CancelDialog, DeleteDialog, targetId } from "../../shared/RunDialogs";
import { Empty } from "../../shared/states";
import { useCan, type Action } from "./actions";
import { Filters } from "./Filters";
import { RunTable } from "./RunTable";
import { SelectionBar } from "./SelectionBar";
import { matching, NO_FILTERS, PAGE_SIZES, sorted, STATUSES, useView, type Run } from "./view";

export function Runs({ runs, now }: { runs: Run[]; now: number }) {
  const navigate = useNavigate();
  const [view, change] = useView();
  const [ticked, setTicked] = useState<ReadonlySet<string>>(new Set());
  const [dialog, setDialog] = useState<{ action: Action; targets: Run[] }>();

  const found = matching(runs, view);
  const listed = sorted(
    found.filter((run) => STATUSES[view.status]?.has(run)),
    view,
    now,
  );
  const page = Math.min(view.page, Math.ceil(listed.length / view.size) || 1);
  const rows = listed.slice((page - 1) * view.size, page * view.size);
  // A run that the filters hide is never acted on.
  const selected = listed.filter((run) => ticked.has(targetId(run)));
  const can = useCan([...rows, ...selected]);

  const select = (some: Run[], on: boolean) => {
    const next = new Set(ticked);
    for (const run of some) next[on ? "add" : "delete"](targetId(run));
    setTicked(next);
  };
  const retry = useMutation({
    mutationFn: ({ namespace, run }: Run) =>
      unwrap(api.POST("/api/v1/namespaces/{namespace}/runs/{run}/retry", { params: { path: { namespace, run } } })),
    onSettled: () => void refreshRuns(),
  });
  const act = (action: Action, run: Run) => {
    if (action === "retry") retry.mutate(run);
    else if (action === "clone") void navigate(paths.create(run.namespace, run.run));
    else setDialog({ action, targets: [run] });
  };
  const Dialog = dialog?.action === "cancel" ? CancelDialog : DeleteDialog;

  return (
    <div>
      <Filters runs={runs} found={found} view={view} change={change} />
      {retry.error && (
        <Alert
          variant="danger"
          isInline
          isLiveRegion
          component="p"
          title={`${retry.variables.run} was not retried`}
          actionClose={<AlertActionCloseButton onClose={retry.reset} />}
        >
          {retry.error.message}
        </Alert>
      )}
      {listed.length ? (
        <>
          <div className="mf-list-bar">
            <SelectionBar
              listed={listed}
              selected={selected}
              select={select}
              can={can}
              act={(action, targets) => setDialog({ action, targets })}
            />
            <Pagination
              itemCount={listed.length}
              page={page}
              perPage={view.size}
              perPageOptions={PAGE_SIZES.map((value) => ({ value, title: String(value) }))}
              onSetPage={(_event, next) => change({ page: next })}
              onPerPageSelect={(_event, size) => change({ size })}
              isCompact
            />
          </div>
          <RunTable
            rows={rows}
            now={now}
            view={view}
            change={change}
            ticked={ticked}
            select={select}
            can={can}
            act={act}
          />
        </>
      ) : (
        <Empty
          title="No run matches"
          icon={SearchIcon}
          actions={
            <Button variant="link" onClick={() => change(NO_FILTERS)}>
              Clear the filters
            </Button>
          }
        />
      )}
      {dialog && (
        <Dialog
          targets={dialog.targets}
          // A cancel leaves the selection whole. Without its runs, Delete would offer exactly those to keep.
          onDone={() => dialog.action === "delete" && select(dialog.targets, false)}
          onClose={() => setDialog(undefined)}
        />
      )}
    </div>
  );
}
