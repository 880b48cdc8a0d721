// The client of the labs API and the shell server. Text is plain on this side. A failure is a `ConsoleError`.

import { ConsoleError, json, reach } from "./http";
import type * as Labs from "./labs-types";
import { allows, decode, encode, form, shellOrigin } from "./labs-wire";
import { currentSession, forgetLabsAccount } from "./session";

export type * from "./labs-types";
export { readTime } from "./labs-wire";

type Signal = AbortSignal | undefined;
type Body = URLSearchParams | object | undefined;

const token = () => currentSession()?.labs?.token ?? "";
const part = encodeURIComponent;

async function send(line: string, body?: Body, signal?: Signal, root = ""): Promise<Response> {
  const [method = "GET", path = ""] = line.split(" ");
  const used = token();
  const headers: HeadersInit = used ? { Authorization: `Bearer ${used}` } : {};
  const content = body === undefined ? null : body instanceof URLSearchParams ? body : JSON.stringify(body);
  try {
    return await reach(root + path, { method, headers, body: content, signal: signal ?? null });
  } catch (error) {
    if (!(error instanceof ConsoleError)) throw error;
    // A missing right is 403 too, so only the words tell.
    if (error.message.endsWith("no valid token") && used === token()) forgetLabsAccount();
    throw new ConsoleError(error.status, sentence(error.message));
  }
}

/** The API's messages are phrases. */
export function sentence(phrase: string): string {
  return phrase.charAt(0).toUpperCase() + phrase.slice(1) + (/(^|[.?!])$/.test(phrase) ? "" : ".");
}

async function content<T>(response: Promise<Response>): Promise<T> {
  return JSON.parse(decode((await json<{ content: string }>(response)).content)) as T;
}

const get = <T>(path: string, signal: Signal) => content<T>(send(`GET ${path}`, undefined, signal));
const list = async <T>(path: string, signal: Signal) => (await get<T[] | null>(path, signal)) ?? [];
const tell = async (line: string, body?: Body) => (await json<{ message: string }>(send(line, body))).message;

export const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof ConsoleError && statuses.includes(error.status);

// Accounts

/** What the person may do, in the group `hobbyfarm.io`. */
export type May = (verb: string, resource: string) => boolean;

export async function getPermissions(signal?: Signal): Promise<May> {
  const keys = Object.keys((await get<{ access: object }>("/auth/access", signal)).access);
  return (verb, resource) => allows(keys, resource, verb);
}

/** The settings that anybody may read, by name. */
export async function getPublicSettings(signal?: Signal): Promise<Record<string, unknown>> {
  const settings = await list<{ name: string; value: unknown }>("/setting/list/public", signal);
  return Object.fromEntries(settings.map(({ name, value }) => [name, value]));
}

export const register = (email: string, password: string, code: string): Promise<string> =>
  tell("POST /auth/registerwithaccesscode", form({ email, password, access_code: code }));

/** It is no failure if the person has the code already. */
export async function addCode(code: string): Promise<void> {
  const held = await list<string>("/auth/accesscode", undefined);
  if (!held.includes(code.trim().toLowerCase())) await tell("POST /auth/accesscode", form({ access_code: code }));
}

export const removeCode = (code: string): Promise<string> => tell(`DELETE /auth/accesscode/${part(code)}`);

// Learning

export const getHome = (signal?: Signal): Promise<Labs.Home> => get("/classroom/home", signal);

/** The id of the new session, or of the one that the person has for this already. */
export async function startSession(what: { scenario: string; course?: string; access_code?: string }): Promise<string> {
  return (await content<{ id: string }>(send("POST /session/new", form(what)))).id;
}

/**
 * Goes from a course's session to another of its scenarios, on new machines unless the course keeps them. They are of
 * the same class, unless `code` names another.
 */
export async function moveOn(session: string, scenario: string, code?: string): Promise<string> {
  const { course, keeps_machines, access_code } = await pollSession(session, "");
  if (!keeps_machines) await changeSession(session, "finished");
  return startSession({ course, scenario, access_code: code ?? access_code ?? undefined });
}

/** Waits, for up to 20 s, until its version is not `after`. */
export const pollSession = (id: string, after: string, signal?: Signal): Promise<Labs.LabSession> =>
  get(`/classroom/session/${part(id)}?after=${after}`, signal);

