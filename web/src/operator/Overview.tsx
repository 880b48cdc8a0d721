import { CalendarRange, CircleCheck } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import {
  getCalendar,
  getClusters,
  getJobs,
  getQuotas,
  type Calendar,
  type Cluster,
  type Job,
  type JobPage,
  type JobState,
  type Quota,
} from "../api/console";
import { formatNumber, formatPercent, formatSpan, plural, SECOND } from "../lib/format";
import { useLive } from "../lib/live";
import { withQuery } from "../lib/paths";
import { amountOf, describeAmount, formatAmount, resourceName, resourcesIn } from "../lib/quantity";
import { sortBy } from "../lib/sort";
import { Badge, Card, Empty, Link, Loaded, Notice, Page, Phrase, Stat, Table, type Column } from "../ui";
import { titleOf, USES } from "./calendar/rows";
import { NoClusters } from "./Clusters";
import { ExpectedStart, Gist, JobName, jobPath } from "./jobs/job";
import { ADMITTED } from "./jobs/states";
import { Health, sentence, TwoLines, Use } from "./parts";
import { flatten } from "./quota";
import { fullName, NamespacePicker, useNamespace } from "./scope";

/** How many rows each list has. */
const SHOWN = 5;
const SLOWLY = { period: 10 * SECOND };

const LINE_COLUMNS: Column<Job>[] = [
  { title: "Name", cell: (job) => <JobName job={job} /> },
  { title: "Why", cell: (job) => <Gist job={job} /> },
  { title: "Expected start", align: "end", cell: (job) => <ExpectedStart job={job} /> },
];

/** The fleet at a glance. Each part loads and fails by itself. */
export function Overview(): VNode {
  const namespace = useNamespace();
  const clusters = useLive(getClusters);
  const quotas = useLive(getQuotas, SLOWLY);
  const jobs = useLive(
    useCallback((signal) => getJobs({ namespace, state: ["Waiting"], limit: SHOWN }, signal), [namespace]),
  );
  const calendar = useLive(
    useCallback((signal) => getCalendar({ namespace }, signal), [namespace]),
    SLOWLY,
  );
  const to = (path: string, state?: string): string => withQuery(path, { namespace, state });
  const count = (states: JobState[], page?: JobPage): string =>
    page ? formatNumber(states.reduce((sum, state) => sum + (page.states[state] ?? 0), 0)) : "–";
  const nobodyWaits = <Empty title="No job waits" icon={CircleCheck} tone="ok" />;
  return (
    <Page title="Overview" actions={<NamespacePicker />}>
      {troubles(clusters.data, quotas.data, calendar.data)
        .slice(0, SHOWN)
        .map(({ title, cause, path }) => (
          <Notice key={title} tone="warn">
            <Link to={path}>{title}</Link>: <Phrase text={sentence(cause)} />
          </Notice>
        ))}
      <div class="grid stats">
        <Stat
          label="Running"
          tone="accent"
          value={count(ADMITTED, jobs.data)}
          note="jobs"
          to={to("/jobs", "running")}
        />
        <Stat
          label="Waiting"
          tone="warn"
          value={count(["Waiting"], jobs.data)}
          note="jobs"
          to={to("/jobs", "waiting")}
        />
        <Stat
          label="Failed"
          tone="danger"
          value={count(["Failed"], jobs.data)}
          note="jobs"
          to={to("/jobs", "failed")}
        />
        <FleetUse clusters={clusters.data?.filter(({ ready }) => ready) ?? []} />
      </div>
      <Card title="Clusters" actions={<Link to={to("/clusters")}>All clusters</Link>} flush>
        <Loaded what="the clusters" resource={clusters}>
          {(clusters) => <ClusterTable clusters={clusters} />}
        </Loaded>
      </Card>
      <div class="grid overview-lists">
        <Card title="Next in line" actions={<Link to={to("/jobs", "waiting")}>All that wait</Link>} flush>
          <Loaded what="the jobs" resource={jobs}>
            {({ items }) => (
              <Table label="Next in line" columns={LINE_COLUMNS} rows={items} rowKey={jobPath} empty={nobodyWaits} />
            )}
          </Loaded>
        </Card>
        <Card title="Booked this week" actions={<Link to={to("/calendar")}>Open the calendar</Link>} flush>
          <Loaded what="the calendar" resource={calendar}>
            {(calendar) => <Booked calendar={calendar} />}
          </Loaded>
        </Card>
      </div>
    </Page>
  );
}

