import { Breadcrumb, BreadcrumbItem, PageSection, Title } from "@patternfly/react-core";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { paths, useNamespace } from "./paths";

/** The top of each screen below the list of runs. */
export function ScreenHeader({ title, beside, children }: { title: string; beside?: ReactNode; children?: ReactNode }) {
  return (
    <PageSection className="mf-screen-head" hasBodyWrapper={false}>
      <Breadcrumb>
        <BreadcrumbItem>
          <Link to={paths.runs(useNamespace())}>Runs</Link>
        </BreadcrumbItem>
        <BreadcrumbItem isActive>{title}</BreadcrumbItem>
      </Breadcrumb>
      <div className="mf-bar">
        <Title headingLevel="h1">{title}</Title>
        {beside}
      </div>
      {children}
    </PageSection>
  );
}
