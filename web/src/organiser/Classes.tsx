import { CalendarPlus, Presentation } from "lucide-preact";
import type { VNode } from "preact";
import { getEvents, getHeadcounts, type LabEvent } from "../api/labs";
import { formatSpan } from "../lib/format";
import { useLive } from "../lib/live";
import { path } from "../lib/paths";
import { useParam } from "../lib/router";
import { Badge, Card, type Column, Empty, Link, LinkButton, Loaded, Page, SearchInput, Table } from "../ui";
import { useMay } from "./rights";
import { endOf, machineCount, repetition, standingOf, startOf } from "./standing";

type Row = LabEvent & { learners: number | undefined };

async function load(signal: AbortSignal): Promise<Row[]> {
  // Counting takes a right that listing does not.
  const [events, counts] = await Promise.all([getEvents(signal), getHeadcounts(signal).catch(() => undefined)]);
  return events
    .map((event) => ({ ...event, learners: counts && (counts[event.id] ?? 0) }))
    .sort((one, other) => Number(one.finished) - Number(other.finished) || startOf(one) - startOf(other));
}

const COLUMNS: Column<Row>[] = [
  {
    title: "Class",
    cell: (row) => <Link to={path`/classes/${row.id}`}>{row.event_name || row.id}</Link>,
    sortKey: (row) => row.event_name,
  },
  {
    title: "State",
    cell: (row) => {
      const { label, tone, trouble } = standingOf(row);
      return (
        <Badge dot tone={tone} title={trouble}>
          {label}
        </Badge>
      );
    },
    sortKey: (row) => standingOf(row).label,
  },
  {
    title: "When",
    cell: (row) => (
      <>
        {formatSpan(startOf(row), endOf(row))}
        <div class="muted small">{repetition(row)}</div>
      </>
    ),
    sortKey: startOf,
  },
  { title: "Code", cell: (row) => <code>{row.access_code}</code> },
  { title: "Machines", cell: machineCount, sortKey: machineCount, align: "end" },
  { title: "At work", cell: (row) => row.learners ?? "–", sortKey: (row) => row.learners, align: "end" },
];

export function Classes(): VNode {
  const classes = useLive(load);
  const [search, setSearch] = useParam("q");
  const sort = useParam("sort");
  const add = useMay()("create", "scheduledevents") && (
    <LinkButton to="/classes/_new" variant="primary" icon={CalendarPlus}>
      Schedule a class
    </LinkButton>
  );
  const matches = (row: Row) => `${row.event_name} ${row.access_code}`.toLowerCase().includes(search.toLowerCase());
  return (
    <Page title="Classes" description="Each has a time, scenarios, machines and a code." actions={add}>
      <Loaded what="the classes" resource={classes}>
        {(rows) => (
          <>
            {rows.length > 0 && (
              <div class="row">
                <SearchInput label="Find a class" value={search} onValue={setSearch} />
              </div>
            )}
            <Card flush>
              <Table
                label="Classes"
                columns={COLUMNS}
                rows={rows.filter(matches)}
                rowKey={(row) => row.id}
                sort={sort}
                minWidth="40rem"
                empty={
                  <Empty title={rows.length > 0 ? "No class matches" : "No class is scheduled"} icon={Presentation}>
                    {rows.length === 0 && "A class books its machines ahead, and gives you a code to hand out."}
                  </Empty>
                }
              />
            </Card>
          </>
        )}
      </Loaded>
    </Page>
  );
}
