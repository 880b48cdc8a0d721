import { Scissors, SquareTerminal } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useState } from "preact/hooks";
import {
  cutBastion,
  cutConnection,
  getBastions,
  type Bastion,
  type BastionConnection,
  type Rights,
} from "../api/console";
import { plural } from "../lib/format";
import { useLive } from "../lib/live";
import { distinct } from "../lib/sort";
import {
  Badge,
  Button,
  Card,
  Confirm,
  Empty,
  Facts,
  Loaded,
  Notice,
  Page,
  Phrase,
  RelativeTime,
  Table,
  toast,
  type Column,
} from "../ui";
import { inWords, NONE } from "./parts";
import { fullName, NamespacePicker, useNamespace, useRights } from "./scope";

export function Bastions(): VNode {
  const namespace = useNamespace();
  const bastions = useLive(useCallback((signal) => getBastions(namespace, signal), [namespace]));
  return (
    <Page
      title="Bastions"
      description="Who can reach the nodes by SSH now, and until when."
      actions={<NamespacePicker />}
    >
      <Loaded what="the Bastions" resource={bastions}>
        {(all) =>
          all.length === 0 ? (
            <Card>
              <Empty title="No Bastion is open" icon={SquareTerminal}>
                <code>roadstead ssh root@NODE</code> opens one, which ends with the session.
              </Empty>
            </Card>
          ) : (
            distinct(all.map((it) => it.namespace)).map((own) => <Cards key={own} namespace={own} all={all} />)
          )
        }
      </Loaded>
    </Page>
  );
}

/** The Bastions of one namespace, which share one question about rights. */
function Cards({ namespace, all }: { namespace: string; all: Bastion[] }): VNode {
  const rights = useRights(namespace);
  const own = all.filter((bastion) => bastion.namespace === namespace);
  return (
    <>
      {own.map((bastion) => (
        <BastionCard key={bastion.uid} bastion={bastion} rights={rights} />
      ))}
    </>
  );
}

function BastionCard({ bastion, rights }: { bastion: Bastion; rights: Partial<Rights> }): VNode {
  const { cluster, createdBy, reason, sources, nodes, ready, created, expires, connections } = bastion;
  const [isCutting, setCutting] = useState(false);
  const actions = (
    <>
      <Badge dot tone={ready?.ok ? "ok" : "warn"}>
        {ready?.ok ? "Open" : inWords(ready?.reason ?? "Pending")}
      </Badge>
      {rights.cutBastions && (
        <Button variant="danger" size="small" icon={Scissors} onClick={() => setCutting(true)}>
          Cut access
        </Button>
      )}
    </>
  );
  const cut = (): Promise<void> => cutBastion(bastion).then(() => toast(`Cut the access of ${bastion.name}.`));
  return (
    <Card title={fullName(bastion)} actions={actions}>
      {ready?.ok === false && (
        <Notice tone="warn">
          <Phrase text={ready.message} />
        </Notice>
      )}
      <div class="grid">
        <Facts facts={{ "Opened by": createdBy, Reason: reason, Opened: created && <RelativeTime time={created} /> }} />
        <Facts
          facts={{
            Reaches: `${nodes.join(", ") || "All nodes"} of ${cluster}`,
            From: sources.length > 0 && <span class="mono">{sources.join(", ")}</span>,
            Expires: expires && <RelativeTime time={expires} />,
          }}
        />
      </div>
      {connections.length > 0 && <Connections bastion={bastion} mayCut={rights.cutConnections ?? false} />}
      {isCutting && (
        <Confirm
          title={`Cut the access of ${bastion.name}?`}
          action="Cut access"
          onConfirm={cut}
          onClose={() => setCutting(false)}
        >
          The Bastion is deleted, and its key stops working.
          {connections.length > 0 && ` This ends ${plural(connections.length, "open connection")}.`}
        </Confirm>
      )}
    </Card>
  );
}

function Connections({ bastion, mayCut }: { bastion: Bastion; mayCut: boolean }): VNode {
  const [cutting, setCutting] = useState<BastionConnection>();
  const columns: Column<BastionConnection>[] = [
    { title: "Connection from", cell: ({ source }) => <span class="mono">{source}</span> },
    { title: "To node", cell: ({ node }) => node },
    { title: "Address", optional: true, cell: ({ target }) => <span class="mono">{target}</span> },
    { title: "Opened", cell: ({ opened }) => (opened ? <RelativeTime time={opened} /> : NONE) },
    {
      title: "Actions",
      untitled: true,
      align: "end",
      cell: (connection) =>
        mayCut && (
          <Button size="small" label={`Disconnect ${connection.source}`} onClick={() => setCutting(connection)}>
            Disconnect
          </Button>
        ),
    },
  ];
  return (
    <Card flush>
      <Table
        label={`Connections of ${bastion.name}`}
        columns={columns}
        rows={bastion.connections}
        rowKey={(row) => row.uid}
      />
      {cutting && (
        <Confirm
          title={`Disconnect ${cutting.source}?`}
          action="Disconnect"
          onConfirm={() => cutConnection(cutting)}
          onClose={() => setCutting(undefined)}
        >
          Its owner can connect again for as long as the Bastion is open.
        </Confirm>
      )}
    </Card>
  );
}
