/** What a page shows in place of its data. */

import { Anchor, CircleAlert, Lock, RotateCw, type LucideIcon } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import type { Resource } from "../lib/async";
import type { Tone } from "./Badge";
import { Button } from "./Button";
import { Phrase } from "./figures";
import { Notice } from "./Notice";

interface EmptyProps {
  title: string;
  icon?: LucideIcon;
  tone?: Tone;
  action?: ComponentChildren;
  /** What would put something here. */
  children?: ComponentChildren;
}

export function Empty({ title, icon: Icon = Anchor, tone = "accent", action, children }: EmptyProps): VNode {
  return (
    <div class="state">
      <span class="state-icon" data-tone={tone}>
        <Icon size={20} />
      </span>
      <strong>{title}</strong>
      {children && <div class="muted">{children}</div>}
      {action}
    </div>
  );
}

/** `what` completes "Loading …", as in "the jobs". */
export function Loading({ what = "the page", rows = 5 }: { what?: string; rows?: number }): VNode {
  return (
    <div class="skeleton" role="status">
      <span class="visually-hidden">Loading {what}</span>
      {Array.from({ length: rows }, (_, index) => (
        <i key={index} />
      ))}
    </div>
  );
}

interface FailureProps {
  what?: string;
  error: Error;
  onRetry?: () => void;
}

function isForbidden(error: Error): boolean {
  return "status" in error && error.status === 403;
}

export function Failure({ what = "the page", error, onRetry }: FailureProps): VNode {
  const forbidden = isForbidden(error);
  const retry = onRetry && (
    <Button icon={RotateCw} onClick={onRetry}>
      Try again
    </Button>
  );
  return (
    <div role="alert">
      <Empty
        title={forbidden ? `You may not see ${what}` : `Could not load ${what}`}
        icon={forbidden ? Lock : CircleAlert}
        tone={forbidden ? "neutral" : "danger"}
        action={retry}
      >
        <Phrase text={error.message} />
      </Empty>
    </div>
  );
}

interface LoadedProps<T> {
  what: string;
  resource: Resource<T>;
  children: (data: T) => ComponentChildren;
}

/** Shows a resource's data once there is some, and until then that it is loading or why it failed. */
export function Loaded<T>({ what, resource: { data, error, reload }, children }: LoadedProps<T>): VNode {
  if (data === undefined || (error && isForbidden(error)))
    return error ? <Failure what={what} error={error} onRetry={reload} /> : <Loading what={what} />;
  const retry = (
    <Button size="small" onClick={reload}>
      Try again
    </Button>
  );
  return (
    <>
      {error && (
        <Notice tone="warn" title="This may be out of date" action={retry}>
          <Phrase text={error.message} />
        </Notice>
      )}
      {children(data)}
    </>
  );
}
