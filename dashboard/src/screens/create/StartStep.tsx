import {
  Alert,
  Button,
  Card,
  CardBody,
  CardHeader,
  CardTitle,
  Content,
  Flex,
  Gallery,
  Stack,
  Tab,
  Tabs,
  TextArea,
} from "@patternfly/react-core";
import { useMutation, useQuery } from "@tanstack/react-query";
import { useRef, useState } from "react";
import { api, unwrap, withTimeout } from "../../api/client";
import { runsQuery } from "../../api/queries";
import { Choice } from "../../shared/Choice";
import { formatAgo } from "../../shared/format";
import { useNamespace } from "../../shared/paths";
import { Prose } from "../../shared/Prose";
import { Loaded } from "../../shared/states";
import { AS_TYPED } from "./Control";
import { newDraft, type ChangeDraft, type Draft } from "./draft";
import { fetchJob } from "./queries";
import { isEmpty } from "./shape";

interface StartProps {
  draft: Draft;
  change: ChangeDraft;
}

const MAX_FILE_BYTES = 1 << 20;

export function StartStep(props: StartProps) {
  const { content, pasted } = props.draft;
  const [tab, setTab] = useState<string | number>(pasted ? "file" : "template");
  const tabs = [
    ["template", "A template", Templates],
    ["file", "A job file", JobFile],
    ["run", "An earlier run", EarlierRun],
  ] as const;
  return (
    <Stack hasGutter>
      <Content component="p">
        {isEmpty(content.job ?? content.text)
          ? "Choose something to start from, or go on with an empty form."
          : "What you choose here replaces the job that you have filled in."}
      </Content>
      <div>
        <Tabs activeKey={tab} onSelect={(_event, key) => setTab(key)} aria-label="Start from" mountOnEnter>
          {tabs.map(([key, title, Panel]) => (
            <Tab key={key} eventKey={key} title={title}>
              <div className="mf-panel">
                <Panel {...props} />
              </div>
            </Tab>
          ))}
        </Tabs>
      </div>
    </Stack>
  );
}

function Templates({ change }: StartProps) {
  const namespace = useNamespace();
  const query = useQuery({
    queryKey: ["templates", namespace],
    queryFn: ({ signal }) =>
      unwrap(
        api.GET("/api/v1/namespaces/{namespace}/templates", {
          params: { path: { namespace } },
          signal: withTimeout(signal),
        }),
      ),
  });
  return (
    <Stack hasGutter>
      <Loaded query={query} what="templates">
        {({ items }) => (
          <Gallery hasGutter minWidths={{ default: "15rem" }}>
            {items.map(({ id, title, description, job }) => (
              <Card key={id} id={`template-${id}`} isClickable isCompact>
                <CardHeader
                  selectableActions={{
                    selectableActionAriaLabel: title,
                    onClickAction: () => change({ ...newDraft(job), step: "Basics" }),
                  }}
                >
                  <CardTitle>{title}</CardTitle>
                </CardHeader>
                <CardBody>
                  <Prose text={description} />
                </CardBody>
              </Card>
            ))}
          </Gallery>
        )}
      </Loaded>
      <Content>
        <h3>Which kind of job?</h3>
        <ul>
          <li>
            <b>A script of yours</b>, with PyTorch or MPI: use a template. mpiflow stages its data, restarts it after a
            fault and stores its checkpoints.
          </li>
          <li>
            <b>A TrainJob or MPIJob that already works</b>: paste it as a job file. It runs as it is written, on a
            cluster.
          </li>
          <li>
            <b>A step of a pipeline</b>: fill in the form, then copy the KFP or Airflow code from the review.
          </li>
        </ul>
      </Content>
    </Stack>
  );
}

function JobFile({ draft, change }: StartProps) {
  const picker = useRef<HTMLInputElement>(null);
  const text = draft.pasted ?? "";
  const open = useMutation({
    mutationFn: async (file: File) => {
      if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is over 1 MiB, so it is not a job file.`);
      const bytes = new Uint8Array(await file.arrayBuffer());
      // PowerShell writes UTF-16.
      return new TextDecoder({ 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0] ?? 0] ?? "utf-8").decode(bytes);
    },
    onSuccess: (pasted) => change({ pasted }),
  });
  return (
    <Stack hasGutter>
      <TextArea
        {...AS_TYPED}
        className="mf-code"
        aria-label="Job file"
        placeholder="Paste a job file, a TrainJob or an MPIJob, as YAML or JSON"
        rows={12}
        resizeOrientation="vertical"
        value={text}
        onChange={(_event, pasted) => change({ pasted })}
      />
      {open.error && <Alert variant="danger" isInline isLiveRegion component="p" title={open.error.message} />}
      <Flex>
        <Button
          variant="secondary"
          isAriaDisabled={!text.trim()}
          onClick={() => change({ ...newDraft(), content: { text }, step: "Review", pasted: undefined })}
        >
          Use this job
        </Button>
        <Button variant="link" onClick={() => picker.current?.click()}>
          Open a file
        </Button>
        <input
          ref={picker}
          type="file"
          hidden
          accept=".yaml,.yml,.json"
          aria-label="Open a file"
          onChange={({ target }) => {
            if (target.files?.[0]) open.mutate(target.files[0]);
            target.value = "";
          }}
        />
      </Flex>
    </Stack>
  );
}

function EarlierRun({ change }: StartProps) {
  const namespace = useNamespace();
  const query = useQuery(runsQuery(namespace));
  const clone = useMutation({
    mutationFn: (run: string) => fetchJob(namespace, run),
    onSuccess: ({ job }, run) => change(newDraft(job, run)),
  });
  return (
    <Loaded query={query} what="runs">
      {({ items, now }) => {
        const options = items
          .filter(({ kind }) => kind === "TrainingRun")
          .map(({ run, phase, created }) => ({
            value: run,
            description: `${phase}, created ${formatAgo(created, Date.parse(now))}`,
          }));
        if (!options.length) return <Content component="p">There is no earlier run here.</Content>;
        return (
          <Stack hasGutter className="mf-earlier">
            <div>
              <Choice label="Run" searchable options={options} onChange={clone.mutate}>
                Choose a run
              </Choice>
            </div>
            {clone.error && <Alert variant="danger" isInline isLiveRegion component="p" title={clone.error.message} />}
          </Stack>
        );
      }}
    </Loaded>
  );
}
