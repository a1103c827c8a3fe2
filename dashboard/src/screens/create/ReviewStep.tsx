import { Alert, Button, Content, Flex, Tab, Tabs, TextArea } from "@patternfly/react-core";
import { CopyIcon, DownloadIcon } from "@patternfly/react-icons";
import { useState } from "react";
import { CodeView } from "../../shared/CodeView";
import { downloadText } from "../../shared/download";
import { plural } from "../../shared/format";
import { Prose } from "../../shared/Prose";
import { Checks, useChecks } from "./Checks";
import { AS_TYPED } from "./Control";
import type { ChangeDraft, Checked, Draft } from "./draft";
import { stepOf, type Step } from "./layout";
import { ResumeChoice } from "./ResumeChoice";
import type { Shape } from "./shape";
import { Loading } from "../../shared/states";

interface ReviewProps {
  shape: Shape;
  draft: Draft;
  change: ChangeDraft;
  checked: Checked;
  goTo: (step: Step, field?: string) => void;
}

const CODE = [
  ["python", "Python", "submit.py"],
  ["kfp", "KFP", "pipeline.py"],
  ["airflow", "Airflow", "dag.py"],
  ["shell", "Shell", undefined],
] as const;

export function ReviewStep({ shape, draft, change, checked, goTo }: ReviewProps) {
  const [tab, setTab] = useState<string | number>("yaml");
  const { result, isCurrent } = checked;
  const doctor = useChecks((result?.valid && result.yaml) || undefined, draft.basedOn);
  const willFail = doctor.checks?.some(({ state }) => state === "failed");
  // The YAML of an earlier state of the form must not be edited, which would undo the newest changes.
  const text = draft.content.text ?? (isCurrent ? result?.yaml : undefined);
  if (text == null) return checked.error ? null : <Loading what="the job" />;
  const { problems = [], advice = [], code } = result ?? {};
  const name = typeof result?.job?.name === "string" && result.valid ? result.job.name : "job";
  return (
    <div className="mf-review">
      <div>
        <Tabs activeKey={tab} onSelect={(_event, key) => setTab(key)} aria-label="The job as">
          {[
            <Tab key="yaml" eventKey="yaml" title="YAML">
              <Editor
                text={text}
                file={`${name}.yaml`}
                invalid={problems.length > 0}
                onChange={(next) => change({ content: { text: next } })}
              />
            </Tab>,
            ...CODE.map(([key, title, file]) => (
              <Tab key={key} eventKey={key} title={title}>
                <div className="mf-panel">
                  {code ? (
                    <CodeView text={code[key]} label={`the ${title} code`} file={file} />
                  ) : (
                    <Content component="p">The code appears once the job has no problems.</Content>
                  )}
                </div>
              </Tab>
            )),
          ]}
        </Tabs>
      </div>
      <div className="mf-fields" id="review-findings">
        <div className="mf-fields" aria-live="polite">
          {problems.length > 0 && (
            <Alert variant="danger" isInline component="h3" title={`The job has ${plural(problems.length, "problem")}`}>
              <ul className="mf-problems">
                {problems.map(({ field, message }) => {
                  const step = stepOf(shape, field);
                  return (
                    <li key={field + message}>
                      {step === "Review" ? (
                        field && <b>{field}</b>
                      ) : (
                        <Button variant="link" isInline onClick={() => goTo(step, field)}>
                          {field}
                        </Button>
                      )}
                      {field && ": "}
                      <Prose text={message} />
                    </li>
                  );
                })}
              </ul>
            </Alert>
          )}
          {result?.valid && !willFail && <Alert variant="success" isInline component="h3" title="The job is valid" />}
          {willFail && <Alert variant="danger" isInline component="h3" title="A check says that it will fail" />}
          {draft.basedOn && isCurrent && result?.job && (
            <ResumeChoice job={result.job} original={draft.basedOn} onChange={(job) => change({ content: { job } })} />
          )}
          {advice.map(({ field, level, message }) => (
            <Alert
              key={field + message}
              variant={level === "error" ? "danger" : level}
              isInline
              component="p"
              title={<Prose text={message} />}
            />
          ))}
          {/<hidden>|__hidden_\d/.test(text) && draft.basedOn && (
            <Alert variant="info" isInline component="p" title="Some values are hidden">
              Submit takes them from {draft.basedOn}. In a download or in code, write them in yourself.
            </Alert>
          )}
        </div>
        {result?.valid && result.yaml && <Checks {...doctor} />}
      </div>
    </div>
  );
}

interface EditorProps {
  text: string;
  file: string;
  invalid: boolean;
  onChange: (text: string) => void;
}

function Editor({ text, file, invalid, onChange }: EditorProps) {
  const [copied, setCopied] = useState<string>();
  const rows = Math.max(text.split("\n").length + 1, 12);
  return (
    <div className="mf-panel">
      <div className="mf-editor">
        <pre aria-hidden>{Array.from({ length: rows }, (_none, index) => index + 1).join("\n")}</pre>
        <TextArea
          {...AS_TYPED}
          className="mf-code"
          aria-label="The job's YAML"
          aria-invalid={invalid}
          wrap="off"
          rows={rows}
          resizeOrientation="none"
          value={text}
          onChange={(_event, next) => onChange(next)}
        />
      </div>
      <Flex gap={{ default: "gapSm" }}>
        <Button variant="link" icon={<DownloadIcon />} onClick={() => downloadText(file, text, "application/yaml")}>
          Download YAML
        </Button>
        <Button
          variant="link"
          icon={<CopyIcon />}
          onClick={() => void navigator.clipboard.writeText(text).then(() => setCopied(text))}
        >
          {copied === text ? "Copied" : "Copy"}
        </Button>
      </Flex>
    </div>
  );
}
