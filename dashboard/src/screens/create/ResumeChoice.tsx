import { Alert, AlertActionLink } from "@patternfly/react-core";
import { useNamespace } from "../../shared/paths";
import { useRun } from "../run/queries";
import { withField, type Data } from "./shape";

interface Props {
  job: Data;
  original: string;
  onChange: (job: Data) => void;
}

/** A clone is either a new experiment or the rest of its original's training, and only its user knows which. */
export function ResumeChoice({ job, original, onChange }: Props) {
  const newest = useRun(useNamespace(), original).data?.checkpoints[0]?.name;
  const from = typeof job.resume_from === "string" ? job.resume_from : undefined;
  if (!from && !newest) return null;
  const choose = (value?: string) => onChange(withField(job, "resume_from", value) ?? {});
  return (
    <Alert
      variant="info"
      isInline
      component="p"
      title={from ? `It continues the training of ${from}` : "It trains from the beginning"}
      actionLinks={
        <>
          {from && <AlertActionLink onClick={() => choose()}>Train from the beginning</AlertActionLink>}
          {newest && from !== original && (
            <AlertActionLink onClick={() => choose(original)}>
              Continue from {newest} of {original}
            </AlertActionLink>
          )}
        </>
      }
    />
  );
}
