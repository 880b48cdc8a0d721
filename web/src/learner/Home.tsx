import { GraduationCap, KeyRound, Plus, Route } from "lucide-preact";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { addCode, getHome, getPublicSettings, type HeldClass, type Home as Held, removeCode } from "../api/labs";
import { useAction, useAsync } from "../lib/async";
import { formatRelative, formatSpan } from "../lib/format";
import { useLive } from "../lib/live";
import { Badge, Button, Dialog, Empty, Field, Input, Loaded, Notice, Page } from "../ui";
import "./learner.css";
import { type Offer, ScenarioCard } from "./ScenarioCard";

/** The classes that the person has codes for, and what they can start in each. */
export function Home(): VNode {
  const home = useLive(getHome);
  const message = useAsync(getPublicSettings).data?.["motd-ui"];
  const [isAdding, setAdding] = useState(false);
  const add = (variant: "default" | "primary") => (
    <Button variant={variant} icon={Plus} onClick={() => setAdding(true)}>
      Add a code
    </Button>
  );
  return (
    <Page title="My classes" description="Pick a scenario. You get a machine of your own." actions={add("default")}>
      {typeof message === "string" && message && <Notice>{message}</Notice>}
      <Loaded what="your classes" resource={home}>
        {(held) => (
          <>
            {held.idle_codes.map((code) => (
              <IdleCode key={code} code={code} onRemoved={home.reload} />
            ))}
            {held.classes.length === 0 && (
              <div class="card">
                <Empty title="You are in no class yet" icon={GraduationCap} action={add("primary")}>
                  Your organiser hands out an access code. Add it, and the class's scenarios appear here.
                </Empty>
              </div>
            )}
            {held.classes.map((it) => (
              <Class key={it.code} held={it} home={held} />
            ))}
            <Strays home={held} />
          </>
        )}
      </Loaded>
      {isAdding && <AddCode onAdded={home.reload} onClose={() => setAdding(false)} />}
    </Page>
  );
}

function Class({ held, home }: { held: HeldClass; home: Held }): VNode {
  const { code, window, is_printable: isPrintable } = held;
  const now = Date.parse(home.now);
  const isOpen = window !== null && Date.parse(window.start) <= now;
  const closed = window ? `Opens ${formatRelative(window.start, now)}` : "The class is over";
  const offer = (scenario: string, course = "", barrier?: string): Offer => ({
    scenario,
    course,
    code,
    isPrintable,
    barrier: isOpen ? barrier : closed,
  });
  const isAhead = (earlier: string[]) => earlier.some((id) => home.scenarios[id]?.is_completed === false);
  return (
    <section class="held-class stack" aria-label={held.name}>
      <header>
        <div class="row">
          <h2>{held.name}</h2>
          <Badge dot tone={isOpen ? "ok" : window ? "violet" : "neutral"}>
            {isOpen ? "Open" : closed}
          </Badge>
        </div>
        <p class="muted">
          {[window && formatSpan(window.start, window.end), held.description.trim()].filter(Boolean).join(" · ")}
        </p>
      </header>
      <Cards home={home} offers={held.scenarios.map((id) => offer(id))} />
      {held.courses.map(({ id, name, description, is_strict, scenarios }) => (
        <div key={id} class="stack tight">
          <p class="row course-heading">
            <Route size={16} />
            <strong>{name}</strong>
            <span class="muted">{description}</span>
          </p>
          <Cards
            home={home}
            offers={scenarios.map((scenario, index) => {
              const isLocked = is_strict && isAhead(scenarios.slice(0, index));
              return { ...offer(scenario, id, isLocked ? "Finish the one before" : undefined), place: index + 1 };
            })}
          />
        </div>
      ))}
      {held.scenarios.length + held.courses.length === 0 && <p class="muted">This class has no scenarios yet.</p>}
    </section>
  );
}

/** Sessions that no listed class leads to, as after a code was removed. They hold machines until they end. */
function Strays({ home }: { home: Held }): VNode | null {
  const isListed = ({ scenario, course }: Held["sessions"][number]) =>
    home.classes.some((it) => (course ? it.courses.find(({ id }) => id === course) : it)?.scenarios.includes(scenario));
  const offers = home.sessions.filter((it) => !isListed(it)).map(({ scenario, course }) => ({ scenario, course }));
  if (offers.length === 0) return null;
  return (
    <section class="held-class stack">
      <h2>Other sessions</h2>
      <Cards home={home} offers={offers} />
    </section>
  );
}

function Cards({ home, offers }: { home: Held; offers: Offer[] }): VNode {
  return (
    <div class="scenario-cards">
      {offers.map((offer) => (
        <ScenarioCard key={`${offer.course}/${offer.scenario}`} home={home} offer={offer} />
      ))}
    </div>
  );
}

function IdleCode({ code, onRemoved }: { code: string; onRemoved: () => void }): VNode {
  const remove = useAction(() => removeCode(code).then(onRemoved));
  const action = (
    <Button size="small" busy={remove.busy} onClick={() => remove.run()}>
      Remove it
    </Button>
  );
  return (
    <Notice tone="warn" action={action}>
      No class has the code <code>{code}</code>. It is mistyped, or its class is over. {remove.error?.message}
    </Notice>
  );
}

function AddCode({ onAdded, onClose }: { onAdded: () => void; onClose: () => void }): VNode {
  const [code, setCode] = useState("");
  const add = useAction(() => addCode(code).then(onAdded).then(onClose));
  const footer = (
    <Button type="submit" form="add-code" variant="primary" icon={KeyRound} busy={add.busy}>
      Join the class
    </Button>
  );
  return (
    <Dialog title="Add a code" onClose={onClose} footer={footer}>
      <form
        id="add-code"
        onSubmit={(event) => {
          event.preventDefault();
          add.run();
        }}
      >
        <Field label="Access code" hint="Your organiser hands it out." error={add.error?.message}>
          <Input class="mono" required autofocus autocomplete="off" value={code} onValue={setCode} />
        </Field>
      </form>
    </Dialog>
  );
}
