import { useQuery } from "@tanstack/react-query";
import { api, unwrap, withTimeout } from "../../api/client";
import { poll, refreshRuns, useRights } from "../../api/queries";
import { downloadFromApi } from "../../shared/download";
import type { Run, TabProps } from "./types";

export const RUN = "/api/v1/namespaces/{namespace}/runs/{run}";

export const runUrl = ({ namespace, run }: TabProps) =>
  RUN.replace("{namespace}", encodeURIComponent(namespace)).replace("{run}", encodeURIComponent(run.run));

/** A link is refused only to a page that is signed out or disconnected, which the shell says. */
export const downloadFile = (url: string) => void downloadFromApi(url).catch(() => refreshRuns());

/** An ended run is polled too, because anyone may retry it. */
export const useRun = (namespace: string, run: string) =>
  useQuery<Run>({
    queryKey: ["runs", namespace, run],
    queryFn: ({ signal }) =>
      unwrap(api.GET(RUN, { params: { path: { namespace, run } }, signal: withTimeout(signal) })),
    refetchInterval: poll(1000),
    refetchIntervalInBackground: true, // The tab's title has the phase.
  });

type Request = {
  params: { path: { namespace: string; run: string } };
  signal: AbortSignal;
};

/** A part of a run, which is read again every `seconds` while the run is live, and whenever its phase changes. */
function usePart<T>(
  { namespace, run }: TabProps,
  part: string,
  seconds: number,
  get: (request: Request) => Promise<T>,
  enabled = true,
) {
  return useQuery<T>({
    queryKey: ["runs", namespace, run.run, part, run.since, run.restarts],
    queryFn: ({ signal }) => get({ params: { path: { namespace, run: run.run } }, signal: withTimeout(signal, 60) }),
    placeholderData: (previous) => previous,
    refetchInterval: run.ended ? false : poll(seconds * 1000),
    enabled,
  });
}

export const useSeries = (props: TabProps, enabled = true) =>
  usePart(props, "series", 2, async (request) => (await unwrap(api.GET(`${RUN}/series`, request))).items, enabled);

export const useEvents = (props: TabProps) =>
  usePart(props, "events", 2, async (request) => (await unwrap(api.GET(`${RUN}/events`, request))).items);

export const useArtifacts = (props: TabProps) =>
  usePart(props, "artifacts", 3, async (request) => (await unwrap(api.GET(`${RUN}/artifacts`, request))).items);

export const useJobFile = (props: TabProps) =>
  usePart(props, "job", 60, (request) => unwrap(api.GET(`${RUN}/job`, request)));

/** The server reads the whole log for this. */
export function useRanks(props: TabProps, wanted = true) {
  const { logs = false } = useRights(props.namespace);
  return usePart(props, "ranks", 10, (request) => unwrap(api.GET(`${RUN}/ranks`, request)), wanted && logs);
}