export async function changeSession(id: string, change: "keepalive" | "pause" | "resume" | "finished"): Promise<void> {
  await send(`PUT /session/${part(id)}/${change}`);
}

export const recordStep = (session: string, step: number): Promise<string> =>
  tell(`POST /progress/update/${part(session)}`, form({ step }));

const inText = <T extends { name: string; description: string }>(it: T, as = decode): T => ({
  ...it,
  name: as(it.name),
  description: as(it.description),
});
const stepInText = (step: Labs.Step, as = decode) => ({ ...step, title: as(step.title), content: as(step.content) });

/** A scenario with all its steps, so that moving between them waits for nothing. */
export const getReading = (id: string, signal?: Signal): Promise<Labs.Reading> =>
  get(`/classroom/scenario/${part(id)}`, signal);

/** A scenario as one text in Markdown, if a class of the person's allows that. */
export const getHandout = async (id: string, signal?: Signal): Promise<string> =>
  (await send(`GET /scenario/${part(id)}/printable`, undefined, signal)).text();

export const getQuiz = (id: string, signal?: Signal): Promise<Labs.Quiz> => get(`/quiz/${part(id)}`, signal);

export async function getAttempts(quiz: string, scenario: string, signal?: Signal): Promise<Labs.Attempt[]> {
  try {
    const path = `/quiz/evaluation/${part(quiz)}/${part(scenario)}`;
    return (await get<{ attempts: Labs.Attempt[] }>(path, signal)).attempts;
  } catch (error) {
    if (hasStatus(error, 404)) return [];
    throw error;
  }
}

export const startAttempt = (quiz: string, scenario: string): Promise<{ attempt: number; questions: string[] }> =>
  content(send("POST /quiz/evaluation/start", { quiz, scenario }));

export async function handIn(quiz: string, scenario: string, answers: Record<string, string[]>): Promise<Labs.Attempt> {
  const response = send("POST /quiz/evaluation/record", { quiz, scenario, answers });
  return (await content<{ attempt: Labs.Attempt }>(response)).attempt;
}

// Machines

/** The origin of a machine's shell server. */
export function originOf(machine: Labs.Machine): string {
  const origin = shellOrigin(machine.fields.ws_endpoint, location.protocol);
  if (origin) return origin;
  const remedy = "An operator must set `--shell-advertise`, or the environment's `ws_endpoint`.";
  throw new ConsoleError(0, `This machine's shell server has no address. ${remedy}`);
}

export function terminalAddress(machine: Labs.Machine, terminal: string, resume: boolean): string {
  const query = form({ auth: token(), terminal, resume }).toString();
  return `${originOf(machine).replace("http", "ws")}/shell/${part(machine.fields.id)}/connect?${query}`;
}

/** The shell server swaps the token for a ticket to this one machine before it serves any page. */
export function serviceAddress(machine: Labs.Machine, port: number, path: string, into: "frame" | "tab"): string {
  if (originOf(machine) === location.origin) {
    const remedy = "An operator must give the shell server an address of its own, with `--shell-listen`.";
    throw new ConsoleError(0, `This machine's pages would share the console's origin, and its sign-in. ${remedy}`);
  }
  const door = into === "frame" ? `pa/${token()}` : `auth/${token()}/p`;
  return `${originOf(machine)}/${door}/${part(machine.fields.id)}/${String(port)}/${path.replace(/^\/+/, "")}`;
}

export async function checkTask(machine: Labs.Machine, name: string): Promise<Labs.TaskResult> {
  const asked = [{ vm_id: machine.fields.id, vm_name: machine.name, tasks: [{ name }] }];
  const response = send("POST /shell/verify", asked, undefined, originOf(machine));
  const result = (await content<{ task_outputs: Labs.TaskResult[] }[]>(response))[0]?.task_outputs[0];
  if (!result) throw new ConsoleError(0, "The shell server gave no result.");
  return result;
}

// Classes

const eventPath = (id: string) => `/a/scheduledevent/${part(id)}`;

export const getEvents = (signal?: Signal): Promise<Labs.LabEvent[]> => list("/a/scheduledevent/list", signal);

export const getEvent = (id: string, signal?: Signal): Promise<Labs.LabEvent> => get(eventPath(id), signal);

