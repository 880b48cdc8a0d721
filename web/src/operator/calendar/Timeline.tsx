import { ChevronDown, ChevronUp, Plus, TriangleAlert } from "lucide-preact";
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import type { Calendar, CalendarWindow, ClusterCalendar } from "../../api/console";
import {
  DAY,
  formatClock,
  formatDate,
  formatDay,
  formatDuration,
  formatSpan,
  formatTime,
  plural,
} from "../../lib/format";
import { useWidth } from "../../lib/hooks";
import { amountOf, describeAmount, describeRequests, resourceName, resourcesIn } from "../../lib/quantity";
import { Button, Link } from "../../ui";
import { jobPath } from "../jobs/job";
import { fullName } from "../scope";
import { Band, placed } from "./Band";
import type { Wish } from "./BookDialog";
import { jobRows, reservationRows, slicesOf, spanOfWindow, USES, type JobRow, type ReservationRow } from "./rows";
import { daysOf, fractionOf, hoursOf, type Span } from "./span";

/** How many rows of each kind a cluster shows until it is unfolded. */
const FOLDED = { reservations: 6, jobs: 3 };
/** The pixels that `Tue 5 Jan` needs, `5 Jan`, and `09:00`. */
const DAY_WIDTH = 84;
const DATE_WIDTH = 56;
const HOUR_WIDTH = 44;

interface TimelineProps {
  calendar: Calendar;
  span: Span;
  now: number;
  resource: string;
  /** Absent if the person may not book. With no times, they are left to the page. */
  onBook?: (wish: Partial<Wish>) => void;
  onOpen: (window: CalendarWindow) => void;
}

/** Every cluster on one axis of time: a band of its capacity, and below that a row for whatever takes some. */
export function Timeline(props: TimelineProps): VNode {
  const { calendar, span, now } = props;
  const axis = useRef<HTMLDivElement>(null);
  const width = useWidth(axis);
  const days = daysOf(span);
  const hours = hoursOf(span, width / HOUR_WIDTH);
  const pixels = ({ start, end }: Span): number => width * (fractionOf(span, end) - fractionOf(span, start));
  const at = (time: number) => ({ left: `${100 * fractionOf(span, time)}%` });
  const dayWidth = (width * DAY) / (span.end - span.start);
  const everyNth = Math.ceil(DATE_WIDTH / dayWidth);
  const nameOf = (day: Span): string | undefined => {
    if (dayWidth >= DAY_WIDTH) return pixels(day) >= DAY_WIDTH ? formatDay(day.start) : undefined;
    const isNamed =
      days.indexOf(day) % everyNth === 1 % everyNth && pixels({ ...span, start: day.start }) >= DATE_WIDTH;
    return isNamed ? formatDate(day.start) : undefined;
  };
  return (
    <div class="timeline">
      <div class="backdrop" aria-hidden>
        {days.map((day) => (
          <i
            key={day.start}
            class="day"
            data-weekend={new Date(day.start).getDay() % 6 === 0}
            style={placed(span, day)}
          />
        ))}
        {hours.map((hour) => (
          <i key={hour} class="hour" style={at(hour)} />
        ))}
        {now >= span.start && <i class="now" style={at(now)} />}
      </div>
      <div class="lane axis" aria-hidden>
        <div class="lane-name muted">{resourceName(props.resource)}</div>
        <div class="track" ref={axis}>
          {days.filter(nameOf).map((day) => (
            <strong key={day.start} style={at(day.start)}>
              {nameOf(day)}
            </strong>
          ))}
          {hours.map((hour) => (
            <span key={hour} style={at(hour)}>
              {pixels({ ...span, start: hour }) >= HOUR_WIDTH && formatClock(hour)}
            </span>
          ))}
        </div>
      </div>
      {calendar.clusters.map((cluster) => (
        <ClusterLanes key={cluster.metadata.name} cluster={cluster} width={width} {...props} />
      ))}
    </div>
  );
}

type LanesProps = TimelineProps & { cluster: ClusterCalendar; width: number };

