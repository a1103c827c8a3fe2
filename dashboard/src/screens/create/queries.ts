import { api, unwrap, withTimeout } from "../../api/client";
import { isData, shapeOf, withField, type JsonSchema } from "./shape";

export const shapeQuery = {
  queryKey: ["job-schema"],
  queryFn: async ({ signal }: { signal: AbortSignal }) =>
    shapeOf((await unwrap(api.GET("/api/v1/job-schema", { signal: withTimeout(signal) }))) as JsonSchema),
  staleTime: Infinity,
};

/** A run's job, for a new run. A folder of code was pinned as it was then, and a clone must run it as it is now. */
export async function fetchJob(namespace: string, run: string, signal?: AbortSignal) {
  const params = { path: { namespace, run } };
  const { job } = await unwrap(api.GET("/api/v1/namespaces/{namespace}/runs/{run}/job", { params, signal }));
  const { code } = job;
  const isFolder = isData(code) && /^(\/|file:)/.test(String(code.uri));
  return { job: isFolder ? { ...job, code: withField(code, "digest", undefined) } : job };
}
