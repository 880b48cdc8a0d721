import type { VNode } from "preact";
import { useContext, useState } from "preact/hooks";
import { Button } from "../../ui";
import { useRemembered } from "../memory";
import { blockKey, LabContext } from "./lab";
import { Question, QuizFrame } from "./Question";
import { type InlineQuiz, isRight, shuffled } from "./quiz";

interface Sitting {
  seed: number;
  attempt: number;
  /** The answers' places, by their question's place in the text. */
  chosen: Record<number, number[]>;
  isHandedIn: boolean;
}

const fresh = (attempt: number): Sitting => ({ seed: Math.random() * 1000, attempt, chosen: {}, isHandedIn: false });

/** A quiz in the text. The browser marks it, and the server keeps no record. */
export function QuizBlock({ id, quiz }: { id: number; quiz: InlineQuiz }): VNode {
  const lab = useContext(LabContext);
  const [first] = useState(() => fresh(1));
  const [sitting, setSitting] = useRemembered(lab.memory, blockKey(lab, id), first);
  const { seed, attempt, chosen, isHandedIn } = sitting;

  const all = quiz.questions.map((question, place) => ({ question, place, picks: chosen[place] ?? [] }));
  const asked = (quiz.shuffle ? shuffled(all, seed) : all).slice(0, quiz.count);
  const told = asked.filter(({ question }) => question.validation !== "none");
  const right = told.filter(({ question, picks }) => isRight(question, picks)).length;
  const mayRetry = attempt < quiz.attempts && (right < told.length || told.length < asked.length);
  return (
    <QuizFrame title={quiz.title} aside={quiz.attempts > 1 ? `Attempt ${attempt} of ${quiz.attempts}` : ""}>
      {asked.map(({ question, place, picks }) => {
        const answers = question.answers.map((answer, id) => ({ ...answer, id }));
        const isOk = isRight(question, picks);
        const mark = {
          isRight: isOk,
          message: isOk ? question.successMessage : question.errorMessage,
          right: question.validation === "detailed" ? answers.filter((it) => it.isRight).map((it) => it.id) : undefined,
        };
        const choose = (next: number[]) => setSitting({ ...sitting, chosen: { ...chosen, [place]: next } });
        return (
          <Question
            key={place}
            title={question.title}
            info={question.info}
            isRadio={question.isRadio}
            answers={question.shuffle ? shuffled(answers, seed + place) : answers}
            chosen={picks}
            onChosen={isHandedIn ? undefined : choose}
            mark={isHandedIn && question.validation !== "none" ? mark : undefined}
          />
        );
      })}
      <div class="row">
        <strong class="grow" role="status">
          {isHandedIn && (told.length > 0 ? `${right} of ${told.length} right` : "Handed in")}
        </strong>
        {(!isHandedIn || mayRetry) && (
          <Button
            variant={isHandedIn ? "default" : "primary"}
            disabled={asked.every(({ picks }) => picks.length === 0)}
            onClick={() => setSitting(isHandedIn ? fresh(attempt + 1) : { ...sitting, isHandedIn: true })}
          >
            {isHandedIn ? "Try again" : "Hand in"}
          </Button>
        )}
      </div>
    </QuizFrame>
  );
}
