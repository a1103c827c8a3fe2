import { Button, type ButtonProps } from "@patternfly/react-core";
import { useHref, useLinkClickHandler } from "react-router";

export function LinkButton({ to, ...rest }: { to: string } & Omit<ButtonProps, "ref">) {
  return <Button component="a" href={useHref(to)} onClick={useLinkClickHandler<HTMLButtonElement>(to)} {...rest} />;
}
