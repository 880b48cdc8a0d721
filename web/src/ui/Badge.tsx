import type { ComponentChildren, VNode } from "preact";

/** What a colour means. `accent` is for what is under way, and `violet` for classes. */
export type Tone = "neutral" | "accent" | "ok" | "warn" | "danger" | "info" | "violet";

interface BadgeProps {
  tone?: Tone;
  /** Leads with a dot, which marks a state as opposed to a label. */
  dot?: boolean;
  title?: string;
  children: ComponentChildren;
}

export function Badge({ tone = "neutral", dot = false, title, children }: BadgeProps): VNode {
  return (
    <span class="badge" data-tone={tone} title={title}>
      {dot && <span class="dot" />}
      {children}
    </span>
  );
}
