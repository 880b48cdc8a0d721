import { X } from "lucide-preact";
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import type { Weekly } from "../../api/labs";
import { formatDay, timeZone, toLocalInput } from "../../lib/format";
import { Button, Card, Checkbox, Field, Input } from "../../ui";
import { WEEKDAYS } from "../standing";
import { startingAt, weekly } from "./draft";
import type { PartProps } from "./ScheduleClass";

export function When({ draft, edit }: PartProps): VNode {
  // An input has no value while a part of it is being typed, and the length must outlast that.
  const whole = useRef(draft);
  if (draft.start) whole.current = draft;
  const move = (start: string) => edit({ start, end: startingAt(whole.current, start).end });
  const now = (
    <Button size="small" onClick={() => move(toLocalInput(Date.now()))}>
      Start now
    </Button>
  );
  return (
    <Card title="When" actions={now}>
      <div class="grid">
        <Field label="Start" hint={`In ${timeZone()}.`}>
          <Input type="datetime-local" required max="9999-01-01T00:00" value={draft.start} onValue={move} />
        </Field>
        <Field label="End" hint="Sessions end then, and machines are destroyed.">
          <Input
            type="datetime-local"
            required
            max="9999-01-01T00:00"
            value={draft.end}
            onValue={(end) => edit({ end })}
          />
        </Field>
      </div>
      <Checkbox checked={draft.repeat !== null} onValue={(isOn) => edit({ repeat: isOn ? weekly() : null })}>
        Repeat every week
      </Checkbox>
      {draft.repeat && <Repeat repeat={draft.repeat} onValue={(repeat) => edit({ repeat })} />}
    </Card>
  );
}

function Repeat({ repeat, onValue }: { repeat: Weekly; onValue: (repeat: Weekly) => void }): VNode {
  const { weekdays = [], except = [], until = "", time_zone: zone } = repeat;
  const [holiday, setHoliday] = useState("");
  const toggle = (day: string, isOn: boolean) =>
    onValue({ ...repeat, weekdays: WEEKDAYS.filter((it) => (it === day ? isOn : weekdays.includes(it))) });
  const leaveOut = (): void => {
    onValue({ ...repeat, except: [...new Set([...except, holiday])].sort() });
    setHoliday("");
  };
  return (
    <>
      <div class="field" role="group" aria-label="Days of the week">
        <div class="row weekdays">
          {WEEKDAYS.map((day) => (
            <Checkbox key={day} checked={weekdays.includes(day)} onValue={(isOn) => toggle(day, isOn)}>
              {day.slice(0, 3)}
            </Checkbox>
          ))}
        </div>
        <p>With none picked, on the weekday of the start. It keeps to the clock in {zone || "UTC"}.</p>
      </div>
      <div class="grid">
        <Field label="Until" hint="Its last day. Empty means no end.">
          <Input type="date" value={until} onValue={(day) => onValue({ ...repeat, until: day || undefined })} />
        </Field>
        <Field label="Except on">
          <div class="row">
            <Input type="date" class="grow" value={holiday} onValue={setHoliday} />
            <Button disabled={!holiday} onClick={leaveOut}>
              Leave out
            </Button>
          </div>
          <div class="row">
            {except.map((day) => (
              <Button
                key={day}
                size="small"
                icon={X}
                label={`Do not leave out ${formatDay(`${day}T12:00`)}`}
                onClick={() => onValue({ ...repeat, except: except.filter((it) => it !== day) })}
              >
                {formatDay(`${day}T12:00`)}
              </Button>
            ))}
          </div>
        </Field>
      </div>
    </>
  );
}
