import { Page } from "@patternfly/react-core";
import { Outlet } from "react-router";

export function Shell() {
  return (
    <Page mainContainerId="main" isContentFilled sidebar={null}>
      <Outlet />
    </Page>
  );
}