/** How many learners are at work, by event. */
export const getHeadcounts = (signal?: Signal): Promise<Record<string, number>> => get("/a/progress/count", signal);

/** Waits, for up to 20 s, until its version is not `after`. */
export const pollBoard = (id: string, after: string, signal: Signal): Promise<Labs.Board> =>
  get(`/classroom/class/${part(id)}?after=${after}`, signal);

/** Whether a new event, or an edit of the event `id`, has room. Nothing is written. */
export const checkFit = (id: string | undefined, fields: Labs.EventFields, signal?: Signal): Promise<Labs.Fit> =>
  content(send(`POST /classroom/${id ? `class/${part(id)}/` : ""}fit`, form(fields), signal));

/** Returns its id. An event that has no room is not saved. */
export async function saveEvent(id: string | undefined, fields: Labs.EventFields): Promise<string> {
  const message = await tell(id ? `PUT ${eventPath(id)}` : "POST /a/scheduledevent/new", form(fields));
  return id ?? message;
}

export const deleteEvent = (id: string): Promise<string> => tell(`DELETE /a/scheduledevent/delete/${part(id)}`);

export const getProgressCsv = async (id: string): Promise<string> =>
  (await send(`GET /classroom/class/${part(id)}/progress`)).text();

export const getOneTimeCodes = (id: string, signal?: Signal): Promise<Labs.OneTimeCode[]> =>
  list(`${eventPath(id)}/otacs/list`, signal);

export const makeOneTimeCodes = (id: string, count: number, lifetime: string): Promise<Labs.OneTimeCode[]> =>
  content(send(`POST ${eventPath(id)}/otacs/add/${String(count)}`, form({ max_duration: lifetime })));

export const deleteOneTimeCode = (id: string, code: string): Promise<string> =>
  tell(`GET ${eventPath(id)}/otacs/delete/${part(code)}`);

export const getEnvironments = (signal?: Signal): Promise<Labs.Environment[]> => list("/a/environment/list", signal);

export const getTemplates = (signal?: Signal): Promise<Labs.Template[]> => list("/a/vmtemplate/list", signal);

// Content

export const getCourses = async (signal?: Signal): Promise<Labs.Course[]> =>
  (await list<Labs.Course>("/a/course/list", signal)).map((course) => inText(course));

export const getScenarios = async (signal?: Signal): Promise<Labs.ScenarioOutline[]> =>
  (await list<Labs.ScenarioOutline>("/a/scenario/list", signal)).map((scenario) => inText(scenario));

export async function getScenario(id: string, signal?: Signal): Promise<Labs.ScenarioSpec> {
  const scenario = inText(await get<Labs.ScenarioSpec & { id?: string }>(`/a/scenario/${part(id)}`, signal));
  delete scenario.id;
  // Legacy replies hide these, and saving the rest would then erase them.
  if (!Object.hasOwn(scenario, "vm_tasks")) {
    throw new ConsoleError(0, "Scenarios cannot be edited here while `--labs-legacy-replies` is on.");
  }
  return { ...scenario, steps: scenario.steps.map((step) => stepInText(step)) };
}

function encoded({ name, description, steps, ...rest }: Partial<Labs.ScenarioSpec>): object {
  // An empty field would change nothing.
  const text = (plain: string | undefined) => (plain === undefined ? plain : encode(plain || " "));
  return {
    ...rest,
    name: text(name),
    description: text(description),
    steps: steps?.map((it) => stepInText(it, encode)),
  };
}

/** Returns its id. Fields that are left out stay as they are. */
export async function saveScenario(id: string | undefined, fields: Partial<Labs.ScenarioSpec>): Promise<string> {
  const message = await tell(id ? `PUT /a/scenario/${part(id)}` : "POST /a/scenario/new", form(encoded(fields)));
  return id ?? message;
}

export const lintScenario = (scenario: Labs.ScenarioSpec, signal?: Signal): Promise<Labs.Problem[]> =>
  content(send("POST /classroom/lint", encoded(scenario), signal));

export const copyScenario = (id: string): Promise<string> => tell(`POST /a/scenario/copy/${part(id)}`);

export const deleteScenario = (id: string): Promise<string> => tell(`DELETE /a/scenario/${part(id)}`);

export const getQuizzes = (signal?: Signal): Promise<Labs.Quiz[]> => list("/a/quiz/list", signal);
