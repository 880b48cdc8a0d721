import "./jobs.css";

import { ChevronLeft, ChevronRight, ListChecks, SearchX } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useEffect } from "preact/hooks";
import { getJobs, type Job, type JobPage } from "../../api/console";
import { formatNumber, shortName } from "../../lib/format";
import { useSettled } from "../../lib/hooks";
import { useLive } from "../../lib/live";
import { amountOf, describeAmount, resourcesIn } from "../../lib/quantity";
import { setQuery, usePlace } from "../../lib/router";
import { distinct } from "../../lib/sort";
import {
  Button,
  Card,
  Empty,
  Loaded,
  Page,
  RelativeTime,
  SearchInput,
  Select,
  Table,
  Tabs,
  type Column,
} from "../../ui";
import { NONE, TwoLines } from "../parts";
import { NamespacePicker } from "../scope";
import { FILTERS, PAGE_SIZE, pageOf, toJobQuery, VIEWS, viewOf } from "./filters";
import { ExpectedStart, Gist, JobName, StateBadge } from "./job";
import { KINDS } from "./states";

const COLUMNS: Column<Job>[] = [
  { title: "Name", presorted: true, cell: (job) => <JobName job={job} /> },
  { title: "State", presorted: true, cell: (job) => <StateBadge state={job.state} /> },
  { title: "Progress", cell: (job) => <Gist job={job} /> },
  { title: "Expected start", presorted: true, cell: (job) => <ExpectedStart job={job} /> },
  { title: "Needs", optional: true, cell: (job) => <Needs requests={job.requests} /> },
  { title: "Queue", presorted: true, optional: true, cell: (job) => <Short text={job.clusterQueue ?? job.queue} /> },
  { title: "Cluster", presorted: true, cell: (job) => <Short text={job.cluster} /> },
  {
    title: "Author",
    presorted: true,
    optional: true,
    cell: ({ author }) => <Short text={author && shortName(author)} />,
  },
  {
    title: "Submitted",
    presorted: true,
    align: "end",
    cell: ({ metadata }) => (metadata.creationTimestamp ? <RelativeTime time={metadata.creationTimestamp} /> : NONE),
  },
];

/** Every change to what is listed goes back to the first page. */
const narrow = (name: string) => (value: string) => setQuery({ [name]: value, page: undefined });

/** The server filters, sorts and pages, so the page costs the same however many jobs there are. */
export function Jobs(): VNode {
  const { query } = usePlace();
  const asked = useSettled(query.toString(), 120);
  const load = useCallback((signal: AbortSignal) => getJobs(toJobQuery(new URLSearchParams(asked)), signal), [asked]);
  const jobs = useLive(load, { keep: true });
  const tabs = VIEWS.map(({ value, label, states }) => ({
    value,
    label,
    count: jobs.data && states.reduce((sum, state) => sum + (jobs.data?.states[state] ?? 0), 0),
  }));
  const filter = (name: string, label: string, names: string[] = []): VNode => {
    const value = query.get(name) ?? "";
    const options = [{ value: "", label: `Any ${name}` }, ...distinct([...names, value])];
    return <Select class="filter" aria-label={label} options={options} value={value} onValue={narrow(name)} />;
  };
  const view = viewOf(query);
  const columns = COLUMNS.filter(({ title }) => {
    if (title === "Expected start") return view.states.includes("Waiting");
    return title !== "Cluster" || view.value !== "waiting";
  });
  const isFiltered = FILTERS.some((name) => query.has(name));
  return (
    <Page title="Jobs" actions={<NamespacePicker />}>
      <Tabs label="State" options={tabs} value={view.value} onValue={narrow("state")}>
        <div class="row">
          <SearchInput label="Search jobs" value={query.get("search") ?? ""} onValue={narrow("search")} />
          {filter("queue", "Queue", jobs.data?.queues)}
          {filter("cluster", "Cluster", jobs.data?.clusters)}
          {filter("author", "Author", jobs.data?.authors)}
          {filter("kind", "Kind", KINDS)}
        </div>
        <Loaded what="the jobs" resource={jobs}>
          {({ items, total }) => (
            <Card flush class="job-list">
              <Table
                label="Jobs"
                columns={columns}
                rows={items}
                rowKey={({ metadata, jobKind }) => `${jobKind}/${metadata.namespace}/${metadata.name}`}
                sort={[query.get("sort") ?? "", narrow("sort")]}
                empty={isFiltered ? <NoMatch /> : <NoJobs />}
              />
              <Pager total={total} page={pageOf(query)} />
            </Card>
          )}
        </Loaded>
      </Tabs>
    </Page>
  );
}

/** The scarcest resource, over the rest. */
function Needs({ requests }: Pick<Job, "requests">): VNode {
  const [first, ...rest] = resourcesIn([requests]).map((resource) =>
    describeAmount(resource, amountOf(requests, resource)),
  );
  return <TwoLines note={rest.join(" · ")}>{first ?? NONE}</TwoLines>;
}

function Short({ text }: { text?: string }): VNode {
  return (
    <div class="short truncate" title={text}>
      {text ?? NONE}
    </div>
  );
}

function Pager({ total, page }: Pick<JobPage, "total"> & { page: number }): VNode | null {
  const last = Math.max(1, Math.ceil(total / PAGE_SIZE));
  // Jobs that end can leave a page with none.
  useEffect(() => {
    if (page > last) turnTo(last);
  }, [page, last]);
  if (last === 1) return null;
  const [from, to] = [(page - 1) * PAGE_SIZE + 1, Math.min(page * PAGE_SIZE, total)].map(formatNumber);
  return (
    <nav class="row bar-row" aria-label="Pages of jobs">
      <span class="muted">
        {from}–{to} of {formatNumber(total)}
      </span>
      <div class="row">
        <Button size="small" icon={ChevronLeft} disabled={page === 1} onClick={() => turnTo(page - 1)}>
          Previous
        </Button>
        <Button size="small" icon={ChevronRight} disabled={page >= last} onClick={() => turnTo(page + 1)}>
          Next
        </Button>
      </div>
    </nav>
  );
}

function turnTo(page: number): void {
  setQuery({ page: page > 1 ? page : undefined });
  scrollTo(0, 0);
}

function NoMatch(): VNode {
  const clear = (): void => setQuery(Object.fromEntries(FILTERS.map((name) => [name, undefined])));
  return <Empty title="No job matches" icon={SearchX} action={<Button onClick={clear}>Clear the filters</Button>} />;
}

function NoJobs(): VNode {
  return (
    <Empty title="No jobs" icon={ListChecks}>
      Submit one with <code>roadstead submit job.yaml</code>. You see those of the namespaces in which you may list
      jobs.
    </Empty>
  );
}
