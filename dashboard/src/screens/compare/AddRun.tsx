import { useQuery } from "@tanstack/react-query";
import { api, unwrap, withTimeout } from "../../api/client";
import { Choice } from "../../shared/Choice";
import { formatTime } from "../../shared/format";
import { ALL_NAMESPACES } from "../../shared/paths";

interface AddRunProps {
  namespace: string;
  /** These, and the added run, are each `NAMESPACE/RUN`. */
  chosen: string[];
  onAdd: (run: string) => void;
}

/** Offers other runs of the same jobs first. */
export function AddRun({ namespace, chosen, onAdd }: AddRunProps) {
  const everywhere = namespace === ALL_NAMESPACES;
  const { data } = useQuery({
    queryKey: ["runs", "to compare", namespace],
    queryFn: ({ signal }) =>
      everywhere
        ? unwrap(api.GET("/api/v1/runs", { signal: withTimeout(signal) }))
        : unwrap(
            api.GET("/api/v1/namespaces/{namespace}/runs", {
              params: { path: { namespace } },
              signal: withTimeout(signal),
            }),
          ),
  });
  const rows = (data?.items ?? [])
    .filter(({ kind }) => kind === "TrainingRun")
    .map((row) => ({ ...row, id: `${row.namespace}/${row.run}` }));
  const jobs = rows.filter(({ id }) => chosen.includes(id)).map(({ name }) => name);
  const options = rows
    .filter(({ id }) => !chosen.includes(id))
    .toSorted((one, other) => Number(jobs.includes(other.name)) - Number(jobs.includes(one.name)))
    .map(({ id, run, phase, created }) => ({
      value: id,
      label: everywhere ? id : run,
      description: `${phase}, submitted ${formatTime(created)}`,
    }));
  return (
    <Choice label="Add a run" options={options} onChange={onAdd} searchable>
      Add a run
    </Choice>
  );
}
