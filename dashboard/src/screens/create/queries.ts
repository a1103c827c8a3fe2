import { api, unwrap, withTimeout } from "../../api/client";
import { shapeOf, type JsonSchema } from "./shape";

export const shapeQuery = {
  queryKey: ["job-schema"],
  queryFn: async ({ signal }: { signal: AbortSignal }) =>
    shapeOf((await unwrap(api.GET("/api/v1/job-schema", { signal: withTimeout(signal) }))) as JsonSchema),
  staleTime: Infinity,
};

export const fetchJob = (namespace: string, run: string, signal?: AbortSignal) =>
  unwrap(api.GET("/api/v1/namespaces/{namespace}/runs/{run}/job", { params: { path: { namespace, run } }, signal }));
