import {
  Alert,
  Button,
  Content,
  Form,
  FormGroup,
  HelperText,
  HelperTextItem,
  Modal,
  ModalBody,
  ModalFooter,
  ModalHeader,
  TextArea,
} from "@patternfly/react-core";
import { useMutation } from "@tanstack/react-query";
import { useId, useState } from "react";
import { api, unwrap } from "../../api/client";
import { refreshRuns } from "../../api/queries";
import { Prose } from "../../shared/Prose";
import { RUN } from "./queries";
import { forThePage } from "./text";
import type { Run, TabProps } from "./types";

export const mayRetry = (run: Run) => run.phase === "Failed" || run.phase === "Cancelled";

export function RetryDialog({ namespace, run, onClose }: TabProps & { onClose: () => void }) {
  const id = useId();
  const [changes, setChanges] = useState("");
  const retry = useMutation({
    mutationFn: () => {
      const overrides = changes
        .split("\n")
        .map((line) => line.trim().replace(/^([\w.]+) *(?:=|: ) */, "$1="))
        .filter(Boolean);
      return unwrap(api.POST(`${RUN}/retry`, { params: { path: { namespace, run: run.run } }, body: { overrides } }));
    },
    onSuccess: () => {
      onClose();
      void refreshRuns();
    },
  });
  const checkpoint = run.checkpoints[0];
  return (
    <Modal isOpen variant="small" onClose={onClose} aria-labelledby={id}>
      <ModalHeader title={`Retry ${run.run}?`} labelId={id} />
      <ModalBody tabIndex={0}>
        <Form onSubmit={(event) => event.preventDefault()} className="mf-prose">
          <Content component="p">
            It starts again {checkpoint ? `from the checkpoint ${checkpoint.name}` : "from the beginning"}, with the
            code and data that it staged. To change those, or the command, use Clone and modify.
          </Content>
          {run.phase === "Failed" && run.diagnosis && !run.diagnosis.worth_retrying && (
            <Alert variant="warning" isInline component="p" title="With no change, it is likely to fail again">
              <Prose text={forThePage(run.diagnosis.next_step)} />
            </Alert>
          )}
          <FormGroup label="Changes (optional)" fieldId={`${id}-changes`}>
            <TextArea
              id={`${id}-changes`}
              aria-describedby={`${id}-help`}
              value={changes}
              onChange={(_event, text) => setChanges(text)}
              resizeOrientation="vertical"
              spellCheck={false}
            />
            <HelperText id={`${id}-help`}>
              <HelperTextItem>
                <Prose text="A resource, a limit or a scheduling field on each line, such as `resources.memory=64Gi` or `timeout=8h`." />
              </HelperTextItem>
            </HelperText>
          </FormGroup>
          {retry.error && (
            <Alert variant="danger" isInline isLiveRegion component="p" title="The run was not retried">
              <Prose text={retry.error.message} />
            </Alert>
          )}
        </Form>
      </ModalBody>
      <ModalFooter>
        <Button isLoading={retry.isPending} isAriaDisabled={retry.isPending} onClick={() => retry.mutate()}>
          Retry run
        </Button>
        <Button variant="link" onClick={onClose}>
          Not now
        </Button>
      </ModalFooter>
    </Modal>
  );
}
