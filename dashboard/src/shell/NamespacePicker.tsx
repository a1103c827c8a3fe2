import { Label } from "@patternfly/react-core";
import { FolderIcon, LaptopIcon } from "@patternfly/react-icons";
import { useLocation, useNavigate } from "react-router";
import { useNamespaces, useSession } from "../api/queries";
import { Choice } from "../shared/Choice";
import { ALL_NAMESPACES, paths, useNamespace } from "../shared/paths";

/** A user who may not list namespaces can still have rights in one. */
const unlisted = (value: string) =>
  /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(value) ? { value, description: "Open it by name" } : undefined;

export function NamespacePicker() {
  const namespace = useNamespace();
  const navigate = useNavigate();
  const { pathname, search } = useLocation();
  const session = useSession().data;
  const namespaces = useNamespaces().data;
  if (!session) return null;
  if (session.mode === "local") {
    return (
      <Label variant="outline" icon={<LaptopIcon />}>
        Local runs
      </Label>
    );
  }
  const all = namespaces?.all ? [{ value: ALL_NAMESPACES, label: "All namespaces" }] : [];
  const screen = pathname === paths.usage(namespace) ? paths.usage : paths.runs;
  const filters = new URLSearchParams(pathname === screen(namespace) ? search : "");
  filters.delete("page");
  return (
    <Choice
      label="Namespace"
      icon={<FolderIcon />}
      searchable
      other={unlisted}
      options={[...all, ...(namespaces?.items ?? []).map((value) => ({ value }))]}
      value={namespace}
      onChange={(next) => void navigate({ pathname: screen(next), search: filters.toString() })}
    >
      {namespace ? undefined : "Choose a namespace"}
    </Choice>
  );
}