interface Trouble {
  title: string;
  cause: string;
  path: string;
}

/** What somebody should look into. */
function troubles(clusters: Cluster[] = [], quotas: Quota[] = [], calendar?: Calendar): Trouble[] {
  const found = new Map<string, Trouble>();
  const add = (title: string, cause: string | undefined, path: string): void => {
    if (cause && !found.has(title)) found.set(title, { title, cause, path });
  };
  for (const { metadata, ready, message } of clusters) {
    if (!ready) add(`${metadata.name} is not ready`, message ?? "it has not answered yet", "/clusters");
  }
  for (const window of calendar?.clusters.flatMap(({ windows = [] }) => windows) ?? []) {
    add(`${fullName(window)} is at risk`, window.risk, "/calendar?days=7");
  }
  for (const { quota } of flatten(quotas)) add(`${quota.metadata.name} has a problem`, quota.problems[0], "/queues");
  return [...found.values()];
}

function FleetUse({ clusters }: { clusters: Cluster[] }): VNode {
  const stat = (resource: string): VNode => {
    const sum = (of: "used" | "capacity"): number =>
      clusters.reduce((all, one) => all + amountOf(one[of], resource), 0);
    const [used, total] = [sum("used"), sum("capacity")];
    const note = `${formatAmount(resource, used)} of ${describeAmount(resource, total)}`;
    return (
      <Stat key={resource} label={`${resourceName(resource)} in use`} value={formatPercent(used / total)} note={note} />
    );
  };
  return (
    <>
      {resourcesIn(clusters.map(({ capacity }) => capacity))
        .slice(0, 2)
        .map(stat)}
    </>
  );
}

function ClusterTable({ clusters }: { clusters: Cluster[] }): VNode {
  const columns: Column<Cluster>[] = [
    {
      title: "Name",
      cell: ({ metadata, nodes }) => (
        <TwoLines note={plural(nodes, "node")}>
          <strong>{metadata.name}</strong>
        </TwoLines>
      ),
    },
    { title: "Health", cell: (cluster) => <Health cluster={cluster} /> },
    ...resourcesIn(clusters.map(({ capacity }) => capacity))
      .slice(0, 4)
      .map((resource) => ({
        title: resourceName(resource),
        width: "22%",
        cell: (cluster: Cluster) => <Use cluster={cluster} resource={resource} />,
      })),
    { title: "Jobs", align: "end", cell: ({ jobs }) => formatNumber(jobs) },
  ];
  return (
    <Table
      label="Clusters"
      columns={columns}
      rows={clusters}
      rowKey={({ metadata }) => metadata.name}
      empty={<NoClusters />}
    />
  );
}

function Booked({ calendar: { clusters, reservations } }: { calendar: Calendar }): VNode {
  const windows = clusters.flatMap(({ metadata, windows = [] }) =>
    windows.map((window) => {
      const { owner, purpose = "Work" } = reservations.find(({ uid }) => uid === window.uid) ?? {};
      return { ...window, owner, purpose, cluster: metadata.name };
    }),
  );
  const columns: Column<(typeof windows)[number]>[] = [
    {
      title: "Name",
      cell: (window) => (
        <TwoLines note={`on ${window.cluster}`}>
          <strong>{titleOf(window)}</strong>
        </TwoLines>
      ),
    },
    { title: "For", cell: ({ purpose }) => <Badge tone={USES[purpose].tone}>{purpose}</Badge> },
    { title: "When", align: "end", cell: ({ start, end }) => formatSpan(start, end) },
  ];
  const rows = sortBy(windows, ({ start }) => Date.parse(start)).slice(0, SHOWN);
  const empty = <Empty title="Nothing is booked" icon={CalendarRange} />;
  return (
    <Table
      label="Booked this week"
      columns={columns}
      rows={rows}
      rowKey={({ uid, start }) => uid + start}
      empty={empty}
    />
  );
}
