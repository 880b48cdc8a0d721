import type { SessionState } from "../api/labs";
import type { Tone } from "../ui";

/** How a session's state is shown, to its learner and to the organiser alike. */
export const STATES: Record<SessionState, { label: string; tone: Tone }> = {
  waiting: { label: "In line", tone: "warn" },
  starting: { label: "Starting", tone: "info" },
  failed: { label: "No machine", tone: "danger" },
  ready: { label: "Running", tone: "accent" },
  paused: { label: "Paused", tone: "violet" },
  over: { label: "Over", tone: "neutral" },
};
