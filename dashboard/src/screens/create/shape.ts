/** Reduces the job's JSON Schema, which allows several spellings of a field, to the one that a form edits. */

export interface JsonSchema {
  $defs?: Record<string, JsonSchema>;
  $ref?: string;
  anyOf?: JsonSchema[];
  type?: string | string[];
  description?: string;
  default?: unknown;
  enum?: string[];
  items?: JsonSchema;
  properties?: Record<string, JsonSchema>;
  additionalProperties?: JsonSchema | boolean;
}

export interface Section {
  kind: "section";
  fields: Record<string, Shape>;
  /** The field that a plain string stands for, as `dataset: URI` does for `dataset.uri`. */
  lead?: string;
  /** `true` turns it on with its defaults. */
  switchable: boolean;
}

export type Shape = { description?: string; default?: unknown } & (
  | Section
  | { kind: "list"; item: Shape }
  | { kind: "map"; item: Shape }
  | { kind: "choice"; choices: string[] }
  | { kind: "text"; integer: boolean }
  | { kind: "boolean" | "words" | "lines" | "packages" | "yaml" }
);

const WORDS = ["command", "mpirun_flags"];

export function shapeOf(field: JsonSchema, root = field, name = ""): Shape {
  const first = field.properties ? field : (field.anyOf?.[0] ?? field);
  const node = first.$ref ? (root.$defs?.[first.$ref.split("/").at(-1) ?? ""] ?? {}) : first;
  const notes = { description: field.description ?? node.description, default: field.default };
  const types = [node.type ?? []].flat();
  if (node.properties) {
    // A name with a capital is only Kubernetes' spelling of another field.
    const names = Object.entries(node.properties).filter(([key]) => !/[A-Z]/.test(key));
    const fields = Object.fromEntries(names.map(([key, inner]) => [key, shapeOf(inner, root, key)]));
    const lead = types.includes("string") ? names[0]?.[0] : undefined;
    return { ...notes, kind: "section", fields, lead, switchable: types.includes("boolean") };
  }
  if (node.items) {
    const item = shapeOf(node.items, root);
    if (item.kind === "section") return { ...notes, kind: "list", item };
    if (name === "requirements") return { ...notes, kind: "packages" };
    return { ...notes, kind: WORDS.includes(name) ? "words" : "lines" };
  }
  if (typeof node.additionalProperties === "object") {
    const item = shapeOf(node.additionalProperties, root);
    if (item.kind !== "yaml") return { ...notes, kind: "map", item };
  }
  if (node.enum) return { ...notes, kind: "choice", choices: node.enum };
  if (node.type === "boolean") return { ...notes, kind: "boolean" };
  if (!types.length || node.type === "object") return { ...notes, kind: "yaml" };
  return { ...notes, kind: "text", integer: types.includes("integer") };
}

export const shapeAt = (shape: Shape | undefined, path: string) =>
  path.split(".").reduce((outer, name) => (outer?.kind === "section" ? outer.fields[name] : undefined), shape);

export type Data = Record<string, unknown>;

export const isData = (value: unknown): value is Data =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const isEmpty = (value: unknown) =>
  value == null || value === "" || (typeof value === "object" && !Object.keys(value).length);

/** A section's fields, also if it was written in its short form. */
export function fieldsOf(shape: Section, value: unknown): Data {
  if (isData(value)) return value;
  if (shape.switchable && /^(true|false)$/.test(String(value))) return {};
  return typeof value === "string" && shape.lead ? { [shape.lead]: value } : {};
}

/** A field that is left empty is left out. */
export function withField(data: Data, name: string, value: unknown): Data | undefined {
  const next = { ...data, [name]: value };
  if (isEmpty(value)) delete next[name];
  return isEmpty(next) ? undefined : next;
}

/** Whether a shape's own control can show a value. A pasted job may have anything anywhere. */
export function fits(shape: Shape, value: unknown): boolean {
  const plain = (inner: unknown) => typeof inner !== "object" || inner === null;
  if (value == null) return true;
  switch (shape.kind) {
    case "section":
      return (
        isData(value) || (typeof value === "string" && !!shape.lead) || (typeof value === "boolean" && shape.switchable)
      );
    case "list":
      return Array.isArray(value);
    case "map":
      return isData(value) && Object.values(value).every((inner) => fits(shape.item, inner));
    case "words":
    case "lines":
    case "packages":
      return [value].flat().every(plain);
    case "choice":
      return shape.choices.includes(String(value));
    case "boolean":
      return typeof value === "boolean";
    default:
      return plain(value);
  }
}
