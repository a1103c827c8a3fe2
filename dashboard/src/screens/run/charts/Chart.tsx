import { scaleLinear, scaleLog } from "d3-scale";
import { useMemo, useState, type KeyboardEvent, type PointerEvent } from "react";
import { formatDuration, plural } from "../../../shared/format";
import { formatMetric } from "../text";
import { useWidth } from "../useWidth";
import "./charts.css";
import { pointAt, type Curve, type Plot, type Point } from "./curves";

const HEIGHT = 240;
const MARGIN = { top: 20, right: 20, bottom: 40, left: 58 };
const MAX_DOTS = 30;
const TIME_TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 4 });
const formatTick = (value: number) =>
  Math.abs(value) >= 1e4 && Math.abs(value) < 1e12 ? compact.format(value) : formatMetric(value);
const formatSeconds = (seconds: number) =>
  seconds < 10 ? `${Number(seconds.toFixed(2))}s` : formatDuration(seconds).replace(/ 0\w$/, "");

function extent(values: number[]): [number, number] {
  const low = values.reduce((one, other) => Math.min(one, other), values[0] ?? 1);
  const high = values.reduce((one, other) => Math.max(one, other), low);
  const room = high - low > Math.abs(high) * 1e-9 ? 0 : Math.abs(high) / 10 || 1;
  return [low - room, high + room];
}

function layOut({ axis, curves }: Plot, width: number, logarithmic: boolean) {
  const points = curves.flatMap((curve) => curve.stretches.flat());
  const values = points.flatMap(({ y }) => (y === null ? [] : [y]));
  const isLog = logarithmic && values.length > 0 && values.every((value) => value > 0);
  const places = [...new Set(points.map((point) => point.x))].toSorted((one, other) => one - other);
  const x = scaleLinear(extent(places), [MARGIN.left, width - MARGIN.right]);
  const y = isLog
    ? scaleLog(extent(values), [HEIGHT - MARGIN.bottom, MARGIN.top])
    : scaleLinear(extent(values), [HEIGHT - MARGIN.bottom, MARGIN.top]).nice(4);
  const wanted = Math.max(Math.floor(width / 110), 2);
  const seconds = places.at(-1) ?? 0;
  const unit = TIME_TICKS.find((size) => size * wanted >= seconds) ?? Math.ceil(seconds / wanted / 86400) * 86400;
  const xTicks =
    axis === "time" && seconds > 5
      ? Array.from({ length: Math.floor(seconds / unit) + 1 }, (_, index) => index * unit)
      : x
          .ticks(wanted)
          .filter(
            (tick) =>
              (axis === "time" ? tick >= 0 : true) && (Number.isInteger(tick) || !places.every(Number.isInteger)),
          );
  const labelled = y.tickFormat(5);
  const yTicks = values.length ? y.ticks(4).filter((tick) => labelled(tick)) : [];
  const path = (stretch: Point[]) =>
    stretch
      .map(({ x: place, y: value }, index) =>
        value === null
          ? ""
          : `${stretch[index - 1]?.y == null ? "M" : "L"}${x(place).toFixed(1)},${y(value).toFixed(1)}l0,0`,
      )
      .join("");
  return { places, x, y, xTicks, yTicks, isLog, paths: curves.map((curve) => curve.stretches.map(path)) };
}

function describe(curve: Curve): string {
  const points = curve.stretches.flat();
  const restarts = curve.marks.length ? `, with ${plural(curve.marks.length, "restart")}` : "";
  return `from ${formatMetric(points[0]?.y ?? null)} to ${formatMetric(points.at(-1)?.y ?? null)}${restarts}`;
}

