import { CodeView } from "../../shared/CodeView";
import { formatTime, plural } from "../../shared/format";
import { Loaded } from "../../shared/states";
import { Facts, Panel } from "./parts";
import { useJobFile } from "./queries";
import { formatSize } from "./text";
import { workerCount, worldSize, type TabProps } from "./types";

export function ConfigurationTab(props: TabProps) {
  const { run } = props;
  const file = useJobFile(props);
  const inputs = Object.entries(run.inputs).map(
    ([name, { source, files, bytes, digest }]): [string, React.ReactNode] => [
      name,
      <>
        <code>{source}</code>
        <p className="mf-subtle">
          {plural(files, "file")}, {formatSize(bytes)}, {digest}
        </p>
      </>,
    ],
  );
  return (
    <div className="mf-beside">
      <Panel title="Job file">
        <Loaded query={file} what="the job">
          {({ yaml, hidden }) => (
            <div className="mf-stack">
              <CodeView text={yaml} label="the job file" file={`${run.name}.yaml`} />
              {hidden.length > 0 && (
                <p className="mf-subtle">
                  Hidden, because they may be secret: {hidden.join(", ")}. Clone and modify keeps their values.
                </p>
              )}
            </div>
          )}
        </Loaded>
      </Panel>
      <div className="mf-stack">
        <Panel title="This run">
          <Facts
            rows={[
              ["Ranks", `${worldSize(run).toLocaleString()} on ${plural(workerCount(run), "worker")}`],
              ["Image digest", run.attempts.at(-1)?.image_digest],
              ["Backend", run.backend],
              ["Namespace", run.namespace],
              ["Queue", run.queue],
              ["Submitted", `${formatTime(run.created)}${run.submitted_by && ` by ${run.submitted_by}`}`],
              ["Ranks started", run.started && formatTime(run.started)],
              ["Ended", run.ended && formatTime(run.ended)],
              [
                "Started by",
                Object.keys(run.origin).length > 0 &&
                  Object.entries(run.origin).map(([name, value]) => (
                    <p key={name}>
                      {name}: {value}
                    </p>
                  )),
              ],
            ]}
          />
        </Panel>
        <Panel title="Staged inputs">{inputs.length ? <Facts rows={inputs} /> : "Nothing was staged."}</Panel>
      </div>
    </div>
  );
}
