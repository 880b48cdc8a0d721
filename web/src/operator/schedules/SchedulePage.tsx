import { History, Repeat } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { getSchedules, type Named, type Schedule, type ScheduleRun } from "../../api/console";
import { formatFull, formatTime } from "../../lib/format";
import { useLive } from "../../lib/live";
import { Badge, Card, Empty, Facts, Loaded, Notice, Page, Phrase, RelativeTime, Table, type Column } from "../../ui";
import { inWords, NONE, TwoLines } from "../parts";
import { useRights } from "../scope";
import { faultOf, RUN_TONES, RunNow, ScheduleState } from "./runs";

const COLUMNS: Column<ScheduleRun>[] = [
  {
    title: "Slot",
    cell: ({ name, slot, requested }) => (
      <TwoLines note={requested ? "On request" : undefined}>
        <span title={slot && formatFull(slot)}>{slot ? formatTime(slot) : name}</span>
      </TwoLines>
    ),
  },
  {
    title: "Outcome",
    cell: ({ phase }) => (
      <Badge dot tone={RUN_TONES[phase]}>
        {phase}
      </Badge>
    ),
  },
  { title: "Took", align: "end", cell: ({ duration }) => duration ?? NONE },
  { title: "Attempts", align: "end", optional: true, cell: ({ attempts }) => attempts ?? NONE },
  {
    title: "Details",
    cell: ({ message, reason, work, backup }) => (
      <>
        <Phrase text={message || inWords(reason ?? "")} />
        <p class="muted small">
          {[work && `${work.kind} ${work.name}`, backup && `Backup ${backup}`].filter(Boolean).join(" · ")}
        </p>
      </>
    ),
  },
];

export function SchedulePage({ namespace, name }: Named): VNode {
  const schedules = useLive(useCallback((signal) => getSchedules(namespace, signal), [namespace]));
  const schedule = schedules.data?.find((one) => one.name === name);
  const { runSchedules } = useRights(namespace);
  return (
    <Page
      title={name}
      description={`Schedule in ${namespace}`}
      back={{ to: "/schedules", label: "Schedules" }}
      status={schedule && <ScheduleState schedule={schedule} />}
      actions={schedule && runSchedules && <RunNow schedule={schedule} />}
    >
      <Loaded what="the schedule" resource={schedules}>
        {() => (schedule ? <Details schedule={schedule} /> : <Empty title="There is no such schedule" icon={Repeat} />)}
      </Loaded>
    </Page>
  );
}

function Details({ schedule }: { schedule: Schedule }): VNode {
  const { nextTime, lastSuccessTime } = schedule;
  const fault = faultOf(schedule);
  const empty = (
    <Empty title="No runs to show" icon={History}>
      Each slot leaves a ScheduleRun, which is listed here if you may see it.
    </Empty>
  );
  return (
    <>
      {fault && (
        <Notice tone="warn" title={inWords(fault.reason)}>
          <Phrase text={fault.message} />
        </Notice>
      )}
      <div class="with-aside">
        <Card title="History" flush>
          <Table label="Runs" columns={COLUMNS} rows={schedule.runs} rowKey={(run) => run.name} empty={empty} />
        </Card>
        <Card title="Details">
          <Facts
            facts={{
              Calendar: <code>{schedule.schedule}</code>,
              "Time zone": schedule.timeZone,
              Target: schedule.target,
              "Next run": nextTime && (
                <>
                  <RelativeTime time={nextTime} />, {formatTime(nextTime)}
                </>
              ),
              "Last success": lastSuccessTime ? <RelativeTime time={lastSuccessTime} /> : "Never",
              "Missed slots": schedule.missed,
            }}
          />
        </Card>
      </div>
    </>
  );
}
