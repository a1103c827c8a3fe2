import { Dropdown, DropdownItem, DropdownList, MenuToggle } from "@patternfly/react-core";
import { useState } from "react";
import { downloadText } from "../../../shared/download";
import { downloadFile, runUrl } from "../queries";
import type { TabProps } from "../types";
import type { Line } from "./lines";

const asText = (lines: Line[]) =>
  lines
    .map(
      ({ time, rank, plain }) =>
        `${new Date(time * 1000).toISOString()} ${rank === null ? "" : `[rank ${rank}] `}${plain}\n`,
    )
    .join("");

const asJson = (lines: Line[]) =>
  JSON.stringify(lines.map(({ time, attempt, rank, text, severity }) => ({ time, attempt, rank, text, severity })));

export function Export({ shown, ...props }: TabProps & { shown: Line[] }) {
  const [open, setOpen] = useState(false);
  const whole = (format: string) => downloadFile(`${runUrl(props)}/logs/export?format=${format}`);
  const name = `${props.run.run}-shown`;
  return (
    <Dropdown
      isOpen={open}
      onOpenChange={setOpen}
      onSelect={() => setOpen(false)}
      shouldFocusToggleOnSelect
      popperProps={{ position: "end" }}
      toggle={(ref) => (
        <MenuToggle ref={ref} size="sm" isExpanded={open} onClick={() => setOpen(!open)}>
          Export
        </MenuToggle>
      )}
    >
      <DropdownList>
        <DropdownItem onClick={() => downloadText(`${name}.log`, asText(shown))}>Shown lines as text</DropdownItem>
        <DropdownItem onClick={() => downloadText(`${name}.json`, asJson(shown), "application/json")}>
          Shown lines as JSON
        </DropdownItem>
        <DropdownItem onClick={() => whole("text")}>Whole log as text</DropdownItem>
        <DropdownItem onClick={() => whole("json")}>Whole log as JSON</DropdownItem>
      </DropdownList>
    </Dropdown>
  );
}
