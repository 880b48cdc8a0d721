import { CornerDownRight, Layers } from "lucide-preact";
import type { VNode } from "preact";
import { getQuotas, type Quota } from "../api/console";
import { formatNumber } from "../lib/format";
import { useLive } from "../lib/live";
import { withQuery } from "../lib/paths";
import { byScarcity, formatAmount, parseQuantity, resourceName } from "../lib/quantity";
import { sortBy } from "../lib/sort";
import { Badge, Card, Empty, Link, Loaded, Meter, Page, Phrase, Table, type Column } from "../ui";
import { Legend, NONE, TwoLines } from "./parts";
import { flatten, type QuotaRow } from "./quota";
import { QueueUsers } from "./QueueUsers";

const KINDS = {
  Cohort: "Cohort",
  ClusterQueue: "ClusterQueue",
  Tree: "Quota tree",
  SoftNode: "May borrow",
  HardNode: "Hard limit",
};

const COLOURS = [
  { label: "Within its quota", tone: "accent" },
  { label: "Borrowed", tone: "warn" },
] as const;

const COLUMNS: Column<QuotaRow>[] = [
  {
    title: "Name",
    width: "16rem",
    cell: ({ quota, depth }) => (
      <div class="row quota-name" style={{ "--depth": Math.max(depth - 1, 0) }}>
        {depth > 0 && <CornerDownRight size={14} />}
        <TwoLines note={KINDS[quota.quotaKind]}>
          <strong>{quota.metadata.name}</strong>
        </TwoLines>
      </div>
    ),
  },
  { title: "Use of quota", cell: ({ quota }) => <QuotaUse quota={quota} /> },
  { title: "Admitted", width: "6rem", align: "end", cell: ({ quota }) => count(quota, quota.admitted, "running") },
  { title: "Waiting", width: "6rem", align: "end", cell: ({ quota }) => count(quota, quota.waiting, "waiting") },
];

export function Queues(): VNode {
  const empty = (
    <Empty title="No quota is set" icon={Layers}>
      A ClusterQueue gives its groups a share of the fleet, and a cohort lets queues lend each other what they do not
      use.
    </Empty>
  );
  return (
    <Page
      title="Queues"
      description="Quota covers the whole fleet. A queue may borrow what the rest of its cohort leaves."
      actions={<Legend entries={COLOURS} />}
    >
      <Loaded what="the queues" resource={useLive(getQuotas)}>
        {(roots) => (
          <>
            <Card flush>
              <Table
                label="Queues"
                columns={COLUMNS}
                rows={flatten(roots)}
                rowKey={(row) => row.key}
                empty={empty}
                minWidth="44rem"
              />
            </Card>
            {flatten(roots).map(
              ({ key, quota }) =>
                quota.users && <QueueUsers key={key} queue={quota.metadata.name} users={quota.users} />,
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function count({ quotaKind, metadata }: Quota, jobs: number, state: string): VNode {
  if (jobs === 0) return <span class="muted">0</span>;
  const text = formatNumber(jobs);
  if (quotaKind !== "ClusterQueue") return <>{text}</>;
  return (
    <Link
      class="figure-link"
      to={withQuery("/jobs", { queue: metadata.name, state })}
      aria-label={`${text} ${state} in ${metadata.name}`}
    >
      {text}
    </Link>
  );
}

function QuotaUse({ quota: { usage, problems } }: { quota: Quota }): VNode {
  const order = byScarcity(usage.map(({ resource }) => resource));
  const hasFlavors = new Set(usage.map(({ flavor }) => flavor)).size > 1;
  return (
    <div class="stack tight">
      <div class="quota-use">
        {usage.length === 0 && NONE}
        {sortBy(usage, ({ resource }) => order.indexOf(resource)).map((use) => (
          <ResourceUse key={`${use.flavor ?? ""}/${use.resource}`} use={use} showFlavor={hasFlavors} />
        ))}
      </div>
      {problems.map((problem) => (
        <p key={problem} class="toned" data-tone="danger">
          <Phrase text={problem} />
        </p>
      ))}
    </div>
  );
}

function ResourceUse({ use, showFlavor }: { use: Quota["usage"][number]; showFlavor: boolean }): VNode {
  const { resource, flavor } = use;
  const [nominal = 0, used = 0, borrowed = 0] = [use.nominal, use.used, use.borrowed].map(parseQuantity);
  const figures = `${formatAmount(resource, used)} of ${formatAmount(resource, nominal)}`;
  const loan = `${formatAmount(resource, borrowed)} borrowed`;
  const parts = [
    { value: used - borrowed, tone: "accent" },
    { value: borrowed, tone: "warn" },
  ] as const;
  return (
    <div class="gauge">
      <strong>{resourceName(resource)}</strong>
      {showFlavor && <span class="muted">{flavor}</span>}
      {borrowed > 0 && <Badge tone="warn">{loan}</Badge>}
      <span>{figures}</span>
      <Meter label={`${resourceName(resource)}: ${figures}, ${loan}`} total={nominal} parts={parts} />
    </div>
  );
}
