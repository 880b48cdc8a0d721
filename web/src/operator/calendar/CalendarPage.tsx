import "./calendar.css";

import { CalendarPlus, ChevronLeft, ChevronRight } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useState } from "preact/hooks";
import { getCalendar, type Booking, type Calendar } from "../../api/console";
import { formatDate, HOUR, plural, SECOND, timeZone, toLocalInput } from "../../lib/format";
import { useNow } from "../../lib/hooks";
import { useLive } from "../../lib/live";
import { resourceName, resourcesIn } from "../../lib/quantity";
import { useChoice, useParam } from "../../lib/router";
import { Button, Card, Loaded, Page, Segmented } from "../../ui";
import { NoClusters } from "../Clusters";
import { Legend } from "../parts";
import { NamespacePicker, useNamespace, useRights } from "../scope";
import { BookDialog, type Wish } from "./BookDialog";
import { ReservationDialog, Reservations } from "./Reservations";
import { USES } from "./rows";
import { addDays, floorTo, overlaps, spanOf, startOfDay } from "./span";
import { Timeline } from "./Timeline";

const LENGTHS = [
  { value: "1", label: "Day" },
  { value: "3", label: "3 days" },
  { value: "7", label: "Week" },
  { value: "30", label: "Month" },
] as const;

const DAYS = LENGTHS.map(({ value }) => value);

export function CalendarPage(): VNode {
  const namespace = useNamespace();
  const now = useNow(20 * SECOND);
  const [length, setLength] = useChoice("days", DAYS, "3");
  const [from, setFrom] = useParam("from");
  const [chosen, setResource] = useParam("resource");
  const days = Number(length);
  const span = spanOf(from, days, now);
  const { start, end } = span;
  // The span goes with its data, so that the last is not drawn on the axis of the next while that loads.
  const load = useCallback(
    async (signal: AbortSignal) => {
      const calendar = await getCalendar({ namespace, until: new Date(end).toISOString() }, signal);
      return { calendar, shown: { start, end } };
    },
    [namespace, start, end],
  );
  const live = useLive(load, { period: 4 * SECOND, keep: true });
  const clusters = live.data?.calendar.clusters ?? [];
  const resources = resourcesIn(clusters.map(({ capacity }) => capacity));
  const resource = resources.includes(chosen) ? chosen : (resources[0] ?? "cpu");
  const mayBook = useRights(namespace).book && clusters.length > 0;
  const [wish, setWish] = useState<Wish>();
  const [opened, setOpened] = useState<{ uid: string; start?: string }>();

  const goTo = (time: number): void => setFrom(time > now ? toLocalInput(time).slice(0, 10) : "");
  const soonest = start > now ? start + 9 * HOUR : floorTo(now + HOUR, HOUR);
  const book = (wish: Partial<Wish>): void => setWish({ start: soonest, end: soonest + 2 * HOUR, ...wish });
  const showBooked = (booking: Booking): void => {
    const booked = { start: Date.parse(booking.start), end: Date.parse(booking.end) };
    setWish(undefined);
    if (!overlaps(booked, span)) goTo(startOfDay(booked.start));
  };

  const actions = (
    <>
      <NamespacePicker />
      {mayBook && (
        <Button variant="primary" icon={CalendarPlus} onClick={() => book({})}>
          Book a window
        </Button>
      )}
    </>
  );
  return (
    <Page title="Calendar" actions={actions}>
      <div class="row">
        <Button
          icon={ChevronLeft}
          label="Earlier"
          disabled={start <= now}
          onClick={() => goTo(addDays(start, -days))}
        />
        <Button onClick={() => setFrom("")}>Now</Button>
        <Button icon={ChevronRight} label="Later" onClick={() => goTo(startOfDay(end))} />
        <p class="grow dates" aria-live="polite">
          <strong>{[...new Set([formatDate(start), formatDate(end - 1)])].join(" – ")}</strong>
          <span class="muted small">{timeZone()}</span>
        </p>
        {resources.length > 1 && (
          <Segmented
            label="Resource"
            options={resources.map((value) => ({ value, label: resourceName(value) }))}
            value={resource}
            onValue={setResource}
          />
        )}
        <Segmented label="Length" options={LENGTHS} value={length} onValue={setLength} />
      </div>
      <Loaded what="the calendar" resource={live}>
        {({ calendar, shown }) => (
          <>
            <Card flush>
              <div class="row bar-row">
                <Legend entries={[...Object.values(USES), { label: "Free" }]} />
                <span class="muted small">
                  {calendar.moreJobs > 0 && `The bands also count ${plural(calendar.moreJobs, "shorter job")}. `}
                  {mayBook && "Drag across a cluster's free room to book it."}
                </span>
              </div>
              {clusters.length === 0 ? (
                <NoClusters />
              ) : (
                <Timeline
                  calendar={calendar}
                  span={shown}
                  now={now}
                  resource={resource}
                  onBook={mayBook ? book : undefined}
                  onOpen={setOpened}
                />
              )}
            </Card>
            <Reservations reservations={calendar.reservations} onOpen={(uid) => setOpened({ uid })} />
            {opened && <Opened calendar={calendar} {...opened} onClose={() => setOpened(undefined)} />}
          </>
        )}
      </Loaded>
      {wish && <BookDialog wish={wish} clusters={clusters} onBooked={showBooked} onClose={() => setWish(undefined)} />}
    </Page>
  );
}

function Opened(props: { calendar: Calendar; uid: string; start?: string; onClose: () => void }): VNode | null {
  const { calendar, uid, start, onClose } = props;
  const reservation = calendar.reservations.find((one) => one.uid === uid);
  const windows = calendar.clusters.flatMap(({ windows = [] }) => windows.filter((window) => window.uid === uid));
  const window = windows.find((one) => one.start === start) ?? windows[0];
  return reservation ? <ReservationDialog reservation={reservation} window={window} onClose={onClose} /> : null;
}
