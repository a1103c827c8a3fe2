import { Button, ClipboardCopyButton, CodeBlock, CodeBlockAction, CodeBlockCode } from "@patternfly/react-core";
import { DownloadIcon } from "@patternfly/react-icons";
import { useId, useState } from "react";
import { downloadText } from "./download";

/** Text to read, copy and, with a `file` name, download. */
export function CodeView({ text, label, file }: { text: string; label: string; file?: string }) {
  const id = useId();
  const [copied, setCopied] = useState(false);
  const copy = () => void navigator.clipboard.writeText(text).then(() => setCopied(true));
  const actions = (
    <CodeBlockAction>
      <ClipboardCopyButton
        id={id}
        aria-label={`Copy ${label}`}
        variant="plain"
        onClick={copy}
        onTooltipHidden={() => setCopied(false)}
      >
        {copied ? "Copied" : "Copy"}
      </ClipboardCopyButton>
      {file && (
        <Button
          variant="plain"
          aria-label={`Download ${label}`}
          icon={<DownloadIcon />}
          onClick={() => downloadText(file, text)}
        />
      )}
    </CodeBlockAction>
  );
  return (
    <CodeBlock actions={actions}>
      <CodeBlockCode>{text}</CodeBlockCode>
    </CodeBlock>
  );
}
