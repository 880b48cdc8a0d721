/** The stretch of time that the calendar shows, on the browser's clock, whose days may have 23 or 25 hours. */

import { DAY, HOUR, MINUTE } from "../../lib/format";

/** In milliseconds since 1970, without its end. */
export interface Span {
  start: number;
  end: number;
}

/** Nothing is booked further ahead. */
export const HORIZON = 366 * DAY;

export function addDays(time: number, days: number): number {
  const date = new Date(time);
  return date.setDate(date.getDate() + days);
}

export function startOfDay(time: number): number {
  return new Date(time).setHours(0, 0, 0, 0);
}

/** The time, put back to a multiple of `step` on the clock. The step divides a day. */
export function floorTo(time: number, step: number): number {
  const offset = new Date(time).getTimezoneOffset() * MINUTE;
  const floored = time - ((time - offset) % step);
  // The clocks may have changed in between.
  const shift = new Date(floored).getTimezoneOffset() * MINUTE - offset;
  return step > HOUR ? floored + shift : floored;
}

/** `days` from the date `from`, or from this hour if that is absent, wrong or past. It ends within the horizon. */
export function spanOf(from: string, days: number, now: number): Span {
  const first = floorTo(now, HOUR);
  const last = addDays(startOfDay(now + HORIZON - DAY), -days);
  const start = Math.min(Math.max(new Date(`${from}T00:00`).getTime() || first, first), last);
  return { start, end: addDays(start, days) };
}

/** Where a time falls, from 0 at the span's start to 1 at its end, and no further. */
export function fractionOf(span: Span, time: number): number {
  return Math.min(Math.max((time - span.start) / (span.end - span.start), 0), 1);
}

export function overlaps(a: Span, b: Span): boolean {
  return a.start < b.end && b.start < a.end;
}

/** The days that a span touches, each cut to it. */
export function daysOf(span: Span): Span[] {
  const days = [];
  for (let day = startOfDay(span.start); day < span.end; day = startOfDay(addDays(day, 1))) {
    days.push({ start: Math.max(day, span.start), end: Math.min(startOfDay(addDays(day, 1)), span.end) });
  }
  return days;
}

/** The whole hours to mark, so that there are at most `most`. There are none if even noon would be too many. */
export function hoursOf(span: Span, most: number): number[] {
  const every = [1, 2, 3, 6, 12].find((hours) => (span.end - span.start) / (hours * HOUR) <= most);
  const hours: number[] = [];
  if (every === undefined) return hours;
  for (let time = floorTo(span.start, HOUR); time < span.end; time += HOUR) {
    if (time >= span.start && new Date(time).getHours() % every === 0) hours.push(time);
  }
  return hours;
}

/** What the pointer snaps to. */
export function stepOf({ start, end }: Span): number {
  const days = Math.round((end - start) / DAY);
  return days <= 1 ? 15 * MINUTE : days <= 7 ? HOUR : 6 * HOUR;
}

/** The window that a drag between two times selects: every step that it touches, but for the past. */
export function selection(span: Span, from: number, to: number, now: number): Span {
  const step = stepOf(span);
  const start = Math.max(floorTo(Math.min(from, to), step), floorTo(now, MINUTE));
  const last = Math.max(from, to, start);
  // One and a half steps reach the next mark, whatever the clocks do.
  return { start, end: floorTo(floorTo(last, step) + 1.5 * step, step) };
}
