import { ExpandableSection, Label } from "@patternfly/react-core";
import { useState, type ReactNode } from "react";
import { useMessages } from "./form";

interface FoldProps {
  title: string;
  paths: string[];
  /** How many of its fields have a value. */
  filled: number;
  children: ReactNode;
}

/** Fields that are folded away, unless one of them has a problem. */
export function Fold({ title, paths, filled, children }: FoldProps) {
  const faulty = useMessages(...paths).some(({ level }) => level === "error");
  const [open, setOpen] = useState<boolean>();
  if (faulty && open === undefined) setOpen(true);
  const toggle = (
    <span className="mf-fold-title">
      {title}{" "}
      {filled > 0 && (
        <Label isCompact status={faulty ? "danger" : undefined}>
          {filled} set
        </Label>
      )}
    </span>
  );
  return (
    <ExpandableSection
      className="mf-fold"
      toggleContent={toggle}
      isExpanded={open ?? false}
      onToggle={() => setOpen(!open)}
    >
      {open && <div className="mf-fields mf-nested">{children}</div>}
    </ExpandableSection>
  );
}
