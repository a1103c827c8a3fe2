import { Checkbox, FormGroup, FormSelect, FormSelectOption, TextArea, TextInput } from "@patternfly/react-core";
import { useContext, useState } from "react";
import { parse, stringify } from "yaml";
import { fieldId, FormContext, useMessages, type FieldProps } from "./form";
import { Help } from "./Help";
import { fits, isEmpty } from "./shape";

const REQUIRED = ["name", "command"];
export const AS_TYPED = { spellCheck: false, autoCapitalize: "off", autoComplete: "off" } as const;

/** A field with one control. A value that does not fit its shape is edited as YAML. */
export function Control({ path, label, shape, value, onChange }: FieldProps) {
  const { strict, suggestions } = useContext(FormContext);
  const [visited, setVisited] = useState(false);
  // Decided once, so that the control does not change while the user types.
  const [kind] = useState(fits(shape, value) ? shape.kind : "yaml");
  const messages = useMessages(path).filter(({ level }) => level !== "error" || strict || visited || !isEmpty(value));
  const id = fieldId(path);
  const help = <Help id={`${id}-help`} path={path} description={shape.description} messages={messages} />;
  if (kind === "boolean") {
    const checked = Boolean(value ?? shape.default);
    return (
      <Checkbox
        id={id}
        label={label}
        body={help}
        aria-describedby={`${id}-help`}
        isChecked={checked}
        onChange={(_event, on) => onChange(on === shape.default ? undefined : on)}
      />
    );
  }

  const common = {
    id,
    isRequired: REQUIRED.includes(path),
    validated: messages.some(({ level }) => level === "error") ? ("error" as const) : undefined,
    "aria-describedby": `${id}-help`,
    onBlur: () => setVisited(true),
  };
  const offered = suggestions[path] ?? [];
  let control;
  if (kind === "choice" && shape.kind === "choice") {
    control = (
      <FormSelect {...common} value={value ?? ""} onChange={(_event, next) => onChange(next)}>
        <FormSelectOption value="" label={shape.default ? `Default (${String(shape.default)})` : "Not set"} />
        {shape.choices.map((choice) => (
          <FormSelectOption key={choice} value={choice} label={choice} />
        ))}
      </FormSelect>
    );
  } else if (kind === "text" && shape.kind === "text") {
    const read = (text: string) => (shape.integer && /^(0|[1-9]\d{0,14})$/.test(text) ? Number(text) : text);
    control = (
      <>
        <TextInput
          {...common}
          {...AS_TYPED}
          value={String(value ?? "")}
          placeholder={placeholder(shape.default)}
          list={offered.length ? `${id}-list` : undefined}
          onChange={(_event, text) => onChange(read(text))}
        />
        {offered.length > 0 && (
          <datalist id={`${id}-list`}>
            {offered.map((option) => (
              <option key={option.value} value={option.value}>
                {option.label}
              </option>
            ))}
          </datalist>
        )}
      </>
    );
  } else {
    control = (
      <Area
        {...common}
        codec={kind === "words" || kind === "lines" || kind === "packages" ? CODECS[kind] : CODECS.yaml}
        value={value}
        onChange={onChange}
      />
    );
  }
  return (
    <FormGroup label={label} fieldId={id} isRequired={common.isRequired}>
      {control}
      {help}
    </FormGroup>
  );
}

/** The schema gives a duration such as 10m as PT10M. */
const placeholder = (value: unknown) =>
  String(value ?? "").replace(/^PT(\w+)$/, (_all, time: string) => time.toLowerCase());

interface Codec {
  show: (value: unknown) => string;
  read: (text: string) => unknown;
  placeholder?: string;
  rows: number;
}

/** Double quotes where they do, so that a variable still expands if the line comes to need a shell. */
function quoted(word: string): string {
  if (/^([\w@%+=:,./-]|\$\w|\$\{\w+\})+$/.test(word)) return word;
  return /["`\\]|\$(?!\w|\{\w+\})/.test(word) ? `'${word.replaceAll("'", `'\\''`)}'` : `"${word}"`;
}

function shellLine(words: string[]): string {
  const [program, flag, script = "", ...rest] = words;
  // The server makes `sh -c` of a line that needs a shell.
  if (program === "sh" && flag === "-c" && !rest.length) return script;
  return words.map(quoted).join(" ");
}

const linesOf = (text: string) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

const CODECS = {
  words: {
    show: (value) => (Array.isArray(value) ? shellLine(value.map(String)) : String(value)),
    read: (text) => text.trim(),
    rows: 2,
  },
  lines: {
    show: (value) => [value].flat().join("\n"),
    read: linesOf,
    placeholder: "One on each line",
    rows: 1,
  },
  packages: {
    show: (value) => [value].flat().join("\n"),
    read: (text) =>
      /^[\w./ -]*(\.txt|\.in|\/[\w.-]+)$/.test(text.trim())
        ? text.trim().replace(/^-r +/, "")
        : linesOf(text).filter((line) => !line.startsWith("#")),
    placeholder: "requirements.txt, or a package on each line",
    rows: 1,
  },
  yaml: {
    show: (value) => (typeof value === "string" ? value : stringify(value)),
    read: (text) => {
      try {
        return parse(text, { logLevel: "error" }) as unknown;
      } catch {
        return text; // The server says what belongs here.
      }
    },
    placeholder: "YAML",
    rows: 4,
  },
} satisfies Record<string, Codec>;

/** It keeps the text as typed, which its value would not give back. */
function Area({
  codec,
  value,
  onChange,
  ...rest
}: { codec: Codec; id: string } & Pick<FieldProps, "value" | "onChange">) {
  const [text, setText] = useState(value == null ? "" : codec.show(value));
  const change = (_event: unknown, next: string) => {
    setText(next);
    onChange(codec.read(next));
  };
  const rows = Math.min(Math.max(text.split("\n").length, codec.rows), 15);
  return (
    <TextArea
      {...rest}
      {...AS_TYPED}
      className="mf-code"
      rows={rows}
      resizeOrientation="vertical"
      placeholder={codec.placeholder}
      value={text}
      onChange={change}
    />
  );
}
