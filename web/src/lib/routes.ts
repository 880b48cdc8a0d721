/** How a part of the console tells the shell of its pages. */

import type { LucideIcon } from "lucide-preact";
import type { VNode } from "preact";

export interface Route {
  /** Such as `/jobs/:namespace/:name`. The first route that matches is taken. */
  path: string;
  /** Imports the page, whose props are the values of the path's `:name` segments. */
  load: () => Promise<(params: never) => VNode | null>;
  /** Who must be signed in: a Kubernetes user, a labs account, or nobody. */
  needs: "user" | "labs" | "nobody";
  /** A bare page has the whole window, with no sidebar. */
  frame?: "bare";
}

/** An entry in the sidebar. */
export interface NavLink {
  to: string;
  label: string;
  icon: LucideIcon;
}
