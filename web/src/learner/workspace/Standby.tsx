import { CircleAlert, Pause } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { type LabSession, sentence } from "../../api/labs";
import { formatTime } from "../../lib/format";
import { Empty, Phrase, Spinner } from "../../ui";

/** The server gives the first places exactly, and later ones to within a quarter. */
const EXACT_PLACES = 4;

/** What stands in the place of a session's machines while they cannot be used. */
export function Standby({ session, resume }: { session: LabSession; resume?: ComponentChildren }): VNode {
  const { state, place_in_line: place, paused_until: until } = session;
  const reason = session.message && (
    <p class="muted small">
      <Phrase text={sentence(session.message)} />
    </p>
  );
  return (
    <div class="standby" role="status">
      {state === "paused" ? (
        <Empty title="Paused" icon={Pause} tone="violet" action={resume}>
          The machines are kept as they are{until && `, until ${formatTime(until)}`}.
        </Empty>
      ) : state === "failed" ? (
        <Empty title="No machine can be had" icon={CircleAlert} tone="danger" action={reason}>
          Tell the organiser. The session goes on by itself if they can mend it.
        </Empty>
      ) : (
        <div class="state">
          <span class="beacon" data-tone={state === "waiting" ? "warn" : "accent"} aria-hidden>
            {state === "waiting" ? place : <Spinner size={28} />}
          </span>
          <strong>
            {state !== "waiting"
              ? "Starting the machines"
              : place === 1
                ? "Next in line"
                : `${place > EXACT_PLACES ? "About number" : "Number"} ${place} in line`}
          </strong>
          <p class="muted">
            {state === "waiting" ? "Keep this page open to keep the place. " : ""}
            The terminal opens by itself, and the steps can be read meanwhile.
          </p>
          {reason}
        </div>
      )}
    </div>
  );
}
