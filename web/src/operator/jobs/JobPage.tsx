import "./jobs.css";

import { Ban, SearchX } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useCallback, useMemo, useState } from "preact/hooks";
import { cancelJob, ConsoleError, getJob, type Job, type JobRef, type Named } from "../../api/console";
import { formatDuration, formatNumber, formatTime, plural, SECOND } from "../../lib/format";
import { useLive } from "../../lib/live";
import { path, withQuery } from "../../lib/paths";
import { describeRequests } from "../../lib/quantity";
import { navigate, usePlace } from "../../lib/router";
import { Button, Card, Confirm, Empty, Facts, Link, Loaded, Notice, Page, Phrase, RelativeTime, toast } from "../../ui";
import { inWords, sentence } from "../parts";
import { useRights } from "../scope";
import { mayCancel, mayRetry } from "./allowed";
import { StateBadge } from "./job";
import { Log } from "./Log";
import { FINISHED, KINDS } from "./states";
import { Tasks } from "./Tasks";
import { Why } from "./Why";

/** One job, or with `?task=N` one task of a sweep. */
export function JobPage({ namespace, name }: Named): VNode {
  const { query } = usePlace();
  const kind = KINDS.find((known) => known === query.get("kind"));
  const task = /^\d{1,9}$/.test(query.get("task") ?? "") ? Number(query.get("task")) : undefined;
  const ref = useMemo<JobRef>(() => ({ namespace, name, kind, task }), [namespace, name, kind, task]);
  const live = useLive(useCallback((signal) => getJob(ref, signal), [ref]));
  const rights = useRights(namespace);
  const isGone = live.error instanceof ConsoleError && live.error.status === 404;
  const job = isGone ? undefined : live.data;
  const sweep = { to: sweepPath(namespace, name), label: name };
  return (
    <Page
      title={task === undefined ? name : `${name}, task ${task}`}
      description={`${task === undefined ? (job?.jobKind ?? kind ?? "Job") : "Task of a sweep"} in ${namespace}`}
      back={task === undefined ? { to: "/jobs", label: "Jobs" } : sweep}
      status={job && <StateBadge state={job.state} />}
      actions={job && mayCancel(job, rights) && !FINISHED.includes(job.state) && <Cancel job={job} />}
    >
      {isGone ? (
        <Empty title="There is no such job" icon={SearchX}>
          It may have been cancelled, or deleted after it finished.
        </Empty>
      ) : (
        <Loaded what="the job" resource={live}>
          {(job) => (
            <div class="with-aside">
              <div class="stack">
                {job.state === "Waiting" ? <Why job={job} /> : <News job={job} />}
                {job.sweep && <Tasks job={job} sweep={job.sweep} mayRetry={mayRetry(rights)} />}
                {rights.readLogs && job.state !== "Waiting" && <Log source={ref} job={job} />}
              </div>
              <Details job={job} />
            </div>
          )}
        </Loaded>
      )}
    </Page>
  );
}

/** What is out of the ordinary about a job that does not wait. */
function News({ job: { state, reason, message, ending, borrowed, sweep } }: { job: Job }): VNode {
  const isTrouble = state === "Failed" || state === "Unknown";
  const isOfNextTask = sweep !== undefined && sweep.waiting > 0 && reason !== "Blocked" && reason !== "Suspended";
  const title = isOfNextTask ? "Its next task" : state === "Failed" && ending && describeEnding(ending);
  const cause = state === "Succeeded" ? undefined : (message ?? (reason && inWords(reason)));
  return (
    <>
      {cause && (
        <Notice tone={isTrouble ? "danger" : "info"} title={title}>
          <Phrase text={sentence(cause)} />
        </Notice>
      )}
      {borrowed && (
        <Notice tone="warn" title={`It borrows reserved room until ${formatTime(borrowed.until)}`}>
          {borrowed.reservation ? <code>{borrowed.reservation}</code> : "A reservation of another namespace"} needs the
          room then. If the job still runs, it is stopped in time and queued again.
        </Notice>
      )}
    </>
  );
}

function describeEnding({ reason, exitCode }: NonNullable<Job["ending"]>): string {
  if (exitCode === undefined) return inWords(reason);
  return reason === "Error" ? `Exit code ${exitCode}` : `${inWords(reason)}, exit code ${exitCode}`;
}

function Details({ job }: { job: Job }): VNode {
  const { metadata, queue, clusterQueue, pods, ending, timeLimitSeconds, attempts } = job;
  const at = (time: string | undefined): ComponentChildren => time && <RelativeTime time={time} />;
  const phases = (["running", "pending", "succeeded", "failed"] as const).filter((phase) => pods[phase] > 0);
  const counts = phases.map((phase) => `${formatNumber(pods[phase])} ${phase}`).join(", ");
  const line = withQuery("/jobs", { queue: clusterQueue, state: "waiting" });
  return (
    <Card title="Details">
      <Facts
        facts={{
          Author: job.author,
          Queue: queue,
          ClusterQueue: clusterQueue && <Link to={line}>{clusterQueue}</Link>,
          Priority: job.priority === 0 ? undefined : job.priority,
          Cluster: job.sweep?.clusters.join(", ") || job.cluster,
          [job.sweep ? "Each task needs" : "Needs"]: describeRequests(job.requests),
          Pods: counts || (pods.wanted > 0 && `${plural(pods.wanted, "pod")} at once`),
          "Time limit": timeLimitSeconds !== undefined && formatDuration(timeLimitSeconds * SECOND),
          Reservation: job.reservation,
          Submitted: at(metadata.creationTimestamp),
          Admitted: at(job.admittedAt),
          "Ends by": job.expectedEnd && formatTime(job.expectedEnd),
          Finished: at(job.finishedAt),
          Attempts: attempts > (job.state === "Waiting" ? 0 : 1) && attempts,
          "Preempted by": job.preemptedBy,
          "Last pod": ending?.pod && (ending.node ? `${ending.pod}, on ${ending.node}` : ending.pod),
        }}
      />
    </Card>
  );
}

function Cancel({ job }: { job: Job }): VNode {
  // It is the job that was on the screen that is cancelled, and not a namesake that came while the dialog was open.
  const [asked, setAsked] = useState<Job>();
  const action = `Cancel ${job.sweep ? "sweep" : job.task ? "task" : "job"}`;
  const cancel = async ({ metadata: { namespace, name, uid }, jobKind, task }: Job): Promise<void> => {
    // A task is cancelled in its sweep, where that is remembered.
    if (task) await cancelJob({ namespace, name: task.sweep, kind: "Sweep", task: task.index });
    else await cancelJob({ namespace, name, uid, kind: jobKind });
    toast(`Cancelled ${name}.`);
    navigate(task ? sweepPath(namespace, task.sweep) : "/jobs");
  };
  return (
    <>
      <Button variant="danger" icon={Ban} onClick={() => setAsked(job)}>
        {action}
      </Button>
      {asked && (
        <Confirm
          title={`Cancel ${asked.metadata.name}?`}
          action={action}
          dismiss="Keep it"
          onConfirm={() => cancel(asked)}
          onClose={() => setAsked(undefined)}
        >
          {asked.task
            ? "It is stopped, or never started, and counts as failed. The other tasks go on."
            : "It is deleted with its pods and their logs. This cannot be undone."}
        </Confirm>
      )}
    </>
  );
}

function sweepPath(namespace: string, name: string): string {
  return path`/jobs/${namespace}/${name}?kind=Sweep`;
}
