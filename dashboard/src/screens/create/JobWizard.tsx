import {
  ActionList,
  ActionListGroup,
  ActionListItem,
  Alert,
  AlertActionLink,
  Button,
  Stack,
  Title,
  useWizardContext,
  Wizard,
  WizardFooterWrapper,
  WizardStep,
} from "@patternfly/react-core";
import { useMutation } from "@tanstack/react-query";
import { useEffect, useLayoutEffect, useRef, useState } from "react";
import { useNavigate } from "react-router";
import { api, ApiError, isTransient, unwrap } from "../../api/client";
import { refreshRuns } from "../../api/queries";
import { LinkButton } from "../../shared/LinkButton";
import { paths, useNamespace } from "../../shared/paths";
import { Prose } from "../../shared/Prose";
import { Loading } from "../../shared/states";
import { forgetDraft, newKey, useDraft, useValidation, type Draft } from "./draft";
import { FieldsStep } from "./FieldsStep";
import { withCurrentLaunchLine } from "./launchLine";
import { fieldId, messagesOf } from "./form";
import { stepOf, STEPS, type Step } from "./layout";
import { ReviewStep } from "./ReviewStep";
import type { Shape } from "./shape";
import { StartStep } from "./StartStep";

export function JobWizard({ shape, from, initial }: { shape: Shape; from: string; initial: Draft }) {
  const namespace = useNamespace();
  const [draft, change] = useDraft(namespace, from, initial);
  const checked = useValidation(namespace, draft);
  const submit = useSubmit(from, draft);
  const [wanted, setWanted] = useState<string>();
  const { step, content } = draft;
  const index = STEPS.indexOf(step);
  const heading = useFocusOnStep(step, wanted);

  const messages = messagesOf(checked.result);
  const faulty = messages.filter(({ level }) => level === "error").map(({ field }) => stepOf(shape, field));
  const hasSeen = (each: Step) => draft.seen.includes(each) || draft.seen.includes("Review") || step === "Review";
  const goTo = (next?: Step, field?: string) => {
    setWanted(field);
    submit.reset();
    change({ step: next ?? step, seen: [...new Set([...draft.seen, step])] });
  };
  const job = content.job ?? (checked.isCurrent ? checked.result?.job : undefined);

  let body;
  if (step === "Start") {
    body = <StartStep draft={draft} change={change} />;
  } else if (step === "Review") {
    body = <ReviewStep {...{ shape, draft, change, checked, goTo }} />;
  } else if (job) {
    body = (
      <div className="mf-form">
        <div>
          <FieldsStep
            {...{ step, shape, job, messages }}
            strict={hasSeen(step)}
            onChange={(next) => change({ content: { job: withCurrentLaunchLine(job, next) } })}
          />
        </div>
        {checked.result?.yaml && Object.keys(job).length > 0 && (
          <aside className="mf-preview" aria-labelledby="preview">
            <Title headingLevel="h3" size="md" id="preview">
              The job so far
            </Title>
            <pre>{checked.result.yaml}</pre>
          </aside>
        )}
      </div>
    );
  } else if (checked.isCurrent) {
    const link = <AlertActionLink onClick={() => goTo("Review")}>Correct the YAML</AlertActionLink>;
    body = (
      <Alert
        variant="warning"
        isInline
        component="p"
        title="The form cannot show this job until its YAML can be read"
        actionLinks={link}
      />
    );
  } else {
    body = !checked.error && <Loading what="the job" />;
  }

  const isRefused = checked.isCurrent && !checked.result?.valid;
  const { error } = submit;
  const again = () => {
    const key = newKey();
    change({ key });
    submit.send(key);
  };
  const footer = (
    <WizardFooterWrapper>
      <ShowStep number={index + 1} />
      {error && (
        <Alert
          className="mf-refusal"
          variant="danger"
          isInline
          isLiveRegion
          component="p"
          title={isTransient(error) ? "The run may not have been submitted" : "The run was not submitted"}
          actionLinks={
            error instanceof ApiError &&
            error.code === "key-conflict" && <AlertActionLink onClick={again}>Submit it as another run</AlertActionLink>
          }
        >
          <Prose text={error.message} /> {isTransient(error) && "Submit again: that never makes a second run."}
        </Alert>
      )}
      <ActionList>
        <ActionListGroup>
          <ActionListItem>
            <Button variant="secondary" isAriaDisabled={index === 0} onClick={() => goTo(STEPS[index - 1])}>
              Back
            </Button>
          </ActionListItem>
          {step !== "Review" && (
            <ActionListItem>
              <Button onClick={() => goTo(STEPS[index + 1])}>Next</Button>
            </ActionListItem>
          )}
          {step === "Review" && (
            <ActionListItem>
              {/* A second click is not a submit: the first may have been on Next, which was in this place. */}
              <Button
                isLoading={submit.isBusy}
                isAriaDisabled={isRefused || submit.isBusy}
                aria-describedby={isRefused ? "review-findings" : undefined}
                onClick={({ detail }) => detail < 2 && submit.send(draft.key)}
              >
                Submit
              </Button>
            </ActionListItem>
          )}
          {index > 0 && index < STEPS.length - 2 && (
            <ActionListItem>
              <Button variant="link" onClick={() => goTo("Review")}>
                Skip to the review
              </Button>
            </ActionListItem>
          )}
        </ActionListGroup>
        <ActionListGroup>
          <ActionListItem>
            <LinkButton variant="link" to={paths.runs(namespace)}>
              Close
            </LinkButton>
          </ActionListItem>
        </ActionListGroup>
      </ActionList>
    </WizardFooterWrapper>
  );

  return (
    <Wizard
      className="mf-wizard"
      navAriaLabel="Steps"
      startIndex={index + 1}
      footer={footer}
      shouldFocusContent={false}
      onStepChange={(_event, next) => {
        if (next.index !== index + 1) goTo(STEPS[next.index - 1]);
      }}
    >
      {STEPS.map((each, id) => (
        <WizardStep
          key={each}
          id={`step-${id}`}
          name={each}
          status={hasSeen(each) && faulty.includes(each) ? "error" : "default"}
        >
          {each === step && (
            <Stack hasGutter>
              <h2 className="pf-v6-c-title pf-m-h2" ref={heading} tabIndex={-1}>
                {step}
              </h2>
              {checked.error && step !== "Start" && (
                <Alert variant="warning" isInline isLiveRegion component="p" title="The job cannot be checked">
                  {checked.error.message} What you have filled in is kept.
                </Alert>
              )}
              {body}
            </Stack>
          )}
        </WizardStep>
      ))}
    </Wizard>
  );
}

