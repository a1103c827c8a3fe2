import { useQuery } from "@tanstack/react-query";
import { api, unwrap, withTimeout } from "../../../api/client";
import { poll } from "../../../api/queries";
import { RUN } from "../queries";
import type { TabProps } from "../types";
import { LineReader, type Line } from "./lines";

const MAX_LINES = 250_000;
const MAX_CHARACTERS = 64_000_000;
const PAGE_LINES = 10_000;

export interface Log {
  /** The newest, if there are too many to hold. */
  lines: Line[];
  characters: number;
  cursor: string;
  /** The server has more lines already. */
  more: boolean;
  /** It has been read to its end at least once. */
  caughtUp: boolean;
  /** The attempt with which the run had ended, once every line has been read. */
  endedWith?: number;
  reader: LineReader;
}

interface Wanted {
  attempt?: number;
  rank?: number;
  /** Start at that many lines from the end, and hold no more. */
  tail?: number;
}

/** Reads a log a page at a time, and then follows it. After a lost connection it goes on from its cursor. */
export function useLog({ namespace, run }: TabProps, { tail, ...filter }: Wanted, enabled = true) {
  return useQuery<Log>({
    queryKey: ["log", namespace, run.run, run.created, filter, tail],
    queryFn: async ({ client, queryKey, signal }) => {
      const before = client.getQueryData<Log>(queryKey);
      const from = before ? { cursor: before.cursor } : { tail };
      const params = { path: { namespace, run: run.run }, query: { ...filter, ...from, limit: PAGE_LINES } };
      const page = await unwrap(api.GET(`${RUN}/logs`, { params, signal: withTimeout(signal, 60) }));
      signal.throwIfAborted();
      const reader = before?.reader ?? new LineReader(page.skipped);
      const held = append(before ?? { lines: [], characters: 0 }, page.lines.map(reader.read), tail ?? MAX_LINES);
      const endedWith = page.ended && !page.more && run.ended ? run.attempt : undefined;
      return {
        ...held,
        cursor: page.cursor,
        more: page.more,
        caughtUp: before?.caughtUp || !page.more,
        endedWith,
        reader,
      };
    },
    refetchIntervalInBackground: tail !== undefined, // The overview judges silence by it.
    refetchInterval: (query) => {
      const log = query.state.data;
      return log?.endedWith === run.attempt ? false : poll(log?.more && !query.state.error ? 1 : 1000)(query);
    },
    structuralSharing: false,
    gcTime: 60_000,
    enabled,
  });
}

function append({ lines, characters }: Pick<Log, "lines" | "characters">, added: Line[], limit: number) {
  if (!added.length) return { lines, characters };
  const all = lines.concat(added);
  let size = added.reduce((sum, line) => sum + line.text.length, characters);
  let first = 0;
  while (all.length - first > limit || size > MAX_CHARACTERS) size -= all[first++]?.text.length ?? size;
  return { lines: first ? all.slice(first) : all, characters: size };
}
