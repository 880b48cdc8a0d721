/** Times, durations and counts as people read them. Times are on the browser's clock. */

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** An RFC 3339 time, or milliseconds since 1970. */
export type Instant = string | number;

const UNITS = [
  ["d", DAY],
  ["h", HOUR],
  ["m", MINUTE],
  ["s", SECOND],
] as const;

/** A length of time in its two largest units: `45s`, `1h 30m`, `2d`. Seconds are dropped from ten minutes on. */
export function formatDuration(milliseconds: number): string {
  const first = UNITS.findIndex(([, size]) => milliseconds >= size);
  const [large, small] = [UNITS[first], UNITS[first + 1]];
  if (!large) return "0s";
  const whole = `${Math.floor(milliseconds / large[1])}${large[0]}`;
  if (!small || (small[0] === "s" && milliseconds >= 10 * MINUTE)) return whole;
  const rest = Math.floor((milliseconds % large[1]) / small[1]);
  return rest > 0 ? `${whole} ${rest}${small[0]}` : whole;
}

/** `in 5m`, `2h 10m ago` or `just now`. */
export function formatRelative(time: Instant, now: number): string {
  const ahead = new Date(time).getTime() - now;
  const distance = Math.abs(ahead);
  if (distance < 5 * SECOND) return "just now";
  const length = formatDuration(distance < MINUTE ? distance : Math.round(distance / MINUTE) * MINUTE);
  return ahead > 0 ? `in ${length}` : `${length} ago`;
}

// The pages are in English, so dates are too, in the reader's own variety if they have one.
const locale = (typeof navigator === "undefined" ? [] : navigator.languages).find((tag) =>
  /^en(-[A-Z]{2})?$/.test(tag),
);

function formatter(options: Intl.DateTimeFormatOptions): (time: Instant) => string {
  const format = new Intl.DateTimeFormat(locale ?? "en-GB", { hourCycle: "h23", ...options });
  return (time) => (Number.isNaN(new Date(time).getTime()) ? String(time) : format.format(new Date(time)));
}

/** `09:00` */
export const formatClock = formatter({ hour: "2-digit", minute: "2-digit" });
/** `Tue 5 Jan` */
export const formatDay = formatter({ weekday: "short", day: "numeric", month: "short" });
/** `5 Jan` */
export const formatDate = formatter({ day: "numeric", month: "short" });
/** `Tuesday, 5 January 2027 at 09:00:00 CET` */
export const formatFull = formatter({ dateStyle: "full", timeStyle: "long" });

/** `Tue 5 Jan, 09:00` */
export function formatTime(time: Instant): string {
  return `${formatDay(time)}, ${formatClock(time)}`;
}

/** `Tue 5 Jan, 09:00 – 12:00`, with the second day too if it differs. */
export function formatSpan(start: Instant, end: Instant): string {
  const sameDay = new Date(start).toDateString() === new Date(end).toDateString();
  return `${formatTime(start)} – ${sameDay ? formatClock(end) : formatTime(end)}`;
}

/** The value of a `datetime-local` input for a time. */
export function toLocalInput(time: Instant): string {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * MINUTE).toISOString().slice(0, 16);
}

/** The browser's time zone, by its IANA name. */
export function timeZone(): string {
  return Intl.DateTimeFormat().resolvedOptions().timeZone;
}

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const significant = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** `10,000`, `12.5`, `0.25`: three significant digits, and never fewer than the whole part has. */
export function formatNumber(value: number): string {
  return (Math.abs(value) >= 100 ? whole : significant).format(value);
}

/** A fraction as `35%`. */
export function formatPercent(fraction: number): string {
  return `${Math.round(100 * fraction)}%`;
}

/** A Kubernetes user's name where room is short: a ServiceAccount goes by its own. */
export function shortName(username: string): string {
  return username.replace(/^system:serviceaccount:[^:]*:/, "");
}

/** `1 job`, `2 jobs`. */
export function plural(count: number, one: string, many = `${one}s`): string {
  return `${formatNumber(count)} ${count === 1 ? one : many}`;
}
