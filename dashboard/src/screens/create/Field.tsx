import { Button, Checkbox, FormGroup, TextInput } from "@patternfly/react-core";
import { MinusCircleIcon, PlusCircleIcon } from "@patternfly/react-icons";
import { useRef, useState, type ClipboardEvent, type ReactNode } from "react";
import { AS_TYPED, Control } from "./Control";
import { Fold } from "./Fold";
import { fieldId, useMessages, type FieldProps } from "./form";
import { Help } from "./Help";
import { labelOf } from "./layout";
import { fieldsOf, fits, isData, isEmpty, withField, type Section, type Shape } from "./shape";

/** The controls for any part of the job's schema. */
export function Field(props: FieldProps) {
  const { shape, value } = props;
  const [fitting] = useState(fits(shape, value));
  if (fitting && shape.kind === "section") return <SectionField {...props} shape={shape} />;
  if (fitting && shape.kind === "list") return <ListField {...props} shape={shape} />;
  if (fitting && shape.kind === "map") return <MapField {...props} shape={shape} />;
  return <Control {...props} />;
}

/** A field that may be inside a section, such as `resources.gpus`. The other props are those of the whole job. */
export function FieldAt({ at, path, shape, value, onChange }: Omit<FieldProps, "label"> & { at: string }): ReactNode {
  const [name = "", ...rest] = at.split(".");
  const inner = shape.kind === "section" && shape.fields[name];
  if (!inner) return null;
  const data = fieldsOf(shape, value);
  const props = {
    path: path ? `${path}.${name}` : name,
    shape: inner,
    value: data[name],
    onChange: (next: unknown) => onChange(withField(data, name, next)),
  };
  return rest.length ? <FieldAt {...props} at={rest.join(".")} /> : <Field {...props} label={labelOf(props.path)} />;
}

function SectionField({ path, label, shape, value, onChange }: FieldProps<Section>) {
  const messages = useMessages(path).filter(({ field }) => field === path);
  const data = fieldsOf(shape, value);
  const names = Object.keys(shape.fields);
  const change = (next: unknown) => onChange(next ?? (shape.switchable || undefined));
  const fields = (some: string[]) =>
    some.map((name) => <FieldAt key={name} at={name} {...{ path, shape, value }} onChange={change} />);
  const help = <Help path={path} description={shape.description} messages={messages} />;

  if (shape.switchable) {
    const on = value != null && String(value) !== "false";
    return (
      <>
        <Checkbox
          id={fieldId(path)}
          label={`Use ${label}`}
          body={help}
          isChecked={on}
          onChange={(_event, next) => onChange(next || undefined)}
        />
        {on && fields(names)}
      </>
    );
  }
  const [lead, ...others] = names;
  const leadShape = shape.lead && shape.fields[shape.lead];
  if (lead && leadShape) {
    const description = [shape.description, leadShape.description].join(" ");
    // The digest of an upload would go on choosing the old code.
    const unpinned = (String(data[lead]).startsWith("upload://") && withField(data, "digest", undefined)) || data;
    return (
      <div>
        <Control
          path={`${path}.${lead}`}
          label={label}
          shape={{ ...leadShape, description }}
          value={data[lead]}
          onChange={(next) => change(withField(unpinned, lead, next))}
        />
        {messages.length > 0 && <Help path={path} messages={messages} />}
        <Fold
          title={`${label} options`}
          paths={others.map((name) => `${path}.${name}`)}
          filled={others.filter((name) => !isEmpty(data[name])).length}
        >
          {fields(others)}
        </Fold>
      </div>
    );
  }
  return (
    <FormGroup role="group" label={label} fieldId={fieldId(path)}>
      {help}
      <div className="mf-fields mf-nested">{fields(names)}</div>
    </FormGroup>
  );
}

/** Rows with lasting identities, since their controls have state. */
function useRows<T>(initial: T[], onChange: (rows: T[]) => void) {
  const [rows, setRows] = useState(initial.map((row, id) => ({ id, row })));
  const nextId = useRef(initial.length);
  /** Puts these in place of the row at `index`, which may be one past the last. */
  const replace = (index: number, ...added: T[]) => {
    const fresh = added.map((row, at) => ({ id: (at ? undefined : rows[index]?.id) ?? nextId.current++, row }));
    const next = rows.toSpliced(index, 1, ...fresh);
    setRows(next);
    onChange(next.map(({ row }) => row));
  };
  return [rows, replace] as const;
}

interface RowsProps extends Pick<FieldProps, "path" | "label"> {
  help: ReactNode;
  rows: { id: number; name: string; content: ReactNode }[];
  onAdd: () => void;
  onRemove: (index: number) => void;
}

