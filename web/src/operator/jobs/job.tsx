/** How a job is named, linked and summed up, on any page. */

import type { VNode } from "preact";
import type { Job, JobState, SweepProgress } from "../../api/console";
import { formatNumber, plural } from "../../lib/format";
import { useNow } from "../../lib/hooks";
import { path, withQuery } from "../../lib/paths";
import { Badge, Link, Meter, RelativeTime, type Tone } from "../../ui";
import { inWords, NONE, TwoLines } from "../parts";

const TONES: Record<JobState, Tone> = {
  Waiting: "warn",
  Starting: "info",
  Running: "accent",
  Stopping: "neutral",
  Unknown: "danger",
  Succeeded: "ok",
  Failed: "danger",
};

export function jobPath({ metadata: { namespace, name }, jobKind }: Job, task?: number): string {
  return withQuery(path`/jobs/${namespace}/${name}`, { kind: jobKind, task });
}

export function JobName({ job }: { job: Job }): VNode {
  const { namespace, name } = job.metadata;
  return (
    <TwoLines note={job.jobKind === "Job" ? namespace : `${namespace} · ${job.jobKind}`}>
      <Link to={jobPath(job)} title={name}>
        {name}
      </Link>
    </TwoLines>
  );
}

export function StateBadge({ state }: { state: JobState }): VNode {
  return (
    <Badge dot tone={TONES[state]}>
      {state}
    </Badge>
  );
}

/** What matters most about a job in its state, in a few words. */
export function Gist({ job }: { job: Job }): VNode {
  const { state, sweep, reason, message, position, pods, ending, borrowed } = job;
  if (sweep && (state !== "Waiting" || sweep.succeeded + sweep.failed > 0)) return <SweepGauge sweep={sweep} />;
  if (state === "Running") {
    const note = borrowed && "on borrowed room";
    const all = plural(Math.max(pods.wanted, pods.running), "pod");
    return (
      <TwoLines note={note}>{pods.running < pods.wanted ? `${formatNumber(pods.running)} of ${all}` : all}</TwoLines>
    );
  }
  if (state === "Succeeded") return NONE;
  const code = ending?.exitCode ? `exit code ${ending.exitCode}` : undefined;
  const cause = ending && ending.reason !== "Error" ? ending.reason : reason;
  return (
    <TwoLines note={position ? `No. ${formatNumber(position)} in line` : code}>
      <span title={message}>{cause ? inWords(cause) : NONE}</span>
    </TwoLines>
  );
}

export function SweepGauge({ sweep }: { sweep: SweepProgress }): VNode {
  const { tasks, succeeded, failed } = sweep;
  return (
    <div class="gauge">
      <span>
        {formatNumber(succeeded + failed)} of {formatNumber(tasks)}
      </span>
      <span class="toned" data-tone="danger">
        {failed > 0 && `${formatNumber(failed)} failed`}
      </span>
      <SweepMeter sweep={sweep} />
    </div>
  );
}

export function SweepMeter({ sweep: { tasks, succeeded, failed, running, waiting } }: { sweep: SweepProgress }): VNode {
  const parts = [
    { value: succeeded, tone: "ok" },
    { value: failed, tone: "danger" },
    { value: running, tone: "accent" },
    { value: waiting, tone: "warn" },
  ] as const;
  const label = `Of ${tasks} tasks, ${succeeded} succeeded, ${failed} failed, ${running} run and ${waiting} wait`;
  return <Meter label={label} total={tasks} parts={parts} />;
}

/** When a waiting job should start. */
export function ExpectedStart({ job }: { job: Job }): VNode {
  const now = useNow(5000);
  if (job.expectedStart)
    return Date.parse(job.expectedStart) > now ? <RelativeTime time={job.expectedStart} /> : <>now</>;
  if (job.state !== "Waiting") return NONE;
  return (
    <span class="muted" title={job.startDependsOn?.join("; ")}>
      not known
    </span>
  );
}
