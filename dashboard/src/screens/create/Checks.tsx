import { ExpandableSection, HelperText, HelperTextItem, Spinner, Title } from "@patternfly/react-core";
import { useQuery } from "@tanstack/react-query";
import { api, unwrap, withTimeout, type Schemas } from "../../api/client";
import { plural } from "../../shared/format";
import { useDebounced } from "../../shared/hooks";
import { useNamespace } from "../../shared/paths";
import { Prose } from "../../shared/Prose";

type Check = Schemas["Check"];

const VARIANTS = { ok: "success", warning: "warning", failed: "error", "not-checked": "indeterminate" } as const;

/** What `mpiflow doctor` finds. It reaches out to the job's sources, so it waits for a pause in typing. */
export function useChecks(text: string | undefined, basedOn?: string) {
  const namespace = useNamespace();
  const settled = useDebounced(text, 1500);
  const body = { text: settled, based_on: basedOn };
  const query = useQuery({
    queryKey: ["doctor", namespace, body],
    queryFn: ({ signal }) =>
      unwrap(
        api.POST("/api/v1/namespaces/{namespace}/doctor", {
          params: { path: { namespace } },
          body,
          signal: withTimeout(signal, 120),
        }),
      ),
    enabled: settled !== undefined,
    retry: false,
    refetchOnWindowFocus: false,
    gcTime: 0,
  });
  return { checks: settled === text ? query.data?.items : undefined, error: query.error };
}

export function Checks({ checks, error }: ReturnType<typeof useChecks>) {
  const passed = checks?.filter(({ state }) => state === "ok") ?? [];
  return (
    <section className="mf-checks" aria-labelledby="checks">
      <Title headingLevel="h3" size="md" id="checks">
        Checks before it starts
      </Title>
      <div aria-live="polite">
        {checks ? (
          <CheckList checks={checks.filter(({ state }) => state !== "ok")} />
        ) : error ? (
          <span className="mf-subtle">They could not be made. {error.message}</span>
        ) : (
          <span className="mf-subtle">
            <Spinner size="sm" aria-hidden /> Checking. You can submit without waiting.
          </span>
        )}
      </div>
      {passed.length > 0 && (
        <ExpandableSection toggleText={`${plural(passed.length, "check")} passed`}>
          <CheckList checks={passed} />
        </ExpandableSection>
      )}
    </section>
  );
}

function CheckList({ checks }: { checks: Check[] }) {
  return (
    <HelperText>
      {checks.map(({ name, state, summary, fix }) => (
        <HelperTextItem key={name + summary} variant={VARIANTS[state]} screenReaderText={state}>
          <b>{name}</b>: <Prose text={`${summary} ${fix}`} />
        </HelperTextItem>
      ))}
    </HelperText>
  );
}
