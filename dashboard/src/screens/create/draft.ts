import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useCallback, useEffect, useState } from "react";
import { api, unwrap, withTimeout, type Schemas } from "../../api/client";
import { useDebounced } from "../../shared/hooks";
import { STEPS, type Step } from "./layout";
import type { Data } from "./shape";

/** The job is `text` from when YAML is pasted or edited, which keeps its comments, until a field is next changed. */
export type Content = { job: Data; text?: undefined } | { text: string; job?: undefined };

export interface Draft {
  content: Content;
  /** The run whose values the server puts in place of each `<hidden>`. */
  basedOn?: string;
  /** The server makes one run for a key, however often it is submitted. */
  key: string;
  step: Step;
  /** The steps that the user has left, where an empty required field counts as an error. */
  seen: Step[];
  /** What is in the Start step's box. */
  pasted?: string;
}

export const newKey = () => `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

export const newDraft = (job: Data = {}, basedOn?: string): Draft => ({
  content: { job },
  basedOn,
  key: newKey(),
  step: basedOn ? "Basics" : "Start",
  seen: [],
});

// A job may hold tokens, so it is kept only for as long as the tab is.
const place = (namespace: string, from: string) => `mpiflow.draft.v1/${namespace}/${from}`;

export function storedDraft(namespace: string, from: string): Draft | undefined {
  try {
    const draft = JSON.parse(sessionStorage.getItem(place(namespace, from)) ?? "") as Draft;
    return STEPS.includes(draft.step) && draft.content ? draft : undefined;
  } catch {
    return undefined;
  }
}

export const forgetDraft = (namespace: string, from: string) => sessionStorage.removeItem(place(namespace, from));

export type ChangeDraft = (changes: Partial<Draft>) => void;

export function useDraft(namespace: string, from: string, initial: Draft): [Draft, ChangeDraft] {
  const [draft, setDraft] = useState(initial);
  useEffect(() => {
    try {
      sessionStorage.setItem(place(namespace, from), JSON.stringify(draft));
    } catch {
      forgetDraft(namespace, from); // It is too large to keep, and an older one must not come back in its place.
    }
  }, [namespace, from, draft]);
  return [draft, useCallback((changes) => setDraft((old) => ({ ...old, ...changes })), [])];
}

export interface Checked {
  /** Of an earlier state of the draft, unless `isCurrent`. */
  result?: Schemas["Validation"];
  isCurrent: boolean;
  error: Error | null;
}

export function useValidation(namespace: string, { content, basedOn }: Draft): Checked {
  const settled = useDebounced(content, 250);
  const body = { ...settled, based_on: basedOn };
  const query = useQuery({
    queryKey: ["validation", namespace, body],
    queryFn: ({ signal }) =>
      unwrap(
        api.POST("/api/v1/namespaces/{namespace}/validate", {
          params: { path: { namespace } },
          body,
          signal: withTimeout(signal),
        }),
      ),
    placeholderData: keepPreviousData,
    gcTime: 0,
    refetchInterval: ({ state }) => (state.error ? 3000 : 15_000), // Free quota changes.
  });
  const isCurrent = settled === content && query.data !== undefined && !query.isPlaceholderData;
  return { result: query.data, isCurrent, error: query.error ?? query.failureReason };
}
