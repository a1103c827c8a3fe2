import { useVirtualizer } from "@tanstack/react-virtual";
import { useCallback, useEffect, useEffectEvent, useRef, type KeyboardEvent } from "react";
import type { Filter } from "./filters";
import type { Line } from "./lines";
import { LogRow } from "./LogRow";

const ROW_HEIGHT = 20;

interface ListProps {
  lines: Line[];
  search: RegExp | null;
  withAttempt: boolean;
  /** The line to scroll to and mark. */
  current?: Line;
  /** When it changes, the current line is brought back into view. */
  filter: Filter;
  following: boolean;
  onFollowing: (following: boolean) => void;
}

/** Draws only the lines in view. Scrolling away from the end stops following, and scrolling back to it resumes. */
export function LogList({ lines, search, withAttempt, current, filter, following, onFollowing }: ListProps) {
  const box = useRef<HTMLDivElement>(null);
  const lastTop = useRef(0);
  // oxlint-disable-next-line react/incompatible-library
  const list = useVirtualizer({
    count: lines.length,
    getScrollElement: () => box.current,
    getItemKey: useCallback((index: number) => lines[index]?.number ?? -1, [lines]),
    estimateSize: () => ROW_HEIGHT,
    overscan: 15,
    anchorTo: "end",
    scrollEndThreshold: -1,
    useFlushSync: false,
  });
  const height = list.getTotalSize();

  useEffect(() => {
    if (following && box.current) box.current.scrollTop = box.current.scrollHeight;
    lastTop.current = box.current?.scrollTop ?? 0;
  }, [following, lines, height, list.scrollRect?.height]);

  const show = useEffectEvent((line: Line) => list.scrollToIndex(lines.indexOf(line), { align: "center" }));
  useEffect(() => {
    if (current) show(current);
  }, [current, filter]);

  const noteScroll = ({ scrollTop, scrollHeight, clientHeight }: HTMLElement) => {
    const atEnd = scrollHeight - scrollTop - clientHeight < 2;
    if (following && !atEnd && scrollTop < lastTop.current) onFollowing(false);
    if (!following && !current && atEnd && scrollTop > lastTop.current) onFollowing(true);
    lastTop.current = scrollTop;
  };
  /** The browser would scroll there smoothly, and lose its way as rows are measured. */
  const jump = (event: KeyboardEvent) => {
    if (event.key !== "Home" && event.key !== "End") return;
    event.preventDefault();
    onFollowing(event.key === "End");
    if (event.key === "Home") list.scrollToIndex(0);
  };

  const items = list.getVirtualItems();
  return (
    // oxlint-disable-next-line jsx-a11y/no-noninteractive-element-interactions
    <div
      ref={box}
      className="mf-log mf-scrolling"
      role="log"
      aria-live="off"
      aria-label="Log"
      // oxlint-disable-next-line jsx-a11y/no-noninteractive-tabindex
      tabIndex={0}
      onScroll={(event) => noteScroll(event.currentTarget)}
      onKeyDown={jump}
    >
      <div style={{ height }}>
        <div style={{ transform: `translateY(${items[0]?.start ?? 0}px)` }}>
          {items.map(({ key, index }) => {
            const line = lines[index];
            return (
              <div key={key} data-index={index} ref={list.measureElement}>
                {line && (
                  <LogRow line={line} search={search} withTime withAttempt={withAttempt} isCurrent={line === current} />
                )}
              </div>
            );
          })}
        </div>
      </div>
    </div>
  );
}
