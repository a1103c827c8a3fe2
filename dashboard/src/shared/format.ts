/** The two largest units, as in "45s", "3m 20s" or "2d 4h". */
export function formatDuration(seconds: number): string {
  const whole = Math.max(Math.floor(seconds), 0);
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor(whole / 3600) % 24}h`;
}

export function formatAgo(time: string, now: number): string {
  const seconds = (now - Date.parse(time)) / 1000;
  return seconds < 60 ? "just now" : `${formatDuration(seconds).split(" ")[0]} ago`;
}

const dateTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const formatTime = (time: string | number) => dateTime.format(new Date(time));

export const formatGpuHours = (hours: number) =>
  hours > 0 && hours < 0.01 ? "<0.01" : hours.toLocaleString(undefined, { maximumFractionDigits: hours < 10 ? 2 : 0 });

export const plural = (count: number, noun: string) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
