import { api, unwrap, withTimeout, type Schemas } from "../../api/client";
import { downloadFromApi } from "../../shared/download";
import { ALL_NAMESPACES } from "../../shared/paths";

export type Usage = Schemas["Usage"];
export type Row = Schemas["UsageRow"];

export interface Filters {
  by: Usage["by"];
  since: string;
  until?: string;
}

export const usageQuery = (namespace: string, query: Filters) => ({
  queryKey: ["usage", namespace, query],
  queryFn: ({ signal }: { signal: AbortSignal }) =>
    unwrap(
      namespace === ALL_NAMESPACES
        ? api.GET("/api/v1/usage", { params: { query }, signal: withTimeout(signal, 120) })
        : api.GET("/api/v1/namespaces/{namespace}/usage", {
            params: { path: { namespace }, query },
            signal: withTimeout(signal, 120),
          }),
    ),
});

export function downloadCsv(namespace: string, { by, since, until }: Filters) {
  const scope = namespace === ALL_NAMESPACES ? "" : `/namespaces/${encodeURIComponent(namespace)}`;
  const query = new URLSearchParams({ by, since, ...(until && { until }) });
  return downloadFromApi(`/api/v1${scope}/usage.csv?${query.toString()}`);
}
