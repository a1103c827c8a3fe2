import { SearchInput, ToggleGroup, ToggleGroupItem } from "@patternfly/react-core";
import { useState } from "react";
import { useSession } from "../../api/queries";
import { Choice } from "../../shared/Choice";
import { KINDS, STATUSES, type ChangeView, type Run, type View } from "./view";

interface FiltersProps {
  runs: Run[];
  /** Those that pass every filter but the status. */
  found: Run[];
  view: View;
  change: ChangeView;
}

const ANY = { value: "", label: "All" };

export function Filters({ runs, found, view, change }: FiltersProps) {
  const user = useSession().data?.user;
  // The address follows a keystroke a moment later, which would move the caret.
  const [typed, setTyped] = useState<string>();
  const search = (q: string) => {
    setTyped(q);
    change({ q });
  };
  const owners = [...new Set(runs.map((run) => run.submitted_by))]
    .filter(Boolean)
    .sort((a, b) => Number(b === user) - Number(a === user) || a.localeCompare(b))
    .map((value) => ({ value, description: value === user ? "You" : undefined }));
  const kinds = Object.entries(KINDS).map(([value, label]) => ({ value, label }));
  return (
    <div className="mf-filters">
      <SearchInput
        className="mf-search"
        aria-label="Search runs"
        placeholder="Search by name, owner or cause"
        value={typed ?? view.q}
        onChange={(_event, q) => search(q)}
        onClear={() => search("")}
        onBlur={() => setTyped(undefined)}
      />
      <Choice label="Type" options={[ANY, ...kinds]} value={view.type} onChange={(type) => change({ type })} />
      <Choice
        label="Owner"
        searchable={owners.length > 10}
        options={[ANY, ...owners]}
        value={view.owner}
        onChange={(owner) => change({ owner })}
      />
      <ToggleGroup aria-label="Status" className="mf-statuses">
        {Object.entries(STATUSES).map(([status, { label, has }]) => (
          <ToggleGroupItem
            key={status}
            text={
              <>
                {label} <b>{found.filter(has).length.toLocaleString()}</b>
              </>
            }
            isSelected={view.status === status}
            onChange={() => change({ status })}
          />
        ))}
      </ToggleGroup>
    </div>
  );
}
