/** Building blocks of the run's tabs. */
import {
  Card,
  CardBody,
  CardHeader,
  CardTitle,
  DescriptionList,
  DescriptionListDescription,
  DescriptionListGroup,
  DescriptionListTerm,
} from "@patternfly/react-core";
import { Table, Tbody, Td, Th, Thead, Tr } from "@patternfly/react-table";
import { useState, type ReactNode } from "react";
import { useNavigate, useSearchParams } from "react-router";
import { paths } from "../../shared/paths";
import type { TabProps } from "./types";

export function Panel({ title, actions, children }: { title: string; actions?: ReactNode; children: ReactNode }) {
  return (
    <Card component="section" aria-label={title} isCompact>
      <CardHeader actions={actions ? { actions, hasNoOffset: true } : undefined}>
        <CardTitle component="h2">{title}</CardTitle>
      </CardHeader>
      <CardBody>{children}</CardBody>
    </Card>
  );
}

/** Leaves out the rows that have no value. */
export function Facts({ rows }: { rows: [string, ReactNode][] }) {
  return (
    <DescriptionList isHorizontal isCompact horizontalTermWidthModifier={{ default: "14ch" }}>
      {rows.map(([term, value]) =>
        value ? (
          <DescriptionListGroup key={term}>
            <DescriptionListTerm>{term}</DescriptionListTerm>
            <DescriptionListDescription>{value}</DescriptionListDescription>
          </DescriptionListGroup>
        ) : null,
      )}
    </DescriptionList>
  );
}

export function Rows({ label, columns, rows }: { label: string; columns: ReactNode[]; rows: ReactNode[][] }) {
  return (
    <Table aria-label={label} variant="compact" gridBreakPoint="" role="table" className="mf-rows">
      <Thead>
        <Tr>
          {columns.map((column, index) => (
            <Th key={index} modifier="nowrap">
              {column}
            </Th>
          ))}
        </Tr>
      </Thead>
      <Tbody>
        {rows.map((cells, row) => (
          <Tr key={row}>
            {cells.map((cell, index) => (
              <Td key={index}>{cell}</Td>
            ))}
          </Tr>
        ))}
      </Tbody>
    </Table>
  );
}

/** A tab's settings, which live in the address. An empty value is the default. */
export function useSettings(): [(name: string) => string, (changes: Record<string, string>) => void] {
  const [params] = useSearchParams();
  const navigate = useNavigate();
  // The router answers late. A text box whose value lags behind loses its caret.
  const [pending, setPending] = useState<URLSearchParams>();
  if (pending && String(pending) === String(params)) setPending(undefined);
  const current = pending ?? params;
  const change = (changes: Record<string, string>) => {
    const settings = Object.entries({ ...Object.fromEntries(current), ...changes });
    const next = new URLSearchParams(settings.filter(([, value]) => value));
    setPending(next);
    void navigate(`?${next}`, { replace: true });
  };
  return [(name) => current.get(name) ?? "", change];
}

export function tabPath({ namespace, run }: TabProps, tab: string, settings: Record<string, string | number> = {}) {
  const query = new URLSearchParams(Object.entries(settings).map(([name, value]) => [name, String(value)]));
  return `${paths.run(namespace, run.run, tab)}${query.size ? `?${query}` : ""}`;
}
