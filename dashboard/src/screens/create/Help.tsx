import { FormHelperText, HelperText, HelperTextItem } from "@patternfly/react-core";
import { InfoCircleIcon } from "@patternfly/react-icons";
import { Prose } from "../../shared/Prose";
import type { Message } from "./form";

interface HelpProps {
  id?: string;
  path: string;
  description?: string;
  messages: Message[];
}

/** What is under a field. A message about a part of it, such as one variable, names that part. */
export function Help({ id, path, description, messages }: HelpProps) {
  return (
    <FormHelperText>
      <HelperText id={id} isLiveRegion>
        {description && (
          <HelperTextItem className="mf-subtle">
            <Prose text={description} />
          </HelperTextItem>
        )}
        {messages.map(({ field, level, message }) => (
          <HelperTextItem
            key={field + message}
            variant={level === "info" ? "default" : level}
            icon={(level === "info" && <InfoCircleIcon />) || undefined}
            screenReaderText={level}
          >
            {field.startsWith(`${path}.`) && `${field.slice(path.length + 1)}: `}
            <Prose text={message} />
          </HelperTextItem>
        ))}
      </HelperText>
    </FormHelperText>
  );
}
