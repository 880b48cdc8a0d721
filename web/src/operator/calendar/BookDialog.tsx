import type { VNode } from "preact";
import { useCallback, useId, useState } from "preact/hooks";
import {
  book,
  checkBooking,
  getLocalQueues,
  getNamespaces,
  type Booking,
  type ClusterCalendar,
  type Fit,
} from "../../api/console";
import { useAction, useAsync, type Resource } from "../../lib/async";
import { formatSpan, formatTime, MINUTE, timeZone, toLocalInput } from "../../lib/format";
import { useSettled } from "../../lib/hooks";
import { resourceName, resourcesIn } from "../../lib/quantity";
import { distinct } from "../../lib/sort";
import { Button, Dialog, Field, Input, Notice, Phrase, Select, toast } from "../../ui";
import { sentence } from "../parts";
import { useNamespace } from "../scope";
import { readDraft, type Draft } from "./booking";
import type { Span } from "./span";

const REPEATS = [
  { value: "", label: "Never" },
  { value: "Day", label: "Every day" },
  { value: "Week", label: "Every week" },
] as const;

/** What was picked on the calendar. */
export interface Wish extends Span {
  cluster?: string;
  /** The resource that was on show, of which one is asked for at first. */
  resource?: string;
}

interface BookDialogProps {
  wish: Wish;
  clusters: ClusterCalendar[];
  onBooked: (booking: Booking) => void;
  onClose: () => void;
}

/** Books a reservation, and says while it is typed whether it would fit. */
export function BookDialog({ wish, clusters, onBooked, onClose }: BookDialogProps): VNode {
  const form = useId();
  const scope = useNamespace();
  const [typed, setTyped] = useState(() => firstDraft(wish, clusters, scope));
  const [wasTried, setTried] = useState(false);
  const namespaces = useAsync(getNamespaces).data?.names ?? [];
  const queues = useAsync(useCallback((signal) => getLocalQueues(undefined, signal), []));
  // A namespace with a queue is the likeliest to be meant.
  const namespace = typed.namespace || (queues.data?.[0]?.namespace ?? namespaces[0] ?? "");
  const ownQueues = distinct(
    queues.data?.filter((queue) => queue.namespace === namespace).map(({ name }) => name) ?? [],
  );
  const queue = [typed.queue, "default"].find((name) => ownQueues.includes(name)) ?? ownQueues[0] ?? "";
  const draft = { ...typed, namespace, queue };
  const { booking, problems } = readDraft(draft, timeZone(), Date.now());
  const isSettled = queues.data !== undefined || queues.error !== undefined;
  const fit = useFit(isSettled ? booking : undefined);

  const [refusal, setRefusal] = useState<Fit>();
  const change = (changes: Partial<Draft>): void => {
    setTyped((last) => ({ ...last, ...changes }));
    setRefusal(undefined);
  };
  const save = useAction(async (booking: Booking) => {
    const verdict = await book(booking);
    setRefusal(verdict.fits ? undefined : verdict);
    if (!verdict.fits) return;
    toast(
      `Booked ${booking.name}${verdict.cluster ? ` on ${verdict.cluster}` : ""}: ${formatSpan(booking.start, booking.end)}.`,
    );
    onBooked(booking);
  });
  const submit = (event: Event): void => {
    event.preventDefault();
    setTried(true);
    if (booking && !problems.name) save.run(booking);
  };
  // The window keeps its length.
  const moveTo = (start: string): void => {
    const end = new Date(start).getTime() + new Date(draft.end).getTime() - new Date(draft.start).getTime();
    change(Number.isNaN(end) ? { start } : { start, end: toLocalInput(end) });
  };
  const bind = (field: Exclude<keyof Draft, "requests" | "repeat">) => ({
    value: draft[field],
    onValue: (value: string) => change({ [field]: value }),
  });

  const footer = (
    <>
      <Button onClick={onClose}>Cancel</Button>
      <Button type="submit" form={form} variant="primary" busy={save.busy}>
        Book
      </Button>
    </>
  );
  return (
    <Dialog title="Book a window" wide footer={footer} onClose={onClose}>
      <form id={form} class="booking" noValidate onSubmit={submit}>
        <Field label="Name" error={wasTried || draft.name ? problems.name : undefined}>
          <Input autofocus autocomplete="off" required {...bind("name")} />
        </Field>
        <Field label="Namespace" error={wasTried ? problems.namespace : undefined}>
          <Select options={distinct([...namespaces, namespace])} {...bind("namespace")} />
        </Field>
        <Field label="Queue">
          <Select options={queue ? ownQueues : [{ value: "", label: "None" }]} disabled={!queue} {...bind("queue")} />
        </Field>
        <Field label="Start" hint={timeZone()} error={problems.start}>
          <Input type="datetime-local" required value={draft.start} onValue={moveTo} />
        </Field>
        <Field label="End" error={problems.end}>
          <Input type="datetime-local" required {...bind("end")} />
        </Field>
        <Field label="Cluster">
          <Select
            options={[{ value: "", label: "Any" }, ...clusters.map(({ metadata }) => metadata.name)]}
            {...bind("cluster")}
          />
        </Field>
        <Field label="Repeat">
          <Select options={REPEATS} value={draft.repeat} onValue={(repeat) => change({ repeat })} />
        </Field>
        <Field label="Until" error={problems.until}>
          <Input type="date" disabled={!draft.repeat} {...bind("until")} />
        </Field>
        <div class="grid booking-room">
          <Field label="Pods" error={problems.pods}>
            <Input type="number" min={1} required {...bind("pods")} />
          </Field>
          {Object.entries(draft.requests).map(([resource, value]) => (
            <Field key={resource} label={`${resourceName(resource)} each`} error={problems[resource]}>
              <Input
                value={value}
                onValue={(amount) => change({ requests: { ...draft.requests, [resource]: amount } })}
              />
            </Field>
          ))}
        </div>
      </form>
      <div class="verdict" role="status">
        {booking ? (
          <Verdict fit={refusal ?? fit.data} error={fit.error} onMove={moveTo} />
        ) : (
          <Notice tone="neutral">Complete the form to see whether it fits.</Notice>
        )}
      </div>
      {save.error && <Notice tone="danger">{save.error.message}</Notice>}
    </Dialog>
  );
}

