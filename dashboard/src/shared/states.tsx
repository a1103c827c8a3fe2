import {
  Button,
  EmptyState,
  EmptyStateActions,
  EmptyStateBody,
  EmptyStateFooter,
  Spinner,
  type EmptyStateProps,
} from "@patternfly/react-core";
import { DisconnectedIcon, ExclamationCircleIcon, LockIcon, SearchIcon } from "@patternfly/react-icons";
import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { hasStatus, isTransient } from "../api/client";

interface EmptyProps extends Pick<EmptyStateProps, "icon" | "status" | "headingLevel"> {
  title: string;
  children?: ReactNode;
  actions?: ReactNode;
}

export function Empty({ title, children, actions, headingLevel = "h2", ...rest }: EmptyProps) {
  return (
    <EmptyState titleText={title} headingLevel={headingLevel} variant="lg" {...rest}>
      {children && <EmptyStateBody>{children}</EmptyStateBody>}
      {actions && (
        <EmptyStateFooter>
          <EmptyStateActions>{actions}</EmptyStateActions>
        </EmptyStateFooter>
      )}
    </EmptyState>
  );
}

export function Loading({ what = "" }: { what?: string }) {
  return (
    <div className="mf-loading">
      <Spinner size="xl" aria-label={`Loading ${what}`.trim()} />
    </div>
  );
}

/** The signed-out, forbidden, missing and disconnected states, and any other error. */
export function ErrorState({ error, onRetry }: { error: Error; onRetry?: () => void }) {
  if (hasStatus(error, 401)) {
    const reload = <Button onClick={() => location.reload()}>Reload</Button>;
    return (
      <Empty title="You are signed out" icon={LockIcon} actions={reload}>
        {error.message}
      </Empty>
    );
  }
  if (hasStatus(error, 403))
    return (
      <Empty title="You do not have access" icon={LockIcon}>
        {error.message}
      </Empty>
    );
  if (hasStatus(error, 404))
    return (
      <Empty title="Not found" icon={SearchIcon}>
        {error.message}
      </Empty>
    );
  if (isTransient(error)) {
    return (
      <Empty title="Disconnected" icon={DisconnectedIcon}>
        {error.message} This page keeps trying.
      </Empty>
    );
  }
  const retry = onRetry && <Button onClick={onRetry}>Try again</Button>;
  return (
    <Empty title="This could not be loaded" icon={ExclamationCircleIcon} status="danger" actions={retry}>
      {error.message}
    </Empty>
  );
}

interface LoadedProps<T> {
  query: UseQueryResult<T>;
  what?: string;
  children: (data: T) => ReactNode;
}

/** Shows a query's data, or why there is none. Old data stays while the connection is lost, and the shell says so. */
export function Loaded<T>({ query, what, children }: LoadedProps<T>) {
  const error = query.error ?? query.failureReason;
  const withdrawn = hasStatus(error, 403) || hasStatus(error, 404);
  if (query.data !== undefined && !withdrawn) return children(query.data);
  return error ? <ErrorState error={error} onRetry={() => void query.refetch()} /> : <Loading what={what} />;
}
