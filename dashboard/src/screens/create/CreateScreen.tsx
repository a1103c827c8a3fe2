import { Button, PageSection } from "@patternfly/react-core";
import { LockIcon, UndoIcon } from "@patternfly/react-icons";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { useSearchParams } from "react-router";
import { withTimeout } from "../../api/client";
import { permissionsQuery } from "../../api/queries";
import { useTitle } from "../../shared/hooks";
import { useNamespace } from "../../shared/paths";
import { ScreenHeader } from "../../shared/ScreenHeader";
import { Empty, Loaded } from "../../shared/states";
import "./create.css";
import { forgetDraft, newDraft, storedDraft } from "./draft";
import { JobWizard } from "./JobWizard";
import { fetchJob, shapeQuery } from "./queries";
import type { Shape } from "./shape";

export function CreateScreen() {
  const namespace = useNamespace();
  const from = useSearchParams()[0].get("from") ?? "";
  const rights = useQuery(permissionsQuery(namespace));
  const shape = useQuery(shapeQuery);
  const [round, setRound] = useState(0);
  const title = from ? `Clone ${from}` : "Create run";
  useTitle(title);
  const startOver = () => {
    forgetDraft(namespace, from);
    setRound(round + 1);
  };
  const forbidden = (
    <Empty title="You do not have access" icon={LockIcon}>
      You may not create runs in {namespace}. Choose another namespace, or ask its admin.
    </Empty>
  );
  return (
    <>
      <ScreenHeader
        title={title}
        beside={
          rights.data?.create && (
            <Button className="mf-end" variant="link" icon={<UndoIcon />} onClick={startOver}>
              Start over
            </Button>
          )
        }
      />
      <PageSection type="wizard" hasBodyWrapper={false} isFilled>
        <Loaded query={rights}>
          {({ create }) =>
            create ? (
              <Loaded query={shape} what="the form">
                {(job) => <Resumed key={`${namespace}/${from}/${round}`} shape={job} from={from} />}
              </Loaded>
            ) : (
              forbidden
            )
          }
        </Loaded>
      </PageSection>
    </>
  );
}

/** The wizard with this tab's draft, or else with the job of the run that is cloned, or else empty. */
function Resumed({ shape, from }: { shape: Shape; from: string }) {
  const namespace = useNamespace();
  const [draft] = useState(() => storedDraft(namespace, from) ?? (from ? undefined : newDraft()));
  const original = useQuery({
    queryKey: ["clone", namespace, from],
    queryFn: ({ signal }) => fetchJob(namespace, from, withTimeout(signal)),
    enabled: !draft,
    refetchOnWindowFocus: false,
    gcTime: 0,
  });
  if (draft) return <JobWizard shape={shape} from={from} initial={draft} />;
  return (
    <Loaded query={original} what="the job">
      {({ job }) => <JobWizard shape={shape} from={from} initial={newDraft(job, from)} />}
    </Loaded>
  );
}
