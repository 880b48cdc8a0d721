import { LoaderCircle, type LucideIcon } from "lucide-preact";
import type { ButtonHTMLAttributes, ComponentChildren, VNode } from "preact";
import { Link } from "./Link";

interface Look {
  variant?: "default" | "primary" | "danger" | "ghost";
  size?: "small" | "medium" | "large";
  icon?: LucideIcon;
  class?: string;
  children?: ComponentChildren;
}

export interface ButtonProps extends Look, Omit<ButtonHTMLAttributes, keyof Look> {
  /** Shows a spinner and ignores presses, but keeps the focus. */
  busy?: boolean;
  /** The name of a button that shows only its icon. */
  label?: string;
}

export function Button(props: ButtonProps): VNode {
  const { variant, size, icon: Icon, busy = false, label, class: extra = "", children, onClick, ...rest } = props;
  return (
    <button
      type="button"
      class={`button ${children === undefined ? "icon-only" : ""} ${extra}`}
      data-variant={variant}
      data-size={size}
      aria-label={label}
      title={label}
      aria-disabled={busy || undefined}
      onClick={busy ? (event) => event.preventDefault() : onClick}
      {...rest}
    >
      {busy ? <Spinner /> : Icon && <Icon size={size === "small" ? 14 : 16} />}
      {children}
    </button>
  );
}

/** A link within the console that looks like a button. */
export function LinkButton({
  to,
  variant,
  size,
  icon: Icon,
  class: extra = "",
  children,
}: Look & { to: string }): VNode {
  return (
    <Link to={to} class={`button ${extra}`} data-variant={variant} data-size={size}>
      {Icon && <Icon size={size === "small" ? 14 : 16} />}
      {children}
    </Link>
  );
}

export function Spinner({ size = 16 }: { size?: number }): VNode {
  return <LoaderCircle class="spinner" size={size} />;
}
