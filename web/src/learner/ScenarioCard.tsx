import { ArrowRight, CircleCheck, Lock, Play, RotateCcw, SquareTerminal } from "lucide-preact";
import type { VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { type Home, moveOn, startSession } from "../api/labs";
import { useAction } from "../lib/async";
import { plural } from "../lib/format";
import { path } from "../lib/paths";
import { navigate } from "../lib/router";
import { Badge, Button, Confirm, Link, LinkButton, Meter, Notice } from "../ui";
import { STATES } from "./states";

/** A scenario as one class offers it. */
export interface Offer {
  scenario: string;
  /** Empty outside a course. */
  course: string;
  /** Its place in the course, from 1. */
  place?: number;
  code?: string;
  isPrintable?: boolean;
  /** Why it cannot be started now. */
  barrier?: string;
}

export function ScenarioCard({ home, offer }: { home: Home; offer: Offer }): VNode | null {
  const { scenario, course, code, barrier } = offer;
  const id = useId();
  const [isAsking, setAsking] = useState(false);
  const enter = (session: string) => navigate(path`/learn/${session}`);
  const start = useAction(() => startSession({ scenario, course, access_code: code }).then(enter));
  const lesson = home.scenarios[scenario];
  if (!lesson) return null;

  // A learner has one session for a whole course.
  const sessions = home.sessions.filter((it) => it.course === course);
  const own = sessions.find((it) => it.scenario === scenario);
  const sibling = course ? sessions[0] : undefined;
  const isDone = lesson.is_completed && !own;
  const seen = `${lesson.steps_seen} of ${plural(lesson.steps, "step")}`;
  return (
    <article class="card scenario-card" aria-labelledby={id} data-tone={isDone ? "ok" : "accent"}>
      <div class="row">
        <span class="scenario-mark">
          {isDone ? <CircleCheck size={20} /> : (offer.place ?? <SquareTerminal size={20} />)}
        </span>
        <span class="grow" />
        {own && (
          <Badge dot tone={STATES[own.state].tone}>
            {STATES[own.state].label}
          </Badge>
        )}
        {isDone && <Badge tone="ok">Completed</Badge>}
      </div>
      <h3 id={id}>{lesson.name}</h3>
      <p class="muted grow">{lesson.description}</p>
      {start.error && <Notice tone="danger">{start.error.message}</Notice>}
      <Meter label={seen} total={lesson.steps} parts={[{ value: lesson.steps_seen, tone: isDone ? "ok" : "accent" }]} />
      <div class="row">
        <span class="muted small grow">
          {lesson.steps_seen > 0 ? seen : plural(lesson.steps, "step")}
          {offer.isPrintable && (
            <>
              {" · "}
              <Link to={path`/learn/handouts/${scenario}`}>Handout</Link>
            </>
          )}
        </span>
        {own ? (
          <LinkButton to={path`/learn/${own.id}`} variant="primary" icon={ArrowRight}>
            Continue
          </LinkButton>
        ) : barrier ? (
          <span class="row muted small barrier">
            <Lock size={14} />
            {barrier}
          </span>
        ) : (
          <Button
            variant={isDone ? "default" : "primary"}
            icon={isDone ? RotateCcw : Play}
            busy={start.busy}
            onClick={() => (sibling ? setAsking(true) : start.run())}
          >
            {isDone ? "Start again" : "Start"}
          </Button>
        )}
      </div>
      {isAsking && sibling && (
        <Confirm
          title="Switch scenario?"
          action="Switch"
          danger={false}
          onConfirm={() => moveOn(sibling.id, scenario, code).then(enter)}
          onClose={() => setAsking(false)}
        >
          You are on <strong>{home.scenarios[sibling.scenario]?.name ?? sibling.scenario}</strong> in this course. Its
          machines are destroyed when you switch, unless the course keeps them.
        </Confirm>
      )}
    </article>
  );
}
