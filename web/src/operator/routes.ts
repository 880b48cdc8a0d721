import { CalendarRange, ChartColumn, Gauge, Layers, ListChecks, Repeat, Server, SquareTerminal } from "lucide-preact";
import type { Rights } from "../api/console";
import type { NavLink, Route } from "../lib/routes";

const page = (path: string, load: Route["load"]): Route => ({ path, load, needs: "user" });

export const routes: Route[] = [
  page("/", async () => (await import("./Overview")).Overview),
  page("/jobs", async () => (await import("./jobs/Jobs")).Jobs),
  page("/jobs/:namespace/:name", async () => (await import("./jobs/JobPage")).JobPage),
  page("/calendar", async () => (await import("./calendar/CalendarPage")).CalendarPage),
  page("/queues", async () => (await import("./Queues")).Queues),
  page("/clusters", async () => (await import("./Clusters")).Clusters),
  page("/usage", async () => (await import("./usage/Usage")).Usage),
  page("/schedules", async () => (await import("./schedules/Schedules")).Schedules),
  page("/schedules/:namespace/:name", async () => (await import("./schedules/SchedulePage")).SchedulePage),
  page("/bastions", async () => (await import("./Bastions")).Bastions),
];

/** A link with a `right` is shown only to those who have it in some namespace. */
export const links: (NavLink & { right?: keyof Rights })[] = [
  { to: "/", label: "Overview", icon: Gauge },
  { to: "/jobs", label: "Jobs", icon: ListChecks },
  { to: "/calendar", label: "Calendar", icon: CalendarRange },
  { to: "/queues", label: "Queues", icon: Layers },
  { to: "/clusters", label: "Clusters", icon: Server },
  { to: "/usage", label: "Usage", icon: ChartColumn },
  { to: "/schedules", label: "Schedules", icon: Repeat, right: "listSchedules" },
  { to: "/bastions", label: "Bastions", icon: SquareTerminal, right: "listBastions" },
];