/** The pointer or the arrow keys move a cursor along it, and the caption reads the values there. */
export function Chart({ logarithmic = false, ...plot }: Plot & { logarithmic?: boolean }) {
  const { name, axis, curves } = plot;
  const [measure, width] = useWidth();
  const [cursor, setCursor] = useState<number>();
  const { places, x, y, xTicks, yTicks, isLog, paths } = useMemo(
    () => layOut({ name, axis, curves }, width, logarithmic),
    [name, axis, curves, width, logarithmic],
  );
  const several = curves[0]?.style !== undefined;
  const formatPlace = (place: number) => (axis === "time" ? formatSeconds(place) : `${axis} ${formatMetric(place)}`);
  const readings = curves.map((curve) => ({
    curve,
    point: cursor === undefined ? curve.stretches.at(-1)?.at(-1) : pointAt(curve, cursor),
    restart: curve.marks.findLast((mark) => mark.x === cursor),
  }));
  const index = cursor === undefined ? places.length - 1 : places.indexOf(cursor);

  const point = (event: PointerEvent) => {
    const place = x.invert(event.clientX - event.currentTarget.getBoundingClientRect().left);
    const mark = curves.flatMap(({ marks }) => marks).find((each) => Math.abs(x(each.x) - x(place)) < 5);
    const nearest = places.reduce(
      (best, each) => (Math.abs(each - place) < Math.abs(best - place) ? each : best),
      places[0] ?? 0,
    );
    setCursor(mark?.x ?? nearest);
  };
  const step = (event: KeyboardEvent) => {
    const page = Math.ceil(places.length / 10);
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageDown: -page, PageUp: page, Home: -Infinity, End: Infinity };
    if (!(event.key in moves)) return;
    event.preventDefault();
    setCursor(places[Math.min(Math.max(index + moves[event.key as keyof typeof moves], 0), places.length - 1)]);
  };
  const spoken = readings.map(({ curve, point: at }) => {
    const value = cursor === undefined ? describe(curve) : at ? formatMetric(at.y) : "no value";
    return `${several ? `${curve.label} ` : ""}${value}`;
  });

  return (
    <figure className="mf-chart" aria-label={name}>
      <figcaption>
        <strong>{name}</strong>
        {readings.map(({ curve, point: at }) => (
          <span key={curve.label} title={curve.label}>
            {several && <Swatch style={curve.style ?? 0} />}
            {at ? formatMetric(at.y) : "–"}
          </span>
        ))}
        <span className="mf-subtle">
          {cursor === undefined && several ? "latest" : `at ${formatPlace(cursor ?? readings[0]?.point?.x ?? 0)}`}
          {logarithmic && !isLog && " (linear: not all values are above 0)"}
        </span>
      </figcaption>
      <div
        ref={measure}
        // oxlint-disable-next-line jsx-a11y/prefer-tag-over-role
        role="slider"
        tabIndex={0}
        aria-label={`Chart of ${name}`}
        aria-valuemin={0}
        aria-valuemax={places.length - 1}
        aria-valuenow={index}
        aria-valuetext={`${cursor === undefined ? "" : `${formatPlace(cursor)}: `}${spoken.join("; ")}`}
        onKeyDown={step}
        onPointerMove={point}
        onPointerLeave={() => setCursor(undefined)}
        onBlur={() => setCursor(undefined)}
      >
        <svg width={width} height={HEIGHT} aria-hidden>
          {yTicks.map((tick) => (
            <g key={tick} transform={`translate(0,${y(tick)})`}>
              <line className="mf-grid-line" x1={MARGIN.left} x2={width - MARGIN.right} />
              <text x={MARGIN.left - 8} dy="0.35em" textAnchor="end">
                {formatTick(tick)}
              </text>
            </g>
          ))}
          {xTicks.map((tick) => (
            <text key={tick} x={x(tick)} y={HEIGHT - MARGIN.bottom + 18} textAnchor="middle">
              {axis === "time" ? formatSeconds(tick) : formatTick(tick)}
            </text>
          ))}
          <text x={(width + MARGIN.left - MARGIN.right) / 2} y={HEIGHT - 4} textAnchor="middle">
            {axis === "time" ? "time since the first value" : axis}
          </text>
          {curves.map((curve, number) => (
            <g key={curve.label} className={`mf-style-${curve.style ?? 0}`}>
              {curve.marks.map((mark, order) => (
                <g
                  key={order}
                  className={several ? "mf-restart" : "mf-restart mf-alone"}
                  transform={`translate(${x(mark.x)})`}
                >
                  <line y1={MARGIN.top - 4} y2={HEIGHT - MARGIN.bottom} />
                  <text y={MARGIN.top - 8} textAnchor="middle">
                    {several || curve.marks.length > 1 ? "↻" : "restart"}
                  </text>
                </g>
              ))}
              {paths[number]?.map((path, order) => (
                <path key={order} className="mf-curve" d={path} />
              ))}
              {curve.stretches
                .flat()
                .map((each, order, all) =>
                  each.y === null ? (
                    (all.length <= MAX_DOTS || all[order - 1]?.y !== null || order === all.length - 1) && (
                      <path
                        key={order}
                        className="mf-not-finite"
                        d={`M${x(each.x) - 4},${MARGIN.top - 4}l8,8m0,-8l-8,8`}
                      />
                    )
                  ) : all.length <= MAX_DOTS ? (
                    <circle key={order} cx={x(each.x)} cy={y(each.y)} r={2.5} />
                  ) : null,
                )}
            </g>
          ))}
          {cursor !== undefined && (
            <g>
              <line className="mf-cursor" x1={x(cursor)} x2={x(cursor)} y1={MARGIN.top} y2={HEIGHT - MARGIN.bottom} />
              {readings.map(
                ({ curve, point: at }) =>
                  at?.y != null && (
                    <circle
                      key={curve.label}
                      className={`mf-style-${curve.style ?? 0}`}
                      cx={x(at.x)}
                      cy={y(at.y)}
                      r={4.5}
                    />
                  ),
              )}
            </g>
          )}
        </svg>
        {readings.map(
          ({ curve, restart }) =>
            restart && (
              <p key={curve.label} className="mf-chart-note">
                Restarted here{restart.reason && `: ${restart.reason}`}
              </p>
            ),
        )}
      </div>
    </figure>
  );
}

/** A run's line: its dashes tell it apart without its colour. */
export function Swatch({ style }: { style: number }) {
  return (
    <svg className={`mf-line-swatch mf-style-${style}`} width={26} height={10} aria-hidden>
      <path className="mf-curve" d="M1,5H25" />
    </svg>
  );
}
