import { Label, type LabelProps } from "@patternfly/react-core";
import { BanIcon, InProgressIcon, OutlinedClockIcon, PendingIcon, RedoIcon } from "@patternfly/react-icons";
import type { Schemas } from "../api/client";

export type Phase = Schemas["Phase"];

const LOOKS: Record<Phase, Pick<LabelProps, "color" | "status" | "icon">> = {
  Running: { color: "blue", icon: <InProgressIcon /> },
  Restarting: { color: "orange", icon: <RedoIcon /> },
  Starting: { color: "teal", icon: <PendingIcon /> },
  Queued: { color: "purple", icon: <OutlinedClockIcon /> },
  Failed: { status: "danger" },
  Succeeded: { status: "success" },
  Cancelled: { color: "grey", icon: <BanIcon /> },
};

export const PHASES = Object.keys(LOOKS) as Phase[];

export const isFinal = (phase: Phase) => phase === "Succeeded" || phase === "Failed" || phase === "Cancelled";

export function StatusLabel({ phase, cancelling }: { phase: Phase; cancelling?: boolean }) {
  const stopping = cancelling && !isFinal(phase);
  return <Label {...LOOKS[stopping ? "Cancelled" : phase]}>{stopping ? "Cancelling" : phase}</Label>;
}
