import { Check, Copy as CopyIcon } from "lucide-preact";
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Button, toast } from "../ui";

/** A button that copies `text`. `label` names it, and is shown if `named`. */
export function Copy({ text, label, named = false }: { text: string; label: string; named?: boolean }): VNode {
  const [isCopied, setCopied] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setCopied(false), 1500);
    return () => clearTimeout(timer);
  }, [isCopied]);
  const copy = async (): Promise<void> => {
    try {
      await navigator.clipboard.writeText(text);
      setCopied(true);
    } catch {
      toast("The browser does not let this page copy. Select the text and copy it yourself.", "warn");
    }
  };
  const icon = isCopied ? Check : CopyIcon;
  return named ? (
    <Button icon={icon} onClick={() => void copy()}>
      {label}
    </Button>
  ) : (
    <Button variant="ghost" size="small" icon={icon} label={isCopied ? "Copied" : label} onClick={() => void copy()} />
  );
}
