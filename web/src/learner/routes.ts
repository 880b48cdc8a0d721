import { GraduationCap } from "lucide-preact";
import type { NavLink, Route } from "../lib/routes";

export const routes: Route[] = [
  { path: "/register", load: () => import("./Register").then((it) => it.Register), needs: "nobody", frame: "bare" },
  { path: "/learn", load: () => import("./Home").then((it) => it.Home), needs: "labs" },
  {
    path: "/learn/handouts/:id",
    load: () => import("./Handout").then((it) => it.Handout),
    needs: "labs",
    frame: "bare",
  },
  {
    path: "/learn/:id",
    load: () => import("./workspace/OwnSession").then((it) => it.OwnSession),
    needs: "labs",
    frame: "bare",
  },
];

export const links: NavLink[] = [{ to: "/learn", label: "My classes", icon: GraduationCap }];
