import { QueryClient, useQuery } from "@tanstack/react-query";
import { ALL_NAMESPACES } from "../shared/paths";
import { api, isTransient, unwrap, withTimeout, type Schemas } from "./client";

/** A query that loses the server keeps its data and retries until the server is back. */
export const queryClient = new QueryClient({
  defaultOptions: {
    queries: {
      networkMode: "always", // A laptop with no network still reaches its own server.
      retry: (_count, error) => isTransient(error),
      retryDelay: (count) => Math.min(500 * 2 ** count, 3000),
    },
    mutations: { networkMode: "always" },
  },
});

/** For `refetchInterval`. It stops for a query that was refused and has nothing to show. */
export const poll =
  (milliseconds: number) =>
  ({ state }: { state: { data: unknown; error: Error | null } }) =>
    state.error && state.data === undefined ? false : milliseconds;

/** After a write. The key of every query about runs starts with "runs". */
export const refreshRuns = () => queryClient.invalidateQueries({ queryKey: ["runs"] });

export const useSession = () =>
  useQuery({
    queryKey: ["session"],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/session", { signal: withTimeout(signal) })),
    staleTime: 60_000,
  });

export const useNamespaces = () =>
  useQuery({
    queryKey: ["namespaces"],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/namespaces", { signal: withTimeout(signal, 60) })),
    staleTime: 60_000,
  });

export const permissionsQuery = (namespace: string) => ({
  queryKey: ["permissions", namespace],
  queryFn: ({ signal }: { signal: AbortSignal }) =>
    unwrap(
      api.GET("/api/v1/namespaces/{namespace}/permissions", {
        params: { path: { namespace } },
        signal: withTimeout(signal),
      }),
    ),
  staleTime: 60_000,
});

export type Rights = Partial<Schemas["Permissions"]>;

/** What the user may do in a namespace. It is empty until the server has said, so no action shows too early. */
export const useRights = (namespace: string): Rights =>
  useQuery({ ...permissionsQuery(namespace), enabled: namespace !== "" }).data ?? {};

export function useDefaultNamespace(): string | undefined {
  const session = useSession().data;
  const namespaces = useNamespaces().data;
  return session && (session.namespace ?? namespaces?.items[0]);
}

export const runsQuery = (namespace: string) => ({
  queryKey: ["runs", "list", namespace],
  queryFn: ({ signal }: { signal: AbortSignal }) =>
    unwrap(
      namespace === ALL_NAMESPACES
        ? api.GET("/api/v1/runs", { signal: withTimeout(signal) })
        : api.GET("/api/v1/namespaces/{namespace}/runs", {
            params: { path: { namespace } },
            signal: withTimeout(signal),
          }),
    ),
});
