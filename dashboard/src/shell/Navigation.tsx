import { Nav, NavItem, NavList } from "@patternfly/react-core";
import { Link, useLocation } from "react-router";
import { paths, useNamespace } from "../shared/paths";

export function Navigation() {
  const namespace = useNamespace();
  const onUsage = useLocation().pathname === paths.usage(namespace);
  if (!namespace) return null;
  return (
    <Nav className="mf-nav" variant="horizontal" aria-label="Main">
      <NavList>
        <NavItem isActive={!onUsage}>
          <Link to={paths.runs(namespace)}>Runs</Link>
        </NavItem>
        <NavItem isActive={onUsage}>
          <Link to={paths.usage(namespace)}>Usage</Link>
        </NavItem>
      </NavList>
    </Nav>
  );
}
