import { X } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { useAction } from "../lib/async";
import { Button } from "./Button";
import { Notice } from "./Notice";

interface DialogProps {
  title: string;
  onClose: () => void;
  /** The buttons, with the main one last. One that submits a form in the body names it by `form`. */
  footer?: ComponentChildren;
  wide?: boolean;
  children: ComponentChildren;
}

/** A modal dialog, open for as long as it is rendered. It gives the focus back to where it was. */
export function Dialog({ title, onClose, footer, wide = false, children }: DialogProps): VNode {
  const ref = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    return () => dialog?.close();
  }, []);
  // A dialog that gives way to another closes too, and must not take that one with it.
  const closed = (): void => {
    if (ref.current?.isConnected) onClose();
  };
  return (
    <dialog ref={ref} class={wide ? "dialog wide" : "dialog"} aria-labelledby={id} onClose={closed}>
      <div class="dialog-header">
        <h2 id={id}>{title}</h2>
        <Button variant="ghost" size="small" icon={X} label="Close" onClick={onClose} />
      </div>
      <div class="dialog-body stack">{children}</div>
      {footer && <div class="dialog-footer row">{footer}</div>}
    </dialog>
  );
}

interface ConfirmProps {
  title: string;
  /** The words on the button that does it, such as "Cancel job". */
  action: string;
  /** The words on the button that does not. */
  dismiss?: string;
  danger?: boolean;
  /** The dialog closes when this succeeds, and shows why if it fails. */
  onConfirm: () => Promise<unknown>;
  onClose: () => void;
  children: ComponentChildren;
}

/** Asks before doing something that cannot be undone. */
export function Confirm(props: ConfirmProps): VNode {
  const { title, action, dismiss = "Go back", danger = true, onConfirm, onClose, children } = props;
  const confirm = useAction(() => onConfirm().then(onClose));
  const footer = (
    <>
      <Button autofocus onClick={onClose}>
        {dismiss}
      </Button>
      <Button variant={danger ? "danger" : "primary"} busy={confirm.busy} onClick={() => confirm.run()}>
        {action}
      </Button>
    </>
  );
  return (
    <Dialog title={title} onClose={onClose} footer={footer}>
      <div>{children}</div>
      {confirm.error && <Notice tone="danger">{confirm.error.message}</Notice>}
    </Dialog>
  );
}
