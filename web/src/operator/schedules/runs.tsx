/** What the list of schedules and the page of one both show. */

import "./schedules.css";

import { Play } from "lucide-preact";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { runScheduleNow, type Schedule, type ScheduleRun } from "../../api/console";
import { formatTime } from "../../lib/format";
import { path } from "../../lib/paths";
import { Badge, Button, Confirm, toast, type Tone } from "../../ui";
import { inWords } from "../parts";

export const RUN_TONES: Record<ScheduleRun["phase"], Tone> = {
  Pending: "warn",
  Starting: "accent",
  Running: "accent",
  Succeeded: "ok",
  Failed: "danger",
  Replaced: "neutral",
  Skipped: "neutral",
};

export function schedulePath({ namespace, name }: Schedule): string {
  return path`/schedules/${namespace}/${name}`;
}

/** The condition that is wrong, if one is. */
export function faultOf({ suspended, ready, healthy }: Schedule): Schedule["ready"] {
  return suspended ? undefined : [ready, healthy].find((condition) => condition?.ok === false);
}

export function ScheduleState({ schedule }: { schedule: Schedule }): VNode {
  const fault = faultOf(schedule);
  if (schedule.suspended || !schedule.ready) return <Badge dot>{schedule.suspended ? "Suspended" : "Pending"}</Badge>;
  return (
    <Badge dot tone={fault ? "danger" : "ok"} title={fault?.message}>
      {fault ? inWords(fault.reason) : "Active"}
    </Badge>
  );
}

/** The last runs as a strip, with the newest at its end. */
export function RunStrip({ runs }: { runs: ScheduleRun[] }): VNode {
  const last = runs.slice(0, 12);
  return (
    <span class="run-strip" role="img" aria-label={`Newest first: ${last.map((run) => run.phase).join(", ")}`}>
      {last.toReversed().map(({ name, phase, slot }) => (
        <i
          key={name}
          data-tone={RUN_TONES[phase]}
          data-phase={phase}
          title={slot ? `${phase}, ${formatTime(slot)}` : phase}
        />
      ))}
    </span>
  );
}

export function RunNow({ schedule }: { schedule: Schedule }): VNode {
  const [isAsking, setAsking] = useState(false);
  const run = (): Promise<void> => runScheduleNow(schedule).then(() => toast(`Asked for a run of ${schedule.name}.`));
  return (
    <>
      <Button icon={Play} onClick={() => setAsking(true)}>
        Run now
      </Button>
      {isAsking && (
        <Confirm
          title={`Run ${schedule.name} now?`}
          action="Run now"
          danger={false}
          onConfirm={run}
          onClose={() => setAsking(false)}
        >
          This is one run more than the calendar has. It waits for an unfinished run, or replaces it if the schedule
          says so.
        </Confirm>
      )}
    </>
  );
}
