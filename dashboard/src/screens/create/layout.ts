/** Which step has which field. A field that is named nowhere here is under Advanced, so a new one needs no change. */

import { shapeAt, type Shape } from "./shape";

export const STEPS = ["Start", "Basics", "Image and command", "Data", "Resources", "Advanced", "Review"] as const;
export type Step = (typeof STEPS)[number];

export const FIELDS: Partial<Record<Step, string[]>> = {
  Basics: ["name", "timeout", "max_restarts"],
  "Image and command": ["image", "command", "code", "requirements", "env", "secrets"],
  Data: ["dataset", "model", "inputs", "checkpoints", "resume_from", "secret"],
  Resources: [
    "workers",
    "resources.gpus",
    "resources.cpu",
    "resources.memory",
    "slots_per_worker",
    "scheduling.queue",
    "scheduling.priority",
  ],
};

const GROUPS: Record<string, string[]> = {
  "Hangs and stopping": ["hang_timeout", "stall_timeout", "grace_period"],
  Storage: ["workspace", "volumes"],
  "Pods and images": ["runtime", "pull_secrets", "service_account", "run_as_user", "labels", "pod_patch"],
  MPI: ["mpirun_flags", "launcher"],
};

const NOT_EDITED = ["translated_from"];

const LABELS: Record<string, string> = {
  env: "Environment variables",
  "webhook.env": "Variable",
  inputs: "More inputs",
  secret: "Secret for inputs and the store",
  resources: "More resources",
  "resources.gpus": "GPUs per worker",
  "resources.cpu": "CPU per worker",
  "resources.memory": "Memory per worker",
  mpirun_flags: "mpirun flags",
  requirements: "Python packages",
  sagemaker: "SageMaker conventions",
  register: "Model registry",
  "register.to": "Registry's address",
  "register.name": "Model's name",
  tracking: "Experiment tracking",
  "tracking.mlflow": "MLflow server",
};

export function labelOf(path: string): string {
  const words = (path.split(".").at(-1) ?? "")
    .replace(/^env$/, "environment variables")
    .replaceAll("_", " ")
    .replace(/\b(cpu|gpu|ipc|pvc|rdma|tcp|uri|url)\b/g, (word) => word.toUpperCase());
  return LABELS[path] ?? words.charAt(0).toUpperCase() + words.slice(1);
}

/** Whether `field`, such as `volumes[0].mount`, is `path` or a part of it. */
export const isWithin = (field: string, path: string) =>
  field === path || field.startsWith(`${path}.`) || field.startsWith(`${path}[`);

/** The folds of the Advanced step, each with its fields, and with its section if it has the whole of one. */
export function advancedGroups(job: Shape): [string, string[], string?][] {
  const placed = [...Object.values(FIELDS), ...Object.values(GROUPS), NOT_EDITED].flat();
  const groups: [string, string[], string?][] = Object.entries(GROUPS);
  for (const [name, shape] of Object.entries(job.kind === "section" ? job.fields : {})) {
    if (placed.includes(name)) continue;
    const split = shape.kind === "section" && !shape.switchable;
    const paths = split ? Object.keys(shape.fields).map((inner) => `${name}.${inner}`) : [name];
    const rest = paths.filter((path) => !placed.includes(path));
    groups.push([labelOf(name), rest, split && rest.length === paths.length ? name : undefined]);
  }
  return groups;
}

/** A problem that is about no field of the form, such as an unknown key, is corrected in the YAML. */
export function stepOf(job: Shape, field: string): Step {
  const has = (paths: string[] = []) => paths.some((path) => isWithin(field, path) && shapeAt(job, path));
  const step = STEPS.find((each) => has(FIELDS[each]));
  return (
    step ?? (advancedGroups(job).some(([, paths, section]) => field === section || has(paths)) ? "Advanced" : "Review")
  );
}
