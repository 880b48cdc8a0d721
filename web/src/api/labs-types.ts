// What the labs API answers. Names are the server's, and `GET /openapi.json` describes them all.

/** An answer to a long poll. */
export interface Live {
  version: string;
  /** The server's clock. */
  now: string;
}

export interface Window {
  start: string;
  end: string;
}

export type SessionState = "waiting" | "starting" | "failed" | "ready" | "paused" | "over";

export interface Home {
  now: string;
  classes: HeldClass[];
  /** Codes that are held and lead nowhere. */
  idle_codes: string[];
  scenarios: Record<string, Lesson>;
  sessions: { id: string; scenario: string; course: string; state: SessionState }[];
}

export interface HeldClass {
  code: string;
  name: string;
  description: string;
  /** The one that is open or next. */
  window: Window | null;
  is_printable: boolean;
  scenarios: string[];
  courses: { id: string; name: string; description: string; is_strict: boolean; scenarios: string[] }[];
}

export interface Lesson {
  name: string;
  description: string;
  steps: number;
  steps_seen: number;
  is_completed: boolean;
}

export interface LabSession extends Live {
  id: string;
  state: SessionState;
  place_in_line: number;
  /** What it waits for. */
  message: string;
  is_own: boolean;
  email: string;
  event: string;
  /** The code by which its owner is in that class. Nobody else is told. */
  access_code: string | null;
  scenario: string;
  course: string;
  next_scenario: string | null;
  keeps_machines: boolean;
  /** From 0. */
  step: number;
  furthest_step: number;
  keepalive_seconds: number;
  pause_seconds: number | null;
  paused_until: string | null;
  class_ends: string | null;
  machines: Machine[];
}

export interface Machine {
  /** As the scenario's text calls it. */
  name: string;
  /** What `${vminfo:NAME:FIELD}` reads. */
  fields: { id: string; ws_endpoint: string; protocol: string } & Record<string, unknown>;
  /** JSON text, or empty. */
  web_interfaces: string;
}

export interface Task {
  name: string;
  description: string;
  command: string;
  expected_output_value: string;
  expected_return_code: number;
  return_type: string;
}

export interface MachineTasks {
  vm_name: string;
  tasks: Task[];
}

export interface TaskResult {
  task: Task;
  task_output: { actual_output_value: string; actual_return_code: number; success: boolean };
  /** Why it could not be judged, or empty. */
  error: string;
}

/** In plain text. */
export interface Step {
  title: string;
  content: string;
  /** The id of a quiz that the server marks, or empty. */
  quiz: string;
}

/** A scenario as a learner may read it, in plain text. */
export interface Reading {
  id: string;
  name: string;
  description: string;
  steps: Step[];
  vm_tasks: MachineTasks[];
}

/** In plain text. */
export interface ScenarioSpec {
  name: string;
  description: string;
  steps: Step[];
  categories: string[];
  tags: string[];
  /** The template of each machine, by its name. The machines of one group are claimed together. */
  virtualmachines: Record<string, string>[];
  keepalive_duration: string;
  pause_duration: string;
  pauseable: boolean;
  vm_tasks: MachineTasks[];
}

export type ScenarioOutline = Omit<ScenarioSpec, "steps"> & { id: string };

export interface Course {
  id: string;
  name: string;
  description: string;
  scenarios: string[];
  /** Queries for more scenarios, such as `linux&!advanced`. */
  categories: string[];
  virtualmachines: Record<string, string>[];
}

export interface Problem {
  /** From 0, or `null` in the settings. */
  step: number | null;
  line: number | null;
  is_error: boolean;
  message: string;
}

export interface Quiz {
  id: string;
  title: string;
  shuffle: boolean;
  max_attempts: number;
  success_threshold: number;
  validation_type: "none" | "standard" | "detailed";
  questions: {
    id: string;
    title: string;
    description: string;
    type: string;
    shuffle: boolean;
    failure_message: string;
    success_message: string;
    answers: { id: string; title: string }[];
  }[];
}

export interface Attempt {
  attempt: number;
  /** When it was handed in, if it has been. */
  timestamp?: string;
  score: number;
  pass: boolean;
  /** The right answers that the learner may see, by question. */
  corrects?: Record<string, string[]>;
  /** Has a key for each question that was drawn. */
  selects: Record<string, string[]>;
}

export interface Weekly {
  time_zone?: string;
  weekdays?: string[];
  until?: string;
  except?: string[];
}

/** By environment, and then by template. */
export type Counts = Record<string, Record<string, number>>;

export interface LabEvent {
  id: string;
  event_name: string;
  description: string;
  /** Read these with `readTime`. */
  start_time: string;
  end_time: string;
  on_demand: boolean;
  required_vms: Counts;
  access_code: string;
  printable: boolean;
  scenarios: string[];
  courses: string[];
  repeat?: Weekly;
  queue_name?: string;
  finished: boolean;
  conditions?: { type: string; status: string; reason: string; message: string }[];
}

/** In an edit, what is left out stays as it is. */
export interface EventFields {
  name?: string;
  description?: string;
  start_time?: string;
  end_time?: string;
  required_vms?: Counts;
  access_code?: string;
  scenarios?: string[];
  courses?: string[];
  on_demand?: boolean;
  printable?: boolean;
  repeat?: Weekly | null;
  queue_name?: string;
}

export interface Fit {
  verdict: "nothing_to_book" | "fits" | "unknown" | "refused";
  reasons: string[];
  earliest_start: string | null;
  crowded: { environment: string; template: string; spare: number }[];
}

export interface Board extends Live {
  event: LabEvent;
  window: Window | null;
  titles: Record<string, string>;
  machines: { free: number; in_use: number; starting: number; failed: number };
  seats: Seat[];
}

export interface Seat {
  user: string;
  email: string;
  work: { scenario: string; step: number; steps: number; is_completed: boolean; since: string | null } | null;
  session: {
    id: string;
    state: SessionState;
    place_in_line: number;
    message: string;
    machines: Record<string, string>;
  } | null;
}

export interface OneTimeCode {
  name: string;
  /** Who redeemed it, or empty. */
  user: string;
  redeemed_timestamp: string;
  max_duration?: string;
}

export interface Environment {
  name: string;
  display_name: string;
  template_mapping: Record<string, unknown>;
}

export interface Template {
  id: string;
  name: string;
  image: string;
}
