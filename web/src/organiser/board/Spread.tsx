import type { VNode } from "preact";
import type { Board } from "../../api/labs";
import { plural } from "../../lib/format";
import { distinct } from "../../lib/sort";
import { Card } from "../../ui";

/** With more steps than this, there is room only for their numbers. */
const MOST_NAMED = 6;

/** How many are on each step of each scenario that somebody is on, so that a teacher sees when to go on. */
export function Spread({ board: { seats, titles } }: { board: Board }): VNode | null {
  const busy = seats.flatMap(({ session, work }) => (session && work && work.steps > 0 ? work : []));
  if (busy.length === 0) return null;
  return (
    <div class="grid">
      {distinct(busy.map((work) => work.scenario)).map((scenario) => {
        const here = busy.filter((work) => work.scenario === scenario);
        const length = Math.max(...here.map((work) => work.steps));
        const counts = Array.from({ length }, (_, step) => here.filter((work) => work.step === step).length);
        const most = Math.max(...counts, 1);
        return (
          <Card
            key={scenario}
            title={titles[scenario] ?? scenario}
            actions={<span class="muted small">Learners by step</span>}
          >
            <ol class="spread plain-list" tabIndex={0} aria-label="Learners by step">
              {counts.map((count, step) => (
                <li key={step}>
                  <span class="visually-hidden">
                    Step {step + 1}: {plural(count, "learner")}
                  </span>
                  <strong aria-hidden>{count || ""}</strong>
                  <i data-empty={count === 0 || undefined} style={{ height: `${(3 * count) / most}rem` }} />
                  <span aria-hidden>{length > MOST_NAMED ? step + 1 : `Step ${step + 1}`}</span>
                </li>
              ))}
            </ol>
          </Card>
        );
      })}
    </div>
  );
}