function ClusterLanes(props: LanesProps): VNode {
  const { calendar, cluster, span, onBook } = props;
  const { name } = cluster.metadata;
  const [isUnfolded, setUnfolded] = useState(false);
  // A cluster with none of the chosen resource shows the scarcest that it has.
  const offered = resourcesIn([cluster.capacity]);
  const resource = offered.includes(props.resource) ? props.resource : (offered[0] ?? props.resource);
  const capacity = amountOf(cluster.capacity, resource);
  const reservations = reservationRows(cluster, calendar.reservations, span);
  const jobs = jobRows(calendar, name, resource, span);
  const folded = Math.max(0, reservations.length - FOLDED.reservations) + Math.max(0, jobs.length - FOLDED.jobs);
  const showsAll = isUnfolded || folded === 1;
  const book = onBook && ((window?: Span): void => onBook({ ...window, cluster: name, resource }));
  const slices = slicesOf(cluster, reservations, resource, span);
  return (
    <section class="cluster-lanes" aria-label={name}>
      <div class="lane capacity">
        <div class="lane-name">
          <div class="grow">
            <h2 class="truncate">{name}</h2>
            <p class="muted small">{capacity > 0 ? describeAmount(resource, capacity) : "No usable nodes"}</p>
          </div>
          {book && <Button variant="ghost" size="small" icon={Plus} label={`Book on ${name}`} onClick={() => book()} />}
        </div>
        <Band span={span} slices={slices} resource={resource} capacity={capacity} onPick={book} />
      </div>
      {reservations.slice(0, showsAll ? undefined : FOLDED.reservations).map((row) => (
        <ReservationLane key={row.uid} row={row} {...props} resource={resource} />
      ))}
      {jobs.slice(0, showsAll ? undefined : FOLDED.jobs).map((row) => (
        <JobLane key={jobPath(row.job)} row={row} {...props} resource={resource} />
      ))}
      {folded > 1 && (
        <div class="lane">
          <div class="lane-name">
            <button type="button" class="muted" aria-expanded={isUnfolded} onClick={() => setUnfolded(!isUnfolded)}>
              {isUnfolded ? <ChevronUp size={13} /> : <ChevronDown size={13} />}
              {isUnfolded ? "Show fewer" : `${folded} more`}
            </button>
          </div>
        </div>
      )}
    </section>
  );
}

function ReservationLane({ row, span, width, resource, onOpen }: LanesProps & { row: ReservationRow }): VNode {
  const [first, second] = row.windows;
  const { tone, label } = USES[row.purpose];
  const size = row.purpose === "Maintenance" ? plural(first.nodes, "node") : sizeOf(first.requests, resource);
  const length = formatDuration(Date.parse(first.end) - Date.parse(first.start));
  const isAtRisk = row.windows.some(({ risk }) => risk);
  return (
    <div class="lane" data-tone={tone}>
      <div class="lane-name">
        <button type="button" title={fullName(first)} onClick={() => onOpen(first)}>
          <span class="dot" />
          <span class="truncate">{row.title}</span>
          <span class="visually-hidden">
            , {label}, {formatSpan(first.start, first.end)}
          </span>
        </button>
        {isAtRisk && <TriangleAlert size={14} class="toned" data-tone="danger" role="img" aria-label="At risk" />}
      </div>
      <div class="track">
        {row.windows.map((window) => (
          <span
            key={window.start}
            class="bar window"
            title={`${formatSpan(window.start, window.end)}: ${describeRequests(window.requests)}`}
            style={placed(span, spanOfWindow(window))}
            onClick={() => onOpen(window)}
          />
        ))}
        <Caption
          span={span}
          width={width}
          bar={spanOfWindow(first)}
          next={second && Date.parse(second.start)}
          text={`${size} for ${length}`}
        />
      </div>
    </div>
  );
}

function JobLane({ row, span, width, now, resource }: LanesProps & { row: JobRow }): VNode {
  const { job, ends, end } = row;
  const bar = { start: now, end };
  const when = new Date(end).toDateString() === new Date(now).toDateString() ? formatClock(end) : formatTime(end);
  const outlook = { limit: `until ${when}`, loan: `lent until ${when}`, never: "with no time limit" }[ends];
  const text = job.sweep
    ? `${plural(job.sweep.running, "task")} running`
    : `${sizeOf(job.requests, resource)} ${outlook}`;
  return (
    <div class="lane" data-tone="accent">
      <div class="lane-name">
        <Link to={jobPath(job)} title={fullName(job.metadata)}>
          <span class="dot" />
          <span class="truncate">{job.metadata.name}</span>
        </Link>
      </div>
      <div class="track">
        <span class="bar" data-ends={ends} style={placed(span, bar)} />
        <Caption span={span} width={width} bar={bar} text={text} />
      </div>
    </div>
  );
}

function sizeOf(requests: Record<string, string>, resource: string): string {
  const shown = amountOf(requests, resource) > 0 ? resource : (resourcesIn([requests])[0] ?? resource);
  return describeAmount(shown, amountOf(requests, shown));
}

/** About how many pixels a letter of a caption takes, and its margins. */
const LETTER_WIDTH = 6;
const CAPTION_MARGINS = 16;

interface CaptionProps extends Pick<LanesProps, "span" | "width"> {
  bar: Span;
  /** When the next bar of the row starts. */
  next?: number;
  text: string;
}

/** Words for a bar: in it if they fit, else after it, else before it. */
function Caption({ span, width, bar, next = span.end, text }: CaptionProps): VNode | null {
  const [start, end, limit] = [fractionOf(span, bar.start), fractionOf(span, bar.end), fractionOf(span, next)];
  const places = [
    { room: end - start, style: { left: `${100 * start}%` } },
    { room: limit - end, style: { left: `${100 * end}%` } },
    { room: start, style: { right: `${100 * (1 - start)}%` } },
  ];
  const place = places.find(({ room }) => room * width >= text.length * LETTER_WIDTH + CAPTION_MARGINS);
  if (!place) return null;
  return (
    <span class="caption truncate" style={{ ...place.style, maxWidth: `${100 * place.room}%` }}>
      {text}
    </span>
  );
}
