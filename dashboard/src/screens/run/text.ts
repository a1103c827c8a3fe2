/** How a run's values are written. */

export const sentence = (text: string) => `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;

export function formatMetric(value: number | null): string {
  if (value === null) return "not finite";
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(3).replace(/\.?0+e/, "e");
  return value.toLocaleString(
    undefined,
    size >= 10_000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 5 },
  );
}

export const formatShare = (share: number) => share.toLocaleString(undefined, { style: "percent" });

export function formatSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Sorted numbers as in "0-3, 7". */
export function ranges(numbers: number[]): string {
  const starts = numbers.filter((number, index) => numbers[index - 1] !== number - 1);
  const ends = numbers.filter((number, index) => numbers[index + 1] !== number + 1);
  return starts.map((start, index) => (start === ends[index] ? start : `${start}-${ends[index]}`)).join(", ");
}

const ON_THE_PAGE: [RegExp, string][] = [
  [/`mpiflow retry [^`]*`/g, "Retry"],
  [/`mpiflow cancel`/g, "Cancel run"],
  [/`mpiflow logs [^`]*`/g, "the log"],
];

/** Advice that was written for a shell, with the page's own button or tab in place of a command. */
export const forThePage = (advice: string) =>
  ON_THE_PAGE.reduce((text, [command, words]) => text.replace(command, words), advice);
