import { KeyRound, Power, SquareTerminal, Users } from "lucide-preact";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type Board, changeSession, type Seat, sentence } from "../../api/labs";
import { STATES } from "../../learner/states";
import { plural } from "../../lib/format";
import { path } from "../../lib/paths";
import { useParam } from "../../lib/router";
import {
  Badge,
  Button,
  Card,
  type Column,
  Confirm,
  Empty,
  LinkButton,
  Meter,
  RelativeTime,
  SearchInput,
  Stat,
  Table,
  type Tone,
} from "../../ui";
import { useMay } from "../rights";
import { Spread } from "./Spread";

const nameOf = (seat: Seat) => seat.email || seat.user;

function stateOf({ session, work }: Seat): { label: string; tone: Tone } {
  if (session?.state === "waiting") return { label: `In line, number ${session.place_in_line}`, tone: "warn" };
  if (session) return STATES[session.state];
  if (work?.is_completed) return { label: "Completed", tone: "ok" };
  return { label: work ? "Stopped" : "Not started", tone: "neutral" };
}

/** Where each learner is, and on which machine. */
export function Learners({ board, onInvite }: { board: Board; onInvite: () => void }): VNode {
  const { event, seats, titles } = board;
  const may = useMay();
  const [search, setSearch] = useParam("q");
  const sort = useParam("sort", "learner");
  const [ending, setEnding] = useState<{ id: string; name: string }>();
  const mayOpen =
    may("create", "virtualmachines/shell") || ["users", "sessions", "virtualmachines"].every((it) => may("get", it));

  const buttons = (seat: Seat, { id, machines }: NonNullable<Seat["session"]>) => (
    <span class="row seat-actions">
      {mayOpen && Object.keys(machines).length > 0 && (
        <LinkButton to={path`/classes/${event.id}/sessions/${id}`} size="small" icon={SquareTerminal}>
          Open<span class="visually-hidden"> the machine of {nameOf(seat)}</span>
        </LinkButton>
      )}
      {may("update", "sessions") && (
        <Button
          variant="ghost"
          size="small"
          icon={Power}
          label={`End the session of ${nameOf(seat)}`}
          onClick={() => setEnding({ id, name: nameOf(seat) })}
        />
      )}
    </span>
  );
  const titleOf = ({ work }: Seat) => (work ? (titles[work.scenario] ?? work.scenario) : undefined);
  const columns: Column<Seat>[] = [
    {
      title: "Learner",
      width: "23%",
      cell: (seat) => <strong title={nameOf(seat)}>{nameOf(seat)}</strong>,
      sortKey: nameOf,
    },
    {
      title: "State",
      width: "10rem",
      cell: (seat) => (
        <Badge dot tone={stateOf(seat).tone} title={sentence(seat.session?.message ?? "")}>
          {stateOf(seat).label}
        </Badge>
      ),
      sortKey: (seat) => stateOf(seat).label,
    },
    { title: "Scenario", cell: titleOf, sortKey: titleOf },
    {
      title: "Step",
      width: "8.5rem",
      cell: ({ work }) => work && <Step work={work} />,
      sortKey: (seat) => seat.work?.step,
    },
    {
      title: "Last move",
      width: "7rem",
      cell: ({ work }) => work?.since && <RelativeTime time={work.since} />,
      sortKey: (seat) => seat.work?.since ?? undefined,
    },
    {
      title: "Machine",
      width: "7rem",
      cell: ({ session }) => {
        const ids = Object.values(session?.machines ?? {}).join(", ");
        return (
          <div class="mono muted truncate seat-machine" title={ids}>
            {ids}
          </div>
        );
      },
      optional: true,
    },
    { title: "Actions", untitled: true, width: "8.5rem", cell: (seat) => seat.session && buttons(seat, seat.session) },
  ];
  const matches = (seat: Seat) =>
    [nameOf(seat), stateOf(seat).label, titleOf(seat), ...Object.values(seat.session?.machines ?? {})]
      .join(" ")
      .toLowerCase()
      .includes(search.toLowerCase());
  const invite = (
    <Button variant="primary" icon={KeyRound} onClick={onInvite}>
      Hand out the code
    </Button>
  );
  return (
    <>
      <Figures board={board} />
      <Spread board={board} />
      <Card
        flush
        title="Each learner"
        actions={seats.length > 0 && <SearchInput label="Find a learner" value={search} onValue={setSearch} />}
      >
        <Table
          virtual
          label="Learners"
          columns={columns}
          rows={seats.filter(matches)}
          rowKey={(seat) => seat.session?.id ?? seat.user}
          sort={sort}
          minWidth="56rem"
          empty={
            seats.length > 0 ? (
              <Empty title="No learner matches" icon={Users} />
            ) : (
              <Empty title="Nobody has joined yet" icon={Users} action={invite}>
                Learners appear here as they register with the code <code>{event.access_code}</code>.
              </Empty>
            )
          }
        />
      </Card>
      {ending && (
        <Confirm
          title="End this session?"
          action="End session"
          onConfirm={() => changeSession(ending.id, "finished")}
          onClose={() => setEnding(undefined)}
        >
          The machines of <strong>{ending.name}</strong> are destroyed. They can start again on new ones.
        </Confirm>
      )}
    </>
  );
}

function Step({ work: { step, steps, is_completed } }: { work: NonNullable<Seat["work"]> }): VNode {
  const value = Math.min(step + 1, steps);
  return (
    <span class="seat-step">
      <Meter
        label={`Step ${value} of ${steps}`}
        total={steps}
        parts={[{ value, tone: is_completed ? "ok" : "accent" }]}
      />
      <span aria-hidden>
        {value}/{steps}
      </span>
    </span>
  );
}

function Figures({ board: { seats, machines } }: { board: Board }): VNode {
  const count = (...states: string[]) => seats.filter(({ session }) => states.includes(session?.state ?? "")).length;
  const notes = (counts: Record<string, number>) =>
    Object.entries(counts)
      .flatMap(([what, number]) => (number > 0 ? `${number} ${what}` : []))
      .join(", ");
  return (
    <div class="grid class-figures">
      <Stat label="At work" tone="accent" value={count("ready")} note={notes({ paused: count("paused") })} />
      <Stat
        label="Waiting"
        tone={count("failed") > 0 ? "danger" : "warn"}
        value={count("waiting", "starting", "failed")}
        note={notes({ "in line": count("waiting"), starting: count("starting"), stuck: count("failed") })}
      />
      <Stat
        label="Completed"
        tone="ok"
        value={seats.filter(({ work }) => work?.is_completed).length}
        note={`of ${plural(new Set(seats.map(({ user }) => user)).size, "learner")}`}
      />
      <Stat
        label="Free machines"
        tone={machines.failed > 0 ? "danger" : "neutral"}
        value={machines.free}
        note={notes({ "in use": machines.in_use, starting: machines.starting, failed: machines.failed })}
      />
    </div>
  );
}
