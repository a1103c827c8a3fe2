import { Alert, AlertActionLink } from "@patternfly/react-core";
import { notifyManager } from "@tanstack/react-query";
import { useSyncExternalStore } from "react";
import { hasStatus, isTransient } from "../api/client";
import { queryClient } from "../api/queries";
import { Prose } from "../shared/Prose";

const cache = queryClient.getQueryCache();
const subscribe = (notify: () => void) => cache.subscribe(notifyManager.batchCalls(notify));

/** Why data that is on screen is no longer kept up to date. A query with no data shows its own state. */
function staleness(): Error | undefined {
  const errors = cache
    .findAll({ type: "active" })
    .filter(({ state }) => state.data !== undefined)
    .map(({ state }) => state.error ?? state.fetchFailureReason);
  return errors.find((error) => hasStatus(error, 401)) ?? errors.find(isTransient) ?? undefined;
}

export function ConnectionBanner() {
  const error = useSyncExternalStore(subscribe, staleness);
  return (
    <div className="mf-connection" aria-live="polite">
      {error && isTransient(error) && (
        <Alert variant="warning" isInline component="p" title="Connection lost. Reconnecting…">
          {error.message} What you see may be out of date.
        </Alert>
      )}
      {error && !isTransient(error) && (
        <Alert
          variant="danger"
          isInline
          component="p"
          title="You are signed out"
          actionLinks={<AlertActionLink onClick={() => location.reload()}>Reload</AlertActionLink>}
        >
          <Prose text={error.message} />
        </Alert>
      )}
    </div>
  );
}
