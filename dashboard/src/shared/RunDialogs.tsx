import {
  Alert,
  Button,
  Checkbox,
  Content,
  List,
  ListItem,
  Modal,
  ModalBody,
  ModalFooter,
  ModalHeader,
  Stack,
} from "@patternfly/react-core";
import { useMutation } from "@tanstack/react-query";
import { useEffect, useId, useRef, useState } from "react";
import { api, ApiError, unwrap, type Schemas } from "../api/client";
import { refreshRuns } from "../api/queries";
import { plural } from "./format";

export interface Target {
  namespace: string;
  run: string;
  /** One of our runs, unless it says otherwise. */
  kind?: Schemas["RunSummary"]["kind"];
  phase?: string;
}

/** Render a dialog only while it is open. `onDone` comes before `onClose` once every target has been dealt with. */
interface DialogProps {
  targets: Target[];
  onClose: () => void;
  onDone?: () => void;
}

export const targetId = ({ namespace, kind = "TrainingRun", run }: Target) => `${namespace}/${kind}/${run}`;

export function CancelDialog(props: DialogProps) {
  const cancel = ({ namespace, run }: Target) =>
    unwrap(api.POST("/api/v1/namespaces/{namespace}/runs/{run}/cancel", { params: { path: { namespace, run } } }));
  return (
    <ConfirmDialog {...props} verb="Cancel" dismiss="Keep running" act={cancel}>
      The ranks are stopped and their GPUs are freed. Checkpoints and logs are kept, and Retry continues from the newest
      checkpoint.
    </ConfirmDialog>
  );
}

export function DeleteDialog(props: DialogProps) {
  const others = props.targets.some(({ kind = "TrainingRun" }) => kind !== "TrainingRun");
  return (
    <ConfirmDialog {...props} verb="Delete" dismiss="Keep" act={remove}>
      This cannot be undone. A live run is cancelled first. What is in a run&apos;s checkpoint store stays, but a run
      that has no store may lose its checkpoints and model.
      {others && " A TrainJob or MPIJob is stopped at once, with its pods."}
    </ConfirmDialog>
  );
}

async function remove({ namespace, run, kind = "TrainingRun" }: Target, force: boolean) {
  if (kind === "TrainingRun") {
    const params = { path: { namespace, run }, query: { force } };
    await unwrap(api.DELETE("/api/v1/namespaces/{namespace}/runs/{run}", { params }));
  } else {
    const params = { path: { namespace, kind, name: run } };
    await unwrap(api.DELETE("/api/v1/namespaces/{namespace}/jobs/{kind}/{name}", { params }));
  }
}

interface ConfirmProps extends DialogProps {
  verb: string;
  dismiss: string;
  act: (target: Target, force: boolean) => Promise<unknown>;
  children: React.ReactNode;
}

function ConfirmDialog({ targets, onClose, onDone, verb, dismiss, act, children }: ConfirmProps) {
  const id = useId();
  // The list behind the dialog goes on changing. Only what the user was shown is acted on.
  const [left, setLeft] = useState<{ target: Target; error?: Error }[]>(() => targets.map((target) => ({ target })));
  const [force, setForce] = useState(false);
  // Closing the dialog spares the runs whose turn has not come.
  const isOpen = useRef(true);
  useEffect(() => {
    isOpen.current = true;
    return () => void (isOpen.current = false);
  }, []);
  const confirm = useMutation({
    mutationFn: async () => {
      const failed: typeof left = [];
      const waiting = left.map(({ target }) => target);
      const work = async () => {
        for (let target; isOpen.current && (target = waiting.shift());) {
          await act(target, force).catch((error: Error) => failed.push({ target, error }));
        }
      };
      await Promise.all([work(), work(), work()]); // A browser has six connections, and polling needs some.
      return failed;
    },
    onSuccess: (failed) => {
      if (failed.length) {
        setLeft(failed);
      } else if (isOpen.current) {
        onDone?.();
        onClose();
      }
      void refreshRuns();
    },
  });
  const what = left.length === 1 ? left[0]?.target.run : plural(left.length, "run");
  const failures = left.filter(({ error }) => error);
  return (
    <Modal isOpen variant="small" onClose={onClose} aria-labelledby={id}>
      <ModalHeader title={`${verb} ${what}?`} titleIconVariant="warning" labelId={id} />
      <ModalBody tabIndex={0}>
        <Stack hasGutter>
          <Content component="p">{children}</Content>
          {left.length > 1 && !failures.length && (
            <List>
              {left.map(({ target }) => (
                <ListItem key={targetId(target)}>
                  {target.run} {target.phase && <span className="mf-subtle">{target.phase}</span>}
                </ListItem>
              ))}
            </List>
          )}
          {failures.map(({ target, error }) => (
            <Alert key={targetId(target)} variant="danger" isInline isLiveRegion component="p" title={target.run}>
              {error?.message}
            </Alert>
          ))}
          {failures.some(({ error }) => error instanceof ApiError && error.code === "uncollected") && (
            <Checkbox
              id={`${id}-force`}
              label="Delete even if results that were not collected are lost"
              isChecked={force}
              onChange={(_event, checked) => setForce(checked)}
            />
          )}
        </Stack>
      </ModalBody>
      <ModalFooter>
        <Button
          variant="danger"
          isLoading={confirm.isPending}
          isAriaDisabled={confirm.isPending}
          onClick={() => confirm.mutate()}
        >
          {verb} {left.length === 1 ? "run" : what}
        </Button>
        <Button variant="link" onClick={onClose}>
          {dismiss}
        </Button>
      </ModalFooter>
    </Modal>
  );
}
