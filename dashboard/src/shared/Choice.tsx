import {
  Divider,
  MenuSearch,
  MenuSearchInput,
  MenuToggle,
  SearchInput,
  Select,
  SelectList,
  SelectOption,
  type MenuToggleProps,
} from "@patternfly/react-core";
import { useState, type ReactNode } from "react";

export interface Option {
  value: string;
  label?: string;
  description?: string;
}

interface ChoiceProps extends Pick<MenuToggleProps, "icon" | "variant" | "isFullWidth"> {
  /** What is chosen, such as "Type". */
  label: string;
  options: Option[];
  value?: string;
  onChange: (value: string) => void;
  /** Adds a search box. */
  searchable?: boolean;
  /** An option for search text that equals none of the others. */
  other?: (text: string) => Option | undefined;
  atEnd?: boolean;
  /** The button's text. By default, the label and the chosen option. */
  children?: ReactNode;
}

const MAX_SHOWN = 100;

/** A button with a menu of options, of which one is chosen. */
export function Choice({ label, options, value, onChange, searchable, other, atEnd, children, ...look }: ChoiceProps) {
  const [isOpen, setOpen] = useState(false);
  const [search, setSearch] = useState("");
  const text = search.trim().toLowerCase();
  const shown = options.filter((option) => (option.label ?? option.value).toLowerCase().includes(text));
  const extra = text && !options.some((option) => option.value === text) && other?.(text);
  if (extra) shown.push(extra);
  const chosen = options.find((option) => option.value === value)?.label ?? value;
  const open = (next: boolean) => {
    setOpen(next);
    setSearch("");
  };
  return (
    <Select
      isOpen={isOpen}
      onOpenChange={open}
      onOpenChangeKeys={searchable ? ["Escape"] : ["Escape", "Tab"]}
      selected={value}
      isScrollable
      shouldFocusToggleOnSelect
      popperProps={{ position: atEnd ? "end" : "start", preventOverflow: true, appendTo: "inline" }}
      onSelect={(_event, picked) => {
        open(false);
        onChange(String(picked));
      }}
      toggle={(ref) => (
        <MenuToggle ref={ref} isExpanded={isOpen} onClick={() => open(!isOpen)} {...look}>
          {children ?? `${label}: ${chosen}`}
        </MenuToggle>
      )}
    >
      {searchable && (
        <>
          <MenuSearch>
            <MenuSearchInput>
              <SearchInput
                aria-label={`Search: ${label}`}
                placeholder="Search"
                value={search}
                onChange={(_event, next) => setSearch(next)}
              />
            </MenuSearchInput>
          </MenuSearch>
          <Divider />
        </>
      )}
      <SelectList aria-label={label}>
        {shown.slice(0, MAX_SHOWN).map((option) => (
          <SelectOption key={option.value} value={option.value} description={option.description}>
            {option.label ?? option.value}
          </SelectOption>
        ))}
        {shown.length > MAX_SHOWN && <SelectOption isAriaDisabled>Search to see the others</SelectOption>}
        {!shown.length && <SelectOption isAriaDisabled>Nothing matches</SelectOption>}
      </SelectList>
    </Select>
  );
}
