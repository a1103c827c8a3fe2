import { Table, Tbody, Td, Th, Thead, Tr } from "@patternfly/react-table";
import type { Row, Usage } from "./queries";

export const GROUPS: Record<Usage["by"], string> = { user: "User", namespace: "Namespace", queue: "Queue" };

const amount = (value: number) =>
  value > 0 && value < 0.005
    ? "<0.01"
    : value.toLocaleString(undefined, { minimumFractionDigits: 2, maximumFractionDigits: 2 });

const money = (value: number | null, row: Row) => (value === null ? "–" : `${amount(value)} ${row.currency}`);

export function UsageTable({ usage, priced }: { usage: Usage; priced: boolean }) {
  const most = Math.max(...usage.rows.map((row) => row.gpu_hours)) || 1;
  const columns = ["GPU-hours", "Useful", "Wasted", "Wasted share", ...(priced ? ["Cost", "Wasted cost"] : [])];
  const figures = (row: Row) =>
    [
      ...[row.gpu_hours, row.useful_gpu_hours, row.wasted_gpu_hours].map(amount),
      row.gpu_hours ? `${Math.round((100 * row.wasted_gpu_hours) / row.gpu_hours)}%` : "–",
      ...(priced ? [money(row.cost, row), money(row.wasted_cost, row)] : []),
    ].map((text, index) => (
      <Td key={columns[index]} className="mf-usage-figure">
        {text}
      </Td>
    ));
  return (
    <Table aria-label={`Usage by ${usage.by}`} variant="compact" gridBreakPoint="" role="table" className="mf-usage">
      <Thead>
        <Tr>
          <Th modifier="wrap">{GROUPS[usage.by]}</Th>
          {columns.map((column) => (
            <Th key={column} modifier="wrap" className="mf-usage-figure">
              {(column === "Useful" || column === "Wasted") && <span className={`mf-usage-key mf-usage-${column}`} />}
              {column}
            </Th>
          ))}
        </Tr>
      </Thead>
      <Tbody>
        {usage.rows.map((row) => (
          <Tr key={row.name}>
            <Th scope="row" modifier="wrap" className="mf-usage-name">
              {row.name || <i>{usage.by === "user" ? "Unknown" : "None"}</i>}
              <div className="mf-usage-bar" aria-hidden>
                <span className="mf-usage-Useful" style={{ width: `${(100 * row.useful_gpu_hours) / most}%` }} />
                <span className="mf-usage-Wasted" style={{ width: `${(100 * row.wasted_gpu_hours) / most}%` }} />
              </div>
            </Th>
            {figures(row)}
          </Tr>
        ))}
        <Tr className="mf-usage-total">
          <Th scope="row" modifier="wrap">
            Total
          </Th>
          {figures(usage.total)}
        </Tr>
      </Tbody>
    </Table>
  );
}
