import { CalendarClock } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { checkFit, type EventFields, type Fit, sentence } from "../../api/labs";
import { useAsync } from "../../lib/async";
import { formatDuration, formatSpan, formatTime, MINUTE, plural, toLocalInput } from "../../lib/format";
import { useSettled } from "../../lib/hooks";
import { Button, Facts, Notice, Phrase, Spinner, type Tone } from "../../ui";
import { lacking, poolsOf, seatsOf } from "./draft";
import type { PartProps } from "./ScheduleClass";

const TYPING_PAUSE = 300;

const VERDICTS: Record<Fit["verdict"], { tone: Tone; title: string; text?: string }> = {
  fits: { tone: "ok", title: "It fits", text: "There is room and quota. Saving holds them for the class." },
  nothing_to_book: { tone: "info", title: "Nothing to book", text: "It has no pod machines, or booking is off." },
  unknown: { tone: "warn", title: "Nobody can say" },
  refused: { tone: "danger", title: "It does not fit" },
};

interface FitProps extends PartProps {
  id: string | undefined;
  fields: EventFields;
  onMove: (start: string) => void;
}

/** What saving would be answered, asked again as the form changes. */
export function FitCheck({ id, fields, draft, catalog, onMove }: FitProps): VNode {
  const lack = lacking(draft);
  // Words change no answer.
  const question = lack ? "" : JSON.stringify({ ...fields, name: undefined, description: undefined });
  const asked = useSettled(question, TYPING_PAUSE);
  const { data, error, reload } = useAsync(
    useCallback(async (signal) => (asked ? checkFit(id, JSON.parse(asked) as EventFields, signal) : null), [id, asked]),
  );
  const length = Date.parse(draft.end) - Date.parse(draft.start);
  const machines = poolsOf(draft, catalog).reduce((sum, pool) => sum + Number(pool.count), 0);
  const seats = seatsOf(draft, catalog);
  const retry = (
    <Button size="small" onClick={reload}>
      Ask again
    </Button>
  );
  return (
    <>
      <Facts
        facts={{
          When: length > 0 && formatSpan(draft.start, draft.end),
          Length: length > 0 && formatDuration(length) + (draft.repeat ? ", every week" : ""),
          Machines: machines,
          Seats: seats !== undefined && `${plural(seats, "learner")} at once`,
        }}
      />
      <div class="stack tight fit-answer" role="status">
        {lack ? (
          <Notice tone="neutral">{lack}</Notice>
        ) : asked === question && data ? (
          <>
            <Answer fit={data} onMove={onMove} />
            {data.verdict === "unknown" && retry}
          </>
        ) : asked === question && error ? (
          <Notice tone="warn" action={retry}>
            <Phrase text={error.message} />
          </Notice>
        ) : (
          <p class="row muted">
            <Spinner /> Looking for room…
          </p>
        )}
      </div>
    </>
  );
}

function Answer({ fit, onMove }: { fit: Fit; onMove: (start: string) => void }): VNode {
  const { tone, title, text } = VERDICTS[fit.verdict];
  // The form has no seconds, and a start that is rounded down would not fit.
  const earliest =
    fit.earliest_start === null ? undefined : Math.ceil(Date.parse(fit.earliest_start) / MINUTE) * MINUTE;
  return (
    <>
      <Notice tone={tone} title={title}>
        {text}
        {fit.reasons.map((reason) => (
          <p key={reason}>
            <Phrase text={sentence(reason)} />
          </p>
        ))}
      </Notice>
      {earliest !== undefined && (
        <Button icon={CalendarClock} onClick={() => onMove(toLocalInput(earliest))}>
          Move to {formatTime(earliest)}
        </Button>
      )}
      {fit.crowded.map(({ environment, template, spare }) => (
        <Notice key={`${environment}/${template}`} tone="warn">
          Beside other classes, <code>{environment}</code> has a capacity of {spare} for <code>{template}</code> then.
          That does not stop a save.
        </Notice>
      ))}
    </>
  );
}