function Rows({ path, label, help, rows, onAdd, onRemove }: RowsProps) {
  const list = useRef<HTMLDivElement>(null);
  const add = useRef<HTMLButtonElement>(null);
  const added = () => {
    onAdd();
    requestAnimationFrame(() => list.current?.lastElementChild?.querySelector("input")?.focus());
  };
  const removed = (index: number) => {
    onRemove(index);
    add.current?.focus();
  };
  return (
    <FormGroup role="group" label={label} fieldId={fieldId(path)}>
      <div ref={list}>
        {rows.map(({ id, name, content }, index) => (
          <div key={id} className="mf-row">
            {content}
            <Button
              variant="plain"
              aria-label={`Remove ${name}`}
              icon={<MinusCircleIcon />}
              onClick={() => removed(index)}
            />
          </div>
        ))}
      </div>
      <Button
        ref={add}
        variant="link"
        isInline
        icon={<PlusCircleIcon />}
        aria-label={`Add to ${label}`}
        onClick={added}
      >
        Add
      </Button>
      {help}
    </FormGroup>
  );
}

function ListField({ path, label, shape, value, onChange }: FieldProps<{ kind: "list"; item: Shape }>) {
  const [rows, replace] = useRows<unknown>(Array.isArray(value) ? value : [], onChange);
  const messages = useMessages(path).filter(({ field }) => field === path);
  return (
    <Rows
      {...{ path, label }}
      help={<Help path={path} description={shape.description} messages={messages} />}
      rows={rows.map(({ id, row }, index) => {
        const name = `${label.replace(/s$/, "")} ${index + 1}`;
        const content = (
          <Field
            path={`${path}[${index}]`}
            label={name}
            shape={shape.item}
            value={row}
            onChange={(next) => replace(index, next ?? {})}
          />
        );
        return { id, name, content };
      })}
      onAdd={() => replace(rows.length, {})}
      onRemove={replace}
    />
  );
}

type Pair = [string, unknown];

function MapField({ path, label, shape, value, onChange }: FieldProps<{ kind: "map"; item: Shape }>) {
  const filled = (pairs: Pair[]) => pairs.filter(([key, inner]) => key || !isEmpty(inner));
  const [rows, replace] = useRows<Pair>(isData(value) ? Object.entries(value) : [], (pairs) =>
    onChange(Object.fromEntries(filled(pairs))),
  );
  const plain = shape.item.kind === "text";
  const keys = rows.map(({ row }) => row[0]);
  const problems = useMessages(path);
  const messages = [
    ...problems.filter(
      ({ field }) => plain || !keys.some((key) => field === `${path}.${key}` || field.startsWith(`${path}.${key}.`)),
    ),
    ...[...new Set(keys.filter((key, index) => key && keys.indexOf(key) < index))].map((key) => ({
      field: `${path}.${key}`,
      level: "warning" as const,
      message: "This is given twice. The last one is used.",
    })),
  ];
  const hidden = rows.some(({ row }) => row[1] === "<hidden>") ? " <hidden> keeps the earlier run's value." : "";
  const paste = (index: number, event: ClipboardEvent) => {
    const pairs = pastedPairs(event.clipboardData.getData("text"));
    if (!plain || !pairs) return;
    event.preventDefault();
    replace(index, ...pairs);
  };
  const helpId = `${fieldId(path)}-help`;
  return (
    <Rows
      {...{ path, label }}
      help={<Help id={helpId} path={path} description={`${shape.description ?? ""}${hidden}`} messages={messages} />}
      rows={rows.map(({ id, row: [key, inner] }, index) => {
        const name = `${label} ${index + 1}`;
        const validated = plain && problems.some(({ field }) => field === `${path}.${key}`) ? "error" : undefined;
        const content = (
          <div className={plain ? "mf-pair" : "mf-fields mf-nested"}>
            <TextInput
              {...AS_TYPED}
              aria-label={`${name}: name`}
              aria-describedby={helpId}
              placeholder="Name"
              validated={validated}
              value={key}
              onPaste={(event) => paste(index, event)}
              onChange={(_event, next) => replace(index, [next, inner])}
            />
            {plain ? (
              <TextInput
                {...AS_TYPED}
                aria-label={`${name}: value`}
                placeholder="Value"
                value={String(inner ?? "")}
                onChange={(_event, next) => replace(index, [key, next])}
              />
            ) : (
              <Field
                path={`${path}.${key}`}
                label={key || "Source"}
                shape={{ ...shape.item, description: "" }}
                value={inner}
                onChange={(next) => replace(index, [key, next ?? {}])}
              />
            )}
          </div>
        );
        return { id, name: key || name, content };
      })}
      onAdd={() => replace(rows.length, ["", plain ? "" : {}])}
      onRemove={replace}
    />
  );
}

/** Lines of NAME=VALUE, as in a .env file. */
function pastedPairs(text: string): Pair[] | undefined {
  const lines = text
    .split(/\r?\n/)
    .map((line) => line.trim())
    .filter((line) => line && !line.startsWith("#"));
  const found = lines.map((line) => /^(?:export\s+)?([^\s=]+)=(?:"(.*)"|'(.*)'|(.*))$/.exec(line));
  if (!found.length || !found.every((match) => match !== null)) return undefined;
  return found.map(([, key = "", double, single, bare]) => [key, double ?? single ?? bare]);
}
