import type { VNode } from "preact";
import type { QuotaUser } from "../api/console";
import { formatNumber, formatPercent, shortName } from "../lib/format";
import { amountOf, byScarcity, describeAmount, describeRequests } from "../lib/quantity";
import { Card, Table, type Column } from "../ui";
import { NONE } from "./parts";

const COLUMNS: Column<QuotaUser>[] = [
  {
    title: "User",
    sortKey: ({ name }) => name,
    cell: ({ name }) => (name ? <span title={name}>{shortName(name)}</span> : <span class="muted">No author</span>),
  },
  { title: "Holds", cell: ({ used }) => describeRequests(used) || NONE },
  { title: "Cap", cell: ({ cap }) => describeCap(cap) || NONE },
  {
    title: "Past use",
    width: "7rem",
    align: "end",
    sortKey: ({ pastUse }) => pastUse,
    cell: ({ pastUse }) => (pastUse === undefined ? NONE : formatPercent(pastUse)),
  },
  {
    title: "Admitted",
    width: "6rem",
    align: "end",
    sortKey: (row) => row.admitted,
    cell: (row) => formatNumber(row.admitted),
  },
  {
    title: "Waiting",
    width: "6rem",
    align: "end",
    sortKey: (row) => row.waiting,
    cell: (row) => formatNumber(row.waiting),
  },
];

/** Who holds what in a queue that has caps or weighs past use. */
export function QueueUsers({ queue, users }: { queue: string; users: QuotaUser[] }): VNode {
  const title = `Users of ${queue}`;
  return (
    <Card title={title} flush>
      <Table label={title} columns={COLUMNS} rows={users} rowKey={({ name = "" }) => name} virtual minWidth="48rem" />
    </Card>
  );
}

/** Unlike a request, a cap of nothing is worth saying. */
function describeCap(cap: QuotaUser["cap"]): string {
  return byScarcity(Object.keys(cap))
    .map((resource) => describeAmount(resource, amountOf(cap, resource)))
    .join(" · ");
}
