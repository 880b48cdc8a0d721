// The questions of a `quiz` block, which the browser marks.

export interface Question {
  title: string;
  info: string;
  isRadio: boolean;
  /** What the learner is told: nothing, whether they were right, or the right answers too. */
  validation: "none" | "standard" | "detailed";
  successMessage: string;
  errorMessage: string;
  shuffle: boolean;
  answers: { text: string; isRight: boolean }[];
}

export interface InlineQuiz {
  title: string;
  attempts: number;
  /** How many of the questions are asked. */
  count: number;
  shuffle: boolean;
  questions: Question[];
}

/** `settings` follow `quiz` in the fence. */
export function parseQuiz([title = "", attempts = "", count = "", shuffle = ""]: string[], body: string): InlineQuiz {
  const questions = body
    .split(/^---$/m)
    .map(parseQuestion)
    .filter((question) => question.answers.length > 0);
  return {
    title,
    attempts: positive(attempts) ?? 1,
    count: Math.min(positive(count) ?? Infinity, questions.length),
    shuffle: shuffle === "true",
    questions,
  };
}

export function positive(text: string): number | undefined {
  return /^0*[1-9]\d*$/.test(text) ? Number(text) : undefined;
}

function parseQuestion(text: string): Question {
  const keys = new Map<string | undefined, string | undefined>();
  const answers = [];
  for (const line of text.split("\n")) {
    const [, key, value] = /^-\$(\w+)-:(.*)$/.exec(line) ?? [];
    keys.set(key, value?.trim());
    if (line.startsWith("- ")) {
      // As in HobbyFarm and our lint, even a space after the mark makes the answer wrong.
      const [answer = "", mark] = line.slice(2).split(":(");
      answers.push({ text: answer.trim(), isRight: mark?.toLowerCase() === "x)" });
    }
  }
  const validation = keys.get("validation");
  return {
    title: keys.get("title") ?? "",
    info: keys.get("info") ?? "",
    isRadio: keys.get("type") === "radio",
    validation: validation === "none" || validation === "detailed" ? validation : "standard",
    successMessage: keys.get("successMsg") ?? "",
    errorMessage: keys.get("errorMsg") ?? "",
    shuffle: keys.get("shuffle") === "true",
    answers,
  };
}

/** Whether exactly the right answers are `chosen`, by their places in the question. */
export function isRight(question: Question, chosen: number[]): boolean {
  return question.answers.every((answer, index) => answer.isRight === chosen.includes(index));
}

/** The same order for the same seed, so that a reload deals no new questions. */
export function shuffled<T>(items: T[], seed: number): T[] {
  const rank = (index: number) => (Math.sin(seed + index * 12.9898) * 43758.5453) % 1;
  return items
    .map((item, index) => ({ item, rank: rank(index) }))
    .sort((one, other) => one.rank - other.rank)
    .map(({ item }) => item);
}
