import type { VNode } from "preact";
import { useCallback, useContext, useState } from "preact/hooks";
import { type Attempt, getAttempts, getQuiz, handIn, type Quiz, startAttempt } from "../../api/labs";
import { useAction, useAsync } from "../../lib/async";
import { Badge, Button, Loaded, Notice } from "../../ui";
import { LabContext } from "../markdown/lab";
import { Question, QuizFrame } from "../markdown/Question";
import { shuffled } from "../markdown/quiz";
import { useRemembered } from "../memory";

/** A step's Quiz, which the server deals, marks and records. */
export function MarkedQuiz({ id }: { id: string }): VNode {
  const { scenario } = useContext(LabContext);
  const load = useCallback(
    (signal: AbortSignal) => Promise.all([getQuiz(id, signal), getAttempts(id, scenario, signal)]),
    [id, scenario],
  );
  return (
    <Loaded what="the quiz" resource={useAsync(load)}>
      {([quiz, attempts]) => <Sitting quiz={quiz} before={attempts.at(-1)} />}
    </Loaded>
  );
}

function Sitting({ quiz, before }: { quiz: Quiz; before: Attempt | undefined }): VNode {
  const { scenario, memory } = useContext(LabContext);
  const [attempt, setAttempt] = useState(before);
  const number = attempt?.attempt ?? 0;
  const [draft, setDraft] = useRemembered<Record<string, string[]>>(memory, `${scenario}/${quiz.id}/${number}`, {});
  // The server keeps which questions it drew, but not their order.
  const [dealt] = useState(() => Math.random() * 1000);
  const [seed, setSeed] = useRemembered(memory, `${scenario}/${quiz.id}/seed`, dealt);
  const isOpen = attempt !== undefined && !attempt.timestamp;
  const act = useAction(async () => {
    if (isOpen) {
      setAttempt(await handIn(quiz.id, scenario, draft));
      return;
    }
    const begun = await startAttempt(quiz.id, scenario);
    const selects = Object.fromEntries(begun.questions.map((question) => [question, []]));
    setSeed(Math.random() * 1000);
    setAttempt({ attempt: begun.attempt, score: 0, pass: false, selects });
  });

  const most = Math.max(quiz.max_attempts, 1);
  const drawn = quiz.questions.filter(({ id }) => attempt && Object.hasOwn(attempt.selects, id));
  return (
    <QuizFrame title={quiz.title} aside={attempt ? `Attempt ${number} of ${most}` : ""}>
      {!attempt && (
        <p>
          You need {quiz.success_threshold}% to pass, and have {most === 1 ? "one attempt" : `${most} attempts`}. An
          attempt counts from when you start it, and your organiser sees the score.
        </p>
      )}
      {(quiz.shuffle ? shuffled(drawn, seed) : drawn).map((question, place) => {
        const chosen = (isOpen ? draft : attempt?.selects)?.[question.id] ?? [];
        const right = attempt?.corrects?.[question.id];
        const isRight = right?.length === chosen.length && right.every((id) => chosen.includes(id));
        const mark = { isRight, right, message: isRight ? question.success_message : question.failure_message };
        const answers = question.answers.map(({ id, title }) => ({ id, text: title }));
        return (
          <Question
            key={question.id}
            title={question.title}
            info={question.description}
            isRadio={question.type.toLowerCase() === "radio"}
            answers={question.shuffle ? shuffled(answers, seed + place) : answers}
            chosen={chosen}
            onChosen={isOpen ? (next) => setDraft({ ...draft, [question.id]: next }) : undefined}
            mark={isOpen || quiz.validation_type === "none" ? undefined : mark}
          />
        );
      })}
      {act.error && <Notice tone="danger">{act.error.message}</Notice>}
      <div class="row">
        <span class="row grow" role="status">
          {attempt && !isOpen && (
            <>
              <strong>{attempt.score}%</strong>
              <Badge tone={attempt.pass ? "ok" : "danger"}>{attempt.pass ? "Passed" : "Not passed"}</Badge>
            </>
          )}
        </span>
        {(isOpen || number < most) && (
          <Button variant={attempt && !isOpen ? "default" : "primary"} busy={act.busy} onClick={() => act.run()}>
            {isOpen ? "Hand in" : attempt ? "Try again" : "Start the quiz"}
          </Button>
        )}
      </div>
    </QuizFrame>
  );
}
