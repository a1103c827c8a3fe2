import { isData, type Data } from "./shape";

/** An edited clone, without what its original's launch line said of the fields that have changed. */
export function withCurrentLaunchLine(before: Data, after: Data): Data {
  const translation = after.translated_from;
  if (!isData(translation)) return after;
  const changed = (...fields: string[]) =>
    fields.some((field) => JSON.stringify(before[field]) !== JSON.stringify(after[field]));
  const counts = changed("workers", "slots_per_worker", "resources") ? { counts: {} } : {};
  // The line may hold a variable's old value, which would be filled in again.
  const line = changed("command", "env") ? { line: `${String(translation.launcher)} (edited)` } : {};
  return { ...after, translated_from: { ...translation, ...counts, ...line } };
}