function firstDraft(wish: Wish, clusters: ClusterCalendar[], namespace = ""): Draft {
  const requests: Draft["requests"] = { cpu: "1", memory: "1Gi" };
  for (const resource of resourcesIn(clusters.map(({ capacity }) => capacity))) {
    requests[resource] ??= resource === wish.resource ? "1" : "0";
  }
  const [start, end] = [toLocalInput(wish.start), toLocalInput(wish.end)];
  return {
    name: "",
    namespace,
    queue: "",
    cluster: wish.cluster ?? "",
    start,
    end,
    repeat: "",
    until: "",
    pods: "1",
    requests,
  };
}

/** Whether the booking would fit, asked once typing pauses. An answer about an earlier booking is never given. */
function useFit(booking: Booking | undefined): Partial<Resource<Fit | undefined>> {
  const question = booking && JSON.stringify({ ...booking, name: "" });
  const asked = useSettled(question, 250);
  const fit = useAsync(
    useCallback(async (signal) => (asked ? checkBooking(JSON.parse(asked) as Booking, signal) : undefined), [asked]),
  );
  return asked === question ? fit : {};
}

function Verdict({ fit, error, onMove }: { fit?: Fit; error?: Error; onMove: (start: string) => void }): VNode {
  if (!fit) return <Notice tone={error ? "warn" : "neutral"}>{error?.message ?? "Checking whether it fits…"}</Notice>;
  if (fit.fits) {
    return (
      <Notice tone="ok" title={fit.cluster ? `It fits on ${fit.cluster}` : "It fits"}>
        Queued jobs use the room until it is needed, and it is empty when the window opens.
      </Notice>
    );
  }
  // The form has no seconds, and a moment earlier would not fit.
  const earliest = fit.earliestStart && Math.ceil(Date.parse(fit.earliestStart) / MINUTE) * MINUTE;
  const move = earliest && (
    <Button size="small" onClick={() => onMove(toLocalInput(earliest))}>
      Move to {formatTime(earliest)}
    </Button>
  );
  return (
    <Notice tone="warn" title="It does not fit" action={move}>
      {fit.message && <Phrase text={sentence(fit.message)} />}
    </Notice>
  );
}
