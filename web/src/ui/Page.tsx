import { ChevronLeft } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useEffect, useId, useRef } from "preact/hooks";
import { useTitle } from "../lib/hooks";
import { Link } from "./Link";

interface PageProps {
  /** The heading, and the name of the browser's tab. */
  title: string;
  /** Badges beside the heading. */
  status?: ComponentChildren;
  description?: ComponentChildren;
  back?: { to: string; label: string };
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

/** The frame of a page. Its children are stacked. */
export function Page({ title, status, description, back, actions, children }: PageProps): VNode {
  useTitle(title);
  const heading = useRef<HTMLHeadingElement>(null);
  // As after loading a document, a screen reader announces the page and the Tab key goes on from its top. Somebody
  // who has moved on while it loaded is left where they are.
  useEffect(() => {
    if (document.activeElement?.matches("body, main")) heading.current?.focus({ preventScroll: true });
  }, []);
  return (
    <div class="page">
      <header class="page-header">
        <div class="grow">
          {back && (
            <Link class="breadcrumb" to={back.to}>
              <ChevronLeft size={15} />
              {back.label}
            </Link>
          )}
          <div class="row">
            <h1 ref={heading} tabIndex={-1}>
              {title}
            </h1>
            {status}
          </div>
          {description && <p class="muted">{description}</p>}
        </div>
        {actions && <div class="row">{actions}</div>}
      </header>
      {children}
    </div>
  );
}

interface CardProps {
  title?: ComponentChildren;
  actions?: ComponentChildren;
  /** Leaves out the padding, as for a table. */
  flush?: boolean;
  class?: string;
  children: ComponentChildren;
}

export function Card({ title, actions, flush = false, class: extra = "", children }: CardProps): VNode {
  const id = useId();
  return (
    <section class={`card ${extra}`} aria-labelledby={title ? id : undefined}>
      {title && (
        <div class="card-header">
          <h2 id={id}>{title}</h2>
          {actions && <div class="row">{actions}</div>}
        </div>
      )}
      <div class={flush ? "card-body flush" : "card-body stack"}>{children}</div>
    </section>
  );
}
