import { createContext, useContext } from "react";
import type { Schemas } from "../../api/client";
import { isWithin } from "./layout";
import type { Shape } from "./shape";

export type Message = Schemas["Advice"];

export interface Form {
  messages: Message[];
  /** The user has been through this step, so what is missing is shown as an error. */
  strict: boolean;
  /** Values to offer, by field. */
  suggestions: Record<string, { value: string; label: string }[]>;
}

export const FormContext = createContext<Form>({ messages: [], strict: false, suggestions: {} });

export const messagesOf = (result?: Schemas["Validation"]): Message[] => [
  ...(result?.problems ?? []).map((problem) => ({ ...problem, level: "error" as const })),
  ...(result?.advice ?? []),
];

export const useMessages = (...paths: string[]) =>
  useContext(FormContext).messages.filter(({ field }) => paths.some((path) => isWithin(field, path)));

export interface FieldProps<S = Shape> {
  /** As the server names it in a problem, such as `volumes[0].mount`. */
  path: string;
  label: string;
  shape: S & Shape;
  value: unknown;
  onChange: (value: unknown) => void;
}

export const fieldId = (path: string) => `field-${encodeURIComponent(path)}`;
