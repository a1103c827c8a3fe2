import { memo, useState } from "react";
import type { Line } from "./lines";
import "./logs.css";
import { pieces } from "./terminal";

const MAX_SHOWN = 2000;

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const SIGNS = { info: "", warning: "!", error: "✕" };

interface RowProps {
  line: Line;
  search?: RegExp | null;
  withTime?: boolean;
  withAttempt?: boolean;
  isCurrent?: boolean;
}

export const LogRow = memo(function LogRow({ line, search = null, withTime, withAttempt, isCurrent }: RowProps) {
  const [whole, setWhole] = useState(false);
  const cut = !whole && !(isCurrent && search) && line.plain.length > MAX_SHOWN;
  const parts = pieces(cut ? line.plain.slice(0, MAX_SHOWN) : line.text, search);
  const printed = new Date(line.time * 1000);
  return (
    <div className={`mf-line mf-level-${line.severity}`} aria-current={isCurrent || undefined}>
      {withTime && (
        <time dateTime={printed.toISOString()} title={printed.toString()}>
          {clock.format(printed)}
        </time>
      )}
      {withAttempt && (
        <span className="mf-attempt" title={`Attempt ${line.attempt}`}>
          #{line.attempt}
        </span>
      )}
      <span className="mf-rank">{line.rank === null ? "launcher" : `rank ${line.rank}`}</span>
      <span className="mf-sign" data-sign={SIGNS[line.severity]}>
        {line.severity !== "info" && <span className="pf-v6-screen-reader">{line.severity}: </span>}
      </span>
      <span className={line.rank === null && line.text.startsWith("[mpiflow] ") ? "mf-text mf-own" : "mf-text"}>
        {parts.map(({ text, colour, bold, marked }, index) => {
          const Tag = marked ? "mark" : bold ? "b" : "span";
          return (
            <Tag key={index} className={colour && !marked ? `mf-ansi-${colour}` : undefined}>
              {text}
            </Tag>
          );
        })}
        {cut && (
          <button type="button" onClick={() => setWhole(true)}>
            Show {(line.plain.length - MAX_SHOWN).toLocaleString()} more characters
          </button>
        )}
      </span>
    </div>
  );
});
