import { Button } from "@patternfly/react-core";
import { plural } from "../../shared/format";
import { LinkButton } from "../../shared/LinkButton";
import { paths, useNamespace } from "../../shared/paths";
import type { Action, Can } from "./actions";
import type { Run } from "./view";

interface SelectionBarProps {
  listed: Run[];
  selected: Run[];
  select: (runs: Run[], on: boolean) => void;
  can: Can;
  act: (action: Action, runs: Run[]) => void;
}

export function SelectionBar({ listed, selected, select, can, act }: SelectionBarProps) {
  const namespace = useNamespace();
  const ours = selected.filter((run) => run.kind === "TrainingRun");
  const names = ours.map((run) => (run.namespace === namespace ? run.run : `${run.namespace}/${run.run}`));
  const button = (action: Action, verb: string) => {
    const runs = selected.filter((run) => can(action, run));
    return (
      runs.length > 0 && (
        <Button variant="secondary" size="sm" isDanger={action === "delete"} onClick={() => act(action, runs)}>
          {verb} {plural(runs.length, "run")}
        </Button>
      )
    );
  };
  return (
    <div className="mf-selection">
      <output className={selected.length ? undefined : "mf-subtle"}>
        {selected.length
          ? `${selected.length.toLocaleString()} selected`
          : `${plural(listed.length, "run")}. Select two to five to compare them.`}
      </output>
      {ours.length >= 2 && ours.length <= 5 && (
        <LinkButton variant="secondary" size="sm" to={paths.compare(namespace, names)}>
          Compare
        </LinkButton>
      )}
      {button("cancel", "Cancel")}
      {button("delete", "Delete")}
      {selected.length > 0 && selected.length < listed.length && (
        <Button variant="link" isInline onClick={() => select(listed, true)}>
          Select all {listed.length.toLocaleString()}
        </Button>
      )}
      {selected.length > 0 && (
        <Button variant="link" isInline onClick={() => select(selected, false)}>
          Clear
        </Button>
      )}
    </div>
  );
}
