import { Button, PageSection } from "@patternfly/react-core";
import { ExclamationCircleIcon, FolderIcon, SearchIcon } from "@patternfly/react-icons";
import { Navigate, useRouteError } from "react-router";
import { useDefaultNamespace, useNamespaces, useSession } from "../api/queries";
import { useTitle } from "../shared/hooks";
import { LinkButton } from "../shared/LinkButton";
import { paths } from "../shared/paths";
import { Empty, Loaded } from "../shared/states";

export function Home() {
  const session = useSession();
  const namespaces = useNamespaces();
  const namespace = useDefaultNamespace();
  useTitle("Runs");
  if (namespace) return <Navigate to={paths.runs(namespace)} replace />;
  const none = () => (
    <Empty title="No namespace to show" icon={FolderIcon} headingLevel="h1">
      Type your namespace&apos;s name into the menu above, or ask an admin for access to one.
    </Empty>
  );
  return (
    <PageSection>
      <Loaded query={session}>{() => <Loaded query={namespaces}>{none}</Loaded>}</Loaded>
    </PageSection>
  );
}

export function NoSuchPage() {
  useTitle("Not found");
  return (
    <PageSection>
      <Empty
        title="There is no such page"
        icon={SearchIcon}
        headingLevel="h1"
        actions={<LinkButton to="/">Go to the runs</LinkButton>}
      />
    </PageSection>
  );
}

/** Mostly a screen's code that could not be fetched, after an upgrade or with the connection lost. */
export function BrokenPage() {
  const error = useRouteError();
  return (
    <PageSection>
      <Empty
        title="This page could not be shown"
        icon={ExclamationCircleIcon}
        status="danger"
        headingLevel="h1"
        actions={<Button onClick={() => location.reload()}>Reload</Button>}
      >
        Your runs are not affected. {error instanceof Error && error.message}
      </Empty>
    </PageSection>
  );
}