/** PatternFly's wizard has its own state, which must follow the draft's. */
function ShowStep({ number }: { number: number }) {
  const { activeStep, goToStepByIndex } = useWizardContext();
  useLayoutEffect(() => {
    if (activeStep && activeStep.index !== number) goToStepByIndex(number);
    // In a narrow window this button shows the step's name. No prop changes the label that hides that name.
    document.querySelector(".pf-v6-c-wizard__toggle")?.removeAttribute("aria-label");
  });
  return null;
}

function useSubmit(from: string, { content, basedOn }: Draft) {
  const namespace = useNamespace();
  const navigate = useNavigate();
  const mutation = useMutation({
    mutationFn: (key: string) =>
      unwrap(
        api.POST("/api/v1/namespaces/{namespace}/runs", {
          params: { path: { namespace } },
          body: { ...content, based_on: basedOn, key },
        }),
      ),
    onSuccess: () => {
      forgetDraft(namespace, from);
      void refreshRuns();
    },
  });
  const isBusy = mutation.isPending || mutation.isSuccess;
  return {
    isBusy,
    error: mutation.error,
    reset: () => isBusy || mutation.reset(),
    send: (key: string) =>
      mutation.mutate(key, { onSuccess: ({ run }) => void navigate(paths.run(namespace, run), { replace: true }) }),
  };
}

/** A ref for the step's heading. On a change of step, the focus goes there, or to the field that is wanted. */
function useFocusOnStep(step: Step, field?: string) {
  const heading = useRef<HTMLHeadingElement>(null);
  const shown = useRef(step);
  useEffect(() => {
    if (shown.current === step) return;
    shown.current = step;
    // The wizard shows the step one render later.
    requestAnimationFrame(() => ((field && document.getElementById(fieldId(field))) || heading.current)?.focus());
  }, [step, field]);
  return heading;
}
