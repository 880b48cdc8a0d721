import { RotateCw } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useState } from "preact/hooks";
import { getJobs, retrySweep, type Job, type SweepProgress } from "../../api/console";
import { useAction } from "../../lib/async";
import { formatNumber, plural } from "../../lib/format";
import { useLive } from "../../lib/live";
import { navigate } from "../../lib/router";
import { Badge, Button, Card, Input, Link, Loaded, Notice, RelativeTime, Table, toast, type Column } from "../../ui";
import { inWords, Legend, NONE } from "../parts";
import { jobPath, StateBadge, SweepMeter } from "./job";
import { ADMITTED } from "./states";

/** How many ranges of failed tasks are linked for each cause. */
const RANGES_SHOWN = 12;
const TASKS_SHOWN = 5;

type Failure = NonNullable<SweepProgress["failures"]>[number];

/** How far a sweep has come, and which of its tasks failed. */
export function Tasks({ job, sweep, mayRetry }: { job: Job; sweep: SweepProgress; mayRetry: boolean }): VNode {
  const { tasks, succeeded, failed, running, waiting, limit, suspended, failures = [] } = sweep;
  const retry = useAction(() => retrySweep(job.metadata).then(() => toast("The failed tasks will run again.")));
  const counts = [
    { label: `${formatNumber(succeeded)} succeeded`, tone: "ok" },
    { label: `${formatNumber(failed)} failed`, tone: "danger" },
    { label: `${formatNumber(running)} running`, tone: "accent" },
    { label: `${formatNumber(waiting)} waiting`, tone: "warn" },
  ] as const;
  const columns: Column<Failure>[] = [
    { title: "Failed by", cell: ({ reason, exitCode }) => (exitCode ? `Exit code ${exitCode}` : inWords(reason)) },
    { title: "Tasks", align: "end", cell: ({ count }) => formatNumber(count) },
    { title: "Which", cell: ({ indexes }) => <Ranges job={job} ranges={indexes.split(",")} /> },
  ];
  const actions = (
    <>
      {suspended && <Badge tone="warn">Suspended</Badge>}
      <OpenTask job={job} />
      {mayRetry && failed > 0 && (
        <Button icon={RotateCw} busy={retry.busy} onClick={() => retry.run()}>
          Retry failed
        </Button>
      )}
    </>
  );
  return (
    <Card title={`${plural(tasks, "task")}, ${formatNumber(limit)} at a time`} actions={actions} class="tasks">
      {retry.error && <Notice tone="danger">{retry.error.message}</Notice>}
      <div class="stack tight">
        <SweepMeter sweep={sweep} />
        <Legend entries={counts} />
      </div>
      {failures.length > 0 && (
        <Card flush>
          <Table label="Failed tasks" columns={columns} rows={failures} rowKey={(row) => row.indexes} />
        </Card>
      )}
      {running + waiting > 0 && <Current job={job} />}
    </Card>
  );
}

/** The first of the tasks that are in the queue or hold room. */
function Current({ job }: { job: Job }): VNode {
  const { namespace, name } = job.metadata;
  const load = useCallback(
    (signal: AbortSignal) =>
      getJobs({ namespace, sweep: name, state: [...ADMITTED, "Waiting"], limit: TASKS_SHOWN }, signal),
    [namespace, name],
  );
  const columns: Column<Job>[] = [
    { title: "Under way", cell: ({ task, metadata }) => <Link to={jobPath(job, task?.index)}>{metadata.name}</Link> },
    { title: "State", cell: ({ state }) => <StateBadge state={state} /> },
    { title: "Cluster", cell: ({ cluster }) => cluster ?? NONE },
    {
      title: "Admitted",
      align: "end",
      cell: ({ admittedAt }) => (admittedAt ? <RelativeTime time={admittedAt} /> : NONE),
    },
  ];
  return (
    <Loaded what="the tasks" resource={useLive(load)}>
      {({ items, total }) => (
        <Card flush>
          <Table label="Tasks under way" columns={columns} rows={items} rowKey={({ metadata }) => metadata.name} />
          {total > items.length && <p class="bar-row muted">and {formatNumber(total - items.length)} more</p>}
        </Card>
      )}
    </Loaded>
  );
}

/** Each range leads to its first task. */
function Ranges({ job, ranges }: { job: Job; ranges: string[] }): VNode {
  return (
    <div class="row ranges">
      {ranges.slice(0, RANGES_SHOWN).map((range) => (
        <Link key={range} to={jobPath(job, Number.parseInt(range))}>
          {range}
        </Link>
      ))}
      {ranges.length > RANGES_SHOWN && <span class="muted">and more</span>}
    </div>
  );
}

function OpenTask({ job }: { job: Job }): VNode {
  const [index, setIndex] = useState("");
  const open = (event: Event): void => {
    event.preventDefault();
    navigate(jobPath(job, Number(index)));
  };
  return (
    <form class="row" onSubmit={open}>
      <Input
        type="number"
        min={0}
        required
        aria-label="Index of a task"
        placeholder="Index"
        value={index}
        onValue={setIndex}
      />
      <Button type="submit">Open task</Button>
    </form>
  );
}
