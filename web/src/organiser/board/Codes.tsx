import { Download, Maximize, Plus, Ticket, Trash2 } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useState } from "preact/hooks";
import { renderSVG } from "uqr";
import {
  type Board,
  deleteOneTimeCode,
  getOneTimeCodes,
  makeOneTimeCodes,
  type OneTimeCode,
  readTime,
} from "../../api/labs";
import { Copy } from "../../learner/Copy";
import { useAction } from "../../lib/async";
import { download, toCsv } from "../../lib/download";
import { useLive } from "../../lib/live";
import { BASE, withQuery } from "../../lib/paths";
import {
  Badge,
  Button,
  Card,
  type Column,
  Confirm,
  Dialog,
  Empty,
  Field,
  Input,
  Loaded,
  Notice,
  RelativeTime,
  Table,
} from "../../ui";
import { useMay } from "../rights";

const linkFor = (code: string) => location.origin + BASE + withQuery("/register", { code });

/** The class's own code, and those that work for one learner each. */
export function Codes({ board }: { board: Board }): VNode {
  const { access_code: code, event_name: name } = board.event;
  const [isShown, setShown] = useState(false);
  return (
    <>
      <Card title="The class's code">
        <div class="invitation">
          <QrCode code={code} />
          <div class="stack tight">
            <p class="access-code">{code}</p>
            <p class="muted">
              Anybody who has it can join, at <span class="mono">{linkFor(code)}</span>
            </p>
            <div class="row">
              <Button variant="primary" icon={Maximize} onClick={() => setShown(true)}>
                Show to the room
              </Button>
              <Copy named text={linkFor(code)} label="Copy the link" />
              <Copy named text={code} label="Copy the code" />
            </div>
          </div>
        </div>
      </Card>
      <OneTimeCodes board={board} />
      {isShown && (
        <Dialog title={`Join ${name}`} onClose={() => setShown(false)}>
          <div class="projected">
            <QrCode code={code} />
            <p>{linkFor("").replace(/^https:\/\//, "")}</p>
            <p class="access-code">{code}</p>
          </div>
        </Dialog>
      )}
    </>
  );
}

function QrCode({ code }: { code: string }): VNode {
  const picture = encodeURIComponent(renderSVG(linkFor(code), { border: 3 }));
  return <img class="qr" alt="The link as a QR code" src={`data:image/svg+xml,${picture}`} />;
}

function OneTimeCodes({ board: { event, seats } }: { board: Board }): VNode {
  const codes = useLive(useCallback((signal) => getOneTimeCodes(event.id, signal), [event.id]));
  const mayChange = useMay()("update", "scheduledevents");
  const [isMaking, setMaking] = useState(false);
  const [doomed, setDoomed] = useState<OneTimeCode>();
  const emails = new Map(seats.map(({ user, email }) => [user, email]));
  const holder = ({ user }: OneTimeCode) => emails.get(user) || user;

  const columns: Column<OneTimeCode>[] = [
    { title: "Code", cell: (code) => <code>{code.name}</code>, sortKey: (code) => code.name },
    { title: "Learner", cell: (code) => holder(code) || <Badge tone="ok">Unused</Badge>, sortKey: holder },
    { title: "Redeemed", cell: (code) => code.user && <RelativeTime time={readTime(code.redeemed_timestamp)} /> },
    { title: "Lasts", cell: (code) => code.max_duration || "As the class" },
    {
      title: "Actions",
      untitled: true,
      align: "end",
      width: "6rem",
      cell: (code) => (
        <>
          {!code.user && <Copy text={linkFor(code.name)} label={`Copy the link of ${code.name}`} />}
          {mayChange && (
            <Button
              variant="ghost"
              size="small"
              icon={Trash2}
              label={`Delete ${code.name}`}
              onClick={() => setDoomed(code)}
            />
          )}
        </>
      ),
    },
  ];
  const save = (): void => {
    const rows = codes.data?.map((code) => [code.name, linkFor(code.name), holder(code)]) ?? [];
    download(`${event.event_name} codes.csv`, `\ufeff${toCsv([["code", "link", "learner"], ...rows])}`, "text/csv");
  };
  const actions = (
    <>
      <Button icon={Download} disabled={!codes.data?.length} onClick={save}>
        Download
      </Button>
      {mayChange && (
        <Button icon={Plus} onClick={() => setMaking(true)}>
          Make codes
        </Button>
      )}
    </>
  );
  return (
    <Card flush title="One-time codes" actions={actions}>
      <Loaded what="the codes" resource={codes}>
        {(rows) => (
          <Table
            virtual
            label="One-time codes"
            columns={columns}
            rows={rows}
            rowKey={(code) => code.name}
            minWidth="40rem"
            empty={
              <Empty title="No one-time codes" icon={Ticket}>
                Each admits one learner, so it cannot be passed on.
              </Empty>
            }
          />
        )}
      </Loaded>
      {isMaking && <MakeCodes event={event.id} onMade={codes.reload} onClose={() => setMaking(false)} />}
      {doomed && (
        <Confirm
          title="Delete this code?"
          action="Delete code"
          onConfirm={() => deleteOneTimeCode(event.id, doomed.name).then(codes.reload)}
          onClose={() => setDoomed(undefined)}
        >
          <code>{doomed.name}</code> stops working{doomed.user && `, also for ${holder(doomed)}`}.
        </Confirm>
      )}
    </Card>
  );
}

function MakeCodes({ event, onMade, onClose }: { event: string; onMade: () => void; onClose: () => void }): VNode {
  const [count, setCount] = useState("10");
  const [lifetime, setLifetime] = useState("");
  const make = useAction(() => makeOneTimeCodes(event, Number(count), lifetime.trim()).then(onMade).then(onClose));
  const footer = (
    <Button type="submit" form="make-codes" variant="primary" busy={make.busy}>
      Make them
    </Button>
  );
  return (
    <Dialog title="Make one-time codes" onClose={onClose} footer={footer}>
      <form
        id="make-codes"
        class="stack"
        onSubmit={(submit) => {
          submit.preventDefault();
          make.run();
        }}
      >
        <Field label="How many">
          <Input type="number" required autofocus min={1} max={1000} value={count} onValue={setCount} />
        </Field>
        <Field label="Each lasts" hint="From when it is redeemed, such as 36h or 2d. Empty means as long as the class.">
          <Input value={lifetime} onValue={setLifetime} />
        </Field>
        {make.error && <Notice tone="danger">{make.error.message}</Notice>}
      </form>
    </Dialog>
  );
}
