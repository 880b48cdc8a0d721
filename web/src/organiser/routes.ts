import { BookOpen, Presentation } from "lucide-preact";
import type { NavLink, Route } from "../lib/routes";

const schedule = () => import("./schedule/ScheduleClass").then((it) => it.ScheduleClass);
const editor = () => import("./editor/ScenarioEditor").then((it) => it.ScenarioEditor);

// No object's name has an underscore.
export const routes: Route[] = [
  { path: "/classes", load: () => import("./Classes").then((it) => it.Classes), needs: "labs" },
  { path: "/classes/_new", load: schedule, needs: "labs" },
  { path: "/classes/:id", load: () => import("./board/ClassPage").then((it) => it.ClassPage), needs: "labs" },
  { path: "/classes/:id/edit", load: schedule, needs: "labs" },
  {
    path: "/classes/:event/sessions/:id",
    load: () => import("./Visit").then((it) => it.Visit),
    needs: "labs",
    frame: "bare",
  },
  { path: "/scenarios", load: () => import("./Scenarios").then((it) => it.Scenarios), needs: "labs" },
  { path: "/scenarios/_new", load: editor, needs: "labs" },
  { path: "/scenarios/:id", load: editor, needs: "labs" },
];

/** The pages that the person's labs roles allow. */
export async function allowedLinks(signal: AbortSignal): Promise<NavLink[]> {
  const may = await (await import("../api/labs")).getPermissions(signal);
  return [
    ...(may("list", "scheduledevents") ? [{ to: "/classes", label: "Classes", icon: Presentation }] : []),
    ...(may("list", "scenarios") ? [{ to: "/scenarios", label: "Scenarios", icon: BookOpen }] : []),
  ];
}
