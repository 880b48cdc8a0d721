/** Reservations as a table, and one of them in full. */

import { CalendarRange } from "lucide-preact";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { cancelReservation, type CalendarWindow, type Reservation } from "../../api/console";
import { formatSpan, plural, shortName } from "../../lib/format";
import { path } from "../../lib/paths";
import { describeRequests } from "../../lib/quantity";
import { sortBy } from "../../lib/sort";
import { useConfig } from "../../shell/session";
import {
  Badge,
  Button,
  Card,
  Confirm,
  Dialog,
  Empty,
  Facts,
  Link,
  Notice,
  Phrase,
  Table,
  toast,
  type Column,
  type Tone,
} from "../../ui";
import { NONE, sentence, TwoLines } from "../parts";
import { fullName, useRights } from "../scope";
import { titleOf, USES } from "./rows";

const PHASE_TONES: Record<Reservation["phase"], Tone> = {
  Pending: "warn",
  Confirmed: "ok",
  Refused: "danger",
  Active: "accent",
  Finished: "neutral",
};

const REPEATS = { Day: "Every day", Week: "Every week" };

function Phase({ reservation: { phase } }: { reservation: Reservation }): VNode {
  return (
    <Badge dot tone={PHASE_TONES[phase]}>
      {phase}
    </Badge>
  );
}

function PurposeBadge({ reservation: { purpose } }: { reservation: Reservation }): VNode {
  return <Badge tone={USES[purpose].tone}>{purpose}</Badge>;
}

export function Reservations({
  reservations,
  onOpen,
}: {
  reservations: Reservation[];
  onOpen: (uid: string) => void;
}): VNode {
  const columns: Column<Reservation>[] = [
    {
      title: "Name",
      sortKey: titleOf,
      cell: (row) => (
        <TwoLines note={row.namespace}>
          <button type="button" class="text-button" onClick={() => onOpen(row.uid)}>
            {titleOf(row)}
          </button>
        </TwoLines>
      ),
    },
    { title: "For", sortKey: ({ purpose }) => purpose, cell: (row) => <PurposeBadge reservation={row} /> },
    { title: "State", sortKey: ({ phase }) => phase, cell: (row) => <Phase reservation={row} /> },
    {
      title: "Next window",
      sortKey: ({ start }) => start,
      cell: ({ start, end, repeats }) => (
        <TwoLines note={repeats && REPEATS[repeats]}>{start && end ? formatSpan(start, end) : NONE}</TwoLines>
      ),
    },
    { title: "Cluster", sortKey: ({ cluster }) => cluster, cell: ({ cluster }) => cluster ?? NONE },
    {
      title: "Booked by",
      optional: true,
      cell: ({ author, owner }) => <TwoLines>{author && !owner ? shortName(author) : NONE}</TwoLines>,
    },
  ];
  const empty = (
    <Empty title="Nothing is booked" icon={CalendarRange}>
      A reservation promises room on real nodes for a window of time.
    </Empty>
  );
  const rows = sortBy(reservations, ({ phase, start }) => (phase === "Finished" ? undefined : start));
  return (
    <Card title="Reservations" flush>
      <Table label="Reservations" columns={columns} rows={rows} rowKey={({ uid }) => uid} empty={empty} />
    </Card>
  );
}

interface ReservationDialogProps {
  reservation: Reservation;
  /** The window that was picked, or else the next that is in view. */
  window?: CalendarWindow;
  onClose: () => void;
}

export function ReservationDialog({ reservation, window, onClose }: ReservationDialogProps): VNode {
  const { name, namespace, owner, phase, message, repeats, purpose } = reservation;
  const { start, end } = window ?? reservation;
  const { cancelReservations } = useRights(namespace);
  const [isCancelling, setCancelling] = useState(false);
  if (isCancelling) {
    const cancel = (): Promise<void> => cancelReservation(reservation).then(() => toast(`Cancelled ${name}.`));
    return (
      <Confirm
        title={`Cancel ${name}?`}
        action="Cancel reservation"
        dismiss="Keep it"
        onConfirm={cancel}
        onClose={onClose}
      >
        {repeats ? "All its windows are given up" : "Its room is given up"}, and others may book the time.
      </Confirm>
    );
  }
  // Its owner would only make it again.
  const footer = cancelReservations && !owner && (
    <Button variant="danger" onClick={() => setCancelling(true)}>
      Cancel reservation
    </Button>
  );
  const room = window && [window.pods && plural(window.pods, "pod"), plural(window.nodes, "node")];
  return (
    <Dialog title={titleOf(reservation)} footer={footer} onClose={onClose}>
      <div class="row">
        <PurposeBadge reservation={reservation} />
        <Phase reservation={reservation} />
      </div>
      {window?.risk && (
        <Notice tone="danger" title="At risk">
          <Phrase text={sentence(window.risk)} />
        </Notice>
      )}
      {message && (phase === "Refused" || phase === "Pending") && (
        <Notice tone="warn">
          <Phrase text={sentence(message)} />
        </Notice>
      )}
      <Facts
        facts={{
          Window: start && end && formatSpan(start, end),
          Repeats: repeats && REPEATS[repeats],
          Holds: window && describeRequests(window.requests),
          Room: room?.filter(Boolean).join(" on "),
          Cluster: reservation.cluster,
          Reservation: fullName(reservation),
          Queue: reservation.queue,
          "Booked by": owner ? <Owner reservation={reservation} owner={owner} /> : reservation.author,
          "To use it": purpose === "Work" && phase !== "Refused" && <code>roadstead submit --reservation {name}</code>,
        }}
      />
    </Dialog>
  );
}

function Owner({ reservation: { purpose, namespace }, owner }: { reservation: Reservation; owner: string }): VNode {
  const { labs } = useConfig();
  if (purpose === "Schedule") return <Link to={path`/schedules/${namespace}/${owner}`}>{owner}</Link>;
  return labs ? <Link to={path`/classes/${owner}`}>{owner}</Link> : <>{owner}</>;
}
