import { CircleAlert, CircleCheck, Info, TriangleAlert } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import type { Tone } from "./Badge";

const ICONS: Partial<Record<Tone, typeof Info>> = { ok: CircleCheck, warn: TriangleAlert, danger: CircleAlert };

interface NoticeProps {
  tone?: Tone;
  title?: ComponentChildren;
  /** A button at its end. */
  action?: ComponentChildren;
  children?: ComponentChildren;
}

/** A message within a page or form. One of danger is read out at once. */
export function Notice({ tone = "info", title, action, children }: NoticeProps): VNode {
  const Icon = ICONS[tone] ?? Info;
  return (
    <div class="notice" data-tone={tone} role={tone === "danger" ? "alert" : undefined}>
      <Icon size={16} />
      <div class="grow">
        {title && (
          <p>
            <strong>{title}</strong>
          </p>
        )}
        {children}
      </div>
      {action}
    </div>
  );
}
