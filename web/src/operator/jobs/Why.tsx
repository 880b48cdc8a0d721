import { CircleCheck, CircleX } from "lucide-preact";
import type { VNode } from "preact";
import type { Explanation, Job, Shortfall } from "../../api/console";
import { formatNumber, formatPercent, formatTime, plural } from "../../lib/format";
import { formatAmount, resourceName } from "../../lib/quantity";
import { Card, Facts, Notice, Phrase, Table, type Column } from "../../ui";
import { inWords, sentence, TwoLines } from "../parts";
import { ExpectedStart } from "./job";

/** How many of the jobs that one waits on are named. */
const JOBS_NAMED = 5;

type QuotaShortfall = Explanation["quota"][number];

const QUOTA_COLUMNS: Column<QuotaShortfall>[] = [
  { title: "Limit", cell: ({ queue, flavor }) => <TwoLines note={flavor}>{queue}</TwoLines> },
  {
    title: "Resource",
    cell: ({ resource, most }) => (
      <TwoLines note={most && `never more than ${formatAmount(resource, most)}`}>{resourceName(resource)}</TwoLines>
    ),
  },
  { title: "Needs", align: "end", cell: ({ resource, needs }) => formatAmount(resource, needs) },
  { title: "Free", align: "end", cell: ({ resource, free }) => formatAmount(resource, free) },
  {
    title: "Short by",
    align: "end",
    cell: ({ resource, short }) => (
      <strong class="toned" data-tone="danger">
        {formatAmount(resource, short)}
      </strong>
    ),
  },
];

/** What `roadstead why` says: the cause, the outlook, and what is short in the quota and on each cluster. */
export function Why({ job }: { job: Job }): VNode {
  const { explanation, reason, message, expectedStart, startDependsOn = [] } = job;
  const { needsAction = false, waitingOn = [], quota = [], userCap = [], pastUse, clusters = [] } = explanation ?? {};
  const shortfalls = [...userCap.map((shortfall) => ({ ...shortfall, queue: "Its author's cap" })), ...quota];
  const place = explanation?.position;
  const unsaid = explanation ? "It fits, and is about to be admitted" : "The queue has given no reason yet";
  const others = waitingOn.length > JOBS_NAMED ? ` and ${waitingOn.length - JOBS_NAMED} more` : "";
  const start = (
    <>
      <strong>
        <ExpectedStart job={job} />
      </strong>
      {expectedStart && `, ${formatTime(expectedStart)}`}
    </>
  );
  return (
    <Card title="Why it waits">
      <Notice tone={needsAction ? "danger" : "warn"} title={reason && inWords(reason)}>
        <Phrase text={sentence(message ?? (reason ? "It waits" : unsaid))} />
        {needsAction && " It will not start until something is changed."}
      </Notice>
      <Facts
        facts={{
          "Place in line": place !== undefined && [place, explanation?.queueLength ?? 0].map(formatNumber).join(" of "),
          "Expected start": !needsAction && start,
          "Depends on":
            startDependsOn.length > 0 &&
            startDependsOn.map((cause) => (
              <p key={cause}>
                <Phrase text={cause} />
              </p>
            )),
          "Past use":
            pastUse !== undefined &&
            `${formatPercent(pastUse)} of the queue by its author. Those who have used less go first.`,
          "Waits on": waitingOn.slice(0, JOBS_NAMED).join(", ") + others,
        }}
      />
      {shortfalls.length > 0 && (
        <div class="stack tight">
          <h3>Quota</h3>
          <Card flush>
            <Table
              label="Quota that is short"
              columns={QUOTA_COLUMNS}
              rows={shortfalls}
              rowKey={(row) => JSON.stringify(row)}
            />
          </Card>
        </div>
      )}
      {clusters.length > 0 && (
        <div class="stack tight">
          <h3>Room on nodes</h3>
          <ul class="verdicts plain-list">
            {clusters.map((cluster) => (
              <Verdict key={cluster.name} cluster={cluster} />
            ))}
          </ul>
        </div>
      )}
    </Card>
  );
}

function Verdict({ cluster }: { cluster: Explanation["clusters"][number] }): VNode {
  const { name, fits, message, shortfalls, bestNodeShortfalls, ruledOut } = cluster;
  const Icon = fits ? CircleCheck : CircleX;
  // With one node, or one pod, the two views often say the same.
  const inAll = shortfalls.map((shortfall) => JSON.stringify(shortfall));
  const onBestNode = bestNodeShortfalls.filter((shortfall) => !inAll.includes(JSON.stringify(shortfall)));
  const details = [
    ...shortfalls.map((shortfall) => lack(shortfall, "in all")),
    ...onBestNode.map((shortfall) => lack(shortfall, "on the best node")),
    ruledOut.map(({ nodes, cause }) => `${plural(nodes, "node")} ${cause}`).join(", "),
  ];
  return (
    <li>
      <Icon size={16} class="toned" data-tone={fits ? "ok" : "danger"} />
      <strong>{name}</strong>
      <div>
        <Phrase text={message} />
        {details.filter(Boolean).map((detail) => (
          <p key={detail} class="muted">
            {detail}
          </p>
        ))}
      </div>
    </li>
  );
}

function lack({ resource, ...figures }: Shortfall, place: string): string {
  const show = (figure: keyof typeof figures): string => formatAmount(resource, figures[figure]);
  return `${resourceName(resource)} is short by ${show("short")} ${place}: it needs ${show("needs")}, with ${show("free")} free`;
}
