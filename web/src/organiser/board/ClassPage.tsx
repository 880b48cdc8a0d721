import { Download, Pencil, Trash2 } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useState } from "preact/hooks";
import { type Board, deleteEvent, getProgressCsv, hasStatus, pollBoard } from "../../api/labs";
import { useLongPoll } from "../../learner/poll";
import { toError, useAction } from "../../lib/async";
import { download } from "../../lib/download";
import { formatSpan } from "../../lib/format";
import { path } from "../../lib/paths";
import { navigate, useChoice } from "../../lib/router";
import { Badge, Button, Confirm, Empty, LinkButton, Loaded, Notice, Page, Phrase, Tabs, toast } from "../../ui";
import "../organiser.css";
import { useMay } from "../rights";
import { endOf, repetition, standingOf, startOf } from "../standing";
import { Codes } from "./Codes";
import { Learners } from "./Learners";

const BACK = { to: "/classes", label: "Classes" };
const TABS = ["learners", "codes"] as const;

/** One class, live. */
export function ClassPage({ id }: { id: string }): VNode {
  const board = useLongPoll(useCallback((after, signal) => pollBoard(id, after, signal), [id]));
  const [tab, setTab] = useChoice("tab", TABS, "learners");
  if (hasStatus(board.error, 404)) {
    return (
      <Page title="Class" back={BACK}>
        <Empty title="There is no such class">It was deleted, or it finished and its retention time ran out.</Empty>
      </Page>
    );
  }
  const { event, window } = board.data ?? {};
  const standing = event && standingOf(event);
  const when = event && formatSpan(window?.start ?? startOf(event), window?.end ?? endOf(event));
  return (
    <Page
      title={event?.event_name || "Class"}
      back={BACK}
      status={
        standing && (
          <Badge dot tone={standing.tone}>
            {standing.label}
          </Badge>
        )
      }
      description={event && [when, repetition(event), event.description.trim()].filter(Boolean).join(" · ")}
      actions={board.data && <Actions board={board.data} />}
    >
      {standing?.trouble && (
        <Notice tone="danger">
          <Phrase text={standing.trouble} />
        </Notice>
      )}
      {event?.finished && <Notice>A finished class is deleted after a time, with its progress. Export it now.</Notice>}
      <Loaded what="the class" resource={board}>
        {(it) => (
          <Tabs
            label="Parts of the class"
            options={[
              { value: "learners", label: "Learners", count: new Set(it.seats.map(({ user }) => user)).size },
              { value: "codes", label: "Codes" },
            ]}
            value={tab}
            onValue={setTab}
          >
            {tab === "learners" ? <Learners board={it} onInvite={() => setTab("codes")} /> : <Codes board={it} />}
          </Tabs>
        )}
      </Loaded>
    </Page>
  );
}

function Actions({ board: { event } }: { board: Board }): VNode {
  const may = useMay();
  const [isDeleting, setDeleting] = useState(false);
  const save = useAction(() =>
    getProgressCsv(event.id).then(
      // The mark makes a spreadsheet read it as UTF-8.
      (csv) => download(`${event.event_name} progress.csv`, `\ufeff${csv}`, "text/csv"),
      (error: unknown) => toast(toError(error).message, "danger"),
    ),
  );
  return (
    <>
      <Button icon={Download} busy={save.busy} onClick={() => save.run()}>
        Export progress
      </Button>
      {may("update", "scheduledevents") && (
        <LinkButton to={path`/classes/${event.id}/edit`} icon={Pencil}>
          Edit
        </LinkButton>
      )}
      {may("delete", "scheduledevents") && (
        <Button variant="danger" icon={Trash2} label="Delete the class" onClick={() => setDeleting(true)} />
      )}
      {isDeleting && (
        <Confirm
          title="Delete this class?"
          action="Delete class"
          onConfirm={() => deleteEvent(event.id).then(() => navigate(BACK.to))}
          onClose={() => setDeleting(false)}
        >
          Its sessions end, and its machines, booking, codes and progress are gone for good.
        </Confirm>
      )}
    </>
  );
}
