import { Repeat } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { getSchedules, type Schedule } from "../../api/console";
import { useLive } from "../../lib/live";
import { useParam } from "../../lib/router";
import { Card, Empty, Link, Loaded, Page, RelativeTime, Table, type Column } from "../../ui";
import { NONE, TwoLines } from "../parts";
import { NamespacePicker, useNamespace } from "../scope";
import { faultOf, RunStrip, schedulePath, ScheduleState } from "./runs";

const when = (time: string | undefined): VNode => (time ? <RelativeTime time={time} /> : NONE);

const COLUMNS: Column<Schedule>[] = [
  {
    title: "Name",
    sortKey: ({ name }) => name,
    cell: (schedule) => (
      <TwoLines note={schedule.namespace}>
        <Link to={schedulePath(schedule)}>{schedule.name}</Link>
      </TwoLines>
    ),
  },
  {
    title: "State",
    sortKey: (schedule) => (faultOf(schedule) ? 0 : schedule.suspended ? 1 : 2),
    cell: (schedule) => <ScheduleState schedule={schedule} />,
  },
  {
    title: "Calendar",
    cell: ({ schedule, timeZone }) => (
      <TwoLines note={timeZone}>
        <span class="mono">{schedule}</span>
      </TwoLines>
    ),
  },
  { title: "Target", optional: true, sortKey: ({ target }) => target, cell: ({ target }) => target },
  { title: "Last runs", cell: ({ runs }) => (runs.length > 0 ? <RunStrip runs={runs} /> : NONE) },
  { title: "Last success", sortKey: (row) => row.lastSuccessTime, cell: (row) => when(row.lastSuccessTime) },
  { title: "Next", sortKey: (row) => row.nextTime, cell: (row) => when(row.nextTime) },
];

export function Schedules(): VNode {
  const namespace = useNamespace();
  const schedules = useLive(useCallback((signal) => getSchedules(namespace, signal), [namespace]));
  const sort = useParam("sort");
  const empty = (
    <Empty title="No schedules" icon={Repeat}>
      A Schedule runs a Job, SQL or a backup on a calendar. Create one with <code>kubectl apply</code>.
    </Empty>
  );
  return (
    <Page title="Schedules" description="Jobs, SQL and backups that run on a calendar." actions={<NamespacePicker />}>
      <Loaded what="the schedules" resource={schedules}>
        {(rows) => (
          <Card flush>
            <Table
              label="Schedules"
              columns={COLUMNS}
              rows={rows}
              rowKey={(row) => row.uid}
              sort={sort}
              empty={empty}
              minWidth="44rem"
            />
          </Card>
        )}
      </Loaded>
    </Page>
  );
}
