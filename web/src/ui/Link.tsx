import type { AriaAttributes, ComponentChildren, HTMLAttributes, VNode } from "preact";
import { BASE } from "../lib/paths";
import { navigate } from "../lib/router";

export interface LinkProps
  extends AriaAttributes, Pick<HTMLAttributes<HTMLAnchorElement>, "class" | "style" | "title"> {
  /** A path within the console, such as `/jobs?state=waiting`. */
  to: string;
  children?: ComponentChildren;
}

/** A link to another page of the console, which is followed without loading the document again. */
export function Link({ to, ...rest }: LinkProps): VNode {
  const follow = (event: MouseEvent): void => {
    if (event.button !== 0 || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(to);
  };
  return <a href={BASE + to} onClick={follow} {...rest} />;
}
