import { Alert, Button, Checkbox, SearchInput, Spinner, Switch, TextInput } from "@patternfly/react-core";
import { SearchIcon, TerminalIcon } from "@patternfly/react-icons";
import { useDeferredValue, useId, useMemo, useState } from "react";
import { Choice } from "../../../shared/Choice";
import { plural } from "../../../shared/format";
import { Empty, Loaded, Loading } from "../../../shared/states";
import { useSettings } from "../parts";
import { useRanks } from "../queries";
import { sentence } from "../text";
import { worldSize, type TabProps } from "../types";
import { Export } from "./Export";
import { indexOf, matching, onlyRank, parseRanks, searchPattern } from "./filters";
import type { Line } from "./lines";
import { LogList } from "./LogList";
import { useLog } from "./useLog";

const NO_LINES: Line[] = [];
const FIRST_SHOWN = 500;
const SEVERITIES = [
  { value: "", label: "All" },
  { value: "warning", label: "Warnings and errors" },
  { value: "error", label: "Errors" },
];

/** The address holds `rank`, `attempt`, `severity`, `q`, `only`, `bars`, and `at`: a time, or `failure`. */
export function LogsTab(props: TabProps) {
  const { run } = props;
  const id = useId();
  const [setting, change] = useSettings();
  const [rankText, severity, at] = [setting("rank"), setting("severity"), setting("at")];
  const size = worldSize(run);
  const parsed = useMemo(() => parseRanks(rankText, size), [rankText, size]);
  const ranks = typeof parsed === "string" ? null : parsed;
  const attempts = Array.from({ length: run.attempt }, (_, index) => index + 1);
  const attempt = attempts.find((number) => String(number) === setting("attempt")) ?? null;
  const text = useDeferredValue(setting("q"));
  const search = useMemo(() => searchPattern(text), [text]);
  const containing = setting("only") ? search : null;
  const foldBars = !setting("bars") && !search;

  // The end shows first, while the rest is read. A line has the same number in both, so the list keeps its place.
  const [onlyEnd, setOnlyEnd] = useState(true);
  const end = useLog(props, { tail: FIRST_SHOWN }, onlyEnd);
  const everything = useLog(props, {}, end.isFetched);
  if (onlyEnd && (everything.data?.caughtUp || everything.error)) setOnlyEnd(false);
  // Of a log that is too long to hold, the server picks one attempt's or rank's lines, which reach further back.
  const narrowing = { attempt: attempt ?? undefined, rank: onlyRank(ranks) };
  const narrowed = Boolean(everything.data?.lines[0]?.number) && (narrowing.attempt ?? narrowing.rank) !== undefined;
  const part = useLog(props, narrowing, narrowed);
  const query = narrowed ? part : onlyEnd ? end : everything;
  const lines = query.data?.lines ?? NO_LINES;
  const reading = query === end || (query.data?.more ?? true);
  const leftOut = lines[0]?.number ?? 0;

  const filter = useMemo(
    () => ({ ranks, attempt, severity, containing, foldBars }),
    [ranks, attempt, severity, containing, foldBars],
  );
  const shown = useMemo(() => matching(lines, filter), [lines, filter]);
  const matches = useMemo(
    () => (search ? shown.filter(({ plain }) => plain.search(search) >= 0) : []),
    [shown, search],
  );

  const failure = useRanks(props, at === "failure");
  const linked = at === "failure" ? failure.data && (failure.data.failing_line ?? Infinity) : Number(at) || undefined;
  const target = useMemo(
    () => (linked === undefined || reading ? undefined : shown[indexOf(shown, linked)]),
    [shown, linked, reading],
  );
  const [picked, setPicked] = useState<number>();
  const [follow, setFollow] = useState(!at && !text);
  const match = Math.max(
    matches.findIndex(({ number }) => number >= (picked ?? 0)),
    0,
  );
  const current = follow ? undefined : (matches[match] ?? target);

  const setFollowing = (on: boolean) => {
    setFollow(on);
    if (on && at) change({ at: "" });
  };
  const find = (q: string) => {
    change(q ? { q, at: "" } : { q, only: "" });
    setPicked(undefined);
    if (q) setFollow(false);
  };
  const stepBy = (step: number) => {
    setFollow(false);
    setPicked(matches.at((match + step) % matches.length)?.number);
  };

  return (
    <>
      <div className="mf-bar">
        <SearchInput
          className="mf-finder"
          aria-label="Search the log"
          placeholder="Search"
          value={setting("q")}
          onChange={(_event, q) => find(q)}
          onClear={() => find("")}
          onKeyDown={(event) => {
            if (event.key === "Enter" && event.target instanceof HTMLInputElement) stepBy(event.shiftKey ? -1 : 1);
          }}
          resultsCount={`${matches.length ? (match + 1).toLocaleString() : 0} / ${matches.length.toLocaleString()}`}
          onNextClick={() => stepBy(1)}
          onPreviousClick={() => stepBy(-1)}
          nextNavigationButtonAriaLabel="Next match"
          previousNavigationButtonAriaLabel="Previous match"
        />
        <TextInput
          className="mf-ranks"
          aria-label="Ranks"
          placeholder="Ranks: 0-3, 7"
          value={rankText}
          onChange={(_event, rank) => change({ rank })}
          validated={typeof parsed === "string" ? "error" : "default"}
          aria-describedby={`${id}-status`}
        />
        {run.attempt > 1 && (
          <Choice
            label="Attempt"
            value={String(attempt ?? "")}
            options={[{ value: "", label: "All" }, ...attempts.map((number) => ({ value: String(number) }))]}
            onChange={(number) => change({ attempt: number })}
          />
        )}
        <Choice
          label="Severity"
          value={severity}
          options={SEVERITIES}
          onChange={(least) => change({ severity: least })}
          atEnd
        />
      </div>
      <div className="mf-bar">
        {!run.ended && <Switch label="Follow" isChecked={follow} onChange={(_event, on) => setFollowing(on)} />}
        {search ? (
          <Checkbox
            id={`${id}-only`}
            label="Only matching lines"
            isChecked={Boolean(containing)}
            onChange={(_event, on) => change({ only: on ? "1" : "" })}
          />
        ) : (
          <Checkbox
            id={`${id}-bars`}
            label="Fold progress bars"
            isChecked={foldBars}
            onChange={(_event, on) => change({ bars: on ? "" : "all" })}
          />
        )}
        {run.phase === "Failed" && at !== "failure" && (
          <Button
            variant="link"
            isInline
            onClick={() => {
              setFollow(false);
              change({ at: "failure", q: "", only: "", rank: "", attempt: "", severity: "" });
            }}
          >
            Go to the failure
          </Button>
        )}
        <span className="mf-subtle mf-end" id={`${id}-status`}>
          {typeof parsed === "string" && <strong role="alert">{parsed} </strong>}
          {query.data && reading && <Spinner size="sm" aria-label="Reading the log" />}{" "}
          {shown.length < lines.length && `${shown.length.toLocaleString()} of `}
          {query === end && leftOut > 0 && "the last "}
          {plural(lines.length, "line")}
        </span>
        <Export {...props} shown={shown} />
      </div>
      {query !== end && leftOut > 0 && (
        <Alert
          variant="info"
          isInline
          isPlain
          component="p"
          title={`The first ${plural(leftOut, "line")} are not shown or searched. Choose one rank or attempt, or export the whole log.`}
        />
      )}
      <Loaded query={query} what="the log">
        {() =>
          shown.length ? (
            <LogList
              key={String(narrowed && [narrowing.attempt, narrowing.rank])}
              lines={shown}
              search={search}
              withAttempt={run.attempt > 1}
              current={current}
              filter={filter}
              following={follow}
              onFollowing={setFollowing}
            />
          ) : reading ? (
            <Loading what="the log" />
          ) : lines.length || narrowed ? (
            <Empty
              title="No line matches"
              icon={SearchIcon}
              actions={
                <Button variant="link" onClick={() => change({ only: "", rank: "", attempt: "", severity: "" })}>
                  Clear the filters
                </Button>
              }
            />
          ) : (
            <Empty title={run.ended ? "Nothing was printed" : "Nothing has been printed yet"} icon={TerminalIcon}>
              {run.diagnosis ? sentence(run.diagnosis.summary) : run.detail}
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
