import { expect, test } from "vitest";
import { amountOf, describeRequests, formatAmount, parseQuantity } from "./quantity";

test.each([
  ["4", 4],
  ["500m", 0.5],
  ["9500m", 9.5],
  [".5", 0.5],
  ["1.5Gi", 1.5 * 2 ** 30],
  ["2k", 2000],
  ["1E", 1e18],
  ["1e3", 1000],
  ["1E3", 1000],
])("%s is %d", (text, value) => expect(parseQuantity(text)).toBe(value));

test.each(["", "Gi", "4 Gi", "4GB", "4K", "1.2.3", "1e999", "NaN"])("%j is no quantity", (text) => {
  expect(parseQuantity(text)).toBeUndefined();
});

test.each([
  ["cpu", "6500m", "6.5"],
  ["memory", "48994188Ki", "46.7 GiB"],
  ["memory", "1024Mi", "1 GiB"],
  ["memory", "12", "12 B"],
  ["memory", "0", "0"],
  ["cpu", "plenty", "plenty"],
])("%s of %s reads %s", (resource, quantity, text) => expect(formatAmount(resource, quantity)).toBe(text));

test("requests are told with the scarcest first, and without what is not asked for", () => {
  const requests = { memory: "32Gi", cpu: "1", pods: "4", "nvidia.com/gpu": "2", "example.com/fpga": "0" };
  expect(describeRequests(requests)).toBe("2 GPUs · 1 CPU · 32 GiB");
});

test("a resource that is named like a method is absent as any other", () => {
  expect(amountOf({}, "constructor")).toBe(0);
});
