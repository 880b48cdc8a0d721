/** Kubernetes' quantities as numbers, and amounts of resources as people read them. */

import { formatNumber, plural } from "./format";
import { distinct } from "./sort";

export const GPU = "nvidia.com/gpu";

const DECIMAL = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/** `500m` is 0.5, and `1Ki` is 1024. Anything that is no quantity gives nothing. */
export function parseQuantity(text: string): number | undefined {
  const [, digits, suffix = ""] = /^([+-]?(?:\d+\.?\d*|\.\d+))([eE][+-]?\d+|[a-zA-Z]*)$/.exec(text) ?? [];
  if (digits === undefined) return undefined;
  if (BINARY.includes(suffix)) return Number(digits) * 1024 ** BINARY.indexOf(suffix);
  const value = Number(digits + (DECIMAL.includes(suffix) ? `e${3 * DECIMAL.indexOf(suffix) - 9}` : suffix));
  return Number.isFinite(value) ? value : undefined;
}

/** How much of one resource there is among some. */
export function amountOf(quantities: Readonly<Record<string, string>>, resource: string): number {
  return Object.hasOwn(quantities, resource) ? (parseQuantity(quantities[resource] ?? "") ?? 0) : 0;
}

export function isBytes(resource: string): boolean {
  return resource === "memory" || resource.endsWith("storage") || resource.startsWith("hugepages-");
}

const NAMES = new Map([
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["pods", "Pods"],
  ["jobs", "Jobs"],
  [GPU, "GPU"],
]);

/** A heading for a resource. */
export function resourceName(resource: string): string {
  return NAMES.get(resource) ?? resource;
}

/** `12.5`, or for bytes `1.5 GiB`. */
export function formatAmount(resource: string, amount: number | string): string {
  const value = typeof amount === "string" ? parseQuantity(amount) : amount;
  if (value === undefined) return String(amount);
  if (!isBytes(resource) || value === 0) return formatNumber(value);
  const power = BINARY.findLastIndex((_, index) => index === 0 || value >= 1024 ** index);
  return `${formatNumber(value / 1024 ** power)} ${BINARY[power] ?? ""}B`;
}

/** An amount that names its resource: `4 CPUs`, `16 GiB`, `2 example.com/fpga`. */
export function describeAmount(resource: string, value: number): string {
  if (resource === "cpu" || resource === GPU) return plural(value, resourceName(resource));
  if (resource === "pods" || resource === "jobs") return plural(value, resource.slice(0, -1));
  return resource === "memory" ? formatAmount(resource, value) : `${formatAmount(resource, value)} ${resource}`;
}

/** `2 GPUs · 8 CPUs · 32 GiB` */
export function describeRequests(requests: Readonly<Record<string, string>>): string {
  const resources = resourcesIn([requests]);
  return resources.map((resource) => describeAmount(resource, amountOf(requests, resource))).join(" · ");
}

/** Resources in the order in which they tend to run short: devices, CPU, memory and the rest. */
export function byScarcity(resources: Iterable<string>): string[] {
  const rank = (resource: string): number => ["device", "cpu", "memory", "other"].indexOf(classOf(resource));
  return distinct(resources).sort((a, b) => rank(a) - rank(b));
}

function classOf(resource: string): string {
  if (resource === "cpu" || resource === "memory") return resource;
  return resource.includes("/") ? "device" : "other";
}

/** The devices, CPU and memory of which there is any, by scarcity. */
export function resourcesIn(all: readonly Readonly<Record<string, string>>[]): string[] {
  const present = all.flatMap((some) => Object.keys(some).filter((resource) => amountOf(some, resource) > 0));
  return byScarcity(present.filter((resource) => classOf(resource) !== "other"));
}
