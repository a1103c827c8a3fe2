import { Button, Dropdown, DropdownItem, DropdownList, MenuToggle } from "@patternfly/react-core";
import { useState } from "react";
import { useNavigate } from "react-router";
import { useRights } from "../../api/queries";
import { paths } from "../../shared/paths";
import { CancelDialog, DeleteDialog } from "../../shared/RunDialogs";
import { downloadFile, runUrl } from "./queries";
import { mayRetry, RetryDialog } from "./RetryDialog";
import type { TabProps } from "./types";

export function RunActions(props: TabProps) {
  const { namespace, run } = props;
  const rights = useRights(namespace);
  const navigate = useNavigate();
  const [menu, setMenu] = useState(false);
  const [dialog, setDialog] = useState<"cancel" | "retry" | "delete">();
  const shared = { targets: [{ namespace, run: run.run }], onClose: () => setDialog(undefined) };
  return (
    <div className="mf-bar mf-end">
      {rights.cancel && !run.ended && (
        <Button variant="secondary" isAriaDisabled={run.cancelling} onClick={() => setDialog("cancel")}>
          Cancel run
        </Button>
      )}
      <Dropdown
        isOpen={menu}
        onOpenChange={setMenu}
        onSelect={() => setMenu(false)}
        shouldFocusToggleOnSelect
        popperProps={{ position: "end" }}
        toggle={(ref) => (
          <MenuToggle ref={ref} isExpanded={menu} onClick={() => setMenu(!menu)}>
            Actions
          </MenuToggle>
        )}
      >
        <DropdownList>
          {rights.retry && mayRetry(run) && <DropdownItem onClick={() => setDialog("retry")}>Retry</DropdownItem>}
          {rights.create && (
            <DropdownItem onClick={() => navigate(paths.create(namespace, run.run))}>Clone and modify</DropdownItem>
          )}
          <DropdownItem onClick={() => navigate(paths.compare(namespace, [run.run]))}>Compare with…</DropdownItem>
          {rights.logs && (
            <DropdownItem onClick={() => downloadFile(`${runUrl(props)}/report`)}>Download the report</DropdownItem>
          )}
          {rights.delete && (
            <DropdownItem isDanger onClick={() => setDialog("delete")}>
              Delete
            </DropdownItem>
          )}
        </DropdownList>
      </Dropdown>
      {dialog === "cancel" && <CancelDialog {...shared} />}
      {dialog === "delete" && <DeleteDialog {...shared} onDone={() => navigate(paths.runs(namespace))} />}
      {dialog === "retry" && <RetryDialog {...props} onClose={shared.onClose} />}
    </div>
  );
}
