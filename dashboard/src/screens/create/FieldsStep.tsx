import { Content, Form } from "@patternfly/react-core";
import { useQuery } from "@tanstack/react-query";
import { api, unwrap, withTimeout, type Schemas } from "../../api/client";
import { plural } from "../../shared/format";
import { useNamespace } from "../../shared/paths";
import { FieldAt } from "./Field";
import { Fold } from "./Fold";
import { FormContext, type Message } from "./form";
import { Help } from "./Help";
import { advancedGroups, FIELDS, isWithin, stepOf, type Step } from "./layout";
import { isData, isEmpty, shapeAt, type Data, type Shape } from "./shape";

interface FieldsStepProps {
  step: Step;
  shape: Shape;
  job: Data;
  onChange: (job: Data) => void;
  messages: Message[];
  strict: boolean;
}

const valueAt = (job: Data, path: string) =>
  path.split(".").reduce<unknown>((outer, name) => (isData(outer) ? outer[name] : undefined), job);

export function FieldsStep({ step, shape, job, onChange, messages, strict }: FieldsStepProps) {
  const suggestions = { "scheduling.queue": useQueues(step === "Resources") };
  const fields = (paths: string[]) =>
    paths.map((at) => (
      <FieldAt
        key={at}
        at={at}
        path=""
        shape={shape}
        value={job}
        onChange={(next) => onChange(isData(next) ? next : {})}
      />
    ));
  const own = FIELDS[step];
  // About a section as a whole, whose fields are shown one by one.
  const general = messages.filter(
    ({ field }) => stepOf(shape, field) === "Review" && own?.some((path) => isWithin(path, field)),
  );
  return (
    <FormContext value={{ messages, strict, suggestions }}>
      <Form className={step === "Resources" ? "mf-columns" : undefined} onSubmit={(event) => event.preventDefault()}>
        {own ? (
          fields(own)
        ) : (
          <div>
            <Content component="p">Most jobs need none of these.</Content>
            {advancedGroups(shape).map(([title, paths, section]) => (
              <Fold
                key={title}
                title={title}
                paths={section ? [section] : paths}
                filled={paths.filter((path) => !isEmpty(valueAt(job, path))).length}
              >
                {section && (
                  <Help
                    path={section}
                    description={shapeAt(shape, section)?.description}
                    messages={messages.filter(({ field }) => field === section)}
                  />
                )}
                {fields(paths)}
              </Fold>
            ))}
          </div>
        )}
      </Form>
      {general.length > 0 && <Help path="" messages={general} />}
    </FormContext>
  );
}

function useQueues(enabled: boolean) {
  const namespace = useNamespace();
  const query = useQuery({
    queryKey: ["queues", namespace],
    queryFn: ({ signal }) =>
      unwrap(
        api.GET("/api/v1/namespaces/{namespace}/queues", {
          params: { path: { namespace } },
          signal: withTimeout(signal),
        }),
      ),
    enabled,
  });
  const describe = ({ gpus, gpus_free, pending }: Schemas["Queue"]) =>
    [gpus != null && `${gpus_free ?? "?"} of ${plural(gpus, "GPU")} free`, `${pending} waiting`]
      .filter(Boolean)
      .join(", ");
  return (query.data?.items ?? []).map((queue) => ({ value: queue.name, label: describe(queue) }));
}
